// SPDX-License-Identifier: GPL-2.0
/* The vhost-scsi device and its ioctls. */
#include "scsi.h"

static int start_rings(struct vhf_dev *dev, u32 first, u32 last)
{
	struct vhf_vring *vring;
	unsigned long index;
	int ret;

	/* Firmware sets up only the rings that it needs. */
	xa_for_each_range(&dev->vrings, index, vring, first, last) {
		ret = vring->desc ? vhf_vring_start(dev, vring, false) : 0;
		if (ret)
			return ret;
	}
	return 0;
}

static int attach(struct vhf_dev *dev, const char *wwpn)
{
	bool has_it = dev->endpoint && !strcmp(dev->endpoint->name, wwpn);
	struct vhf_endpoint *ep;
	int ret;

	if (dev->bound && strcmp(dev->bound->name, wwpn))
		return -EACCES;
	if (dev->started)
		return has_it ? 0 : -EEXIST;
	if (dev->bound)
		return has_it ? 0 : vhf_dev_attach(dev, dev->bound);
	ep = vhf_endpoint_find(&vhf_scsi_type, wwpn);
	if (!ep)
		ret = -ENODEV;
	else
		ret = ep == dev->endpoint ? 0 : vhf_dev_attach(dev, ep);
	vhf_endpoint_put(ep);
	/*
	 * QEMU exits if it cannot resume. So if its endpoint was removed, and there is no new one
	 * of that name to be had, it keeps the old one without disks, as a running VM does.
	 */
	return has_it && (ret == -ENODEV || ret == -EBUSY) ? 0 : ret;
}

static int stop(struct vhf_dev *dev)
{
	if (vhf_vrings_stop(dev))
		return -EINTR;
	dev->started = false;
	return 0;
}

static int set_endpoint(struct vhf_dev *dev, void __user *arg)
{
	struct vhost_scsi_target target;
	int ret;

	if (copy_from_user(&target, arg, sizeof(target)))
		return -EFAULT;
	if (target.reserved)
		return -EOPNOTSUPP;
	if (!memchr(target.vhost_wwpn, 0, sizeof(target.vhost_wwpn)))
		return -EINVAL;
	ret = attach(dev, target.vhost_wwpn);
	if (ret)
		return ret;
	dev->started = true;
	/* Task management must find the request rings running. */
	ret = start_rings(dev, VHF_SCSI_FIRST_REQUEST_RING, VHOST_FAST_MAX_RINGS) ?:
	      start_rings(dev, VHF_SCSI_CONTROL_RING, VHF_SCSI_EVENT_RING);
	if (ret)
		stop(dev);
	return ret;
}

/* QEMU does this at every pause and reset, so the endpoint stays the device's. */
static int clear_endpoint(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	if (stop(dev))
		return -EINTR;
	/* After a reset, QEMU says nothing about a ring that the guest no longer uses. */
	xa_for_each(&dev->vrings, index, vring)
		vring->desc = NULL;
	return 0;
}

static long scsi_ioctl(struct vhf_dev *dev, unsigned int cmd, void __user *arg)
{
	switch (cmd) {
	case VHOST_SCSI_GET_ABI_VERSION:
		return put_user(VHOST_SCSI_ABI_VERSION, (int __user *)arg);
	case VHOST_SCSI_SET_ENDPOINT:
		return vhf_dev_is_owner(dev) ? set_endpoint(dev, arg) : -EPERM;
	case VHOST_SCSI_CLEAR_ENDPOINT:
		return vhf_dev_is_owner(dev) ? clear_endpoint(dev) : -EPERM;
	case VHOST_FAST_SCSI_ATTACH:
		return vhf_dev_attach_bound(dev);
	case VHOST_FAST_SCSI_SET_RUNNING:
		return vhf_dev_check_attached(dev) ?: vhf_vring_set_running(dev, arg);
	default:
		return -ENOTTY;
	}
}

static const struct vhf_ring_ops *scsi_ring_ops(u32 index)
{
	if (index == VHF_SCSI_CONTROL_RING)
		return &vhf_scsi_control_ops;
	return index == VHF_SCSI_EVENT_RING ? &vhf_scsi_event_ops : &vhf_scsi_request_ops;
}

/* A new guest is not told of changes from before it attached. */
static int scsi_attach(struct vhf_endpoint *ep, struct vhf_owner *owner)
{
	scoped_guard(spinlock, &ep->changes_lock)
		memset(ep->changes, 0, sizeof(ep->changes));
	vhf_attentions_attached(ep);
	vhf_write_caches_attached(ep);
	/* The device is leaving an endpoint that was removed under its guest. */
	if (to_vhf_dev(owner)->endpoint)
		vhf_write_caches_resumed(ep);
	return 0;
}

/* The guest's last device may have been on another machine, and had more to tell it. */
static void scsi_resumed(struct vhf_endpoint *ep)
{
	vhf_attentions_resumed(ep);
	vhf_write_caches_resumed(ep);
	vhf_scsi_announce_luns(ep);
}

const struct vhf_type vhf_scsi_type = {
	.name		= "scsi",
	.transport	= "vhost-scsi",
	.nr_units	= VHF_MAX_LUNS,
	.max_serial	= VHF_MAX_SERIAL,
	.features	= VHF_RING_FEATURES | BIT_ULL(VIRTIO_SCSI_F_HOTPLUG) |
			  BIT_ULL(VIRTIO_SCSI_F_CHANGE),
	.ioctl		= scsi_ioctl,
	.ring_ops	= scsi_ring_ops,
	.attach		= scsi_attach,
	.resumed	= scsi_resumed,
	.changed	= vhf_scsi_changed,
	.abort		= vhf_abort_commands,
	.aborting	= vhf_aborted_at_disk,
};
