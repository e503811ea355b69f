// SPDX-License-Identifier: GPL-2.0
/*
 * Reads and writes that may block while they start.
 *
 * A backlog holds either the reads or the writes of one source to one volume, so that nothing else
 * waits behind them. The poller fills it during a pass, and then one worker on the same CPU starts
 * the whole batch under one plug. More workers join only when that gives depth: one whenever the
 * last running worker goes to sleep, and helpers on other CPUs if the backend keeps the CPU busy.
 *
 * While requests wait, there is always a running helper or a worker that is no helper. Progress
 * therefore depends neither on memory nor on the helpers' workqueue, which slow zeroing can fill.
 */
#include <compat/block.h>
#include <linux/sched/clock.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "backend.h"
#include "backlog.h"

/* The depth that one backlog gets from a backend that blocks until it is done. */
#define MAX_WORKERS	32
/* The workers that all of a volume's backlogs may have besides their first. */
#define MAX_VOLUME_WORKERS	256
#define MAX_HELPERS	(MAX_WORKERS / 2)
/* A worker that has run this long without sleeping asks for a helper. */
#define HELP_AFTER_NS	(100 * NSEC_PER_USEC)

struct worker {
	struct work_struct work;
	struct blkfast_backlog *backlog;
	struct blkfast_volume *volume;	/* which counts it, unless it is the backlog's first */
	bool helper;			/* it is not bound to the poller's CPU */
	bool running;			/* it counts in @nr_running */
	bool plugged;			/* worker_unplugged() is called before it sleeps */
	u64 awake_since;
	struct blkfast_fifo postponed;	/* to be started again after the unplug */
	unsigned int nr_postponed;
	unsigned int nr_overtaking;	/* requests that it has started since the first of those */
};

/* It belongs to its source. While it has no request and no worker, it can get another volume. */
struct blkfast_backlog {
	/* Private to the poller. */
	struct hlist_node source_node;
	struct llist_node poller_node;	/* while @batch has requests */
	const struct blkfast_volume *volume;
	enum blkfast_op op;
	struct blkfast_fifo batch;
	unsigned int batch_len;

	atomic_t nr_retries;		/* requests that the poller tried first */
	spinlock_t lock;		/* covers the rest */
	struct blkfast_fifo waiting;
	unsigned int nr_waiting;
	unsigned int nr_workers;
	unsigned int nr_helpers;
	unsigned int nr_running;
	unsigned int cpu;
	bool source_gone;
	bool first_in_use;
	struct worker first;
};

static DEFINE_PER_CPU(u64, worker_ns);

static void worker_run(struct work_struct *work);

/* For how long the workers of a CPU's poller have run, which is part of that poller's load. */
u64 blkfast_backlogs_runtime(unsigned int cpu)
{
	return READ_ONCE(per_cpu(worker_ns, cpu));
}

/* Returns the time. */
static u64 worker_account(struct worker *worker)
{
	u64 now = local_clock();

	if (!worker->helper && (s64)(now - worker->awake_since) > 0)
		this_cpu_add(worker_ns, now - worker->awake_since);
	return now;
}

static struct blkfast_request *request_of(struct llist_node *node)
{
	return container_of(node, struct blkfast_request, msg.node);
}

static void worker_init(struct worker *worker, struct blkfast_backlog *backlog)
{
	INIT_WORK(&worker->work, worker_run);
	blkfast_fifo_init(&worker->postponed);
	worker->backlog = backlog;
}

static void set_running(struct worker *worker, bool running)
{
	lockdep_assert_held(&worker->backlog->lock);
	worker->backlog->nr_running += running - worker->running;
	worker->running = running;
}

static struct worker *worker_alloc(struct blkfast_backlog *backlog, struct blkfast_volume *vol)
{
	struct worker *worker;

	if (!atomic_add_unless(&vol->nr_workers, 1, MAX_VOLUME_WORKERS))
		return NULL;
	worker = kzalloc(sizeof(*worker), GFP_NOWAIT | __GFP_NOWARN);
	if (!worker) {
		atomic_dec(&vol->nr_workers);
		return NULL;
	}
	worker_init(worker, backlog);
	worker->volume = vol;
	return worker;
}

/* A volume closes only after its work items have returned. */
static void worker_free(struct worker *worker)
{
	atomic_dec(&worker->volume->nr_workers);
	kfree(worker);
}

static void add_worker(struct blkfast_backlog *backlog, bool helper)
{
	/* The request keeps its volume open. */
	struct blkfast_volume *vol = request_of(backlog->waiting.first)->volume;
	struct worker *worker = &backlog->first;

	if (backlog->nr_workers == MAX_WORKERS)
		return;
	if (helper || backlog->first_in_use) {
		worker = worker_alloc(backlog, vol);
		if (!worker)
			return;
		worker->helper = helper;
	} else {
		backlog->first_in_use = true;
	}
	WRITE_ONCE(backlog->nr_workers, backlog->nr_workers + 1);
	if (helper) {
		backlog->nr_helpers++;
		queue_work(vol->wq, &worker->work);
	} else {
		set_running(worker, true);
		queue_work_on(cpu_online(backlog->cpu) ? backlog->cpu : WORK_CPU_UNBOUND,
			      vol->backlog_wq, &worker->work);
	}
}

static void ensure_running_worker(struct blkfast_backlog *backlog)
{
	if (backlog->waiting.first && !backlog->nr_running)
		add_worker(backlog, false);
}

static void worker_stop_running(struct worker *worker)
{
	struct blkfast_backlog *backlog = worker->backlog;

	if (worker->running)
		worker_account(worker);
	set_running(worker, false);
	if (!worker->nr_postponed)
		return;
	blkfast_fifo_splice(&backlog->waiting, &worker->postponed);
	backlog->nr_waiting += worker->nr_postponed;
	worker->nr_postponed = 0;
	worker->nr_overtaking = 0;
}

/* The scheduler unplugs a task that goes to sleep, and a driver may sleep during any unplug. */
static void worker_unplugged(struct blk_plug_cb *cb, bool from_schedule)
{
	struct worker *worker = cb->data;

	kfree(cb);
	worker->plugged = false;
	guard(spinlock)(&worker->backlog->lock);
	worker_stop_running(worker);
	ensure_running_worker(worker->backlog);
}

/* At the start, and after each sleep. */
static void worker_resume(struct worker *worker)
{
	struct blkfast_backlog *backlog = worker->backlog;

	worker->plugged = blk_check_plugged(worker_unplugged, worker, sizeof(struct blk_plug_cb));
	worker->awake_since = local_clock();
	guard(spinlock)(&backlog->lock);
	set_running(worker, worker->plugged);
	compat_plug_set_nr_ios(clamp(backlog->nr_waiting, 1U, BLKFAST_MAX_PLUG_HINT));
}

/* Returns whether the worker should leave its CPU to the poller, because a helper has come. */
static bool seek_help(struct worker *worker)
{
	struct blkfast_backlog *backlog = worker->backlog;

	/* A retry on another CPU would take the tags of that CPU's hardware queue. */
	if (num_online_cpus() == 1 || atomic_read(&backlog->nr_retries))
		return false;
	if ((s64)(local_clock() - worker->awake_since) < HELP_AFTER_NS)
		return false;
	if (!worker->helper && backlog->nr_running > worker->running)
		return true;
	worker->awake_since = worker_account(worker);
	if (backlog->nr_helpers < min(num_online_cpus() - 1, MAX_HELPERS))
		add_worker(backlog, true);
	return false;
}

static struct blkfast_request *next_request(struct worker *worker)
{
	struct blkfast_backlog *backlog = worker->backlog;

	if (worker->nr_postponed &&
	    (!worker->plugged || worker->nr_overtaking++ == BLKFAST_MAX_PLUG_HINT))
		return NULL;
	if (unlikely(!worker->plugged)) {
		/* A helper has slept, and so its CPU was not what the backend lacked. */
		if (worker->helper)
			return NULL;
		worker_resume(worker);
	}
	guard(spinlock)(&backlog->lock);
	if (!backlog->waiting.first || seek_help(worker))
		return NULL;
	backlog->nr_waiting--;
	return request_of(blkfast_fifo_pop(&backlog->waiting));
}

static void worker_exit(struct worker *worker)
{
	struct blkfast_backlog *backlog = worker->backlog;
	bool last;

	scoped_guard(spinlock, &backlog->lock) {
		worker_stop_running(worker);
		backlog->nr_helpers -= worker->helper;
		if (worker == &backlog->first)
			backlog->first_in_use = false;
		else
			worker_free(worker);
		WRITE_ONCE(backlog->nr_workers, backlog->nr_workers - 1);
		ensure_running_worker(backlog);
		last = backlog->source_gone && !backlog->nr_workers;
	}
	if (last)
		kfree(backlog);
}

static void worker_run(struct work_struct *work)
{
	struct worker *worker = container_of(work, struct worker, work);
	unsigned int noio = memalloc_noio_save();
	struct blkfast_request *req;
	struct blk_plug plug;

	blk_start_plug(&plug);
	worker_resume(worker);
	while ((req = next_request(worker))) {
		bool retry = req->would_block;

		if (!blkfast_start_rw(req)) {
			blkfast_fifo_push(&worker->postponed, &req->msg.node);
			worker->nr_postponed++;
		} else if (retry) {
			atomic_dec(&worker->backlog->nr_retries);
		}
		cond_resched();
	}
	blk_finish_plug(&plug);
	memalloc_noio_restore(noio);
	worker_exit(worker);
}

static bool is_for(const struct blkfast_backlog *backlog, const struct blkfast_request *req)
{
	return backlog->volume == req->volume && backlog->op == req->op;
}

static struct blkfast_backlog *backlog_alloc(struct blkfast_source *src)
{
	struct blkfast_backlog *backlog = kzalloc(sizeof(*backlog), GFP_NOWAIT | __GFP_NOWARN);

	if (!backlog)
		return NULL;
	spin_lock_init(&backlog->lock);
	blkfast_fifo_init(&backlog->batch);
	blkfast_fifo_init(&backlog->waiting);
	worker_init(&backlog->first, backlog);
	hlist_add_head(&backlog->source_node, &src->backlogs);
	return backlog;
}

static bool is_unused(struct blkfast_backlog *backlog)
{
	if (backlog->batch_len || READ_ONCE(backlog->nr_workers))
		return false;
	/* The last worker may be starting its successor. */
	guard(spinlock)(&backlog->lock);
	return !backlog->nr_workers;
}

static struct blkfast_backlog *backlog_get(const struct blkfast_request *req)
{
	struct blkfast_backlog *backlog, *unused = NULL;

	hlist_for_each_entry(backlog, &req->source->backlogs, source_node) {
		if (is_for(backlog, req))
			return backlog;
		if (!unused && is_unused(backlog))
			unused = backlog;
	}
	backlog = unused ?: backlog_alloc(req->source);
	if (backlog) {
		backlog->volume = req->volume;
		backlog->op = req->op;
	}
	return backlog;
}

static void lone_request_work(struct work_struct *work)
{
	struct blkfast_request *req = container_of(work, struct blkfast_request, work);
	unsigned int noio = memalloc_noio_save();

	if (!blkfast_start_rw(req))
		blkfast_start_rw(req);
	memalloc_noio_restore(noio);
}

/* On the poller: have a worker start a read or write, at the end of this pass. */
void blkfast_defer_rw(struct blkfast_request *req)
{
	struct blkfast_backlog *backlog = backlog_get(req);

	if (unlikely(!backlog)) {
		INIT_WORK(&req->work, lone_request_work);
		queue_work(req->volume->backlog_wq, &req->work);
		return;
	}
	if (req->would_block) {
		atomic_inc(&backlog->nr_retries);
		req->source->has_retries = true;
	}
	if (!backlog->batch_len++)
		blkfast_fifo_push(&req->source->poller->backlogs, &backlog->poller_node);
	blkfast_fifo_push(&backlog->batch, &req->msg.node);
}

bool __blkfast_behind_retry(const struct blkfast_request *req)
{
	struct blkfast_backlog *backlog;
	bool any = false;

	hlist_for_each_entry(backlog, &req->source->backlogs, source_node) {
		if (!atomic_read(&backlog->nr_retries))
			continue;
		if (backlog->volume == req->volume)
			return true;
		any = true;
	}
	req->source->has_retries = any;
	return false;
}

/* Give the workers what this pass has deferred. */
void blkfast_backlogs_flush(struct blkfast_poller *poller)
{
	while (poller->backlogs.first) {
		struct llist_node *node = blkfast_fifo_pop(&poller->backlogs);
		struct blkfast_backlog *backlog = container_of(node, typeof(*backlog), poller_node);

		guard(spinlock)(&backlog->lock);
		blkfast_fifo_splice(&backlog->waiting, &backlog->batch);
		backlog->nr_waiting += backlog->batch_len;
		backlog->batch_len = 0;
		backlog->cpu = smp_processor_id();
		ensure_running_worker(backlog);
	}
}

/* The source has no request left, but a worker that has started its last may still be running. */
void blkfast_backlogs_free(struct blkfast_source *src)
{
	struct blkfast_backlog *backlog;
	struct hlist_node *next;

	hlist_for_each_entry_safe(backlog, next, &src->backlogs, source_node) {
		bool in_use;

		scoped_guard(spinlock, &backlog->lock) {
			backlog->source_gone = true;
			in_use = backlog->nr_workers;
		}
		if (!in_use)
			kfree(backlog);
	}
	INIT_HLIST_HEAD(&src->backlogs);
}
