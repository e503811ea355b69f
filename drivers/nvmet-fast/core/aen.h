/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVF_AEN_H
#define _NVF_AEN_H

#include "config.h"

/* Our addition to NVME_AEN_BIT_*, for an event that hosts cannot disable. */
#define NVF_AEN_BIT_RESERVATION	24

/* Under nvf_config_lock. */
extern u64 nvf_discovery_generation;
void nvf_aen_raise(struct nvf_ctrl *ctrl, unsigned int bit);
void nvf_aen_note_changed_nsid(struct nvf_ctrl *ctrl, u32 nsid);
void nvf_aen_ctrl_ns_changed(struct nvf_ctrl *ctrl, u32 nsid);
void nvf_aen_ns_changed(const struct nvf_ns *ns);
void nvf_aen_ns_regrouped(const struct nvf_ns *ns);
void nvf_aen_ana_changed(struct nvf_subsys *subsys, struct nvf_port *port);
void nvf_aen_discovery_changed(struct nvf_port *port);
void nvf_aen_access_changed(struct nvf_subsys *subsys);
void nvf_aen_clear(struct nvf_ctrl *ctrl, unsigned int bit);

/* On the admin queue's poller. */
u32 nvf_aen_supported(const struct nvf_ctrl *ctrl);
bool nvf_aen_take(struct nvf_ctrl *ctrl, unsigned int *bit);

#endif
