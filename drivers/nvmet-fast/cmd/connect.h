/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVF_CONNECT_H
#define _NVF_CONNECT_H

#include "../core/queue_types.h"

/*
 * A Connect that has been answered, and takes effect once its host has authenticated. Until then
 * the queue has one request and a deadline, and no controller knows of it.
 */
struct nvf_pending_connect {
	struct nvmf_connect_command cmd;
	struct nvmf_connect_data data;
	struct nvf_subsys *subsys;	/* with a reference */
	u16 cntlid;			/* reserved, if this is an admin queue */
	bool refusal_reported;
};

u16 nvf_connect(struct nvf_req *req);
void nvf_connect_done(struct nvf_req *req);
u16 nvf_connect_resume(struct nvf_queue *queue);
const char *nvf_connect_again(struct nvf_queue *queue, const struct nvmf_connect_command *cmd,
			      const struct nvmf_connect_data *data, u16 cntlid);
void nvf_connect_abandon(struct nvf_queue *queue);

#endif
