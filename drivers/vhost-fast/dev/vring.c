// SPDX-License-Identifier: GPL-2.0
/* The ioctls that set up a ring, and starting and stopping it. */
#include <linux/file.h>
#include <linux/log2.h>
#include <linux/slab.h>

#include "dev.h"

/* Page faults count as stuck when a device's workers have made no progress for this long. */
#define STUCK_JIFFIES	(2 * HZ)

/* The ring's settings, which are made when it is first mentioned; or an ERR_PTR(). */
struct vhf_vring *vhf_vring_get(struct vhf_dev *dev, u32 index)
{
	struct vhf_vring *vring;

	lockdep_assert_held(&dev->lock);
	if (index >= VHOST_FAST_MAX_RINGS)
		return ERR_PTR(-ENOBUFS);
	vring = xa_load(&dev->vrings, index);
	if (vring)
		return vring;
	vring = kzalloc(sizeof(*vring), GFP_KERNEL_ACCOUNT);
	if (!vring)
		return ERR_PTR(-ENOMEM);
	vring->index = index;
	if (xa_insert(&dev->vrings, index, vring, GFP_KERNEL_ACCOUNT)) {
		kfree(vring);
		return ERR_PTR(-ENOMEM);
	}
	return vring;
}

void vhf_vrings_free(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	xa_for_each(&dev->vrings, index, vring) {
		if (vring->kick)
			fput(vring->kick);
		vhf_eventfd_put(vring->call);
		vhf_eventfd_put(vring->error);
		kfree(vring);
	}
	xa_destroy(&dev->vrings);
}

/* When this returns, no ring uses an older table or log than the device's. */
void vhf_vrings_sync(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	xa_for_each(&dev->vrings, index, vring)
		if (vring->ring)
			vhf_ring_sync(vring->ring);
}

/* Whether a ring is about to go on from where another device, perhaps on another machine, was. */
static bool takes_over_rings(struct vhf_dev *dev, const struct vhf_vring *starting)
{
	struct vhf_vring *vring;
	unsigned long index;
	__virtio32 len;

	/* An index that has wrapped to 0 leaves a used element just before it. */
	if (!get_user(len, &starting->used->ring[starting->size - 1].len) && len)
		return true;
	xa_for_each(&dev->vrings, index, vring)
		if (!vring->has_run && vring->base)
			return true;
	return false;
}

/* The VM may have just arrived from another machine. */
static int prepare_disks(struct vhf_dev *dev, struct vhf_vring *vring)
{
	struct vhf_endpoint *ep = dev->endpoint;

	if (!dev->cache_dropped && vhf_endpoint_drop_caches(ep))
		return -EINTR;
	dev->cache_dropped = true;
	WRITE_ONCE(ep->owner_has_run, true);
	if (ep->type->resumed && !dev->resumed && !vring->has_run && takes_over_rings(dev, vring)) {
		dev->resumed = true;
		guard(mutex)(&ep->lock);
		ep->type->resumed(ep);
	}
	return 0;
}

/**
 * vhf_vring_start() - give a ring to a poller, unless it runs already
 * @dev: an attached device
 * @vring: one of its rings
 * @resume: trust the used ring rather than the base, and interrupt the guest once
 *
 * Return: 0 or a negative errno.
 */
int vhf_vring_start(struct vhf_dev *dev, struct vhf_vring *vring, bool resume)
{
	struct vhf_ring *ring;
	__le16 used;

	lockdep_assert_held(&dev->lock);
	if (vring->ring)
		return vring->stopping ? -EBUSY : 0;
	if (!vring->size || !vring->desc)
		return -EINVAL;
	/* A legacy guest's rings are in its own byte order. */
	if (IS_ENABLED(CONFIG_CPU_BIG_ENDIAN) && !(dev->features & BIT_ULL(VIRTIO_F_VERSION_1)))
		return -EOPNOTSUPP;
	if (get_user(used, (__le16 __user *)&vring->used->idx) || put_user(0, &vring->used->flags))
		return -EFAULT;
	/* Resuming from the used index would run a request twice, so the guest must reset. */
	if (resume && used && test_bit(vring->index, dev->endpoint->used_idx_invalid))
		return -EIO;
	if (resume)
		vring->base = le16_to_cpu(used);
	if (prepare_disks(dev, vring))
		return -EINTR;
	if (!dev->nr_running)
		vhf_userfault_scan(dev);

	ring = vhf_ring_create(dev, vring, le16_to_cpu(used));
	if (IS_ERR(ring))
		return PTR_ERR(ring);
	scoped_guard(mutex, &dev->rings_lock)
		vring->ring = ring;
	vring->has_run = true;
	dev->nr_running++;
	dev->needs_flush = true;
	vhf_ring_listen(ring, vring->kick);
	if (resume)
		vhf_eventfd_signal(vring->call);
	return 0;
}

static void begin_stop(struct vhf_vring *vring)
{
	if (!vring->ring || vring->stopping)
		return;
	vring->stopping = true;
	vhf_ring_drain(vring->ring);
}

static int end_ring(struct vhf_dev *dev, struct vhf_vring *vring)
{
	struct vhf_ring *ring = vring->ring;

	lockdep_assert_held(&dev->lock);
	if (!ring)
		return 0;
	begin_stop(vring);
	/* TASK_IDLE avoids the hung task check: the owner's page faults can take any time. */
	if (wait_for_completion_state(&ring->drained, TASK_IDLE | TASK_WAKEKILL))
		return -EINTR;
	vring->stopping = false;
	scoped_guard(mutex, &dev->rings_lock)
		vring->ring = NULL;
	vring->base = ring->split.next_avail;
	__assign_bit(vring->index, dev->endpoint->used_idx_invalid,
		     ring->split.published != vring->base);
	vhf_ring_destroy(ring);
	if (!--dev->nr_running) {
		flush_work(&dev->broken_work);
		dev->broken = NULL;
	}
	return 0;
}

/* After its last ring the VM may continue on another machine, without any notice to us. */
int vhf_vring_stop(struct vhf_dev *dev, struct vhf_vring *vring)
{
	if (end_ring(dev, vring))
		return -EINTR;
	if (dev->nr_running || !dev->needs_flush)
		return 0;
	if (vhf_endpoint_flush(dev->endpoint))
		return -EINTR;
	dev->needs_flush = false;
	return 0;
}

/* Have a ring drain, and find out whether that may need the others to drain too. */
static bool needs_others_to_stop(struct vhf_vring *vring)
{
	if (!vring->ring || !vring->ring->ops->waits_for_rings)
		return false;
	begin_stop(vring);
	vhf_ring_sync(vring->ring);
	/* It takes no more commands, so a count that is out of date is only too high. */
	return data_race(vring->ring->in_flight);
}

/* Task management may be waiting for a command to an offline disk, which only a drain ends. */
static int stop_one(struct vhf_dev *dev, struct vhf_vring *vring)
{
	struct vhf_vring *other;
	unsigned long index;
	int ret;

	if (!needs_others_to_stop(vring))
		return vhf_vring_stop(dev, vring);
	xa_for_each(&dev->vrings, index, other)
		other->restart = other->ring && !other->stopping;
	ret = vhf_vrings_stop(dev);
	xa_for_each(&dev->vrings, index, other)
		if (!ret && other->restart)
			ret = vhf_vring_start(dev, other, true);
	return ret;
}

int vhf_vring_set_running(struct vhf_dev *dev, void __user *arg)
{
	struct vhost_vring_state state;
	struct vhf_vring *vring;

	if (copy_from_user(&state, arg, sizeof(state)))
		return -EFAULT;
	if (state.num > 1)
		return -EINVAL;
	vring = vhf_vring_get(dev, state.index);
	if (IS_ERR(vring))
		return PTR_ERR(vring);
	/* Every stop completes all that was taken, so the used index is also the next to take. */
	return state.num ? vhf_vring_start(dev, vring, true) : stop_one(dev, vring);
}

/* All drain at once, since a request on one may be waiting for those on another. */
static void begin_stop_all(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	lockdep_assert_held(&dev->lock);
	xa_for_each(&dev->vrings, index, vring)
		begin_stop(vring);
}

/* Have all rings drain, and return whether they have. */
bool vhf_vrings_try_drain(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	begin_stop_all(dev);
	xa_for_each(&dev->vrings, index, vring)
		if (vring->ring && !completion_done(&vring->ring->drained))
			return false;
	return true;
}

/* Whether a worker has been stuck since @progress, and no request is at a backend. */
static bool only_stuck_faults_remain(struct vhf_dev *dev, int progress)
{
	struct vhf_vring *vring;
	unsigned long index;

	xa_for_each(&dev->vrings, index, vring)
		if (vring->ring && READ_ONCE(vring->ring->at_backends))
			return false;
	if (!atomic_read(&dev->nr_uaccess))
		return false;
	/* Pairs with vhf_dev_note_progress(). */
	smp_rmb();
	return atomic_read(&dev->progress) == progress;
}

/* Wait for backends and slow page faults, however long they take. False if faults are stuck. */
bool vhf_vrings_drain(struct vhf_dev *dev)
{
	int progress = atomic_read(&dev->progress);
	struct vhf_vring *vring;
	unsigned long index;

	begin_stop_all(dev);
	xa_for_each(&dev->vrings, index, vring) {
		if (!vring->ring)
			continue;
		while (!wait_for_completion_timeout(&vring->ring->drained, STUCK_JIFFIES)) {
			if (only_stuck_faults_remain(dev, progress))
				return false;
			progress = atomic_read(&dev->progress);
		}
	}
	return true;
}

int vhf_vrings_stop(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	begin_stop_all(dev);
	xa_for_each(&dev->vrings, index, vring)
		if (vhf_vring_stop(dev, vring))
			return -EINTR;
	return 0;
}

static int set_state(struct vhf_vring *vring, unsigned int cmd, u32 num)
{
	if (vring->ring)
		return -EBUSY;
	if (cmd == VHOST_SET_VRING_BASE && num <= U16_MAX)
		vring->base = num;
	else if (cmd == VHOST_SET_VRING_NUM && is_power_of_2(num) &&
		 num <= VHOST_FAST_MAX_RING_SIZE)
		vring->size = num;
	else
		return -EINVAL;
	return 0;
}

static bool has_addresses(const struct vhf_vring *vring, const struct vhost_vring_addr *addr)
{
	return addr->desc_user_addr == (unsigned long)vring->desc &&
	       addr->avail_user_addr == (unsigned long)vring->avail &&
	       addr->used_user_addr == (unsigned long)vring->used;
}

/* Whether they are the owner's is checked at every access. */
static int set_addresses(struct vhf_vring *vring, const struct vhost_vring_addr *addr)
{
	if (vring->ring && !has_addresses(vring, addr))
		return -EBUSY;
	if (addr->flags & ~BIT(VHOST_VRING_F_LOG))
		return -EOPNOTSUPP;
	if (!IS_ALIGNED(addr->avail_user_addr, VRING_AVAIL_ALIGN_SIZE) ||
	    !IS_ALIGNED(addr->used_user_addr, VRING_USED_ALIGN_SIZE))
		return -EINVAL;
	if ((addr->desc_user_addr | addr->avail_user_addr | addr->used_user_addr) > ULONG_MAX)
		return -EFAULT;
	vring->desc = u64_to_user_ptr(addr->desc_user_addr);
	vring->avail = u64_to_user_ptr(addr->avail_user_addr);
	vring->used = u64_to_user_ptr(addr->used_user_addr);
	vring->log_used = addr->flags & BIT(VHOST_VRING_F_LOG);
	vring->used_addr = addr->log_guest_addr;
	if (vring->ring)
		vhf_ring_sync(vring->ring);
	return 0;
}

static int set_kick(struct vhf_vring *vring, int fd)
{
	struct file *file = fd == VHOST_FILE_UNBIND ? NULL : eventfd_fget(fd);

	if (IS_ERR(file))
		return PTR_ERR(file);
	swap(vring->kick, file);
	if (vring->ring)
		vhf_ring_listen(vring->ring, vring->kick);
	if (file)
		fput(file);
	return 0;
}

static int set_eventfd(struct vhf_vring *vring, struct eventfd_ctx **field, int fd)
{
	struct eventfd_ctx *eventfd = vhf_eventfd_get(fd);

	if (IS_ERR(eventfd))
		return PTR_ERR(eventfd);
	eventfd = xchg(field, eventfd);
	if (vring->ring)
		vhf_ring_sync(vring->ring);
	vhf_eventfd_put(eventfd);
	return 0;
}

/*
 * QEMU starts the rings of vhost-user-scsi with eventfds that it never reads, and replaces them
 * afterwards. The guest would wait for ever for the commands that have completed in between.
 */
static int set_call(struct vhf_vring *vring, int fd)
{
	int ret = set_eventfd(vring, &vring->call, fd);

	if (!ret && vring->ring)
		vhf_eventfd_signal(vring->call);
	return ret;
}

long vhf_vring_ioctl(struct vhf_dev *dev, unsigned int cmd, void __user *arg)
{
	/* Each of these structures starts with the ring's index. */
	union {
		struct vhost_vring_state state;
		struct vhost_vring_file file;
		struct vhost_vring_addr addr;
	} u;
	struct vhf_vring *vring;
	int ret;

	if (copy_from_user(&u, arg, cmd == VHOST_SET_VRING_ADDR ? sizeof(u.addr) : sizeof(u.state)))
		return -EFAULT;
	vring = vhf_vring_get(dev, u.state.index);
	if (IS_ERR(vring))
		return PTR_ERR(vring);

	switch (cmd) {
	case VHOST_SET_VRING_ADDR:
		return set_addresses(vring, &u.addr);
	case VHOST_GET_VRING_BASE:
		ret = stop_one(dev, vring);
		if (ret)
			return ret;
		u.state.num = vring->base;
		return copy_to_user(arg, &u.state, sizeof(u.state)) ? -EFAULT : 0;
	case VHOST_SET_VRING_KICK:
		return set_kick(vring, u.file.fd);
	case VHOST_SET_VRING_CALL:
		return set_call(vring, u.file.fd);
	case VHOST_SET_VRING_ERR:
		return set_eventfd(vring, &vring->error, u.file.fd);
	default:
		return set_state(vring, cmd, u.state.num);
	}
}
