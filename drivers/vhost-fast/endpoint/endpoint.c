// SPDX-License-Identifier: GPL-2.0
/* Finding endpoints, and giving each to one device at a time. */
#include <blkfast/event.h>
#include <linux/hex.h>
#include <linux/siphash.h>
#include <linux/slab.h>
#include <linux/unaligned.h>

#include "endpoint.h"

/* For short work that must outlive its caller. */
struct workqueue_struct *vhf_wq;

static DEFINE_MUTEX(endpoints_lock);	/* covers the list */
static LIST_HEAD(endpoints);

/*
 * The identifier starts with the SAS address that SCSI reports, which is the WWPN if that has the
 * form of one. Saved reservations hold identifiers, so the way of computing them must never change.
 */
static void init_initiator(struct vhf_endpoint *ep)
{
	static const siphash_key_t keys[2] = { { { 1 } }, { { 2 } } };
	struct blkfast_initiator *initiator = &ep->initiator;
	u8 address[8];

	BUILD_BUG_ON(sizeof(initiator->name) < sizeof(ep->name));
	strscpy(initiator->frontend, ep->type->name);
	strscpy_pad(initiator->name, ep->name);
	for (int i = 0; i < ARRAY_SIZE(keys); i++)
		put_unaligned_be64(siphash(ep->name, strlen(ep->name), &keys[i]),
				   &initiator->id.b[i * sizeof(u64)]);
	if (str_has_prefix(ep->name, "naa.") && strlen(ep->name) == 4 + 2 * sizeof(address) &&
	    !hex2bin(address, ep->name + 4, sizeof(address)))
		memcpy(initiator->id.b, address, sizeof(address));
}

/* configfs guarantees that the name is unique. */
struct vhf_endpoint *vhf_endpoint_create(const struct vhf_type *type, const char *name)
{
	struct vhf_endpoint *ep = kzalloc(struct_size(ep, disks, type->nr_units), GFP_KERNEL);

	if (!ep)
		return NULL;
	kref_init(&ep->kref);
	ep->type = type;
	strscpy(ep->name, name);
	init_initiator(ep);
	mutex_init(&ep->lock);
	spin_lock_init(&ep->changes_lock);
	init_waitqueue_head(&ep->detach_wait);
	init_waitqueue_head(&ep->cache_wait);

	guard(mutex)(&endpoints_lock);
	list_add(&ep->node, &endpoints);
	return ep;
}

/* The endpoint has no disks any more. A device that is attached keeps it until it detaches. */
void vhf_endpoint_remove(struct vhf_endpoint *ep)
{
	scoped_guard(mutex, &endpoints_lock)
		list_del(&ep->node);
	scoped_guard(mutex, &ep->lock)
		ep->removed = true;
	blkfast_target_remove(ep->type->name, ep->name);
}

struct vhf_endpoint *vhf_endpoint_find(const struct vhf_type *type, const char *name)
{
	struct vhf_endpoint *ep;

	guard(mutex)(&endpoints_lock);
	list_for_each_entry(ep, &endpoints, node) {
		if (ep->type == type && !strcmp(ep->name, name)) {
			kref_get(&ep->kref);
			return ep;
		}
	}
	return NULL;
}

static void endpoint_free(struct kref *kref)
{
	kfree(container_of(kref, struct vhf_endpoint, kref));
}

void vhf_endpoint_put(struct vhf_endpoint *ep)
{
	if (ep)
		kref_put(&ep->kref, endpoint_free);
}

/* For the kernel's log and netlink. */
void vhf_endpoint_event(struct vhf_endpoint *ep, const struct vhf_owner *owner,
			enum blkfast_event_type type, const char *reason)
{
	char object[sizeof("scsi/") + VHOST_FAST_NAME_SIZE];

	snprintf(object, sizeof(object), "%s/%s", ep->type->name, ep->name);
	blkfast_peer_event(type, object, owner->comm, owner->address, reason);
}

/* Returns -EAGAIN if the attached device has been closed and is still draining. */
static int try_attach(struct vhf_endpoint *ep, struct vhf_owner *owner)
{
	int ret;

	guard(mutex)(&ep->lock);
	if (ep->removed)
		return -ENODEV;
	if (ep->owner)
		return READ_ONCE(ep->owner->closing) ? -EAGAIN : -EBUSY;
	ret = ep->type->attach(ep, owner);
	if (ret)
		return ret;
	kref_get(&ep->kref);
	WRITE_ONCE(ep->owner_has_run, false);
	WRITE_ONCE(ep->owner, owner);
	return 0;
}

int vhf_endpoint_attach(struct vhf_endpoint *ep, struct vhf_owner *owner)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	int ret;

	/* The old owner's writes must not land after the new one's. */
	add_wait_queue(&ep->detach_wait, &wait);
	while ((ret = try_attach(ep, owner)) == -EAGAIN && !signal_pending(current))
		wait_woken(&wait, TASK_INTERRUPTIBLE, MAX_SCHEDULE_TIMEOUT);
	remove_wait_queue(&ep->detach_wait, &wait);

	if (!ret)
		vhf_endpoint_event(ep, owner, BLKFAST_EVENT_CONNECT, "it has attached");
	else if (ret == -EBUSY)
		vhf_endpoint_event(ep, owner, BLKFAST_EVENT_REFUSAL, "another device is attached");
	return ret == -EAGAIN ? -ERESTARTSYS : ret;
}

/* The owner's rings have all stopped. */
void vhf_endpoint_detach(struct vhf_endpoint *ep)
{
	vhf_endpoint_event(ep, ep->owner, BLKFAST_EVENT_DISCONNECT, "it has detached");
	for (u32 unit = 0; unit < ep->type->nr_units; unit++) {
		struct vhf_disk *disk = vhf_disk_get(ep, unit);

		if (disk) {
			vhf_disk_detached(disk);
			percpu_ref_put(&disk->volume.ref);
		}
	}
	scoped_guard(mutex, &ep->lock)
		WRITE_ONCE(ep->owner, NULL);
	wake_up_all(&ep->detach_wait);
	vhf_endpoint_put(ep);
}

pid_t vhf_endpoint_owner(struct vhf_endpoint *ep)
{
	guard(mutex)(&ep->lock);
	return ep->owner ? ep->owner->pid : 0;
}
