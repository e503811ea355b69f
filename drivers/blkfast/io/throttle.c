// SPDX-License-Identifier: GPL-2.0
/*
 * Holding a QoS group to its limits.
 *
 * Each limit is a token bucket that all pollers share (see token-bucket.h). A poller caches one
 * batch of tokens at a time, so pollers are served round-robin, and so are the volumes on a poller.
 *
 * A request may start as soon as the cache has any token, and the rest of its cost is charged to
 * the bucket. So a large request cannot starve behind small ones.
 */
#include <linux/export.h>
#include <linux/timekeeping.h>

#include "../base/poller.h"
#include "backend.h"
#include "hold.h"
#include "lock.h"
#include "qos.h"

/* Throttled requests notice new limits this soon. */
#define RECHECK_NS	(100ULL * NSEC_PER_MSEC)
/* How long draining sources may bypass a group's queue before it must pay off its token debt. */
#define EXPEDITE_NS	(2ULL * NSEC_PER_SEC)

void blkfast_throttle_set_limit(struct blkfast_qos *qos, enum blkfast_limit which, u64 limit)
{
	guard(spinlock)(&qos->lock);
	if (qos->limits[which] == limit)
		return;
	qos->limits[which] = limit;
	/* Debts were counted at the old rate. */
	qos->spent_until[which] = ktime_get_ns();
	qos->expedite_repaid = 0;
	WRITE_ONCE(qos->generation, qos->generation + 1);
}

static noinline void pcpu_load_limits(struct blkfast_qos_pcpu *pcpu)
{
	struct blkfast_qos *qos = pcpu->group;

	guard(spinlock)(&qos->lock);
	pcpu->generation = qos->generation;
	pcpu->limited = memchr_inv(qos->limits, 0, sizeof(qos->limits));
	for (int i = 0; i < BLKFAST_NR_LIMITS; i++) {
		u64 ns_per_unit = blkfast_token_rate(qos->limits[i]);

		if (pcpu->caches[i].ns_per_unit != ns_per_unit)
			pcpu->caches[i] = (struct blkfast_token_cache) {
				.ns_per_unit = ns_per_unit,
			};
	}
}

static void pcpu_refresh(struct blkfast_qos_pcpu *pcpu)
{
	if (unlikely(pcpu->generation != READ_ONCE(pcpu->group->generation)))
		pcpu_load_limits(pcpu);
}

/* Take @tokens from the bucket. Returns the time from which they are valid. */
static u64 take_tokens(struct blkfast_qos_pcpu *pcpu, enum blkfast_limit which, u64 tokens,
		       u64 now)
{
	struct blkfast_qos *qos = pcpu->group;

	guard(spinlock)(&qos->lock);
	/* Tokens that were counted at an old rate must not be charged to a new limit. */
	if (pcpu->generation != qos->generation)
		return blkfast_bucket_next(qos->spent_until[which], now);
	return blkfast_bucket_take(&qos->spent_until[which], tokens, now);
}

static u64 cost(const struct blkfast_token_cache *cache, enum blkfast_limit which,
		const struct blkfast_request *req)
{
	return blkfast_token_cost(cache->ns_per_unit, which == BLKFAST_LIMIT_IOPS ? 1 : req->len);
}

/* The time at which one limit lets @req start, or 0 if it may start now. */
static u64 limit_delay(struct blkfast_qos_pcpu *pcpu, enum blkfast_limit which,
		       const struct blkfast_request *req)
{
	struct blkfast_token_cache *cache = &pcpu->caches[which];
	u64 now;

	if (!cache->ns_per_unit || (cache->tokens && !cache->valid_from))
		return 0;
	now = ktime_get_ns();
	if (!cache->tokens) {
		cache->tokens = blkfast_token_batch(cost(cache, which, req), pcpu->nr_flows);
		cache->valid_from = take_tokens(pcpu, which, cache->tokens, now);
	}
	if (cache->valid_from <= now)
		cache->valid_from = 0;
	return cache->valid_from;
}

static u64 request_delay(struct blkfast_qos_pcpu *pcpu, const struct blkfast_request *req)
{
	const struct blkfast_op_info *op = &blkfast_ops[req->op];
	u64 until = limit_delay(pcpu, BLKFAST_LIMIT_IOPS, req);

	return op->has_data ? max(until, limit_delay(pcpu, op->bucket, req)) : until;
}

static void charge(struct blkfast_qos_pcpu *pcpu, enum blkfast_limit which,
		   const struct blkfast_request *req)
{
	struct blkfast_token_cache *cache = &pcpu->caches[which];
	u64 due = cost(cache, which, req);

	if (due > cache->tokens)
		take_tokens(pcpu, which, due - cache->tokens, ktime_get_ns());
	cache->tokens -= min(due, cache->tokens);
}

static void charge_and_submit(struct blkfast_qos_pcpu *pcpu, struct blkfast_request *req)
{
	charge(pcpu, BLKFAST_LIMIT_IOPS, req);
	if (blkfast_ops[req->op].has_data)
		charge(pcpu, blkfast_ops[req->op].bucket, req);
	if (unlikely(req->flags & BLKFAST_COMPARE))
		charge(pcpu, BLKFAST_LIMIT_READ_BPS, req);
	pcpu->requests++;
	blkfast_start(req);
}

/*
 * Someone is waiting for the requests of a volume that drains or pauses. So they start within
 * RECHECK_NS whatever the limit, and the group pays afterwards.
 */
static bool must_not_wait(const struct blkfast_request *req)
{
	return READ_ONCE(req->volume->state) != BLKFAST_VOLUME_SERVING;
}

static struct blkfast_qos_pcpu *pcpu_of(const struct blkfast_request *req)
{
	return per_cpu_ptr(req->volume->qos->pcpu, req->source->poller->cpu);
}

static struct blkfast_flow *flow_of(const struct blkfast_request *req)
{
	struct blkfast_flows *flows = per_cpu_ptr(req->volume->flows, req->source->poller->cpu);

	return &flows->of[req->op == BLKFAST_READ];
}

static void pcpu_unschedule(struct blkfast_poller *poller, struct blkfast_qos_pcpu *pcpu)
{
	if (!RB_EMPTY_NODE(&pcpu->due.node))
		timerqueue_del(&poller->qos_timers, &pcpu->due);
}

/* Have the throttled requests looked at no later than @when. */
static void pcpu_schedule(struct blkfast_poller *poller, struct blkfast_qos_pcpu *pcpu, u64 when)
{
	if (!RB_EMPTY_NODE(&pcpu->due.node) && pcpu->due.expires <= when)
		return;
	pcpu_unschedule(poller, pcpu);
	pcpu->due.expires = min(when, ktime_get_ns() + RECHECK_NS);
	timerqueue_add(&poller->qos_timers, &pcpu->due);
}

static void join_flow(struct blkfast_qos_pcpu *pcpu, struct blkfast_flow *flow,
		      struct blkfast_request *req)
{
	if (list_empty(&flow->requests)) {
		list_add_tail(&flow->node, &pcpu->flows);
		pcpu->nr_flows++;
	}
	list_add_tail(&req->flow_node, &flow->requests);
	pcpu->waiting++;
}

/* The poller's timer is removed with the last request, after which the group may be freed. */
static void leave_flow(struct blkfast_qos_pcpu *pcpu, struct blkfast_request *req)
{
	struct blkfast_flow *flow = flow_of(req);

	list_del(&req->flow_node);
	if (list_empty(&flow->requests)) {
		list_del(&flow->node);
		if (!--pcpu->nr_flows)
			pcpu_unschedule(req->source->poller, pcpu);
	}
	pcpu->waiting--;
}

static void enqueue(struct blkfast_qos_pcpu *pcpu, struct blkfast_flow *flow,
		    struct blkfast_request *req)
{
	join_flow(pcpu, flow, req);
	list_add_tail(&req->source_node, &req->source->throttled);
}

static void dequeue(struct blkfast_qos_pcpu *pcpu, struct blkfast_request *req)
{
	struct blkfast_counters *counters = blkfast_counters_of(req);
	u64 waited = req->source->poller->now - req->started;

	list_del(&req->source_node);
	leave_flow(pcpu, req);
	pcpu->throttled += !!waited;
	pcpu->throttled_ns += waited;
	counters->throttled += !!waited;
	counters->throttled_ns += waited;
}

static void dispatch(struct blkfast_qos_pcpu *pcpu, struct blkfast_request *req)
{
	int error = blkfast_request_check(req);

	dequeue(pcpu, req);
	if (error)
		blkfast_request_end(req, error);
	else
		charge_and_submit(pcpu, req);
}

static noinline void submit_limited(struct blkfast_qos_pcpu *pcpu, struct blkfast_request *req)
{
	struct blkfast_poller *poller = req->source->poller;
	struct blkfast_flow *flow = flow_of(req);
	u64 until;

	pcpu_refresh(pcpu);
	if (unlikely(blkfast_source_stopping(req->source))) {
		blkfast_request_end(req, -ECANCELED);
	} else if (!list_empty(&flow->requests)) {
		enqueue(pcpu, flow, req);
	} else if (pcpu->nr_flows) {
		/* Earlier flows go first, but they may be waiting for a different limit. */
		enqueue(pcpu, flow, req);
		pcpu_schedule(poller, pcpu, 0);
	} else {
		until = must_not_wait(req) ? 0 : request_delay(pcpu, req);
		if (!until) {
			charge_and_submit(pcpu, req);
			return;
		}
		enqueue(pcpu, flow, req);
		pcpu_schedule(poller, pcpu, until);
	}
}

/* Start a request to a volume that is in a group, now or when its turn has come. */
void blkfast_throttle_submit(struct blkfast_request *req)
{
	struct blkfast_qos_pcpu *pcpu = pcpu_of(req);

	if (pcpu->limited || pcpu->nr_flows ||
	    pcpu->generation != READ_ONCE(pcpu->group->generation)) {
		submit_limited(pcpu, req);
		return;
	}
	pcpu->requests++;
	blkfast_start(req);
}

static void dispatch_urgent(struct blkfast_qos_pcpu *pcpu)
{
	struct blkfast_request *req, *next_req;
	struct blkfast_flow *flow, *next;

	list_for_each_entry_safe(flow, next, &pcpu->flows, node) {
		list_for_each_entry_safe(req, next_req, &flow->requests, flow_node) {
			if (!must_not_wait(req))
				break;
			dispatch(pcpu, req);
		}
	}
}

/* One request from each flow in turn, until all are empty or have to wait. */
static void pcpu_run(struct blkfast_poller *poller, struct blkfast_qos_pcpu *pcpu)
{
	struct blkfast_flow *flow;
	u64 soonest = U64_MAX;
	LIST_HEAD(blocked);

	pcpu_refresh(pcpu);
	dispatch_urgent(pcpu);
	while ((flow = list_first_entry_or_null(&pcpu->flows, typeof(*flow), node))) {
		struct blkfast_request *req;
		u64 until;

		req = list_first_entry(&flow->requests, struct blkfast_request, flow_node);
		until = blkfast_source_stopping(req->source) ? 0 : request_delay(pcpu, req);
		if (until) {
			list_move_tail(&flow->node, &blocked);
			soonest = min(soonest, until);
			/* Every request needs these tokens, and this flow is next for them. */
			if (pcpu->caches[BLKFAST_LIMIT_IOPS].valid_from)
				break;
			continue;
		}
		list_move_tail(&flow->node, &pcpu->flows);
		dispatch(pcpu, req);
	}
	list_splice(&blocked, &pcpu->flows);
	if (pcpu->nr_flows)
		pcpu_schedule(poller, pcpu,
			      pcpu->caches[BLKFAST_LIMIT_IOPS].valid_from ?: soonest);
}

/* Serve the groups whose timers have expired. */
void blkfast_throttle_run(struct blkfast_poller *poller)
{
	struct timerqueue_node *due;
	u64 now = ktime_get_ns();

	while ((due = timerqueue_getnext(&poller->qos_timers)) && due->expires <= now) {
		timerqueue_del(&poller->qos_timers, due);
		pcpu_run(poller, container_of(due, struct blkfast_qos_pcpu, due));
	}
}

/* For a source that is stopping. */
void blkfast_throttle_cancel(struct blkfast_source *src)
{
	struct blkfast_request *req, *next;

	list_for_each_entry_safe(req, next, &src->throttled, source_node)
		dispatch(pcpu_of(req), req);
}

/* On the poller that a source leaves. */
void blkfast_throttle_leave(struct blkfast_source *src)
{
	struct blkfast_request *req;

	list_for_each_entry(req, &src->throttled, source_node)
		leave_flow(pcpu_of(req), req);
}

/* On the poller that it has moved to. Its requests keep their order. */
void blkfast_throttle_arrive(struct blkfast_source *src)
{
	struct blkfast_request *req;

	list_for_each_entry(req, &src->throttled, source_node) {
		join_flow(pcpu_of(req), flow_of(req), req);
		pcpu_schedule(src->poller, pcpu_of(req), 0);
	}
}

/* If the request waits for its group, take it off the lists and return true. */
bool blkfast_unthrottle(struct blkfast_request *req)
{
	struct blkfast_request *throttled;

	list_for_each_entry(throttled, &req->source->throttled, source_node) {
		if (throttled == req) {
			dequeue(pcpu_of(req), req);
			return true;
		}
	}
	return false;
}

/* How many of the poller's throttled requests will modify the volume. Its group cannot change. */
unsigned int blkfast_throttle_count_writes(struct blkfast_poller *poller,
					   struct blkfast_volume *vol)
{
	struct blkfast_request *req;
	struct blkfast_flow *flow;
	unsigned int count = 0;

	if (!vol->qos)
		return 0;
	flow = &per_cpu_ptr(vol->flows, poller->cpu)->of[false];
	list_for_each_entry(req, &flow->requests, flow_node)
		count += blkfast_ops[req->op].modifies;
	return count;
}

static bool may_expedite(struct blkfast_qos *qos)
{
	u64 now = ktime_get_ns();

	guard(spinlock)(&qos->lock);
	if (now >= max(qos->expedite_until, qos->expedite_repaid))
		qos->expedite_until = now + EXPEDITE_NS;
	return now < qos->expedite_until;
}

static void note_expedited(struct blkfast_qos *qos)
{
	guard(spinlock)(&qos->lock);
	for (int i = 0; i < BLKFAST_NR_LIMITS; i++)
		qos->expedite_repaid = max(qos->expedite_repaid, qos->spent_until[i]);
}

void blkfast_source_expedite(struct blkfast_source *src)
{
	struct blkfast_request *req, *next;
	struct blkfast_qos_pcpu *pcpu = NULL;
	bool allowed = false;

	blkfast_assert_on_poller(src);
	blkfast_cancel_held(src);
	list_for_each_entry_safe(req, next, &src->throttled, source_node) {
		/* A group is asked once for each run of its requests. */
		if (pcpu != pcpu_of(req)) {
			if (allowed)
				note_expedited(pcpu->group);
			pcpu = pcpu_of(req);
			pcpu_refresh(pcpu);
			allowed = may_expedite(pcpu->group);
		}
		if (allowed)
			dispatch(pcpu, req);
	}
	if (allowed)
		note_expedited(pcpu->group);
}
EXPORT_SYMBOL_GPL(blkfast_source_expedite);
