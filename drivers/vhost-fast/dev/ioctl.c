// SPDX-License-Identifier: GPL-2.0
/* Opening and closing devices, and the ioctls about a device as a whole. */
#include <linux/compat.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/slab.h>

#include "dev.h"

/* For closed devices that nobody waits for. It is separate because a drain may never end. */
struct workqueue_struct *vhf_end_wq;
/* The limit of every device's budget. */
atomic64_t vhf_vm_buffer_bytes __read_mostly;

static void report_broken(struct work_struct *work)
{
	struct vhf_dev *dev = container_of(work, struct vhf_dev, broken_work);

	vhf_endpoint_event(dev->endpoint, &dev->owner, BLKFAST_EVENT_REFUSAL, dev->broken);
}

static void set_type(struct vhf_dev *dev, const struct vhf_type *type)
{
	dev->type = type;
	dev->offered = type->features;
}

/* No ring may be running. The device gives up its present endpoint only on success. */
int vhf_dev_attach(struct vhf_dev *dev, struct vhf_endpoint *ep)
{
	int ret = vhf_endpoint_attach(ep, &dev->owner);

	if (ret)
		return ret;
	if (dev->endpoint)
		vhf_endpoint_detach(dev->endpoint);
	dev->endpoint = ep;
	dev->cache_dropped = false;
	return 0;
}

/* For a server, which names its endpoint once and starts the rings one by one. */
int vhf_dev_attach_bound(struct vhf_dev *dev)
{
	if (!vhf_dev_is_owner(dev))
		return -EPERM;
	if (!dev->bound)
		return -ENOTCONN;
	return dev->endpoint ? 0 : vhf_dev_attach(dev, dev->bound);
}

int vhf_dev_check_attached(const struct vhf_dev *dev)
{
	if (!dev->bound || !dev->endpoint)
		return -ENOTCONN;
	return vhf_dev_is_owner(dev) ? 0 : -EPERM;
}

/* The owner may have exited. Our reference keeps its mappings until the rings have drained. */
static int dev_end(struct vhf_dev *dev)
{
	scoped_guard(mutex, &dev->lock) {
		if (vhf_vrings_stop(dev))
			return -EINTR;
		if (dev->endpoint)
			vhf_endpoint_detach(dev->endpoint);
		vhf_vrings_free(dev);
	}
	vhf_owner_release(dev);
	vhf_eventfd_put(dev->config_call);
	vhf_endpoint_put(dev->bound);
	kvfree(dev->table);
	kfree(dev);
	return 0;
}

static void dev_end_work(struct work_struct *work)
{
	dev_end(container_of(work, struct vhf_dev, end_work));
	/* Unloading waits for the workqueue, so this function can still return. */
	module_put(THIS_MODULE);
}

/*
 * Whether the closing task should wait for the device's teardown, or leave that to a worker.
 *
 * An exiting task releases its files one after another. A vhost-user server must drain before its
 * socket is released, because the VMM takes the hang-up to mean that guest memory is no longer
 * written. But a stuck page fault may be waiting for the release of another file, such as a
 * userfaultfd, or for the task's end. So only an owner that keeps its memory waits for such faults.
 */
static bool should_wait_for_end(struct vhf_dev *dev)
{
	/* One work item releases the files of all kernel threads. */
	if (current->flags & PF_KTHREAD)
		return false;
	guard(mutex)(&dev->lock);
	return vhf_vrings_drain(dev) || vhf_dev_is_owner(dev);
}

void vhf_dev_release(struct file *file)
{
	struct vhf_dev *dev = file->private_data;

	WRITE_ONCE(dev->owner.closing, true);
	vhf_owner_unwatch(dev);
	if (!should_wait_for_end(dev) || dev_end(dev)) {
		__module_get(THIS_MODULE);
		INIT_WORK(&dev->end_work, dev_end_work);
		queue_work(vhf_end_wq, &dev->end_work);
	}
}

/*
 * A new device is vhost-scsi until VHOST_FAST_BIND chooses another of @types. With @bound, a SCSI
 * target, it is restricted to that from the start.
 */
int vhf_dev_open(struct file *file, const struct vhf_type *const *types,
		 struct vhf_endpoint *bound)
{
	static atomic_t last_id;
	struct vhf_dev *dev = kzalloc(sizeof(*dev), GFP_KERNEL_ACCOUNT);

	if (!dev)
		return -ENOMEM;
	dev->table = kzalloc(sizeof(*dev->table), GFP_KERNEL_ACCOUNT);
	if (!dev->table) {
		kfree(dev);
		return -ENOMEM;
	}
	dev->id = atomic_inc_return(&last_id);
	dev->budget.limit = &vhf_vm_buffer_bytes;
	dev->types = types;
	set_type(dev, types[VHOST_FAST_SCSI]);
	if (bound)
		kref_get(&bound->kref);
	dev->bound = bound;
	spin_lock_init(&dev->userfault.lock);
	mutex_init(&dev->lock);
	mutex_init(&dev->rings_lock);
	init_rwsem(&dev->table_lock);
	xa_init(&dev->vrings);
	INIT_WORK(&dev->broken_work, report_broken);
	file->private_data = dev;
	return 0;
}

static int bind_endpoint(struct vhf_dev *dev, void __user *arg)
{
	struct vhost_fast_endpoint wanted;
	const struct vhf_type *type;

	if (dev->bound || dev->mm)
		return -EBUSY;
	if (copy_from_user(&wanted, arg, sizeof(wanted)))
		return -EFAULT;
	if ((wanted.type != VHOST_FAST_SCSI && wanted.type != VHOST_FAST_BLK) || wanted.reserved ||
	    !memchr(wanted.name, 0, sizeof(wanted.name)))
		return -EINVAL;
	type = dev->types[array_index_nospec(wanted.type, VHOST_FAST_BLK + 1)];
	dev->bound = vhf_endpoint_find(type, wanted.name);
	if (!dev->bound)
		return -ENODEV;
	set_type(dev, type);
	return 0;
}

/* Until the device attaches, they follow the disk. What was offered once stays acceptable. */
static u64 offered_features(struct vhf_dev *dev)
{
	u64 features;

	if (!dev->type->disk_features || dev->endpoint)
		return dev->offered;
	scoped_guard(mutex, &dev->bound->lock)
		features = dev->type->features | dev->type->disk_features(dev->bound);
	dev->offered |= features;
	return features;
}

static int get_features(struct vhf_dev *dev, u64 __user *arg)
{
	u64 features = offered_features(dev);

	return copy_to_user(arg, &features, sizeof(features)) ? -EFAULT : 0;
}

static int set_features(struct vhf_dev *dev, u64 __user *arg)
{
	u64 features, changed;

	if (copy_from_user(&features, arg, sizeof(features)))
		return -EFAULT;
	if (features & ~offered_features(dev) & ~dev->offered)
		return -EOPNOTSUPP;
	changed = dev->features ^ features;
	dev->features = features;
	if (!(changed & BIT_ULL(VHOST_F_LOG_ALL)))
		return 0;
	/* QEMU frees the log after this, without saying so. */
	if (!(features & BIT_ULL(VHOST_F_LOG_ALL)))
		dev->log = (struct vhf_log) {};
	vhf_vrings_sync(dev);
	return 0;
}

static int set_log(struct vhf_dev *dev, unsigned int cmd, void __user *arg)
{
	struct vhost_fast_log log;
	int ret;

	if (copy_from_user(&log, arg, cmd == VHOST_FAST_SET_LOG ? sizeof(log) : sizeof(log.base)))
		return -EFAULT;
	/* Only the memory table then limits what is logged. */
	if (cmd == VHOST_SET_LOG_BASE)
		log.size = ULONG_MAX - log.base;
	ret = vhf_log_init(&dev->log, log.base, log.size);
	if (!ret)
		vhf_vrings_sync(dev);
	return ret;
}

static int fill_table(struct vhf_table *table, const struct vhost_memory_region __user *regions)
{
	for (u32 i = 0; i < table->nr; i++) {
		struct vhost_memory_region region;

		if (copy_from_user(&region, &regions[i], sizeof(region)) ||
		    region.userspace_addr > ULONG_MAX)
			return -EFAULT;
		table->regions[i].start = region.guest_phys_addr;
		table->regions[i].size = region.memory_size;
		table->regions[i].user = u64_to_user_ptr(region.userspace_addr);
	}
	return vhf_table_prepare(table);
}

/* Requests keep guest addresses and page references, so this need not wait for any backend. */
static int set_table(struct vhf_dev *dev, struct vhost_memory __user *arg)
{
	struct vhost_memory header;
	struct vhf_table *table;
	int ret;

	if (copy_from_user(&header, arg, sizeof(header)))
		return -EFAULT;
	if (header.padding)
		return -EOPNOTSUPP;
	if (header.nregions > VHOST_FAST_MAX_REGIONS)
		return -E2BIG;
	table = kvzalloc(struct_size(table, regions, header.nregions), GFP_KERNEL_ACCOUNT);
	if (!table)
		return -ENOMEM;
	table->nr = header.nregions;
	ret = fill_table(table, arg->regions) ?: down_write_killable(&dev->table_lock);
	if (!ret) {
		swap(dev->table, table);
		up_write(&dev->table_lock);
		vhf_vrings_sync(dev);
	}
	kvfree(table);
	return ret;
}

static long do_ioctl(struct vhf_dev *dev, unsigned int cmd, void __user *arg)
{
	switch (cmd) {
	case VHOST_FAST_BIND:
		return bind_endpoint(dev, arg);
	case VHOST_SET_OWNER:
		return vhf_owner_set(dev);
	case VHOST_FAST_SET_VMM_PID:
		return vhf_dev_is_owner(dev) ? vhf_owner_set_vmm(dev, arg) : -EPERM;
	case VHOST_GET_FEATURES:
		return get_features(dev, arg);
	case VHOST_SET_FEATURES:
		return set_features(dev, arg);
	case VHOST_SET_MEM_TABLE:
		return vhf_dev_is_owner(dev) ? set_table(dev, arg) : -EPERM;
	case VHOST_SET_LOG_BASE:
	case VHOST_FAST_SET_LOG:
		return vhf_dev_is_owner(dev) ? set_log(dev, cmd, arg) : -EPERM;
	case VHOST_SET_LOG_FD:
		/* A VMM reads the log when it is ready for more pages, so nothing is signalled. */
		return vhf_dev_is_owner(dev) ? 0 : -EPERM;
	case VHOST_SET_VRING_NUM:
	case VHOST_SET_VRING_ADDR:
	case VHOST_SET_VRING_BASE:
	case VHOST_GET_VRING_BASE:
	case VHOST_SET_VRING_KICK:
	case VHOST_SET_VRING_CALL:
	case VHOST_SET_VRING_ERR:
		return vhf_dev_is_owner(dev) ? vhf_vring_ioctl(dev, cmd, arg) : -EPERM;
	default:
		return dev->type->ioctl(dev, cmd, arg);
	}
}

long vhf_dev_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct vhf_dev *dev = file->private_data;
	long ret;

	if (mutex_lock_killable(&dev->lock))
		return -EINTR;
	ret = do_ioctl(dev, cmd, (void __user *)arg);
	mutex_unlock(&dev->lock);
	return ret;
}
