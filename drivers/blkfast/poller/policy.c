// SPDX-License-Identifier: GPL-2.0
/*
 * Spreading looks at the latest load, so that it is quick. Gathering looks at the peak of the last
 * seconds, so that the gaps between bursts move nothing.
 *
 * A saturated poller does not show how much more is wanted of it. It therefore gives half of its
 * load to one other, and the number of pollers in use doubles at each run until it is enough.
 */
#include <linux/numa.h>
#include <linux/string.h>

#include "policy.h"

/* A move must lower the higher of two loads by this much, so that noise causes none. */
#define MIN_GAIN	BLKFAST_LOAD(12)

struct pollers {
	struct blkfast_policy_poller *first, *end;
};

#define for_each_poller(poller, all) \
	for (struct blkfast_policy_poller *poller = (all)->first; poller < (all)->end; poller++)

/* A source's share of its poller's load is taken to be its share of the work. */
static void apportion(const struct pollers *all, struct blkfast_policy_source *sources,
		      unsigned int nr_sources)
{
	for_each_poller(poller, all) {
		poller->peak = max(poller->peak, poller->load);
		memset_after(poller, 0, peak);
	}
	for (unsigned int i = 0; i < nr_sources; i++)
		all->first[sources[i].poller].work += sources[i].work;
	for (struct blkfast_policy_source *src = sources; src < sources + nr_sources; src++) {
		struct blkfast_policy_poller *poller = &all->first[src->poller];

		src->load = mul_u64_u64_div_u64(poller->load, src->work, poller->work);
		src->peak = mul_u64_u64_div_u64(poller->peak, src->work, poller->work);
		src->next = poller->sources;
		poller->sources = src;
		poller->nr_sources++;
		poller->nr_busy += src->load >= BLKFAST_BUSY_LOAD;
		poller->stays |= src->pinned || !src->settled;
	}
}

static void move(const struct pollers *all, struct blkfast_policy_source *src,
		 struct blkfast_policy_poller *to)
{
	struct blkfast_policy_poller *from = &all->first[src->poller];

	from->load -= src->load;
	from->peak -= src->peak;
	from->changed = true;
	to->load += src->load;
	to->peak += src->peak;
	to->stays = true;
	src->poller = to - all->first;
}

static struct blkfast_policy_poller *least_loaded(const struct pollers *all, int node)
{
	struct blkfast_policy_poller *best = NULL;

	for_each_poller(poller, all)
		if (!poller->changed && (node == NUMA_NO_NODE || poller->node == node) &&
		    (!best || poller->load < best->load))
			best = poller;
	return best;
}

/* The poller that should take some of another's sources, or NULL. */
static struct blkfast_policy_poller *relief_for(const struct pollers *all,
						const struct blkfast_policy_poller *from)
{
	bool overloaded = from->load >= BLKFAST_HIGH_LOAD;
	unsigned int limit = overloaded ? BLKFAST_LOW_LOAD : BLKFAST_IDLE_LOAD;
	struct blkfast_policy_poller *near, *any;

	if (from->changed || (overloaded ? from->nr_sources : from->nr_busy) < 2)
		return NULL;
	near = least_loaded(all, from->node);
	if (near->load < limit)
		return near;
	any = least_loaded(all, NUMA_NO_NODE);
	if (any->load < limit)
		return any;
	if (overloaded && near->load < BLKFAST_HIGH_LOAD && near->load + 2 * MIN_GAIN <= from->load)
		return near;
	return NULL;
}

static void spread(const struct pollers *all, struct blkfast_policy_poller *from)
{
	struct blkfast_policy_poller *to = relief_for(all, from);
	bool urgent;

	if (!to)
		return;
	urgent = to->load < BLKFAST_LOW_LOAD;
	for (struct blkfast_policy_source *src = from->sources; src; src = src->next) {
		if (src->pinned || !(urgent || src->settled) ||
		    to->load + src->load + MIN_GAIN > from->load)
			continue;
		move(all, src, to);
		src->spread = true;
		to->changed = true;
	}
}

static bool is_fuller(const struct blkfast_policy_poller *a, const struct blkfast_policy_poller *b)
{
	/* A poller whose sources have fallen silent keeps its peak for a while. */
	if (!a->nr_sources != !b->nr_sources)
		return a->nr_sources;
	return a->peak > b->peak;
}

/* The fullest poller of @node with room for @peak. An idle one has room for anything. */
static struct blkfast_policy_poller *best_fit(const struct pollers *all, int node,
					      unsigned int peak,
					      const struct blkfast_policy_poller *except)
{
	struct blkfast_policy_poller *best = NULL;

	for_each_poller(poller, all) {
		bool idle = !poller->nr_sources && !poller->stays &&
			    poller->peak < BLKFAST_IDLE_LOAD;

		if (poller == except || poller->changed || poller->node != node ||
		    (poller->peak + peak > BLKFAST_LOW_LOAD && !idle))
			continue;
		if (!best || is_fuller(poller, best))
			best = poller;
	}
	return best;
}

static void return_to_node(const struct pollers *all, struct blkfast_policy_poller *from)
{
	if (from->changed)
		return;
	for (struct blkfast_policy_source *src = from->sources; src; src = src->next) {
		struct blkfast_policy_poller *to;

		if (src->node == from->node || src->pinned || !src->settled)
			continue;
		to = best_fit(all, src->node, src->peak, NULL);
		if (to)
			move(all, src, to);
	}
}

static struct blkfast_policy_poller *lightest_to_gather(const struct pollers *all)
{
	struct blkfast_policy_poller *best = NULL;

	for_each_poller(poller, all)
		if (poller->nr_sources && !poller->stays && !poller->changed &&
		    (!best || poller->peak < best->peak))
			best = poller;
	return best;
}

static void gather(const struct pollers *all)
{
	struct blkfast_policy_poller *from, *to;

	while ((from = lightest_to_gather(all))) {
		from->stays = true;
		to = best_fit(all, from->node, from->peak, from);
		if (!to || !to->nr_sources)
			continue;
		for (struct blkfast_policy_source *src = from->sources; src; src = src->next)
			move(all, src, to);
	}
}

/* Set each source's poller. A source moves once at most, and the pollers' loads are overwritten. */
void blkfast_policy(struct blkfast_policy_poller *pollers, unsigned int nr_pollers,
		    struct blkfast_policy_source *sources, unsigned int nr_sources)
{
	const struct pollers all = { pollers, pollers + nr_pollers };

	apportion(&all, sources, nr_sources);
	for_each_poller(poller, &all)
		spread(&all, poller);
	for_each_poller(poller, &all)
		return_to_node(&all, poller);
	gather(&all);
}
