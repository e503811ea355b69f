/* SPDX-License-Identifier: GPL-2.0 */
/* Endpoints and their disks: what configfs makes, and what a device attaches to. */
#ifndef _VHF_ENDPOINT_H
#define _VHF_ENDPOINT_H

#include <blkfast/export.h>
#include <linux/kref.h>
#include <linux/sched.h>
#include <linux/wait.h>
#include <uapi/vhost_fast.h>

#include "profile.h"

struct vhf_dev;
struct vhf_disk;
struct vhf_endpoint;
struct vhf_ring_ops;

/* What an endpoint knows of the device that is attached to it, and of that device's process. */
struct vhf_owner {
	pid_t pid;
	char comm[TASK_COMM_LEN];
	char address[sizeof("pid 2147483647")];
	bool closing;		/* the device has been closed, and detaches once it has drained */
};

enum vhf_change {
	VHF_REMOVED,
	VHF_ADDED,
	VHF_RESIZED,
	VHF_NR_CHANGES
};

/**
 * struct vhf_type - a kind of virtio device
 * @name: its directory in configfs, and its volumes' front end
 * @transport: what netlink calls its rings
 * @nr_units: how many disks an endpoint can have
 * @max_serial: the length of a disk's serial
 * @features: those that every such device offers
 * @ioctl: its own ioctls, under the device's lock
 * @ring_ops: how to serve a ring
 * @disk_features: optional; those that depend on the disk of a bound device
 * @attach: a device is being attached to an endpoint. Returning an errno refuses it.
 * @resumed: optional; the guest of the attached device was running before that device was opened,
 *	because it has migrated or its server has restarted
 * @changed: tell the guest, now or when it next runs, about a unit
 * @abort: optional; have the attached device's commands for a disk start no further request
 * @aborting: with @abort; whether any of those commands still has a request at the disk
 *
 * Those from @disk_features on are called under the endpoint's lock.
 */
struct vhf_type {
	const char *name;
	const char *transport;
	u32 nr_units;
	u32 max_serial;
	u64 features;
	long (*ioctl)(struct vhf_dev *dev, unsigned int cmd, void __user *arg);
	const struct vhf_ring_ops *(*ring_ops)(u32 index);
	u64 (*disk_features)(struct vhf_endpoint *ep);
	int (*attach)(struct vhf_endpoint *ep, struct vhf_owner *owner);
	void (*resumed)(struct vhf_endpoint *ep);
	void (*changed)(struct vhf_endpoint *ep, u32 unit, enum vhf_change change);
	void (*abort)(struct vhf_owner *owner, struct vhf_disk *disk);
	bool (*aborting)(struct vhf_owner *owner, struct vhf_disk *disk);
};

/* SCSI's unit attentions, most urgent first. LUNS_CHANGED is an endpoint's, the others a disk's. */
enum {
	VHF_ATTENTION_LUN_RESET,
	VHF_ATTENTION_NEXUS_LOSS,
	VHF_ATTENTION_RESERVATIONS_PREEMPTED,
	VHF_ATTENTION_REGISTRATIONS_PREEMPTED,
	VHF_ATTENTION_RESERVATIONS_RELEASED,
	VHF_ATTENTION_RESIZED,
	VHF_ATTENTION_LUNS_CHANGED,
};

/* A LUN or blk device as guests see it. Requests hold its volume's reference while they use it. */
struct vhf_disk {
	struct blkfast_volume volume;
	unsigned long attentions;	/* SCSI: pending unit attentions */
	unsigned long old_attentions;	/* see scsi/attention.c; under the endpoint's lock */
	struct vhf_profile profile;
	struct vhf_endpoint *endpoint;	/* with a reference */
	atomic64_t copy_status;		/* SCSI: of the last EXTENDED COPY that had a list id */
	/* For jobs that wait for the volume. Each disk has one, so a hung disk blocks no other. */
	struct workqueue_struct *wq;
	struct work_struct flush_work;
	struct work_struct drop_work;
	struct work_struct free_work;
};

struct vhf_endpoint {
	struct kref kref;
	const struct vhf_type *type;
	struct list_head node;
	char name[VHOST_FAST_NAME_SIZE];
	struct blkfast_initiator initiator;	/* whichever VM is attached */

	/* Covers @removed, @owner, @profile and @disks. Never held across a long wait. */
	struct mutex lock;
	bool removed;
	struct vhf_owner *owner;
	bool owner_has_run;		/* the present or last owner has started a ring */
	wait_queue_head_t detach_wait;
	atomic_t nr_cache_works;	/* its disks' flushes and drops that have not ended */
	wait_queue_head_t cache_wait;

	/* blk: the disk's profile, kept so that it can be reported while the disk is disabled. */
	struct vhf_profile profile;
	/*
	 * blk: the disk is offline, so requests stay in their rings. One that was taken would have
	 * to fail when the VM is paused, because virtio-blk has no status that asks for a retry.
	 */
	bool offline;
	/*
	 * The rings that stopped with a request missing from their used ring. Under the lock of the
	 * attached device. It outlasts that device, because a restarted server resumes the rings.
	 */
	DECLARE_BITMAP(used_idx_invalid, VHOST_FAST_MAX_RINGS);

	/* SCSI: the LUNs whose changes the guest has not had an event for. */
	spinlock_t changes_lock;
	unsigned long changes[VHF_NR_CHANGES][BITS_TO_LONGS(VHF_MAX_LUNS)];
	unsigned long attentions;
	/* SCSI: each LUN's &enum vhf_write_cache, which the guest relies on even without a disk. */
	atomic_t write_caches[VHF_MAX_LUNS];

	struct vhf_disk __rcu *disks[];
};

/* The configfs directory of a LUN or blk device. Its lock covers all of it. */
struct vhf_disk_config {
	struct blkfast_export export;
	struct vhf_endpoint *endpoint;
	u32 unit;
	char serial[VHF_MAX_SERIAL + 1];
	char lio_model[VHF_MAX_MODEL + 1];
};

extern struct workqueue_struct *vhf_wq;

struct vhf_endpoint *vhf_endpoint_create(const struct vhf_type *type, const char *name);
void vhf_endpoint_remove(struct vhf_endpoint *ep);
struct vhf_endpoint *vhf_endpoint_find(const struct vhf_type *type, const char *name);
void vhf_endpoint_put(struct vhf_endpoint *ep);
int vhf_endpoint_attach(struct vhf_endpoint *ep, struct vhf_owner *owner);
void vhf_endpoint_detach(struct vhf_endpoint *ep);
pid_t vhf_endpoint_owner(struct vhf_endpoint *ep);
void vhf_endpoint_event(struct vhf_endpoint *ep, const struct vhf_owner *owner,
			enum blkfast_event_type type, const char *reason);

/* cache.c. The waits end with -EINTR at a fatal signal, and the work then goes on. */
void vhf_disk_init_cache(struct vhf_disk *disk);
int vhf_endpoint_flush(struct vhf_endpoint *ep);
int vhf_endpoint_drop_caches(struct vhf_endpoint *ep);

extern const struct blkfast_export_ops vhf_disk_ops;

void vhf_disk_reset(struct vhf_disk *disk, bool whole_disk);
void vhf_disk_detached(struct vhf_disk *disk);

static inline struct vhf_disk *vhf_disk_locked(struct vhf_endpoint *ep, u32 unit)
{
	return rcu_dereference_protected(ep->disks[unit], lockdep_is_held(&ep->lock));
}

static inline struct vhf_disk *vhf_disk_get(struct vhf_endpoint *ep, u32 unit)
{
	struct vhf_disk *disk;

	guard(rcu)();
	disk = rcu_dereference(ep->disks[unit]);
	return disk && percpu_ref_tryget_live_rcu(&disk->volume.ref) ? disk : NULL;
}

#endif
