// SPDX-License-Identifier: GPL-2.0
/* The slow paths of a ring: starting, stalling, breaking, barriers and draining. */
#include <linux/kthread.h>
#include <linux/pagemap.h>
#include <linux/slab.h>

#include "ring.h"

/* Some mappings take every fault and still refuse the access. */
#define MAX_FAULT_RETRIES	1000

struct ring_sync {
	struct blkfast_msg msg;
	struct vhf_ring *ring;
	struct completion done;
};

/* A poller stays in an address space until it needs another, or a ring in this one goes. */
void vhf_ring_switch_mm(struct vhf_ring *ring)
{
	if (current->mm)
		kthread_unuse_mm(current->mm);
	kthread_use_mm(ring->mm);
}

void vhf_ring_release_mm(struct vhf_ring *ring)
{
	if (current->mm == ring->mm)
		kthread_unuse_mm(ring->mm);
}

/* None of the device's rings takes another request. Those that they have taken complete. */
void vhf_ring_break(struct vhf_ring *ring, const char *why)
{
	struct vhf_dev *dev = ring->dev;

	if (cmpxchg(&dev->broken, NULL, why))
		return;
	vhf_eventfd_signal(READ_ONCE(ring->vring->error));
	queue_work(vhf_wq, &dev->broken_work);
}

static void stall_ended(struct blkfast_msg *msg)
{
	struct vhf_ring *ring = container_of(msg, struct vhf_ring, stall.msg);
	struct vhf_cmd *spare = ring->stall.spare;

	if (spare) {
		vhf_cmd_account(spare);
		spare->next = ring->spares;
		ring->spares = spare;
	}
	if (ring->stall.failed && !ring->stall.stale) {
		vhf_ring_break(ring, "a ring, a header or the log is not mapped in the owner");
		ring->drop_replies |= ring->stall.cause == VHF_STALL_REPLY_FAULT;
	}
	ring->stalled = false;
	blkfast_source_wake(&ring->source);
	blkfast_source_respond(&ring->source);
}

/* A command that can take any chain. After NULL, the ring stalls and tries again. */
static struct vhf_cmd *largest_command(struct vhf_ring *ring)
{
	struct vhf_cmd *cmd = vhf_cmd_alloc(ring, GFP_KERNEL);

	if (cmd && !vhf_cmd_grow_chain(cmd, VHF_MAX_DESCRIPTORS, GFP_KERNEL)) {
		vhf_cmd_free(cmd);
		return NULL;
	}
	return cmd;
}

static bool fault_in(struct vhf_ring *ring)
{
	void __user *user = ring->stall.fault.user;
	u32 len = ring->stall.fault.len;
	bool ok;

	if (!access_ok(user, len) || ring->stall.repeats > MAX_FAULT_RETRIES)
		return false;
	kthread_use_mm(ring->mm);
	vhf_userfault_scan(ring->dev);
	vhf_dev_uaccess_begin(ring->dev);
	if (ring->stall.fault.write)
		ok = !fault_in_safe_writeable(user, len);
	else
		ok = !fault_in_readable(user, len);
	vhf_dev_uaccess_end(ring->dev);
	kthread_unuse_mm(ring->mm);
	return ok;
}

static void stall_work(struct work_struct *work)
{
	struct vhf_ring *ring = container_of(work, struct vhf_ring, stall.work);
	bool no_memory = ring->stall.cause == VHF_STALL_NO_MEMORY;

	ring->stall.spare = no_memory ? largest_command(ring) : NULL;
	ring->stall.failed = !no_memory && !fault_in(ring);
	blkfast_post(&ring->source, &ring->stall.msg);
}

/* Deal with an error from the ring's view, or with -ENOMEM. The poller never waits for either. */
void vhf_ring_fail(struct vhf_ring *ring, int error, bool replying)
{
	u64 progress = ring->taken + ring->split.next_used + ring->split.published +
		       ring->logged_segs;

	if (error == -EINVAL) {
		vhf_ring_break(ring, ring->view.why);
		return;
	}
	ring->stalled = true;
	if (error == -ENOMEM)
		ring->stall.cause = VHF_STALL_NO_MEMORY;
	else
		ring->stall.cause = replying ? VHF_STALL_REPLY_FAULT : VHF_STALL_REQUEST_FAULT;
	ring->stall.fault = ring->view.fault;
	ring->stall.stale = false;
	ring->stall.repeats = progress == ring->stall.progress ? ring->stall.repeats + 1 : 0;
	ring->stall.progress = progress;
	queue_work(ring->dev->wq, &ring->stall.work);
}

static bool barrier_passed(struct vhf_ring *ring, struct vhf_barrier *barrier)
{
	bool untaken = ring->taken < barrier->until;
	const struct vhf_cmd *cmd;

	if (untaken && !ring->draining && !READ_ONCE(ring->dev->broken))
		return false;
	list_for_each_entry(cmd, &ring->active, node) {
		if (cmd->seq >= barrier->until)
			break;
		if (!barrier->match(barrier, cmd))
			continue;
		if (!barrier->query)
			return false;
		barrier->found = true;
	}
	barrier->incomplete |= untaken;
	return true;
}

bool vhf_cmd_holds_up_barrier(const struct vhf_cmd *cmd)
{
	const struct vhf_barrier *barrier;

	list_for_each_entry(barrier, &cmd->ring->barriers, node)
		if (!barrier->query && cmd->seq < barrier->until && barrier->match(barrier, cmd))
			return true;
	return false;
}

/* Complete the barriers, and the drain, whose requests are all in the used ring now. */
void vhf_ring_wake_waiters(struct vhf_ring *ring)
{
	bool owes_writes = ring->split.published != ring->split.next_used || ring->used_unlogged;
	struct vhf_barrier *barrier, *next;

	if (ring->stalled || (owes_writes && !ring->drop_replies))
		return;
	list_for_each_entry_safe(barrier, next, &ring->barriers, node) {
		if (barrier_passed(ring, barrier)) {
			list_del(&barrier->node);
			complete(&barrier->passed);
		}
	}
	if (ring->draining && !ring->in_flight && !ring->stopped) {
		ring->stopped = true;
		vhf_ring_release_mm(ring);
		complete_all(&ring->drained);
	}
}

static void barrier_on_poller(struct blkfast_msg *msg)
{
	struct vhf_barrier *barrier = container_of(msg, struct vhf_barrier, msg);
	struct vhf_ring *ring = barrier->ring;

	if (barrier->taken_only)
		barrier->until = ring->taken;
	list_add_tail(&barrier->node, &ring->barriers);
	blkfast_source_wake(&ring->source);
	vhf_ring_wake_waiters(ring);
}

/* Pass the barrier through the device's rings from @first_ring on, and wait for it. */
void vhf_barrier_wait(struct vhf_dev *dev, u32 first_ring, struct vhf_barrier *barrier)
{
	struct vhf_vring *vring;
	unsigned long index;

	barrier->msg.fn = barrier_on_poller;
	init_completion(&barrier->passed);
	xa_for_each_start(&dev->vrings, index, vring, first_ring) {
		/* The inbox keeps order, so the ring sees this before it is detached. */
		scoped_guard(mutex, &dev->rings_lock) {
			barrier->ring = vring->ring;
			barrier->until = U64_MAX;
			if (vring->ring)
				blkfast_post(&vring->ring->source, &barrier->msg);
		}
		if (barrier->ring)
			wait_for_completion_state(&barrier->passed, TASK_IDLE);
	}
}

static void drain_on_poller(struct blkfast_msg *msg)
{
	struct vhf_ring *ring = container_of(msg, struct vhf_ring, drain);

	ring->draining = true;
	/* Its flags may have changed without a reply since. */
	if (ring->log_used) {
		ring->used_unlogged = true;
		blkfast_source_respond(&ring->source);
	}
	blkfast_source_expedite(&ring->source);
	vhf_ring_wake_waiters(ring);
}

/* Take no more requests, and complete @ring->drained when all are in the used ring. */
void vhf_ring_drain(struct vhf_ring *ring)
{
	blkfast_post(&ring->source, &ring->drain);
}

static void sync_on_poller(struct blkfast_msg *msg)
{
	struct ring_sync *sync = container_of(msg, struct ring_sync, msg);
	struct vhf_ring *ring = sync->ring;

	if (ring->view.table != ring->dev->table) {
		vhf_view_init(&ring->view, ring->dev->table);
		/* The owner may unmap the page that the worker is faulting in. */
		ring->stall.stale = true;
	}
	vhf_ring_update_log(ring);
	complete(&sync->done);
}

/* When this returns, the poller uses the device's table, log and eventfds, and no older ones. */
void vhf_ring_sync(struct vhf_ring *ring)
{
	struct ring_sync sync = { .msg.fn = sync_on_poller, .ring = ring };

	lockdep_assert_held(&ring->dev->lock);
	init_completion(&sync.done);
	blkfast_post(&ring->source, &sync.msg);
	wait_for_completion(&sync.done);
}

/* An eventfd wakes its waiters at every write, so its count need not be read. */
static int kick_wakeup(wait_queue_entry_t *wait, unsigned int mode, int sync, void *key)
{
	if (key_to_poll(key) & EPOLLIN)
		blkfast_source_wake(&container_of(wait, struct vhf_ring, kick_wait)->source);
	return 0;
}

static void kick_queue_proc(struct file *file, wait_queue_head_t *kicks, poll_table *poll)
{
	struct vhf_ring *ring = container_of(poll, struct vhf_ring, poll);

	ring->kicks = kicks;
	add_wait_queue(kicks, &ring->kick_wait);
}

/* Wait for kicks on this eventfd, or on none; and look at the ring, in case one was missed. */
void vhf_ring_listen(struct vhf_ring *ring, struct file *kick)
{
	if (ring->kicks)
		remove_wait_queue(ring->kicks, &ring->kick_wait);
	ring->kicks = NULL;
	if (kick)
		vfs_poll(kick, &ring->poll);
	blkfast_source_wake(&ring->source);
}

/* The new ring takes no request until vhf_ring_listen(). */
struct vhf_ring *vhf_ring_create(struct vhf_dev *dev, struct vhf_vring *vring, u16 used_idx)
{
	struct vhf_ring *ring = kzalloc(sizeof(*ring), GFP_KERNEL_ACCOUNT);
	int ret;

	if (!ring)
		return ERR_PTR(-ENOMEM);
	ring->dev = dev;
	ring->vring = vring;
	ring->endpoint = dev->endpoint;
	ring->mm = dev->mm;
	ring->ops = dev->type->ring_ops(vring->index);
	ring->features = dev->features;
	ring->split = (struct vhf_split) {
		.desc		= vring->desc,
		.avail		= vring->avail,
		.used		= vring->used,
		.size		= vring->size,
		.indirect	= vhf_ring_has(ring, VIRTIO_RING_F_INDIRECT_DESC),
		.event_idx	= vhf_ring_has(ring, VIRTIO_RING_F_EVENT_IDX),
		.notify_on_empty = vhf_ring_has(ring, VIRTIO_F_NOTIFY_ON_EMPTY),
		.avail_idx	= vring->base,
		.next_avail	= vring->base,
		.next_used	= used_idx,
		.published	= used_idx,
	};
	vhf_view_init(&ring->view, dev->table);
	vhf_ring_update_log(ring);
	ring->share.budget = &dev->budget;
	INIT_LIST_HEAD(&ring->active);
	INIT_LIST_HEAD(&ring->barriers);
	ring->finished_tail = &ring->finished;
	INIT_WORK(&ring->stall.work, stall_work);
	ring->stall.msg.fn = stall_ended;
	vhf_shmem_init(ring);
	ring->drain.fn = drain_on_poller;
	init_completion(&ring->drained);
	init_poll_funcptr(&ring->poll, kick_queue_proc);
	init_waitqueue_func_entry(&ring->kick_wait, kick_wakeup);

	ring->source.pid = dev->vmm;
	ring->source.low_traffic = ring->ops->low_traffic;
	ret = blkfast_source_attach(&ring->source, &vhf_ring_source_ops, -1);
	if (ret) {
		kfree(ring);
		return ERR_PTR(ret);
	}
	return ring;
}

/* The ring has drained, and can no longer be found through its vring. */
void vhf_ring_destroy(struct vhf_ring *ring)
{
	vhf_ring_listen(ring, NULL);
	blkfast_source_detach(&ring->source);
	vhf_shmem_exit(ring);
	vhf_ring_trim(ring, true);
	kfree(ring);
}
