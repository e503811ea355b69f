/* SPDX-License-Identifier: GPL-2.0 */
/* A poller's state, which every layer uses. Its thread is in poller/loop.c. */
#ifndef _BLKFAST_POLLER_H
#define _BLKFAST_POLLER_H

#include <blkfast/fifo.h>
#include <blkfast/source.h>
#include <linux/preempt.h>
#include <linux/sched.h>
#include <linux/timerqueue.h>
#include <linux/workqueue.h>

#include "load.h"

#define BLKFAST_MAX_NICS	8

/* Written by the poller alone; read racily by netlink. */
struct blkfast_poller_stats {
	u64 busy_ns;
	u64 spin_ns;
	u64 sleep_ns;
	u64 sleeps;
	u64 requests;
	u64 nic_polls;
	u64 moves_in;
	u64 moves_out;
	u64 batches[BLKFAST_BATCH_BUCKETS];
};

/* One for each CPU that ever had a thread; it lasts until the module goes. */
struct blkfast_poller {
	/* Changed under blkfast_placement_lock. */
	struct task_struct *task;
	struct blkfast_buf *reserve;
	unsigned int cpu;
	unsigned int nr_sources;
	unsigned int nr_low_traffic;		/* sources that add no load */
	bool active;				/* it has a thread, and takes sources */
	struct {
		u64 demand_ns;			/* at the balancer's last run */
		struct blkfast_peak peak;
		unsigned int index;		/* among the policy's pollers */
	} balance;

	struct llist_head inbox ____cacheline_aligned_in_smp;
	struct work_struct wake_work;

	/* Private to the thread. */
	struct llist_head local ____cacheline_aligned_in_smp;
	struct list_head to_receive;
	struct list_head to_respond;
	struct list_head watched;
	struct timerqueue_head qos_timers;	/* of groups with throttled requests */
	struct list_head held;		/* requests to volumes that are paused or offline */
	struct blkfast_fifo backlogs;	/* those that this pass has added to */
	struct hlist_head polled_bios;
	struct hlist_head spare_bios;
	unsigned int nr_spare_bios;
	unsigned int finished;		/* requests, in this pass */
	u64 uncontended_at;			/* when it was last not @contended */
	bool contended;			/* another task wants this CPU */
	bool polling;			/* some of @polled_bios are at a device */
	bool reserve_in_use;		/* cleared by the borrower's present poller */
	bool asleep;
	u8 short_gaps;			/* a bit for each recent wait that spinning covered */
	u64 now;
	struct {
		u64 since;
		u64 demand_ns;		/* at @since */
		u64 preempted_ns;	/* spent waiting for the CPU, with work to do */
		unsigned int average;	/* of BLKFAST_FULL_LOAD */
		unsigned int burst;	/* the average over BLKFAST_PEAK_WINDOW_NS */
		unsigned int highest;	/* @burst, since the balancer last cleared it */
	} load;
	struct blkfast_buf *zeroes;	/* NULL until a null disk is read */
	u64 nics_polled_at;
	unsigned int nr_nics;
	struct {
		unsigned int napi_id;
		u64 seen;
	} nics[BLKFAST_MAX_NICS];
	struct blkfast_poller_stats stats;
};

int blkfast_inbox_init(void);
void blkfast_inbox_exit(void);
void blkfast_poller_wake_work(struct work_struct *work);
void blkfast_poller_post(struct blkfast_poller *poller, struct blkfast_msg *msg);
void blkfast_source_post_remote(struct blkfast_source *src, struct blkfast_msg *msg);
void blkfast_source_post_batched(struct blkfast_source *src, struct blkfast_msg *msg);

static inline void blkfast_deliver(struct llist_node *newest_first)
{
	struct blkfast_msg *msg, *next;

	llist_for_each_entry_safe(msg, next, llist_reverse_order(newest_first), node)
		msg->fn(msg);
}

static inline void blkfast_poller_ready(struct blkfast_source *src)
{
	if (list_empty(&src->receive_node))
		list_add_tail(&src->receive_node, &src->poller->to_receive);
}

static inline bool blkfast_source_is_current(const struct blkfast_source *src)
{
	return current == READ_ONCE(src->thread) && in_task();
}

static inline void blkfast_source_post(struct blkfast_source *src, struct blkfast_msg *msg)
{
	if (blkfast_source_is_current(src) && likely(!src->leaving))
		__llist_add(&msg->node, &src->poller->local);
	else
		blkfast_source_post_remote(src, msg);
}

#endif
