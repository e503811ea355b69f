/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _VHF_SCSI_H
#define _VHF_SCSI_H

#include <linux/nospec.h>
#include <linux/unaligned.h>
#include <uapi/linux/virtio_scsi.h>

#include "../dev/dev.h"
#include "decode.h"
#include "write-cache.h"

enum {
	VHF_SCSI_CONTROL_RING,
	VHF_SCSI_EVENT_RING,
	VHF_SCSI_FIRST_REQUEST_RING,
};

#define VHF_SCSI_TARGET		1
#define VHF_SCSI_BAD_TARGET	U32_MAX

/* Where the data starts. QEMU does not let a guest change the sizes of the CDB and the sense. */
#define VHF_SCSI_OUT_AT		sizeof(struct virtio_scsi_cmd_req)
#define VHF_SCSI_IN_AT		sizeof(struct virtio_scsi_cmd_resp)

struct vhf_scsi_cmd {
	struct vhf_cmd cmd;
	u32 lun;
	u32 sense;
	u64 tag;
	u8 response;		/* VIRTIO_SCSI_S_* */
	struct vhf_scsi_task task;
	/* What a job has on its stack, for the function that starts its request. */
	union {
		struct {
			const u8 *unmap_list;
			u32 nr_unmaps;
		};
		struct blkfast_buf **compare_bufs;
		struct vhf_scsi_resv *resv;
	};
	u32 mismatch;		/* with VHF_SENSE_MISCOMPARE: the offset in the guest's data */
};

extern const struct vhf_type vhf_scsi_type;
extern const struct vhf_ring_ops vhf_scsi_control_ops, vhf_scsi_event_ops, vhf_scsi_request_ops;

void vhf_scsi_changed(struct vhf_endpoint *ep, u32 lun, enum vhf_change change);
void vhf_scsi_announce_luns(struct vhf_endpoint *ep);

/* attention.c. The first two are called under the endpoint's lock. */
void vhf_attentions_attached(struct vhf_endpoint *ep);
void vhf_attentions_resumed(struct vhf_endpoint *ep);
ssize_t vhf_attentions_print(struct vhf_endpoint *ep, u32 lun, char *page);
bool vhf_attention_raise(struct vhf_endpoint *ep, u32 lun, const char *name);

/* The jobs that have files of their own. */
int vhf_scsi_job_copy(struct vhf_cmd *cmd);
int vhf_scsi_job_lba_status(struct vhf_cmd *cmd);
int vhf_scsi_job_mode_select(struct vhf_cmd *cmd);
int vhf_scsi_job_reserve(struct vhf_cmd *cmd);
int vhf_scsi_job_reserve_in(struct vhf_cmd *cmd);
int vhf_scsi_job_reserve_out(struct vhf_cmd *cmd);
int vhf_scsi_job_unmap(struct vhf_cmd *cmd);
int vhf_scsi_job_verify(struct vhf_cmd *cmd);

static inline struct vhf_scsi_cmd *to_scsi(struct vhf_cmd *cmd)
{
	return container_of(cmd, struct vhf_scsi_cmd, cmd);
}

static inline u64 to_bytes(const struct vhf_cmd *cmd, u64 blocks)
{
	return blocks << cmd->disk->profile.block_shift;
}

/* For a job on the disk's workqueue. */
static inline int vhf_scsi_job_flush(struct vhf_cmd *cmd, struct vhf_disk *disk, u8 flags)
{
	cmd->req.flags = flags;
	return vhf_job_io(cmd, disk, BLKFAST_FLUSH, 0, 0, NULL);
}

/* A flush waits until the disk is served. */
static inline int vhf_scsi_job_wait_until_online(struct vhf_cmd *cmd)
{
	if (blkfast_volume_serving(&cmd->disk->volume))
		return 0;
	return vhf_scsi_job_flush(cmd, cmd->disk, BLKFAST_IMPLIED);
}

/* For a job whose requests have changed @disk without FUA, and have all ended. */
static inline int vhf_scsi_job_write_through(struct vhf_cmd *cmd, struct vhf_disk *disk)
{
	return vhf_writes_through(disk) ? vhf_scsi_job_flush(cmd, disk, 0) : 0;
}

/* For a job: give the guest parameter data, which has been cut to the allocation length. */
static inline int vhf_scsi_job_reply(struct vhf_cmd *cmd, void *data, u32 len)
{
	struct vhf_scsi_cmd *scsi = to_scsi(cmd);

	scsi->task.transfer = len;
	if (len > scsi->task.in_len) {
		scsi->response = VIRTIO_SCSI_S_OVERRUN;
		return 0;
	}
	return vhf_job_write(cmd, VHF_SCSI_IN_AT, data, len);
}

/* The LUN in a request's address, which need not exist; or VHF_SCSI_BAD_TARGET. */
static inline u32 vhf_scsi_lun(const u8 *address)
{
	if (unlikely(address[0] != 1 || address[1] != VHF_SCSI_TARGET))
		return VHF_SCSI_BAD_TARGET;
	/* Peripheral and flat addressing are the same to us, and any other finds nothing. */
	return get_unaligned_be16(&address[2]) & ~0x4000;
}

static inline struct vhf_disk *vhf_scsi_disk_get(struct vhf_endpoint *ep, u32 lun)
{
	return lun < VHF_MAX_LUNS ? vhf_disk_get(ep, array_index_nospec(lun, VHF_MAX_LUNS)) : NULL;
}

#endif
