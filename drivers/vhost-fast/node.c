// SPDX-License-Identifier: GPL-2.0
/*
 * The device nodes: one that leads to any endpoint, and /dev/vhost-fast-scsi/WWPN for each SCSI
 * target. A shell can open those for a VMM, which then reaches no other target.
 */
#include <linux/device.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#include "blk/blk.h"
#include "node.h"
#include "scsi/scsi.h"

#define TARGET_CLASS	"vhost-fast-scsi"
#define NR_MINORS	(MINORMASK + 1)

static const struct vhf_type *const types[] = {
	[VHOST_FAST_SCSI]	= &vhf_scsi_type,
	[VHOST_FAST_BLK]	= &vhf_blk_type,
};

/* The endpoints that have a node, by its minor. The lock keeps one alive while it is opened. */
static DEFINE_XARRAY_ALLOC(targets);
static DEFINE_MUTEX(targets_lock);
static int major;

/* The number of open files, or EXCLUSIVE while the only one was opened with O_EXCL. */
static atomic_t nr_open;
#define EXCLUSIVE	(-1)

static bool count_open(bool exclusive)
{
	if (exclusive)
		return !atomic_cmpxchg(&nr_open, 0, EXCLUSIVE);
	return atomic_inc_unless_negative(&nr_open);
}

static void count_close(void)
{
	if (atomic_cmpxchg(&nr_open, EXCLUSIVE, 0) != EXCLUSIVE)
		atomic_dec(&nr_open);
}

static int open_device(struct inode *inode, struct file *file)
{
	struct vhf_endpoint *ep;

	if (imajor(inode) != major)
		return vhf_dev_open(file, types, NULL);
	guard(mutex)(&targets_lock);
	ep = xa_load(&targets, iminor(inode));
	return ep ? vhf_dev_open(file, types, ep) : -ENODEV;
}

static int vhf_open(struct inode *inode, struct file *file)
{
	int ret;

	/* A VM that is confined to its target's node must not be able to keep the others out. */
	if (!count_open(file->f_flags & O_EXCL && imajor(inode) != major))
		return -EBUSY;
	ret = open_device(inode, file);
	if (ret)
		count_close();
	return ret;
}

static int vhf_release(struct inode *inode, struct file *file)
{
	vhf_dev_release(file);
	count_close();
	return 0;
}

static const struct file_operations vhf_fops = {
	.owner		= THIS_MODULE,
	.open		= vhf_open,
	.release	= vhf_release,
	.unlocked_ioctl	= vhf_dev_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.llseek		= noop_llseek,
};

static struct miscdevice misc = {
	.minor	= MISC_DYNAMIC_MINOR,
	.fops	= &vhf_fops,
	.mode	= 0600,
};

static char *target_devnode(const struct device *dev, umode_t *mode)
{
	return kasprintf(GFP_KERNEL, TARGET_CLASS "/%s", dev_name(dev));
}

static const struct class target_class = {
	.name		= TARGET_CLASS,
	.devnode	= target_devnode,
};

static void forget_minor(u32 minor)
{
	guard(mutex)(&targets_lock);
	xa_erase(&targets, minor);
}

/* The caller keeps the endpoint until vhf_node_remove(). */
int vhf_node_add(struct vhf_endpoint *ep, u32 *minor)
{
	static u32 next;
	struct device *dev;
	int ret;

	/* Cyclic, so that a stale copy of a node does not soon lead to another VM's target. */
	ret = xa_alloc_cyclic(&targets, minor, ep, XA_LIMIT(0, NR_MINORS - 1), &next, GFP_KERNEL);
	if (ret < 0)
		return ret;
	dev = device_create(&target_class, NULL, MKDEV(major, *minor), NULL, "%s", ep->name);
	if (IS_ERR(dev))
		forget_minor(*minor);
	return PTR_ERR_OR_ZERO(dev);
}

void vhf_node_remove(u32 minor)
{
	device_destroy(&target_class, MKDEV(major, minor));
	forget_minor(minor);
}

int __init vhf_nodes_init(bool takeover)
{
	int ret;

	major = __register_chrdev(0, 0, NR_MINORS, TARGET_CLASS, &vhf_fops);
	if (major < 0)
		return major;
	ret = class_register(&target_class);
	if (ret)
		goto unregister_major;
	misc.name = takeover ? "vhost-scsi" : "vhost-fast";
	ret = misc_register(&misc);
	if (!ret)
		return 0;
	if (ret == -EEXIST) {
		pr_err("cannot take over: the stock vhost-scsi module is loaded\n");
		/* modprobe takes -EEXIST to mean that we are loaded already, and succeeds. */
		ret = -EBUSY;
	}
	class_unregister(&target_class);
unregister_major:
	__unregister_chrdev(major, 0, NR_MINORS, TARGET_CLASS);
	return ret;
}

void vhf_nodes_exit(void)
{
	misc_deregister(&misc);
	class_unregister(&target_class);
	__unregister_chrdev(major, 0, NR_MINORS, TARGET_CLASS);
}
