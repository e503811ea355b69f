// SPDX-License-Identifier: GPL-2.0
/* Bringing disks into service and draining them out of it. */
#include <blkfast/event.h>
#include <linux/module.h>
#include <linux/siphash.h>
#include <linux/slab.h>

#include "endpoint.h"

/* The threads that one disk's bounced requests may occupy, each with one buffer. */
#define DISK_MAX_WORKERS	64
/* What both kinds of device can express. */
#define MAX_PHYSICAL_SHIFT	15

static void disk_free(struct work_struct *work)
{
	struct vhf_disk *disk = container_of(work, struct vhf_disk, free_work);

	destroy_workqueue(disk->wq);
	kfree(disk);
}

/* Drop a reference to a disk's memory, if there is a disk. Never sleeps. */
void vhf_disk_forget(struct vhf_disk *disk)
{
	if (disk && refcount_dec_and_test(&disk->memory))
		queue_work(vhf_wq, &disk->free_work);
}

static void disk_close(struct work_struct *work)
{
	struct vhf_disk *disk = container_of(work, struct vhf_disk, close_work);

	/* Killing the reference took a grace period, so no lookup still sees @disk. */
	blkfast_volume_close(disk->volume);
	percpu_ref_exit(&disk->ref);
	/* Unloading waits for vhf_wq, so the rest is safe. */
	module_put(THIS_MODULE);
	complete_all(&disk->closed);
	vhf_disk_forget(disk);
}

static void disk_drained(struct percpu_ref *ref)
{
	queue_work(vhf_wq, &container_of(ref, struct vhf_disk, ref)->close_work);
}

static void take_size(struct vhf_disk *disk)
{
	WRITE_ONCE(disk->profile.blocks, blkfast_volume_blocks(disk->volume));
	WRITE_ONCE(disk->profile.read_only, disk->volume->read_only);
}

static void make_profile(struct vhf_disk *disk, const struct vhf_disk_config *config)
{
	/* No secret. Guests know their disks by the hash, so it must never change. */
	static const siphash_key_t key;
	const struct blkfast_volume *vol = disk->volume;
	struct vhf_profile *profile = &disk->profile;
	u8 shift = vol->block_shift;

	take_size(disk);
	profile->block_shift = shift;
	profile->physical_shift = min(ilog2(vol->physical_block_size) - shift, MAX_PHYSICAL_SHIFT);
	profile->optimal_blocks = vol->optimal_io_size >> shift;
	if (vol->discard_granularity)
		profile->discard_blocks = vol->discard_granularity >> shift ?: 1;
	strscpy_pad(profile->serial, config->serial);
	profile->hash = siphash(config->serial, strlen(config->serial), &key);
}

static int disk_publish(struct vhf_disk *disk, struct vhf_disk_config *config)
{
	struct vhf_endpoint *ep = config->endpoint;

	guard(mutex)(&ep->lock);
	/* A guest would take the two for paths to one disk. */
	for (u32 unit = 0; unit < ep->type->nr_units; unit++) {
		const struct vhf_disk *other = vhf_disk_locked(ep, unit);

		if (other && !strcmp(other->profile.serial, config->serial))
			return blkfast_refuse(&config->item.group.cg_item, -EINVAL,
					      "LUN %u has the same serial", unit);
	}
	rcu_assign_pointer(ep->disks[config->unit], disk);
	ep->type->changed(ep, config->unit, VHF_ADDED);
	return 0;
}

int vhf_disk_enable(struct vhf_disk_config *config)
{
	struct vhf_endpoint *ep = config->endpoint;
	struct blkfast_volume_label label = { ep->type->name, ep->name, config->unit };
	struct config_item *item = &config->item.group.cg_item;
	struct vhf_disk *disk;
	const char *why;
	int ret = -ENOMEM;

	lockdep_assert_held(&config->item.lock);
	if (config->enabled)
		return 0;
	if (config->last &&
	    wait_for_completion_killable_timeout(&config->last->closed,
						 BLKFAST_REMOVAL_PATIENCE) <= 0)
		return blkfast_refuse(item, -EBUSY, "earlier requests are still at the backend");

	disk = kzalloc(sizeof(*disk), GFP_KERNEL);
	if (!disk)
		return -ENOMEM;
	init_completion(&disk->closed);
	INIT_WORK(&disk->close_work, disk_close);
	INIT_WORK(&disk->free_work, disk_free);
	refcount_set(&disk->memory, 1);
	disk->wq = alloc_workqueue("vhost-fast-disk", WQ_UNBOUND, DISK_MAX_WORKERS);
	if (!disk->wq)
		goto free_disk;
	ret = percpu_ref_init(&disk->ref, disk_drained, 0, GFP_KERNEL);
	if (ret)
		goto destroy_wq;
	disk->volume = blkfast_volume_open(&config->item.config, &label, &why);
	if (IS_ERR(disk->volume)) {
		ret = blkfast_refuse(item, PTR_ERR(disk->volume), "%s", why);
		goto exit_ref;
	}
	make_profile(disk, config);
	ret = disk_publish(disk, config);
	if (ret)
		goto close_volume;
	WRITE_ONCE(config->enabled, disk);
	config->item.frozen = true;
	return 0;

close_volume:
	blkfast_volume_close(disk->volume);
exit_ref:
	percpu_ref_exit(&disk->ref);
destroy_wq:
	destroy_workqueue(disk->wq);
free_disk:
	kfree(disk);
	return ret;
}

/* Takes the disk away at once. It drains by itself, as @config->last. */
void vhf_disk_disable(struct vhf_disk_config *config)
{
	struct vhf_endpoint *ep = config->endpoint;
	struct vhf_disk *disk = config->enabled;

	lockdep_assert_held(&config->item.lock);
	if (!disk)
		return;
	scoped_guard(mutex, &ep->lock) {
		RCU_INIT_POINTER(ep->disks[config->unit], NULL);
		ep->type->changed(ep, config->unit, VHF_REMOVED);
	}
	WRITE_ONCE(config->enabled, NULL);
	config->item.frozen = false;
	vhf_disk_forget(config->last);
	config->last = disk;
	refcount_inc(&disk->memory);
	__module_get(THIS_MODULE);
	blkfast_volume_retire(disk->volume);
	percpu_ref_kill(&disk->ref);
}

void vhf_disk_revalidate(struct vhf_disk_config *config)
{
	struct vhf_endpoint *ep = config->endpoint;

	lockdep_assert_held(&config->item.lock);
	if (!blkfast_volume_revalidate(config->enabled->volume))
		return;
	guard(mutex)(&ep->lock);
	take_size(config->enabled);
	ep->type->changed(ep, config->unit, VHF_RESIZED);
}
