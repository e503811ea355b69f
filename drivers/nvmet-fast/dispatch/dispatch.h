/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVF_DISPATCH_H
#define _NVF_DISPATCH_H

#include "../core/queue_types.h"

/* decode.c */
u16 nvf_req_decode(struct nvf_req *req);

/* pause.c: on the poller of a queue that is pausing. */
bool nvf_queue_is_paused(struct nvf_queue *queue);
void nvf_queue_receive_pausing(struct nvf_queue *queue);

/* source.c */
int nvf_queue_start_frozen(struct nvf_queue *queue, struct nvf_port *port, int cpu_hint);

/* start.c */
void nvf_queue_start_requests(struct nvf_queue *queue);

#endif
