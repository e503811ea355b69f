/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVF_HANDOVER_H
#define _NVF_HANDOVER_H

#include "format.h"

/* One controller outside the module. */
struct nvf_handover {
	void *state;
	size_t size;
	size_t used;			/* saving counts on beyond @size */
	struct file *files[NVMET_FAST_MAX_SOCKETS];	/* with references */
	unsigned int nr_files;
};

/* device.c */
int nvf_handover_init(void);
void nvf_handover_exit(void);

/* The rest need nvf_config_lock. */
int nvf_ctrl_save(struct nvf_ctrl *ctrl, struct nvf_handover *out);
int nvf_ctrl_restore(struct nvf_handover *in);

/* queues.c */
unsigned int nvf_pause_queues(bool admin);
void nvf_resume_ctrl(struct nvf_ctrl *ctrl, bool io);
void nvf_resume_queues(void);
int nvf_call_queue(struct nvf_queue *queue, int (*fn)(struct nvf_queue *queue, void *data),
		   void *data);
int nvf_call_ctrl_queue(struct nvf_ctrl *ctrl, u16 qid,
			int (*fn)(struct nvf_queue *queue, void *data), void *data);

/* save.c */
u32 nvf_ctrl_namespaces_hash(const struct nvf_ctrl *ctrl);

#endif
