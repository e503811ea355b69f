// SPDX-License-Identifier: GPL-2.0
/* The polling loop. */
#include <compat/sched.h>
#include <linux/blkdev.h>
#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/sched/clock.h>
#include <linux/sched/mm.h>
#include <linux/sched/stat.h>
#include <linux/slab.h>

#include "../io/backend.h"
#include "../io/backlog.h"
#include "../io/hold.h"
#include "../io/qos.h"
#include "balance.h"
#include "loop.h"

/* How long to spin for a polled bio that is at no device, or while another task wants the CPU. */
#define UNDISPATCHED_SPIN_NS	(10 * NSEC_PER_MSEC)
#define CONTENDED_SPIN_NS	NSEC_PER_MSEC
/* How long to sleep between polls of a device, once spinning has stopped. */
#define POLL_SLEEP_NS		NSEC_PER_MSEC
/* Idle sources are armed after this long, so that a pass does not grow with their number. */
#define MAX_WATCH_NS		NSEC_PER_MSEC
/* Lets one wake-up serve several QoS groups. Their buckets make up for it. */
#define THROTTLE_SLACK_NS	(250 * NSEC_PER_USEC)
#define LOAD_AVERAGE_NS		(250 * NSEC_PER_MSEC)
/* The poller spins only if this many of its last eight waits were shorter than spin_us. */
#define MIN_SHORT_GAPS		4

u32 blkfast_spin_us __read_mostly = 50;

struct blkfast_poller *blkfast_poller_alloc(unsigned int cpu)
{
	struct blkfast_poller *poller;

	poller = kzalloc_node(sizeof(*poller), GFP_KERNEL, cpu_to_node(cpu));
	if (!poller)
		return NULL;
	poller->cpu = cpu;
	INIT_LIST_HEAD(&poller->to_receive);
	INIT_LIST_HEAD(&poller->to_respond);
	INIT_LIST_HEAD(&poller->watched);
	INIT_LIST_HEAD(&poller->held);
	blkfast_fifo_init(&poller->backlogs);
	INIT_WORK(&poller->wake_work, blkfast_poller_wake_work);
	timerqueue_init_head(&poller->qos_timers);
	return poller;
}

static u64 spin_ns(void)
{
	u32 us = READ_ONCE(blkfast_spin_us);

	return us == BLKFAST_SPIN_FOREVER ? U64_MAX : (u64)us * NSEC_PER_USEC;
}

/* Look at the watched sources, and arm those that have been quiet for @timeout. */
static void poller_watch(struct blkfast_poller *poller, u64 timeout)
{
	struct blkfast_source *src, *next;

	list_for_each_entry_safe(src, next, &poller->watched, watch_node) {
		bool waiting;

		if (!list_empty(&src->receive_node))
			continue;
		if (poller->now - src->watched_since < timeout) {
			waiting = src->ops->peek(src);
		} else {
			list_del_init(&src->watch_node);
			waiting = src->ops->arm(src);
		}
		if (waiting)
			blkfast_poller_ready(src);
	}
}

static bool throttle_due(struct blkfast_poller *poller)
{
	struct timerqueue_node *due = timerqueue_getnext(&poller->qos_timers);

	return unlikely(due) && due->expires <= ktime_get();
}

/* A source that is queued again from its own callback waits for the next pass. */
static void poller_receive(struct blkfast_poller *poller)
{
	struct blkfast_source *src;
	struct blk_plug plug;
	LIST_HEAD(sources);

	list_splice_init(&poller->to_receive, &sources);
	blk_start_plug(&plug);
	while ((src = list_first_entry_or_null(&sources, typeof(*src), receive_node))) {
		list_del_init(&src->receive_node);
		if (unlikely(blkfast_source_stopping(src))) {
			blkfast_throttle_cancel(src);
			blkfast_cancel_held(src);
		}
		src->ops->receive(src);
	}
	if (unlikely(timerqueue_getnext(&poller->qos_timers)))
		blkfast_throttle_run(poller);
	blk_finish_plug(&plug);
}

static void poller_respond(struct blkfast_poller *poller)
{
	struct blkfast_source *src;
	LIST_HEAD(sources);

	list_splice_init(&poller->to_respond, &sources);
	while ((src = list_first_entry_or_null(&sources, typeof(*src), respond_node))) {
		list_del_init(&src->respond_node);
		src->ops->respond(src);
	}
}

/* Add the time since the last call to one of the counters. */
static void poller_account(struct blkfast_poller *poller, u64 *counter)
{
	/* The clock is per CPU, and a source that moves brings another's time. */
	u64 now = max(local_clock(), poller->now);

	*counter += now - poller->now;
	WRITE_ONCE(poller->now, now);
}

/* Returns whether there was anything to do. */
static bool poller_pass(struct blkfast_poller *poller)
{
	bool busy = false;

	/* Updated in every pass, because messages start bios too. */
	poller->contended = !single_task_running();
	if (!poller->contended)
		poller->uncontended_at = poller->now;
	if (!llist_empty(&poller->inbox)) {
		blkfast_deliver(llist_del_all(&poller->inbox));
		busy = true;
	}
	if (!list_empty(&poller->watched))
		poller_watch(poller, min_t(u64, spin_ns(), MAX_WATCH_NS));
	if (!list_empty(&poller->to_receive) || throttle_due(poller)) {
		poller_receive(poller);
		busy = true;
	}
	if (!hlist_empty(&poller->polled_bios))
		poller->polling = blkfast_bdev_poll(poller);
	if (!llist_empty(&poller->local)) {
		if (blkfast_histograms_on())
			poller_account(poller, &poller->stats.busy_ns);
		blkfast_deliver(__llist_del_all(&poller->local));
		busy = true;
	}
	if (poller->backlogs.first) {
		blkfast_backlogs_flush(poller);
		busy = true;
	}
	if (!list_empty(&poller->to_respond)) {
		poller_respond(poller);
		busy = true;
	}
	if (poller->finished) {
		poller->stats.requests += poller->finished;
		poller->stats.batches[min(ilog2(poller->finished), BLKFAST_BATCH_BUCKETS - 1)]++;
		poller->finished = 0;
	}
	return busy;
}

/* Whether poller_pass() has anything to do or to look at. This never sleeps. */
bool blkfast_poller_has_duties(struct blkfast_poller *poller)
{
	return !llist_empty(&poller->inbox) || !llist_empty(&poller->local) ||
	       !list_empty(&poller->to_receive) || !list_empty(&poller->to_respond) ||
	       !list_empty(&poller->watched) || !hlist_empty(&poller->polled_bios) ||
	       poller->backlogs.first || throttle_due(poller);
}

/* From any task: for how long the poller's sources have needed its CPU. */
u64 blkfast_poller_demand(const struct blkfast_poller *poller)
{
	return READ_ONCE(poller->stats.busy_ns) + READ_ONCE(poller->load.preempted_ns) +
	       blkfast_backlogs_runtime(poller->cpu);
}

static noinline void poller_note_load(struct blkfast_poller *poller)
{
	u64 elapsed = poller->now - poller->load.since, demand = blkfast_poller_demand(poller);
	unsigned int load = blkfast_load(demand - poller->load.demand_ns, elapsed);

	WRITE_ONCE(poller->load.average,
		   blkfast_average(poller->load.average, load, elapsed, LOAD_AVERAGE_NS));
	poller->load.burst = blkfast_average(poller->load.burst, load, elapsed,
					     BLKFAST_PEAK_WINDOW_NS);
	if (poller->load.burst > READ_ONCE(poller->load.highest))
		WRITE_ONCE(poller->load.highest, poller->load.burst);
	WRITE_ONCE(poller->load.since, poller->now);
	poller->load.demand_ns = demand;
	if (READ_ONCE(poller->nr_sources))
		blkfast_balance_note_load(load);
}

/* From any task: how busy the poller has been of late, up to BLKFAST_FULL_LOAD. */
unsigned int blkfast_poller_load(const struct blkfast_poller *poller)
{
	/* An idle poller does not update its load. */
	if ((s64)(local_clock() - READ_ONCE(poller->load.since)) > 2 * LOAD_AVERAGE_NS)
		return 0;
	return READ_ONCE(poller->load.average);
}

/*
 * Record whether spinning would have covered an idle time of length @gap. That is known even if the
 * poller slept, so it can stop spinning when that finds nothing, and start again without a trial.
 */
static void poller_note_gap(struct blkfast_poller *poller, u64 gap)
{
	poller->short_gaps = poller->short_gaps << 1 | (gap <= spin_ns());
}

static bool poller_should_sleep(struct blkfast_poller *poller, u64 idle_since)
{
	u64 spin = spin_ns(), idle = poller->now - idle_since;

	/* Nothing but us will complete a polled bio, but multipath may hold it for hours. */
	if (!hlist_empty(&poller->polled_bios)) {
		/* The other task has lower priority, and may be resetting a hung device. */
		if (poller->contended)
			return poller->now - poller->uncontended_at >= CONTENDED_SPIN_NS;
		return !poller->polling && idle >= UNDISPATCHED_SPIN_NS;
	}
	if (!READ_ONCE(poller->nr_sources) || poller->contended)
		return true;
	if (spin == U64_MAX)
		return false;
	return idle >= spin || hweight8(poller->short_gaps) < MIN_SHORT_GAPS;
}

static void poller_sleep(struct blkfast_poller *poller)
{
	struct timerqueue_node *due = timerqueue_getnext(&poller->qos_timers);
	ktime_t interval = POLL_SLEEP_NS;

	set_current_state(TASK_IDLE);
	if (!llist_empty(&poller->inbox) || kthread_should_stop()) {
		__set_current_state(TASK_RUNNING);
		return;
	}
	poller->stats.sleeps++;
	WRITE_ONCE(poller->asleep, true);
	if (!hlist_empty(&poller->polled_bios) && poller->polling)
		schedule_hrtimeout(&interval, HRTIMER_MODE_REL);
	else if (!hlist_empty(&poller->polled_bios))
		schedule_timeout(1);
	else if (due)
		schedule_hrtimeout_range(&due->expires, THROTTLE_SLACK_NS, HRTIMER_MODE_ABS);
	else
		schedule();
	WRITE_ONCE(poller->asleep, false);
	poller_account(poller, &poller->stats.sleep_ns);
}

static void poller_idle(struct blkfast_poller *poller, u64 idle_since)
{
	if (!poller_should_sleep(poller, idle_since)) {
		blkfast_nic_poll(poller);
		cpu_relax();
		poller_account(poller, &poller->stats.spin_ns);
	} else if (!list_empty(&poller->watched)) {
		/* The next pass takes up whatever this finds. */
		poller_watch(poller, 0);
	} else {
		poller_sleep(poller);
	}
}

/* Under lazy preemption, cond_resched() would keep the other task waiting until the tick. */
static void poller_resched(struct blkfast_poller *poller)
{
	if (need_resched() || test_thread_flag(TIF_NEED_RESCHED_LAZY)) {
		u64 since = poller->now;

		schedule();
		poller_account(poller, &poller->stats.sleep_ns);
		if (!llist_empty(&poller->inbox) || !list_empty(&poller->to_receive))
			poller->load.preempted_ns += poller->now - since;
	}
	cond_resched_tasks_rcu_qs();
}

int blkfast_poller_thread(void *data)
{
	struct blkfast_poller *poller = data;
	unsigned int noio = memalloc_noio_save();
	u64 idle_since = max(local_clock(), poller->now);
	bool waited = false;

	WRITE_ONCE(poller->now, idle_since);
	for (;;) {
		u64 pass_began = poller->now;

		if (poller_pass(poller)) {
			/* A wait for a polled bio says nothing about whether to spin. */
			if (waited)
				poller_note_gap(poller, pass_began - idle_since);
			waited = false;
			poller_account(poller, &poller->stats.busy_ns);
			if (unlikely(poller->now - poller->load.since >= BLKFAST_LOAD_PERIOD_NS))
				poller_note_load(poller);
			idle_since = poller->now;
		} else {
			if (kthread_should_stop())
				break;
			waited = hlist_empty(&poller->polled_bios);
			poller_idle(poller, idle_since);
		}
		poller_resched(poller);
	}
	blkfast_bdev_free_spares(poller);
	memalloc_noio_restore(noio);
	return 0;
}

void blkfast_poller_read_stats(struct blkfast_poller *poller, struct blkfast_poller_stats *stats)
{
	u64 since = READ_ONCE(poller->now), now = local_clock();

	/* Each counter is one word, and they need not agree. */
	*stats = data_race(poller->stats);
	/* A sleeping poller accounts for its sleep only when it wakes. */
	if (READ_ONCE(poller->asleep) && since == READ_ONCE(poller->now) && now > since)
		stats->sleep_ns += now - since;
}
