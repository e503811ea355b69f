/* SPDX-License-Identifier: GPL-2.0 */
/* Which sources should move, as a function of the loads and of nothing else. */
#ifndef _BLKFAST_POLICY_H
#define _BLKFAST_POLICY_H

#include "../base/load.h"

/* A poller measures its load over this time, and above BLKFAST_HIGH_LOAD it has the policy run. */
#define BLKFAST_LOAD_PERIOD_NS		(8 * NSEC_PER_MSEC)
/* While any poller has work, the policy runs at least this often. */
#define BLKFAST_BALANCE_PERIOD_NS	(250 * NSEC_PER_MSEC)
/* After a move, a source moves again within this time only to relieve an overloaded poller. */
#define BLKFAST_SETTLE_NS		NSEC_PER_SEC
/* Likewise after it was spread, since a burst that is too short to leave a peak may recur. */
#define BLKFAST_SPREAD_SETTLE_NS	(10ULL * NSEC_PER_SEC)

/* Above this, requests start to wait for each other. */
#define BLKFAST_HIGH_LOAD	BLKFAST_LOAD(70)
/* Gathering fills a poller up to this. The gap to BLKFAST_HIGH_LOAD prevents oscillation. */
#define BLKFAST_LOW_LOAD	BLKFAST_LOAD(45)
/* Two sources with this much get a poller each, if one is idle. Gathering cannot join them. */
#define BLKFAST_BUSY_LOAD	BLKFAST_LOAD(25)
#define BLKFAST_IDLE_LOAD	BLKFAST_LOAD(10)

/* A source that has had requests since the last run. */
struct blkfast_policy_source {
	unsigned int poller;		/* an index, which the policy may change */
	int node;			/* where its requests arrive */
	u64 work;			/* above 0; only its ratio to the others' counts */
	bool pinned;
	bool settled;			/* it has not moved lately */
	bool spread;			/* set by the policy: it moves for lack of room */

	/* For the policy's own use. */
	struct blkfast_policy_source *next;
	unsigned int load;
	unsigned int peak;
};

struct blkfast_policy_poller {
	int node;
	unsigned int load;		/* since the last run */
	unsigned int peak;		/* from blkfast_peak_update() */

	/* For the policy's own use. */
	struct blkfast_policy_source *sources;
	u64 work;
	unsigned int nr_sources;
	unsigned int nr_busy;
	bool stays;			/* its sources are not gathered on another */
	bool changed;			/* its load is now a guess */
};

void blkfast_policy(struct blkfast_policy_poller *pollers, unsigned int nr_pollers,
		    struct blkfast_policy_source *sources, unsigned int nr_sources);

#endif
