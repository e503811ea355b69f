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
	struct vhf_endpoint *ep;
	int ret;

	if (dev->bound && strcmp(dev->bound->name, wwpn))
		return -EACCES;
	if (dev->endpoint)
		return strcmp(dev->endpoint->name, wwpn) ? -EEXIST : 0;
	if (dev->bound)
		return vhf_dev_attach(dev, dev->bound);
	ep = vhf_endpoint_find(&vhf_scsi_type, wwpn);
	if (!ep)
		return -ENODEV;
	ret = vhf_dev_attach(dev, ep);
	vhf_endpoint_put(ep);
	return ret;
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
	/* Task management must find the request rings running. */
	ret = start_rings(dev, VHF_SCSI_FIRST_REQUEST_RING, VHOST_FAST_MAX_RINGS) ?:
	      start_rings(dev, VHF_SCSI_CONTROL_RING, VHF_SCSI_EVENT_RING);
	if (ret)
		vhf_dev_detach(dev);
	return ret;
}

static int clear_endpoint(struct vhf_dev *dev)
{
	struct vhf_vring *vring;
	unsigned long index;

	if (vhf_dev_detach(dev))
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
		return vhf_dev_is_mine(dev) ? set_endpoint(dev, arg) : -EPERM;
	case VHOST_SCSI_CLEAR_ENDPOINT:
		return vhf_dev_is_mine(dev) ? clear_endpoint(dev) : -EPERM;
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

/* A guest that was paused hears what it has missed. Any other starts afresh. */
static int scsi_welcome(struct vhf_endpoint *ep, struct vhf_dev *dev)
{
	if (ep->last_owner == dev->id)
		return 0;
	scoped_guard(spinlock, &ep->changes_lock)
		memset(ep->changes, 0, sizeof(ep->changes));
	ep->attentions = 0;
	for (u32 lun = 0; lun < VHF_MAX_LUNS; lun++)
		if (vhf_disk_locked(ep, lun))
			vhf_disk_locked(ep, lun)->attentions = 0;
	return 0;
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
	.welcome	= scsi_welcome,
	.changed	= vhf_scsi_changed,
};
