// SPDX-License-Identifier: GPL-2.0
/* Which poller has a source: when it is new, when it is pinned, and when its poller goes. */
#include <blkfast/buffer.h>
#include <linux/export.h>
#include <linux/sched/mm.h>
#include <linux/timekeeping.h>

#include "loop.h"
#include "move.h"
#include "placement.h"
#include "policy.h"

/* Load is counted in sources. A poller that is always busy counts as having this many more. */
#define BUSY_WEIGHT	8
/* A source stays on its packets' CPU while that has at most this much more than the idlest. */
#define HINT_SLACK	1

/*
 * Covers the CPU masks, blkfast_pollers, blkfast_sources, and each poller's task, reserve and
 * source counts. No source moves while another task holds it. It nests inside the CPU hotplug lock.
 * Pollers never take it.
 */
DEFINE_MUTEX(blkfast_placement_lock);
DEFINE_XARRAY(blkfast_pollers);		/* by CPU */
DEFINE_XARRAY_ALLOC1(blkfast_sources);	/* by id */

static bool balance = true;
static unsigned int nr_active;

static unsigned int load(const struct blkfast_poller *poller)
{
	return poller->nr_sources - poller->nr_low_traffic +
	       blkfast_poller_load(poller) * BUSY_WEIGHT / BLKFAST_FULL_LOAD;
}

static struct blkfast_poller *active_poller(int cpu)
{
	struct blkfast_poller *poller = cpu < 0 ? NULL : xa_load(&blkfast_pollers, cpu);

	return poller && poller->active ? poller : NULL;
}

static struct blkfast_poller *least_loaded(int node)
{
	struct blkfast_poller *poller, *best = NULL;
	unsigned long cpu;

	xa_for_each(&blkfast_pollers, cpu, poller) {
		if (!poller->active)
			continue;
		if (node != NUMA_NO_NODE && cpu_to_node(cpu) != node)
			continue;
		if (!best || load(poller) < load(best))
			best = poller;
	}
	return best;
}

static struct blkfast_poller *choose(int node, int cpu_hint)
{
	struct blkfast_poller *best = least_loaded(node), *hinted = active_poller(cpu_hint);

	if (!best)
		return least_loaded(NUMA_NO_NODE);
	return hinted && load(hinted) <= load(best) + HINT_SLACK ? hinted : best;
}

/* Pollers that never serve anything need no reserve. */
static bool get_reserve(struct blkfast_poller *poller)
{
	if (!poller->reserve)
		poller->reserve = blkfast_buf_alloc(BLKFAST_BUF_MAX, GFP_KERNEL);
	return poller->reserve;
}

static void count_source(struct blkfast_poller *poller, const struct blkfast_source *src, int sign)
{
	WRITE_ONCE(poller->nr_sources, poller->nr_sources + sign);
	poller->nr_low_traffic += sign * src->low_traffic;
}

int blkfast_placement_add(struct blkfast_source *src, int cpu_hint)
{
	bool hinted = cpu_hint >= 0 && cpu_hint < nr_cpu_ids && cpu_possible(cpu_hint);
	struct blkfast_poller *poller;
	static u32 next_id;
	int ret;

	guard(mutex)(&blkfast_placement_lock);
	poller = hinted ? choose(cpu_to_node(cpu_hint), cpu_hint) : least_loaded(NUMA_NO_NODE);
	if (!poller || !get_reserve(poller))
		return -ENOMEM;
	ret = xa_alloc_cyclic(&blkfast_sources, &src->id, src, xa_limit_31b, &next_id, GFP_KERNEL);
	if (ret < 0)
		return ret;
	src->poller = poller;
	src->thread = poller->task;
	src->placement.node = cpu_to_node(hinted ? cpu_hint : poller->cpu);
	src->placement.cpu = poller->cpu;
	src->placement.settled_at = ktime_get_ns() + BLKFAST_SETTLE_NS;
	count_source(poller, src, 1);
	return 0;
}

void blkfast_placement_del(struct blkfast_source *src)
{
	lockdep_assert_held(&blkfast_placement_lock);
	xa_erase(&blkfast_sources, src->id);
	count_source(src->poller, src, -1);
}

/* Start a move, which blkfast_move_wait() must follow. Returns false for lack of memory. */
bool blkfast_placement_move(struct blkfast_source *src, struct blkfast_poller *to)
{
	lockdep_assert_held(&blkfast_placement_lock);
	if (!get_reserve(to))
		return false;
	count_source(src->poller, src, -1);
	count_source(to, src, 1);
	src->placement.settled_at = ktime_get_ns() + BLKFAST_SETTLE_NS;
	src->placement.moves++;
	blkfast_move_start(src, to);
	return true;
}

/* With fixed placement, a source returns to a CPU that it had to leave, as after a suspend. */
static struct blkfast_poller *due_poller(const struct blkfast_source *src)
{
	struct blkfast_poller *poller = active_poller(src->pinned_cpu);

	if (!poller && !balance)
		poller = active_poller(src->placement.cpu);
	if (!poller && src->poller->active)
		poller = src->poller;
	return poller ?: choose(src->placement.node, -1);
}

static void move_if_due(struct blkfast_source *src)
{
	struct blkfast_poller *to = due_poller(src);

	while (to != src->poller && !blkfast_placement_move(src, to))
		memalloc_retry_wait(GFP_KERNEL);
}

/* The set of active pollers has changed, and is not empty. Afterwards no other has a source. */
void blkfast_placement_follow_pollers(void)
{
	struct blkfast_poller *poller;
	struct blkfast_source *src;
	unsigned int count = 0;
	unsigned long index;

	lockdep_assert_held(&blkfast_placement_lock);
	xa_for_each(&blkfast_pollers, index, poller)
		count += poller->active;
	WRITE_ONCE(nr_active, count);
	xa_for_each(&blkfast_sources, index, src)
		move_if_due(src);
	blkfast_move_wait();
}

/* Pin a source, or BLKFAST_ALL_SOURCES. Returns 0, -EINVAL for the CPU or -ENOENT for the id. */
int blkfast_placement_pin(u32 id, int cpu)
{
	unsigned long index, last = id == BLKFAST_ALL_SOURCES ? U32_MAX : id;
	struct blkfast_source *src;

	guard(mutex)(&blkfast_placement_lock);
	if (cpu != BLKFAST_NOT_PINNED && !active_poller(cpu))
		return -EINVAL;
	if (id != BLKFAST_ALL_SOURCES && !xa_load(&blkfast_sources, id))
		return -ENOENT;
	xa_for_each_range(&blkfast_sources, index, src, id, last) {
		WRITE_ONCE(src->pinned_cpu, cpu);
		move_if_due(src);
	}
	blkfast_move_wait();
	return 0;
}

int blkfast_source_pin(struct blkfast_source *src, int cpu)
{
	return blkfast_placement_pin(src->id, cpu);
}
EXPORT_SYMBOL_GPL(blkfast_source_pin);

void blkfast_placement_set_balance(bool on)
{
	guard(mutex)(&blkfast_placement_lock);
	WRITE_ONCE(balance, on);
}

bool blkfast_placement_get_balance(void)
{
	return READ_ONCE(balance);
}

/* Whether the balancer has anything to decide. From any context. */
bool blkfast_placement_balances(void)
{
	return READ_ONCE(balance) && READ_ONCE(nr_active) > 1;
}

struct poller_call {
	struct blkfast_msg msg;
	struct blkfast_poller *poller;
	void (*fn)(struct blkfast_poller *poller, void *data);
	void *data;
	struct completion done;
};

static void poller_called(struct blkfast_msg *msg)
{
	struct poller_call *call = container_of(msg, struct poller_call, msg);

	if (call->fn)
		call->fn(call->poller, call->data);
	complete(&call->done);
}

/* Run @fn, which may be NULL, between two passes of a poller that cannot stop meanwhile. */
void blkfast_call_poller(struct blkfast_poller *poller,
			 void (*fn)(struct blkfast_poller *poller, void *data), void *data)
{
	struct poller_call call = {
		.msg.fn = poller_called, .poller = poller, .fn = fn, .data = data,
	};

	init_completion(&call.done);
	blkfast_poller_post(poller, &call.msg);
	wait_for_completion(&call.done);
}

/*
 * Run @fn, which may be NULL, for one poller after another, while no source moves. Afterwards all
 * pollers see what the caller had written before. A poller without sources is not woken, and @fn
 * then runs here: such a poller has no request, but it has the counts of those that it once had.
 */
void blkfast_call_pollers(void (*fn)(struct blkfast_poller *poller, void *data), void *data)
{
	struct blkfast_poller *poller;
	unsigned long cpu;

	guard(mutex)(&blkfast_placement_lock);
	xa_for_each(&blkfast_pollers, cpu, poller) {
		if (poller->nr_sources)
			blkfast_call_poller(poller, fn, data);
		else if (fn)
			fn(poller, data);
	}
}
