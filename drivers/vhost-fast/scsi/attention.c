// SPDX-License-Identifier: GPL-2.0
/*
 * The unit attentions for resets and reservations, when an endpoint gets another device. A guest
 * that goes on must get them, but a new one must not. That shows only when rings start, so until
 * then they are kept in ->old_attentions.
 */
#include "scsi.h"

static const char *const names[] = {
	[VHF_ATTENTION_LUN_RESET]		= "reset",
	[VHF_ATTENTION_NEXUS_LOSS]		= "nexus-loss",
	[VHF_ATTENTION_RESERVATIONS_PREEMPTED]	= "reservations-preempted",
	[VHF_ATTENTION_REGISTRATIONS_PREEMPTED]	= "registrations-preempted",
	[VHF_ATTENTION_RESERVATIONS_RELEASED]	= "reservations-released",
};

/* Those of the last guest that has run. */
static unsigned long due(const struct vhf_disk *disk, unsigned long pending)
{
	if (!READ_ONCE(disk->endpoint->owner_has_run))
		pending |= disk->old_attentions;
	return pending & (BIT(ARRAY_SIZE(names)) - 1);
}

void vhf_attentions_attached(struct vhf_endpoint *ep)
{
	ep->attentions = 0;
	for (u32 lun = 0; lun < VHF_MAX_LUNS; lun++) {
		struct vhf_disk *disk = vhf_disk_locked(ep, lun);

		if (disk)
			disk->old_attentions = due(disk, xchg(&disk->attentions, 0));
	}
}

void vhf_attentions_resumed(struct vhf_endpoint *ep)
{
	for (u32 lun = 0; lun < VHF_MAX_LUNS; lun++) {
		struct vhf_disk *disk = vhf_disk_locked(ep, lun);

		if (disk)
			set_mask_bits(&disk->attentions, 0, disk->old_attentions);
	}
}

/* Print the names of those that are due, each on a line. */
ssize_t vhf_attentions_print(struct vhf_endpoint *ep, u32 lun, char *page)
{
	struct vhf_disk *disk;
	unsigned long bits;
	ssize_t len = 0;
	int bit;

	guard(mutex)(&ep->lock);
	disk = vhf_disk_locked(ep, lun);
	bits = disk ? due(disk, READ_ONCE(disk->attentions)) : 0;
	for_each_set_bit(bit, &bits, ARRAY_SIZE(names))
		len += sprintf(page + len, "%s\n", names[bit]);
	return len;
}

/* Returns false for an unknown name, or a LUN without a disk. */
bool vhf_attention_raise(struct vhf_endpoint *ep, u32 lun, const char *name)
{
	int bit = sysfs_match_string(names, name);

	guard(mutex)(&ep->lock);
	if (bit < 0 || !vhf_disk_locked(ep, lun))
		return false;
	set_bit(bit, &vhf_disk_locked(ep, lun)->attentions);
	return true;
}
