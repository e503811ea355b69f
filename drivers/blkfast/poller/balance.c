// SPDX-License-Identifier: GPL-2.0
/*
 * Measuring the loads, running the policy and making its moves. Only pollers that have work
 * schedule that, so an idle target has no timer.
 */
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "balance.h"
#include "loop.h"
#include "move.h"
#include "placement.h"

/* A request costs a poller about as much as this many of its bytes. */
#define BYTES_PER_REQUEST	SZ_16K
/* After an urgent run that moves nothing, the next waits this many times as long as it took. */
#define PAUSE_FACTOR		50
#define MAX_PAUSE_NS		(8 * BLKFAST_LOAD_PERIOD_NS)
/* A shorter time says too little about a load, and a longer one too little about the present. */
#define MIN_INTERVAL_NS		(BLKFAST_LOAD_PERIOD_NS / 2)
#define MAX_INTERVAL_NS		(2 * BLKFAST_BALANCE_PERIOD_NS)

struct snapshot {
	unsigned int nr_pollers;
	unsigned int nr_sources;
	struct blkfast_policy_poller *pollers;
	struct blkfast_policy_source *sources;
	struct blkfast_poller **real_pollers;
	struct blkfast_source **real_sources;
};

static void balance(struct work_struct *work);

static struct workqueue_struct *balance_wq;
static DECLARE_DELAYED_WORK(balance_work, balance);
static u64 measured_at;		/* under blkfast_placement_lock */
static u64 next_urgent_run;

/* From a poller, at the end of each period in which it has had work. */
void blkfast_balance_note_load(unsigned int load)
{
	if (!blkfast_placement_balances())
		return;
	if (load >= BLKFAST_HIGH_LOAD && ktime_get_ns() >= READ_ONCE(next_urgent_run))
		mod_delayed_work(balance_wq, &balance_work, 0);
	else if (!delayed_work_pending(&balance_work))
		queue_delayed_work(balance_wq, &balance_work,
				   nsecs_to_jiffies(BLKFAST_BALANCE_PERIOD_NS));
}

static void snapshot_free(struct snapshot *snap)
{
	kvfree(snap->pollers);
	kvfree(snap->sources);
	kvfree(snap->real_pollers);
	kvfree(snap->real_sources);
}

static bool snapshot_alloc(struct snapshot *snap)
{
	const gfp_t gfp = GFP_KERNEL | __GFP_NORETRY | __GFP_NOWARN;
	unsigned int nr_pollers = 0, nr_sources = 0;
	struct blkfast_poller *poller;
	unsigned long cpu;

	xa_for_each(&blkfast_pollers, cpu, poller) {
		nr_pollers += poller->active;
		nr_sources += poller->nr_sources;
	}
	snap->pollers = kvmalloc_array(nr_pollers, sizeof(*snap->pollers), gfp);
	snap->sources = kvmalloc_array(nr_sources, sizeof(*snap->sources), gfp);
	snap->real_pollers = kvmalloc_array(nr_pollers, sizeof(*snap->real_pollers), gfp);
	snap->real_sources = kvmalloc_array(nr_sources, sizeof(*snap->real_sources), gfp);
	return snap->pollers && snap->sources && snap->real_pollers && snap->real_sources;
}

static void measure_pollers(struct snapshot *snap, u64 now)
{
	struct blkfast_poller *poller;
	unsigned long cpu;

	xa_for_each(&blkfast_pollers, cpu, poller) {
		u64 demand = blkfast_poller_demand(poller);
		unsigned int load = blkfast_load(demand - poller->balance.demand_ns,
						 now - measured_at);
		unsigned int highest = xchg(&poller->load.highest, 0);

		poller->balance.demand_ns = demand;
		if (!poller->active)
			continue;
		poller->balance.index = snap->nr_pollers++;
		snap->real_pollers[poller->balance.index] = poller;
		snap->pollers[poller->balance.index] = (struct blkfast_policy_poller) {
			.node = cpu_to_node(cpu),
			.load = load,
			.peak = blkfast_peak_update(&poller->balance.peak, highest, now),
		};
	}
}

static u64 work_done(const struct blkfast_source *src)
{
	u64 work = 0;

	for (int op = 0; op < BLKFAST_NR_OPS; op++) {
		work += READ_ONCE(src->traffic.ios[op]) * BYTES_PER_REQUEST;
		if (blkfast_ops[op].has_data)
			work += READ_ONCE(src->traffic.bytes[op]);
	}
	return work;
}

static void measure_sources(struct snapshot *snap, u64 now)
{
	struct blkfast_source *src;
	unsigned long id;

	xa_for_each(&blkfast_sources, id, src) {
		u64 work = work_done(src) - src->placement.work;

		if (!work)
			continue;
		src->placement.work += work;
		if (!src->poller->active)
			continue;
		snap->real_sources[snap->nr_sources] = src;
		snap->sources[snap->nr_sources++] = (struct blkfast_policy_source) {
			.poller = src->poller->balance.index,
			.node = src->placement.node,
			.work = work,
			.pinned = src->pinned_cpu == src->poller->cpu,
			.settled = now >= src->placement.settled_at,
		};
	}
}

/* Returns whether anything has moved. */
static bool run_policy(struct snapshot *snap)
{
	bool moved = false;

	blkfast_policy(snap->pollers, snap->nr_pollers, snap->sources, snap->nr_sources);
	for (unsigned int i = 0; i < snap->nr_sources; i++) {
		struct blkfast_poller *to = snap->real_pollers[snap->sources[i].poller];
		struct blkfast_source *src = snap->real_sources[i];

		if (to == src->poller || !blkfast_placement_move(src, to))
			continue;
		src->placement.cpu = to->cpu;
		if (snap->sources[i].spread)
			src->placement.settled_at = ktime_get_ns() + BLKFAST_SPREAD_SETTLE_NS;
		moved = true;
	}
	blkfast_move_wait();
	return moved;
}

static void balance(struct work_struct *work)
{
	struct snapshot snap __cleanup(snapshot_free) = {};
	u64 now, interval, pause = MIN_INTERVAL_NS;
	bool was_urgent;

	guard(mutex)(&blkfast_placement_lock);
	now = ktime_get_ns();
	interval = now - measured_at;
	if (!blkfast_placement_balances() || interval < MIN_INTERVAL_NS || !snapshot_alloc(&snap))
		return;
	measure_pollers(&snap, now);
	measure_sources(&snap, now);
	measured_at = now;
	was_urgent = now < READ_ONCE(next_urgent_run) + 2 * BLKFAST_LOAD_PERIOD_NS;
	/* The first run of a burst has averaged it with the calm before, so it earns no pause. */
	if (interval <= MAX_INTERVAL_NS && !run_policy(&snap) && was_urgent)
		pause = clamp_t(u64, (ktime_get_ns() - now) * PAUSE_FACTOR, pause,
				MAX_PAUSE_NS);
	WRITE_ONCE(next_urgent_run, now + pause);
}

int __init blkfast_balance_init(void)
{
	/* It must get a CPU while every poller is busy. */
	balance_wq = alloc_workqueue("blkfast-balance", WQ_UNBOUND | WQ_HIGHPRI, 1);
	return balance_wq ? 0 : -ENOMEM;
}

/* No source is left, so no poller schedules the work again. */
void blkfast_balance_exit(void)
{
	disable_delayed_work_sync(&balance_work);
	destroy_workqueue(balance_wq);
}
