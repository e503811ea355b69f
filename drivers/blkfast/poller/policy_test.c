// SPDX-License-Identifier: GPL-2.0
/* The policy in a simulation of 64 pollers on two nodes, which runs it when balance.c would. */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "policy.c"

#define NR_POLLERS	64
#define NR_NODES	2
#define PER_NODE	(NR_POLLERS / NR_NODES)
#define MAX_QUEUES	2048
#define TICK_NS		BLKFAST_LOAD_PERIOD_NS
#define NOISE_PERCENT	10
/* Long enough for every queue to settle, and for every peak to be forgotten. */
#define CALM_MS		12000

struct queue {
	unsigned int demand;	/* of BLKFAST_FULL_LOAD */
	unsigned int poller;
	int node;
	bool pinned;
	u64 settled_at;
};

struct world {
	struct queue queues[MAX_QUEUES];
	unsigned int nr_queues;
	unsigned int demands[NR_POLLERS];
	u64 busy[NR_POLLERS];	/* the sum of the ticks' loads since the last run */
	unsigned int bursts[NR_POLLERS];
	unsigned int highest[NR_POLLERS];
	struct blkfast_peak peaks[NR_POLLERS];
	u64 now, last_run;
	unsigned int moves;
	unsigned int saturated_ticks;
	struct rnd_state random;
	struct blkfast_policy_poller pollers[NR_POLLERS];
	struct blkfast_policy_source sources[MAX_QUEUES];
};

static void add_up(struct world *w)
{
	memset(w->demands, 0, sizeof(w->demands));
	for (unsigned int i = 0; i < w->nr_queues; i++)
		w->demands[w->queues[i].poller] += w->queues[i].demand;
}

static void run_policy(struct world *w)
{
	unsigned int ticks = div_u64(w->now - w->last_run, TICK_NS), nr = 0;

	for (unsigned int i = 0; i < NR_POLLERS; i++) {
		w->pollers[i].node = i / PER_NODE;
		w->pollers[i].load = div_u64(w->busy[i], ticks);
		w->pollers[i].peak = blkfast_peak_update(&w->peaks[i], w->highest[i], w->now);
		w->highest[i] = 0;
		w->busy[i] = 0;
	}
	for (struct queue *q = w->queues; q < w->queues + w->nr_queues; q++)
		if (q->demand)
			w->sources[nr++] = (struct blkfast_policy_source) {
				.poller = q->poller,
				.node = q->node,
				.work = q->demand,
				.pinned = q->pinned,
				.settled = w->now >= q->settled_at,
			};
	blkfast_policy(w->pollers, NR_POLLERS, w->sources, nr);
	nr = 0;
	for (struct queue *q = w->queues; q < w->queues + w->nr_queues; q++) {
		if (!q->demand || w->sources[nr++].poller == q->poller)
			continue;
		q->poller = w->sources[nr - 1].poller;
		q->settled_at = w->now + (w->sources[nr - 1].spread ? BLKFAST_SPREAD_SETTLE_NS :
								      BLKFAST_SETTLE_NS);
		w->moves++;
	}
	w->last_run = w->now;
	add_up(w);
}

static void tick(struct world *w)
{
	bool urgent = false, saturated = false;

	w->now += TICK_NS;
	for (unsigned int i = 0; i < NR_POLLERS; i++) {
		unsigned int percent = 100 - NOISE_PERCENT +
				       prandom_u32_state(&w->random) % (2 * NOISE_PERCENT + 1);
		unsigned int load = min_t(u64, div_u64((u64)w->demands[i] * percent, 100),
					  BLKFAST_FULL_LOAD);

		w->busy[i] += load;
		w->bursts[i] = blkfast_average(w->bursts[i], load, TICK_NS, BLKFAST_PEAK_WINDOW_NS);
		w->highest[i] = max(w->highest[i], w->bursts[i]);
		urgent |= load >= BLKFAST_HIGH_LOAD;
		saturated |= w->demands[i] >= BLKFAST_FULL_LOAD;
	}
	w->saturated_ticks += saturated;
	if (urgent || w->now - w->last_run >= BLKFAST_BALANCE_PERIOD_NS)
		run_policy(w);
}

/* Returns the number of moves. */
static unsigned int pass_time(struct world *w, unsigned int ms)
{
	u64 end = w->now + (u64)ms * NSEC_PER_MSEC;
	unsigned int before = w->moves;

	add_up(w);
	while (w->now + TICK_NS <= end) {
		tick(w);
		cond_resched();
	}
	return w->moves - before;
}

/* Queues lie evenly on all pollers, as they do when they are new. */
static struct world *make_world(struct kunit *test, unsigned int nr_queues)
{
	struct world *w = kvzalloc(sizeof(*w), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, w);
	test->priv = w;
	prandom_seed_state(&w->random, 1);
	w->nr_queues = nr_queues;
	for (unsigned int i = 0; i < nr_queues; i++) {
		w->queues[i].poller = i % NR_POLLERS;
		w->queues[i].node = w->queues[i].poller / PER_NODE;
	}
	return w;
}

static void free_world(struct kunit *test)
{
	kvfree(test->priv);
}

/* The queues share @percent of one poller's capacity. */
static void set_total(struct world *w, unsigned int percent)
{
	for (unsigned int i = 0; i < w->nr_queues; i++)
		w->queues[i].demand = div_u64((u64)BLKFAST_FULL_LOAD * percent, 100 * w->nr_queues);
}

static unsigned int in_use(const struct world *w)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < NR_POLLERS; i++)
		count += !!w->demands[i];
	return count;
}

static unsigned int away_from_node(const struct world *w)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < w->nr_queues; i++)
		count += w->queues[i].poller / PER_NODE != w->queues[i].node;
	return count;
}

static void light_queues_gather_on_their_nodes_and_stay(struct kunit *test)
{
	struct world *w = make_world(test, MAX_QUEUES);

	set_total(w, 50);
	KUNIT_EXPECT_LE(test, pass_time(w, CALM_MS), 2 * MAX_QUEUES);
	KUNIT_EXPECT_EQ(test, in_use(w), NR_NODES);
	KUNIT_EXPECT_EQ(test, away_from_node(w), 0);
	KUNIT_EXPECT_EQ(test, pass_time(w, 20000), 0);
}

static void a_step_uses_every_poller_within_100_ms(struct kunit *test)
{
	struct world *w = make_world(test, MAX_QUEUES);

	set_total(w, 50);
	pass_time(w, CALM_MS + 100);
	set_total(w, 100 * NR_POLLERS);
	pass_time(w, 100);
	KUNIT_EXPECT_EQ(test, in_use(w), NR_POLLERS);
	pass_time(w, 1500);
	KUNIT_EXPECT_EQ(test, pass_time(w, 1000), 0);
}

static void bursts_move_nothing_after_the_first_few(struct kunit *test)
{
	static const unsigned int gaps_ms[] = { 100, 500, 1700 };
	struct world *w = make_world(test, 1024);

	for (int i = 0; i < ARRAY_SIZE(gaps_ms); i++) {
		unsigned int late_moves = 0;

		set_total(w, 50);
		pass_time(w, 2 * CALM_MS);
		KUNIT_ASSERT_LE(test, in_use(w), 2 * NR_NODES);
		for (int burst = 0; burst < 10; burst++) {
			unsigned int moves;

			set_total(w, 1600);
			moves = pass_time(w, 100);
			set_total(w, 50);
			moves += pass_time(w, gaps_ms[i]);
			late_moves += burst >= 3 ? moves : 0;
		}
		/* Noise may split another poller or two. */
		KUNIT_EXPECT_LE_MSG(test, late_moves, w->nr_queues / 10, "gap %u", gaps_ms[i]);
	}
}

static void short_bursts_move_a_queue_only_now_and_then(struct kunit *test)
{
	struct world *w = make_world(test, 256);
	unsigned int moves = 0;

	set_total(w, 50);
	pass_time(w, CALM_MS);
	for (int second = 0; second < 40; second++) {
		set_total(w, 400);
		moves += pass_time(w, 24);
		set_total(w, 50);
		moves += pass_time(w, 976);
	}
	KUNIT_EXPECT_LE(test, moves, 10 * w->nr_queues);
}

static void a_ramp_never_saturates_and_gives_pollers_back(struct kunit *test)
{
	struct world *w = make_world(test, 1024);
	unsigned int percent = 50;

	set_total(w, percent);
	pass_time(w, CALM_MS);
	for (; percent < 2400; percent += percent / 20) {
		set_total(w, percent);
		pass_time(w, 100);
		/* A poller that has been split has half of BLKFAST_HIGH_LOAD, less the noise. */
		KUNIT_ASSERT_LE(test, in_use(w), percent / 25 + NR_NODES);
	}
	KUNIT_EXPECT_EQ(test, w->saturated_ticks, 0);
	for (; percent > 50; percent -= percent / 20) {
		set_total(w, percent);
		pass_time(w, 200);
	}
	pass_time(w, 2 * CALM_MS);
	KUNIT_EXPECT_LE(test, in_use(w), 2 * NR_NODES);
	KUNIT_EXPECT_EQ(test, w->saturated_ticks, 0);
	KUNIT_EXPECT_LE(test, w->moves, 12 * w->nr_queues);
}

static void no_two_busy_queues_share_a_poller(struct kunit *test)
{
	struct world *w = make_world(test, MAX_QUEUES);
	unsigned int busy[NR_POLLERS] = {};

	set_total(w, 50);
	pass_time(w, CALM_MS);
	/* Twenty queues take from 30% to 125% of a poller, among thousands of light ones. */
	for (unsigned int i = 0; i < 20; i++)
		w->queues[i * 101].demand = BLKFAST_LOAD(30 + 5 * i);
	pass_time(w, 1000);
	for (unsigned int i = 0; i < 20; i++)
		KUNIT_EXPECT_EQ(test, ++busy[w->queues[i * 101].poller], 1);
	pass_time(w, CALM_MS);
	KUNIT_EXPECT_EQ(test, pass_time(w, 2000), 0);
}

static void two_busy_queues_part_below_the_high_load(struct kunit *test)
{
	struct world *w = make_world(test, 2);

	w->queues[1].poller = 0;
	set_total(w, 56);
	pass_time(w, 600);
	KUNIT_EXPECT_EQ(test, in_use(w), 2);
	KUNIT_EXPECT_EQ(test, pass_time(w, 20000), 0);
}

static void a_full_node_spills_over_and_takes_its_queues_back(struct kunit *test)
{
	struct world *w = make_world(test, 1024);

	for (unsigned int i = 0; i < w->nr_queues; i++) {
		w->queues[i].poller %= PER_NODE;
		w->queues[i].node = 0;
	}
	set_total(w, 50 * PER_NODE);
	pass_time(w, 1000);
	KUNIT_EXPECT_EQ(test, away_from_node(w), 0);
	set_total(w, 120 * PER_NODE);
	pass_time(w, 100);
	KUNIT_EXPECT_EQ(test, in_use(w), NR_POLLERS);
	set_total(w, 200);
	pass_time(w, 2 * CALM_MS);
	KUNIT_EXPECT_EQ(test, away_from_node(w), 0);
}

static void pinned_and_silent_queues_never_move(struct kunit *test)
{
	struct world *w = make_world(test, 256);

	for (unsigned int i = 0; i < w->nr_queues; i += 7)
		w->queues[i].pinned = true;
	for (int round = 0; round < 4; round++) {
		set_total(w, round % 2 ? 5000 : 50);
		for (unsigned int i = 0; i < w->nr_queues; i += 5)
			w->queues[i].demand = 0;
		pass_time(w, round % 2 ? 200 : CALM_MS);
	}
	KUNIT_EXPECT_GT(test, w->moves, 0);
	for (unsigned int i = 0; i < w->nr_queues; i++)
		if (i % 7 == 0 || i % 5 == 0)
			KUNIT_EXPECT_EQ(test, w->queues[i].settled_at, 0);
}

static struct kunit_case policy_cases[] = {
	KUNIT_CASE_SLOW(light_queues_gather_on_their_nodes_and_stay),
	KUNIT_CASE_SLOW(a_step_uses_every_poller_within_100_ms),
	KUNIT_CASE_SLOW(bursts_move_nothing_after_the_first_few),
	KUNIT_CASE_SLOW(short_bursts_move_a_queue_only_now_and_then),
	KUNIT_CASE_SLOW(a_ramp_never_saturates_and_gives_pollers_back),
	KUNIT_CASE_SLOW(no_two_busy_queues_share_a_poller),
	KUNIT_CASE_SLOW(two_busy_queues_part_below_the_high_load),
	KUNIT_CASE_SLOW(a_full_node_spills_over_and_takes_its_queues_back),
	KUNIT_CASE_SLOW(pinned_and_silent_queues_never_move),
	{}
};

static struct kunit_suite policy_suite = {
	.name = "blkfast-policy",
	.exit = free_world,
	.test_cases = policy_cases,
};

kunit_test_suite(policy_suite);

MODULE_DESCRIPTION("KUnit tests for blkfast's placement policy");
MODULE_LICENSE("GPL");
