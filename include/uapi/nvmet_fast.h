/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * /dev/nvmet-fast-handover, through which controllers outlast a reload of the modules.
 * Documentation/ABI/testing/dev-nvmet-fast-handover describes it.
 */
#ifndef _UAPI_NVMET_FAST_H
#define _UAPI_NVMET_FAST_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define NVMET_FAST_MAX_SOCKETS		129
#define NVMET_FAST_NQN_SIZE		224
#define NVMET_FAST_MAX_STATE_SIZE	(1U << 30)

#define NVMET_FAST_PAUSE_ADMIN		(1U << 0)	/* admin queues too */

struct nvmet_fast_pause {
	__u32 flags;
	__u32 timeout_ms;
};

struct nvmet_fast_controller {
	__u64 state;				/* the address of a buffer */
	__u32 state_size;
	__u32 id;				/* only for saving, as @subsysnqn is */
	char subsysnqn[NVMET_FAST_NQN_SIZE];	/* ends with a NUL */
	__u32 nr_sockets;
	__s32 sockets[NVMET_FAST_MAX_SOCKETS];
};

/* The type is that of the NVMe driver, whose numbers end well below these. */
#define NVMET_FAST_PAUSE	_IOW('N', 0xe0, struct nvmet_fast_pause)
#define NVMET_FAST_SAVE		_IOWR('N', 0xe1, struct nvmet_fast_controller)
#define NVMET_FAST_RESTORE	_IOW('N', 0xe2, struct nvmet_fast_controller)

#endif
