/* SPDX-License-Identifier: GPL-2.0 */
/* A poller's load: the share of some time for which its sources have needed its CPU. */
#ifndef _BLKFAST_LOAD_H
#define _BLKFAST_LOAD_H

#include <linux/math64.h>
#include <linux/minmax.h>
#include <linux/time64.h>

#define BLKFAST_FULL_LOAD	65536
#define BLKFAST_LOAD(percent)	(BLKFAST_FULL_LOAD * (percent) / 100)
#define BLKFAST_PEAK_PERIOD_NS	(2ULL * NSEC_PER_SEC)
/* Peaks are those of the average over this time, so that one hiccup does not count as a burst. */
#define BLKFAST_PEAK_WINDOW_NS	(32 * NSEC_PER_MSEC)

/* The highest load of the present period and of the one before. */
struct blkfast_peak {
	u64 since;
	unsigned int present;
	unsigned int previous;
};

static inline unsigned int blkfast_load(u64 demand_ns, u64 elapsed_ns)
{
	if (demand_ns >= elapsed_ns)
		return BLKFAST_FULL_LOAD;
	return mul_u64_u64_div_u64(demand_ns, BLKFAST_FULL_LOAD, elapsed_ns);
}

/* A moving average over @window_ns, after @load has lasted for @elapsed_ns. */
static inline unsigned int blkfast_average(unsigned int average, unsigned int load, u64 elapsed_ns,
					   u64 window_ns)
{
	u64 weight = blkfast_load(elapsed_ns, window_ns);

	return (load * weight + average * (BLKFAST_FULL_LOAD - weight)) / BLKFAST_FULL_LOAD;
}

/* Record a load, and return the highest of the last one to two periods. */
static inline unsigned int blkfast_peak_update(struct blkfast_peak *peak, unsigned int load,
					       u64 now)
{
	u64 age = now - peak->since;

	if (age >= BLKFAST_PEAK_PERIOD_NS) {
		peak->previous = age < 2 * BLKFAST_PEAK_PERIOD_NS ? peak->present : 0;
		peak->present = 0;
		peak->since = now;
	}
	peak->present = max(peak->present, load);
	return max(peak->present, peak->previous);
}

#endif
