/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_POLLER_H
#define _BLKFAST_POLLER_H

#include <blkfast/source.h>
#include <linux/preempt.h>
#include <linux/sched.h>

#define BLKFAST_SPIN_FOREVER	U32_MAX

/* Written by the poller alone; read racily by netlink. */
struct blkfast_poller_stats {
	u64 busy_ns;
	u64 spin_ns;
	u64 sleep_ns;
	u64 sleeps;
	u64 requests;
	u64 batches[BLKFAST_BATCH_BUCKETS];
};

/* One for each CPU that ever had a thread; it lasts until the module goes. */
struct blkfast_poller {
	/* Changed under blkfast_placement_lock. */
	struct task_struct *task;
	struct blkfast_buf *reserve;
	unsigned int cpu;
	unsigned int nr_sources;
	bool retired;

	struct llist_head inbox ____cacheline_aligned_in_smp;

	/* The thread's own. */
	struct llist_head local ____cacheline_aligned_in_smp;
	struct list_head to_receive;
	struct list_head to_respond;
	struct list_head polled_bios;
	struct list_head spare_bios;
	unsigned int nr_spare_bios;
	unsigned int finished;		/* requests, in this pass */
	bool contended;			/* another task wants this CPU */
	bool polling;			/* some of @polled_bios are at a device */
	bool reserve_lent;
	bool asleep;
	u64 now;
	struct blkfast_poller_stats stats;
};

extern u32 blkfast_spin_us;

struct blkfast_poller *blkfast_poller_alloc(unsigned int cpu);
int blkfast_poller_thread(void *data);
void blkfast_poller_post_remote(struct blkfast_poller *poller, struct blkfast_msg *msg);
void blkfast_poller_read_stats(struct blkfast_poller *poller, struct blkfast_poller_stats *stats);

static inline bool blkfast_poller_is_current(const struct blkfast_poller *poller)
{
	return current == READ_ONCE(poller->task) && in_task();
}

static inline void blkfast_poller_post(struct blkfast_poller *poller, struct blkfast_msg *msg)
{
	if (blkfast_poller_is_current(poller))
		__llist_add(&msg->node, &poller->local);
	else
		blkfast_poller_post_remote(poller, msg);
}

#endif
