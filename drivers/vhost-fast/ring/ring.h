/* SPDX-License-Identifier: GPL-2.0 */
/* A running virtqueue. It is a blkfast source, so only its poller changes it. */
#ifndef _VHF_RING_H
#define _VHF_RING_H

#include <linux/poll.h>

#include "command.h"
#include "device.h"

/* From ->start: the command's I/O is filled in, for the ring to submit. */
#define VHF_SUBMIT	1

#define VHF_MAX_UNMAPPED	128

/**
 * struct vhf_ring_ops - what the chains on a ring mean
 * @cmd_size: of the structure that starts with a &struct vhf_cmd
 * @low_traffic: the ring seldom has a request
 * @waits_for_rings: its commands can wait for those of other rings, for as long as those run
 * @wanted: optional: whether to take a chain now. Wake the source when that becomes true.
 * @start: read a request. Return %VHF_SUBMIT; 0 after vhf_cmd_defer() or vhf_cmd_end(); or,
 *	having done nothing, an error from the ring's view.
 * @done: fill in the reply, given the result of the I/O or the job
 *
 * All run on the poller, and @start in the owner's address space.
 */
struct vhf_ring_ops {
	size_t cmd_size;
	bool low_traffic;
	bool waits_for_rings;
	bool (*wanted)(struct vhf_ring *ring);
	int (*start)(struct vhf_cmd *cmd);
	void (*done)(struct vhf_cmd *cmd, int error);
};

/**
 * struct vhf_barrier - a wait for the requests that the guest has queued so far
 * @match: which of them are of interest; runs on the pollers
 * @query: only find out whether any is in progress
 * @taken_only: leave out those that are still waiting in a ring
 * @found: for a query, some were
 * @incomplete: a ring has stopped, so some may run later
 */
struct vhf_barrier {
	bool (*match)(const struct vhf_barrier *barrier, const struct vhf_cmd *cmd);
	bool query;
	bool taken_only;
	bool found;
	bool incomplete;

	/* private: */
	struct blkfast_msg msg;
	struct list_head node;
	struct vhf_ring *ring;
	u64 until;			/* the first ->seq after it; U64_MAX until known */
	struct completion passed;
};

enum vhf_stall_cause {
	VHF_STALL_NO_MEMORY,
	VHF_STALL_REQUEST_FAULT,
	VHF_STALL_REPLY_FAULT,
};

struct vhf_ring {
	struct blkfast_source source;

	/* Fixed while the ring runs. */
	struct vhf_dev *dev;
	struct vhf_vring *vring;
	struct vhf_endpoint *endpoint;
	struct mm_struct *mm;
	const struct vhf_ring_ops *ops;
	u64 features;

	struct vhf_split split;
	struct vhf_view view;
	bool kicks_on;
	bool watched;
	bool full;			/* it takes no more until some have finished */
	bool stalled;			/* it does nothing until the worker is back */
	bool draining;
	bool stopped;			/* it has drained, and must not touch the owner again */
	bool drop_replies;		/* the guest's memory cannot take them */
	bool timer_set;
	bool logging;			/* what commands write goes in the dirty log */
	bool log_used;			/* and so does the used ring */
	bool used_unlogged;		/* ->respond has yet to log it */
	u32 in_flight;
	u32 at_backends;		/* commands with a request at a disk; a drain reads it */
	u64 bytes_in_flight;
	struct blkfast_budget_share share;
	u64 taken;			/* the next command's sequence number */
	u64 taken_at_timeout;
	u64 oldest;
	struct list_head active;	/* taken and not yet in the used ring, oldest first */
	struct vhf_cmd *finished, **finished_tail;
	struct vhf_cmd *spares;
	struct list_head barriers;
	struct page *peek_page;

	struct vhf_log log;
	u64 used_addr;			/* in the guest */
	u32 logged_segs;		/* of the first finished command */

	/* What a stalled ring has asked of the device's worker. */
	struct {
		struct work_struct work;
		struct blkfast_msg msg;
		struct vhf_fault fault;
		struct vhf_cmd *spare;
		enum vhf_stall_cause cause;
		bool failed;
		bool stale;		/* the table or the log has changed since */
		u32 repeats;
		u64 progress;
	} stall;

	/* Pages of shared memory that requests have used, and that the owner has not mapped. */
	struct {
		struct work_struct work;
		bool at_worker;		/* which then has the rest to itself */
		u32 count;
		unsigned long addresses[VHF_MAX_UNMAPPED];
	} unmapped;

	struct blkfast_msg drain;
	struct completion drained;

	/* Under the device's lock. */
	poll_table poll;
	wait_queue_head_t *kicks;
	wait_queue_entry_t kick_wait;
};

extern const struct blkfast_source_ops vhf_ring_source_ops;

/* These need the device's lock. */
struct vhf_ring *vhf_ring_create(struct vhf_dev *dev, struct vhf_vring *vring, u16 used_idx);
void vhf_ring_listen(struct vhf_ring *ring, struct file *kick);
void vhf_ring_sync(struct vhf_ring *ring);
void vhf_ring_drain(struct vhf_ring *ring);
void vhf_ring_destroy(struct vhf_ring *ring);

void vhf_barrier_wait(struct vhf_dev *dev, u32 first_ring, struct vhf_barrier *barrier);

/* abort.c: for &struct vhf_type. */
void vhf_abort_commands(struct vhf_owner *owner, struct vhf_disk *disk);
bool vhf_aborted_at_disk(struct vhf_owner *owner, struct vhf_disk *disk);

/* log.c. The last two run inside vhf_ring_enter(). */
void vhf_ring_update_log(struct vhf_ring *ring);
int vhf_ring_log_command(struct vhf_ring *ring, const struct vhf_cmd *cmd);
int vhf_ring_log_used(struct vhf_ring *ring);

/* shmem.c. The last two run on the poller. */
void vhf_shmem_init(struct vhf_ring *ring);
void vhf_shmem_exit(struct vhf_ring *ring);
int vhf_shmem_get_pages(struct vhf_ring *ring, unsigned long address, int count,
			struct page **pages);
void vhf_shmem_map_noted(struct vhf_ring *ring);

/* userfault.c: in the owner's address space. These sleep. */
void vhf_userfault_scan(struct vhf_dev *dev);
int vhf_userfault_check(struct vhf_cmd *cmd);

/* On the poller. */
void vhf_ring_switch_mm(struct vhf_ring *ring);
void vhf_ring_release_mm(struct vhf_ring *ring);
void vhf_ring_break(struct vhf_ring *ring, const char *why);
void vhf_ring_fail(struct vhf_ring *ring, int error, bool replying);
void vhf_ring_wake_waiters(struct vhf_ring *ring);
bool vhf_cmd_holds_up_barrier(const struct vhf_cmd *cmd);
void vhf_ring_trim(struct vhf_ring *ring, bool all);

/* Allow access to guest memory until vhf_ring_leave(). A page that is absent gives -EFAULT. */
static inline void vhf_ring_enter(struct vhf_ring *ring)
{
	blkfast_assert_on_poller(&ring->source);
	if (unlikely(current->mm != ring->mm))
		vhf_ring_switch_mm(ring);
	pagefault_disable();
}

static inline void vhf_ring_leave(struct vhf_ring *ring)
{
	pagefault_enable();
}

static inline bool vhf_ring_has(const struct vhf_ring *ring, unsigned int feature)
{
	return ring->features & BIT_ULL(feature);
}

/* From ->start, for a command prepared for zeroing. A drain may have to wait for every byte. */
static inline void vhf_cmd_count_zeroes(struct vhf_cmd *cmd)
{
	cmd->zero_bytes = cmd->left;
	cmd->ring->bytes_in_flight += cmd->zero_bytes;
}

/* The command's request is about to go to a disk, on which the caller has a reference. */
static inline void vhf_cmd_start_io(struct vhf_cmd *cmd, struct vhf_disk *disk)
{
	WRITE_ONCE(cmd->ring->at_backends, cmd->ring->at_backends + 1);
	cmd->req.volume = &disk->volume;
}

/* Call after submitting the command's request, so that it does not hold up a drain. */
static inline void vhf_cmd_sent(struct vhf_cmd *cmd)
{
	if (unlikely(cmd->ring->draining))
		blkfast_source_expedite(&cmd->ring->source);
}

static inline void vhf_cmd_send(struct vhf_cmd *cmd)
{
	blkfast_submit(&cmd->req);
	vhf_cmd_sent(cmd);
}

/* Pairs with vhf_cmd_start_io(). */
static inline void vhf_ring_end_io(struct vhf_ring *ring)
{
	WRITE_ONCE(ring->at_backends, ring->at_backends - 1);
}

#endif
