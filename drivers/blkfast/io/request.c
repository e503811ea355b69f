// SPDX-License-Identifier: GPL-2.0
/* Submitting requests to backends, directly or through a worker, and completing them. */
#include <linux/export.h>
#include <linux/sched/mm.h>
#include <linux/uio.h>

#include "../base/poller.h"
#include "backend.h"
#include "cgroup.h"
#include "compound.h"
#include "hold.h"
#include "lock.h"
#include "qos.h"

#define LATENCY_MIN_SHIFT	10

DEFINE_STATIC_KEY_FALSE(blkfast_histograms);

/* Front ends check ranges, but the volume may have shrunk since. A write would regrow a file. */
static bool out_of_range(const struct blkfast_request *req)
{
	u64 size = READ_ONCE(req->volume->size);

	return unlikely(req->offset > size || req->len > size - req->offset) &&
	       blkfast_ops[req->op].has_range;
}

static bool is_denied(const struct blkfast_request *req)
{
	u8 denied = READ_ONCE(req->volume->denied);

	if (likely(!denied))
		return false;
	if (blkfast_ops[req->op].modifies)
		return denied & BLKFAST_DENY_WRITES;
	return blkfast_ops[req->op].has_range && denied & BLKFAST_DENY_READS;
}

/* Why a request that has waited must not go to the backend now, or 0. */
int blkfast_request_check(const struct blkfast_request *req)
{
	if (blkfast_source_stopping(req->source))
		return -ECANCELED;
	if (is_denied(req))
		return -EBADE;
	return out_of_range(req) ? -ERANGE : 0;
}

/* For a volume that has one of the BLKFAST_SLOW_* bits, and for every compare. */
noinline void blkfast_submit_slow(struct blkfast_request *req)
{
	struct blkfast_volume *vol = req->volume;
	/* Pairs with blkfast_resume(). */
	enum blkfast_volume_state state = smp_load_acquire(&vol->state);

	if (unlikely(state != BLKFAST_VOLUME_SERVING)) {
		if (state != BLKFAST_VOLUME_DRAINING) {
			blkfast_hold(req);
			return;
		}
		if (!vol->backend) {
			blkfast_request_end(req, -ESHUTDOWN);
			return;
		}
	}
	if (is_denied(req)) {
		blkfast_request_end(req, -EBADE);
		return;
	}
	if (unlikely(req->flags & BLKFAST_COMPARE) && !READ_ONCE(vol->may_compare)) {
		queue_delayed_work(system_long_wq, &vol->locking_work, 0);
		blkfast_hold(req);
		return;
	}
	req->position += vol->slice_start;
	if (vol->qos)
		blkfast_throttle_submit(req);
	else
		blkfast_start(req);
}

static __always_inline void submit(struct blkfast_request *req, bool slow)
{
	const struct blkfast_poller *poller = req->source->poller;
	struct blkfast_volume *vol = req->volume;

	blkfast_assert_on_poller(req->source);
	req->error = 0;
	req->would_block = false;
	req->started = poller->now;
	req->position = req->offset;
	per_cpu_ptr(vol->counters, poller->cpu)->started[req->op]++;
	if (out_of_range(req))
		blkfast_request_end(req, -ERANGE);
	else if (slow || unlikely(READ_ONCE(vol->slow_path)))
		blkfast_submit_slow(req);
	else
		vol->backend->submit(req);
}

void blkfast_submit(struct blkfast_request *req)
{
	submit(req, false);
}
EXPORT_SYMBOL_GPL(blkfast_submit);

void blkfast_submit_compare(struct blkfast_request *req)
{
	submit(req, true);
}

bool blkfast_cancel_step(struct blkfast_request *req)
{
	blkfast_assert_on_poller(req->source);
	if (!blkfast_unhold(req) && !blkfast_unthrottle(req))
		return false;
	blkfast_request_end(req, -ECANCELED);
	return true;
}

/* The memory of a read or write. */
void blkfast_request_iter(const struct blkfast_request *req, struct iov_iter *iter)
{
	unsigned int direction = req->op == BLKFAST_READ ? ITER_DEST : ITER_SOURCE;
	const struct blkfast_buf *buf = req->buf;

	if (buf)
		iov_iter_bvec(iter, direction, buf->chunks,
			      ((req->len - 1) >> buf->chunk_shift) + 1, req->len);
	else
		iov_iter_bvec(iter, direction, req->vecs, req->nr_vecs, req->len);
}

static noinline void count_failure(struct blkfast_counters *counters, enum blkfast_op op, int error)
{
	counters->failed[op]++;
	counters->errors += error != -ECANCELED && error != -EBADE;
	counters->media_errors += error == -EIO || error == -ENODATA || error == -EILSEQ;
}

/* On the poller: count the request and hand it back. */
void blkfast_request_finish(struct blkfast_request *req)
{
	struct blkfast_traffic *traffic = &req->source->traffic;
	struct blkfast_poller *poller = req->source->poller;
	struct blkfast_counters *counters = blkfast_counters_of(req);

	if (likely(!req->error)) {
		counters->ios[req->op]++;
		counters->bytes[req->op] += req->len;
		traffic->ios[req->op]++;
		traffic->bytes[req->op] += req->len;
	} else {
		count_failure(counters, req->op, req->error);
	}
	if (blkfast_histograms_on()) {
		u64 ns = poller->now - req->started;

		counters->latency_sum += ns;
		counters->latency[min(fls64(ns >> LATENCY_MIN_SHIFT),
				      BLKFAST_LATENCY_BUCKETS - 1)]++;
	}
	poller->finished++;
	req->done(req, req->error);
}

static void request_ended(struct blkfast_msg *msg)
{
	blkfast_request_finish(container_of(msg, struct blkfast_request, msg));
}

/* From any context: send the request back to its poller. */
void blkfast_request_end(struct blkfast_request *req, int error)
{
	req->error = error;
	req->msg.fn = request_ended;
	blkfast_source_post_batched(req->source, &req->msg);
}

/* A backend reports lost writes only once, and a flush that the host asks for must get that. */
static int flush_result(const struct blkfast_request *req, int error)
{
	int earlier;

	if (req->flags & BLKFAST_IMPLIED) {
		if (error)
			WRITE_ONCE(req->volume->flush_error, error);
		return error;
	}
	earlier = xchg(&req->volume->flush_error, 0);
	return error ?: earlier;
}

static int execute(struct blkfast_request *req)
{
	struct blkfast_volume *vol = req->volume;
	struct mem_cgroup *memcg = vol->charge_cgroup ? blkfast_cgroups_enter(req) : NULL;
	int error = vol->backend->execute(req);

	if (vol->charge_cgroup)
		blkfast_cgroups_leave(memcg);
	return req->op == BLKFAST_FLUSH ? flush_result(req, error) : error;
}

static void request_work(struct work_struct *work)
{
	struct blkfast_request *req = container_of(work, struct blkfast_request, work);
	unsigned int noio = memalloc_noio_save();
	int error = blkfast_request_check(req) ?: execute(req);

	memalloc_noio_restore(noio);
	blkfast_request_end(req, error);
}

/* Run a request that blocks until it is done, on a worker of its own. */
void blkfast_defer(struct blkfast_request *req)
{
	INIT_WORK(&req->work, request_work);
	queue_work(req->volume->wq, &req->work);
}

static bool start_charged(struct blkfast_request *req)
{
	struct mem_cgroup *memcg = blkfast_cgroups_enter(req);
	bool started = req->volume->backend->start_rw(req);

	blkfast_cgroups_leave(memcg);
	return started;
}

/* On a worker: start a read or write that may block. Returns false if it needs a second call. */
bool blkfast_start_rw(struct blkfast_request *req)
{
	int error = blkfast_request_check(req);

	if (unlikely(error)) {
		blkfast_request_end(req, error);
		return true;
	}
	if (req->volume->charge_cgroup)
		return start_charged(req);
	return req->volume->backend->start_rw(req);
}
