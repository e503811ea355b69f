/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_QOS_H
#define _BLKFAST_QOS_H

#include <blkfast/volume.h>
#include <linux/configfs.h>
#include <linux/timerqueue.h>

#include "token-bucket.h"

/* The tokens that one poller has taken from one bucket. */
struct blkfast_token_cache {
	u64 ns_per_unit;	/* from blkfast_token_rate(); 0 without a limit */
	u64 tokens;
	u64 valid_from;		/* when @tokens may be spent; 0 once that is known to be past */
};

/* A group's state on one poller. Only that poller writes it. */
struct blkfast_qos_pcpu {
	struct blkfast_qos *group;
	u32 generation;
	bool limited;
	struct blkfast_token_cache caches[BLKFAST_NR_LIMITS];
	struct list_head flows;		/* those with requests, round-robin */
	unsigned int nr_flows;
	struct timerqueue_node due;	/* queued while there are flows */

	u64 requests;
	u64 throttled;
	u64 throttled_ns;
	u32 waiting;
};

/* The throttled reads, or other requests, of one volume on one poller. */
struct blkfast_flow {
	struct list_head requests;
	struct list_head node;
};

struct blkfast_flows {
	struct blkfast_flow of[2];	/* by whether they are reads */
};

struct blkfast_qos {
	struct blkfast_qos_pcpu __percpu *pcpu;	/* indexed by poller, not by running CPU */
	u32 generation;				/* of the limits */
	u32 id;
	atomic_t nr_volumes;
	struct config_group group;

	spinlock_t lock ____cacheline_aligned_in_smp;	/* covers the rest, and @generation */
	u64 limits[BLKFAST_NR_LIMITS];
	u64 spent_until[BLKFAST_NR_LIMITS];	/* the tokens up to this time are given out */
	u64 expedite_until;		/* see blkfast_source_expedite() */
	u64 expedite_repaid;		/* when expedited requests will have been paid for */
};

void blkfast_throttle_set_limit(struct blkfast_qos *qos, enum blkfast_limit which, u64 limit);
void blkfast_throttle_submit(struct blkfast_request *req);
void blkfast_throttle_cancel(struct blkfast_source *src);
void blkfast_throttle_leave(struct blkfast_source *src);
void blkfast_throttle_arrive(struct blkfast_source *src);
bool blkfast_unthrottle(struct blkfast_request *req);
unsigned int blkfast_throttle_count_writes(struct blkfast_poller *poller,
					   struct blkfast_volume *vol);
void blkfast_throttle_run(struct blkfast_poller *poller);

#endif
