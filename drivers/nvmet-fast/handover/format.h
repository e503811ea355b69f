/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A saved controller. It passes from one build of the module to another on the same machine, so it
 * is in the machine's byte order. It holds no key.
 *
 * It has a struct saved_ctrl, its changed NSIDs, its masks, and its queues with the admin queue
 * first. Each queue is followed by its commands, and each command by its data.
 */
#ifndef _NVF_HANDOVER_FORMAT_H
#define _NVF_HANDOVER_FORMAT_H

#include <uapi/nvmet_fast.h>

#include "../core/ctrl.h"

/*
 * Raise this when anything here, or a transport's state, changes its layout or its meaning. State
 * of another version is refused, and its hosts reconnect.
 */
#define NVF_HANDOVER_VERSION	1

struct saved_notification {
	u64 count;
	u32 nsid;
	u32 type;
};

struct saved_ctrl {
	u32 version;			/* first in every version */
	u16 portid;
	u16 cntlid;
	u64 time_ms;			/* when it was saved, since the boot */
	uuid_t hostid;
	char hostnqn[NVMET_FAST_NQN_SIZE];
	char subsysnqn[NVMET_FAST_NQN_SIZE];

	/* What the host has been told, which another build might choose otherwise. */
	u32 inline_size;
	u32 max_transfer;
	u16 max_depth;
	u16 qid_max;
	u32 max_nsid;
	u32 namespaces_hash;
	u32 next_cntlid;
	u64 discovery_generation;

	u32 cc;
	u32 csts;
	u32 kato_ms;
	u32 features[NVF_STORED_FEATURES];
	u16 temperature_limits[2];
	u16 queues_granted;
	u8 host_behavior[3];
	u8 uses_ana;
	u8 lost_changed_nsids;
	u8 reserved;

	u32 aen_enabled;
	u32 aen_pending;
	u32 aen_masked;
	u32 nr_changed_nsids;
	u32 nr_masks;
	u32 nr_notifications;
	u32 nr_queues;
	u64 ana_changes;
	u64 notification_count;
	struct saved_notification notifications[NVF_MAX_RESV_NOTIFICATIONS];
	u64 nr_errors;
	struct nvme_error_slot errors[NVF_ERROR_LOG_ENTRIES];
};

struct saved_mask {
	u32 nsid;
	u32 notification_mask;
};

struct saved_queue {
	u16 qid;
	u16 depth;
	u16 sq_head;
	u16 nr_commands;
	s32 pinned_cpu;
	u8 authenticated;
	u8 no_sq_flow;
	u8 reserved[2];
	u8 stream[NVF_STREAM_STATE_SIZE];
};

struct saved_command {
	struct nvme_command cmd;
	u32 len;
	u16 status;
	u16 has_data;
};

static_assert(sizeof(struct saved_ctrl) == 2680 && sizeof(struct saved_queue) == 32 &&
	      sizeof(struct saved_command) == 72, "raise NVF_HANDOVER_VERSION");
static_assert(NVF_MAX_QID + 1 == NVMET_FAST_MAX_SOCKETS);
static_assert(NVMF_NQN_SIZE + 1 == NVMET_FAST_NQN_SIZE);

#endif
