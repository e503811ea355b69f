/* SPDX-License-Identifier: GPL-2.0 */
/* The ioctls that all types of device share, and starting and stopping their rings. */
#ifndef _VHF_DEV_H
#define _VHF_DEV_H

#include <linux/fs.h>

#include "../ring/ring.h"

extern struct workqueue_struct *vhf_end_wq;
extern atomic64_t vhf_vm_buffer_bytes;

int vhf_dev_open(struct file *file, const struct vhf_type *const *types,
		 struct vhf_endpoint *bound);
void vhf_dev_release(struct file *file);
long vhf_dev_ioctl(struct file *file, unsigned int cmd, unsigned long arg);

/* owner.c. The first two need the device's lock. */
int vhf_owner_set(struct vhf_dev *dev);
int vhf_owner_set_vmm(struct vhf_dev *dev, int __user *arg);
void vhf_owner_unwatch(struct vhf_dev *dev);
void vhf_owner_release(struct vhf_dev *dev);

/* These need the device's lock. If a stop is killed (-EINTR), a later one must finish it. */
long vhf_vring_ioctl(struct vhf_dev *dev, unsigned int cmd, void __user *arg);
struct vhf_vring *vhf_vring_get(struct vhf_dev *dev, u32 index);
int vhf_vring_start(struct vhf_dev *dev, struct vhf_vring *vring, bool resume);
int vhf_vring_stop(struct vhf_dev *dev, struct vhf_vring *vring);
int vhf_vring_set_running(struct vhf_dev *dev, void __user *arg);
int vhf_vrings_stop(struct vhf_dev *dev);
bool vhf_vrings_try_drain(struct vhf_dev *dev);
bool vhf_vrings_drain(struct vhf_dev *dev);
void vhf_vrings_sync(struct vhf_dev *dev);
void vhf_vrings_free(struct vhf_dev *dev);
int vhf_dev_attach(struct vhf_dev *dev, struct vhf_endpoint *ep);
int vhf_dev_attach_bound(struct vhf_dev *dev);
int vhf_dev_check_attached(const struct vhf_dev *dev);

/* Only the owner may say anything about its address space. */
static inline bool vhf_dev_is_owner(const struct vhf_dev *dev)
{
	return dev->mm && dev->mm == current->mm && !dev->exit.seen;
}

#endif
