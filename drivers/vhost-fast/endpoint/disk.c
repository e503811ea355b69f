// SPDX-License-Identifier: GPL-2.0
/* Showing disks to guests, and hiding them again. blkfast has the rest of their life cycle. */
#include <blkfast/event.h>
#include <linux/ctype.h>
#include <linux/hex.h>
#include <linux/module.h>
#include <linux/siphash.h>
#include <linux/slab.h>

#include "endpoint.h"

/* The threads that one disk's bounced requests may occupy, each with one buffer. */
#define DISK_MAX_WORKERS	64
/* The largest exponent that both SCSI and virtio-blk can report. */
#define MAX_PHYSICAL_SHIFT	15

static struct vhf_disk_config *to_config(struct blkfast_export *export)
{
	return container_of(export, struct vhf_disk_config, export);
}

static struct vhf_disk *to_disk(struct blkfast_volume *vol)
{
	return container_of(vol, struct vhf_disk, volume);
}

static void disk_free_work(struct work_struct *work)
{
	struct vhf_disk *disk = container_of(work, struct vhf_disk, free_work);

	destroy_workqueue(disk->wq);
	vhf_endpoint_put(disk->endpoint);
	kfree(disk);
}

static void disk_free(struct blkfast_volume *vol)
{
	queue_work(vhf_wq, &to_disk(vol)->free_work);
}

/* LIO's NAA is 6001405h, and then the serial's first 25 hexadecimal digits, padded with zeroes. */
static void use_lio_identity(struct vhf_profile *profile, const char *model)
{
	u32 digits = 7;

	strscpy(profile->lio_model, model);
	profile->lio_naa[0] = 0x6001405ULL << 36;
	for (const char *c = profile->serial; *c && digits < 32; c++) {
		if (!isxdigit(*c))
			continue;
		profile->lio_naa[digits / 16] |= (u64)hex_to_bin(*c) << (60 - digits % 16 * 4);
		digits++;
	}
}

static struct blkfast_volume *disk_alloc(struct blkfast_export *export)
{
	/* The key is not a secret. Guests identify disks by the hash, so it must never change. */
	static const siphash_key_t key;
	struct vhf_disk_config *config = to_config(export);
	struct vhf_disk *disk = kzalloc(sizeof(*disk), GFP_KERNEL);

	if (!disk)
		return ERR_PTR(-ENOMEM);
	disk->wq = alloc_workqueue("vhost-fast-disk", WQ_UNBOUND, DISK_MAX_WORKERS);
	if (!disk->wq) {
		kfree(disk);
		return ERR_PTR(-ENOMEM);
	}
	INIT_WORK(&disk->free_work, disk_free_work);
	vhf_disk_init_cache(disk);
	strscpy_pad(disk->profile.serial, config->serial);
	disk->profile.hash = siphash(config->serial, strlen(config->serial), &key);
	if (*config->lio_model)
		use_lio_identity(&disk->profile, config->lio_model);
	disk->endpoint = config->endpoint;
	kref_get(&disk->endpoint->kref);
	disk->volume.initiator = &disk->endpoint->initiator;
	disk->volume.label.frontend = config->endpoint->type->name;
	disk->volume.label.target = config->endpoint->name;
	disk->volume.label.unit = config->unit;
	return &disk->volume;
}

static void update_profile(struct vhf_disk *disk)
{
	const struct blkfast_volume *vol = &disk->volume;
	struct vhf_profile *profile = &disk->profile;
	u8 shift = vol->block_shift;

	WRITE_ONCE(profile->blocks, blkfast_volume_blocks(vol));
	WRITE_ONCE(profile->read_only, vol->read_only);
	WRITE_ONCE(profile->physical_shift,
		   min(ilog2(vol->physical_block_size) - shift, MAX_PHYSICAL_SHIFT));
	WRITE_ONCE(profile->optimal_blocks, vol->optimal_io_size >> shift);
	WRITE_ONCE(profile->non_rotational, vol->non_rotational);
	/* A guest that has been offered discards goes on sending them. */
	if (vol->discard_granularity)
		WRITE_ONCE(profile->discard_blocks, vol->discard_granularity >> shift ?: 1);
}

static int disk_publish(struct blkfast_export *export, struct blkfast_volume *vol)
{
	struct vhf_disk_config *config = to_config(export);
	struct vhf_endpoint *ep = config->endpoint;
	struct vhf_disk *disk = to_disk(vol);

	disk->profile.block_shift = vol->block_shift;
	disk->profile.reservations = vol->reservations;
	update_profile(disk);
	guard(mutex)(&ep->lock);
	/* A guest would take the two for paths to one disk. */
	for (u32 unit = 0; unit < ep->type->nr_units; unit++) {
		const struct vhf_disk *other = vhf_disk_locked(ep, unit);

		if (other && !strcmp(other->profile.serial, config->serial))
			return blkfast_refuse(&export->group.cg_item, -EINVAL,
					      "LUN %u has the same serial", unit);
		if (other && *config->lio_model &&
		    !memcmp(other->profile.lio_naa, disk->profile.lio_naa,
			    sizeof(disk->profile.lio_naa)))
			return blkfast_refuse(&export->group.cg_item, -EINVAL,
					      "LUN %u has the same NAA identifier", unit);
	}
	rcu_assign_pointer(ep->disks[config->unit], disk);
	ep->type->changed(ep, config->unit, VHF_ADDED);
	return 0;
}

static void disk_unpublish(struct blkfast_export *export, struct blkfast_volume *vol)
{
	struct vhf_disk_config *config = to_config(export);
	struct vhf_endpoint *ep = config->endpoint;

	guard(mutex)(&ep->lock);
	RCU_INIT_POINTER(ep->disks[config->unit], NULL);
	ep->type->changed(ep, config->unit, VHF_REMOVED);
}

static void disk_changed(struct blkfast_export *export, struct blkfast_volume *vol)
{
	struct vhf_disk_config *config = to_config(export);
	struct vhf_endpoint *ep = config->endpoint;

	guard(mutex)(&ep->lock);
	update_profile(to_disk(vol));
	/* Even with the same size, a disk that was offline has its real topology only now. */
	ep->type->changed(ep, config->unit, VHF_RESIZED);
}

static void disk_notify(struct blkfast_volume *vol, const struct blkfast_initiator *initiator,
			enum blkfast_resv_notice notice, bool abort)
{
	static const u8 attentions[] = {
		[BLKFAST_REGISTRATION_PREEMPTED]	= VHF_ATTENTION_REGISTRATIONS_PREEMPTED,
		[BLKFAST_RESERVATION_RELEASED]		= VHF_ATTENTION_RESERVATIONS_RELEASED,
		[BLKFAST_RESERVATION_PREEMPTED]		= VHF_ATTENTION_RESERVATIONS_PREEMPTED,
	};
	struct vhf_disk *disk = to_disk(vol);
	struct vhf_endpoint *ep = disk->endpoint;

	if (!blkfast_initiator_equal(initiator, &ep->initiator))
		return;
	set_bit(attentions[notice], &disk->attentions);
	guard(mutex)(&ep->lock);
	if (abort && ep->owner && ep->type->abort)
		ep->type->abort(ep->owner, disk);
}

/* A device drains before it detaches, so an endpoint without one has no commands. */
static bool disk_aborting(struct blkfast_volume *vol)
{
	struct vhf_endpoint *ep = to_disk(vol)->endpoint;

	guard(mutex)(&ep->lock);
	return ep->owner && ep->type->aborting && ep->type->aborting(ep->owner, to_disk(vol));
}

static void disk_reset_by_other(struct blkfast_volume *vol)
{
	set_bit(VHF_ATTENTION_LUN_RESET, &to_disk(vol)->attentions);
}

/* The VM has reset the disk, or with @whole_disk false only its own connection to it. */
void vhf_disk_reset(struct vhf_disk *disk, bool whole_disk)
{
	atomic64_set(&disk->copy_status, 0);
	/* A VM that may not reserve the disk must not disturb those that may. */
	if (disk->volume.reservations)
		blkfast_resv_reset(&disk->volume, whole_disk);
}

/* The guest may go on with another device, and must then learn that its RESERVE has ended. */
void vhf_disk_detached(struct vhf_disk *disk)
{
	struct blkfast_initiator holder;

	if (blkfast_resv_volatile_holder(&disk->volume, &holder) &&
	    blkfast_initiator_equal(&holder, disk->volume.initiator))
		set_bit(VHF_ATTENTION_NEXUS_LOSS, &disk->attentions);
	vhf_disk_reset(disk, false);
}

const struct blkfast_export_ops vhf_disk_ops = {
	.owner		= THIS_MODULE,
	.alloc		= disk_alloc,
	.free		= disk_free,
	.publish	= disk_publish,
	.unpublish	= disk_unpublish,
	.changed	= disk_changed,
	.resv = {
		.notify		= disk_notify,
		.aborting	= disk_aborting,
		.reset		= disk_reset_by_other,
	},
};
