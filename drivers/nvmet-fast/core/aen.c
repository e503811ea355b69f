// SPDX-License-Identifier: GPL-2.0
/*
 * Asynchronous events (Base 2.1, 5.1.2). Once an event has been reported, its kind is masked until
 * the host reads the log page that goes with it.
 */
#include "aen.h"
#include "mask.h"

u64 nvf_discovery_generation;

u32 nvf_aen_supported(const struct nvf_ctrl *ctrl)
{
	if (ctrl->subsys->discovery)
		return BIT(NVME_AEN_BIT_DISC_CHANGE);
	return BIT(NVME_AEN_BIT_NS_ATTR) | BIT(NVME_AEN_BIT_ANA_CHANGE);
}

void nvf_aen_raise(struct nvf_ctrl *ctrl, unsigned int bit)
{
	lockdep_assert_held(&nvf_config_lock);
	guard(spinlock)(&ctrl->lock);
	if (!ctrl->queues[0] || test_bit(bit, &ctrl->aen_masked))
		return;
	/* A disabled event is kept, because a host enables events only after its first scan. */
	__set_bit(bit, &ctrl->aen_pending);
	blkfast_source_wake(&ctrl->queues[0]->conn.source);
}

void nvf_aen_note_changed_nsid(struct nvf_ctrl *ctrl, u32 nsid)
{
	int ret;

	if (ctrl->nr_changed_nsids > NVME_MAX_CHANGED_NAMESPACES)
		return;
	ret = xa_insert(&ctrl->changed_nsids, nsid, xa_mk_value(0), GFP_KERNEL);
	if (!ret)
		ctrl->nr_changed_nsids++;
	else if (ret != -EBUSY)
		ctrl->nr_changed_nsids = NVME_MAX_CHANGED_NAMESPACES + 1;
}

void nvf_aen_ctrl_ns_changed(struct nvf_ctrl *ctrl, u32 nsid)
{
	nvf_aen_note_changed_nsid(ctrl, nsid);
	ctrl->ana_changes++;
	nvf_aen_raise(ctrl, NVME_AEN_BIT_NS_ATTR);
}

void nvf_aen_ns_changed(const struct nvf_ns *ns)
{
	struct nvf_ctrl *ctrl;
	unsigned long id;

	xa_for_each(&ns->subsys->ctrls, id, ctrl)
		if (nvf_ctrl_sees(ctrl, ns->slot))
			nvf_aen_ctrl_ns_changed(ctrl, ns->nsid);
}

static void ana_changed(struct nvf_ctrl *ctrl)
{
	ctrl->ana_changes++;
	nvf_aen_raise(ctrl, NVME_AEN_BIT_ANA_CHANGE);
}

/* The namespace is in another ANA group. */
void nvf_aen_ns_regrouped(const struct nvf_ns *ns)
{
	struct nvf_ctrl *ctrl;
	unsigned long id;

	xa_for_each(&ns->subsys->ctrls, id, ctrl)
		if (nvf_ctrl_sees(ctrl, ns->slot))
			ana_changed(ctrl);
}

void nvf_aen_ana_changed(struct nvf_subsys *subsys, struct nvf_port *port)
{
	struct nvf_ctrl *ctrl;
	unsigned long id;

	xa_for_each(&subsys->ctrls, id, ctrl)
		if (ctrl->port == port)
			ana_changed(ctrl);
}

/* The discovery log has changed on @port, or on all ports if that is NULL. */
void nvf_aen_discovery_changed(struct nvf_port *port)
{
	struct nvf_ctrl *ctrl;
	unsigned long id;

	nvf_discovery_generation++;
	xa_for_each(&nvf_discovery.ctrls, id, ctrl)
		if (!port || ctrl->port == port || ctrl->port->serve_discovery)
			nvf_aen_raise(ctrl, NVME_AEN_BIT_DISC_CHANGE);
}

/* The subsystem admits other hosts than it did, which shows in its ports' discovery logs. */
void nvf_aen_access_changed(struct nvf_subsys *subsys)
{
	struct nvf_link *link;

	list_for_each_entry(link, &subsys->links, subsys_node)
		nvf_aen_discovery_changed(link->port);
}

/* The host has read the event's log, which holds every change so far. */
void nvf_aen_clear(struct nvf_ctrl *ctrl, unsigned int bit)
{
	lockdep_assert_held(&nvf_config_lock);
	guard(spinlock)(&ctrl->lock);
	__clear_bit(bit, &ctrl->aen_pending);
	__clear_bit(bit, &ctrl->aen_masked);
}

/* If an event is due to be reported, mask it and return true with its NVME_AEN_BIT_*. */
bool nvf_aen_take(struct nvf_ctrl *ctrl, unsigned int *bit)
{
	unsigned long due;

	guard(spinlock)(&ctrl->lock);
	due = ctrl->aen_pending & (ctrl->aen_enabled | BIT(NVF_AEN_BIT_RESERVATION));
	if (!due)
		return false;
	*bit = __ffs(due);
	__clear_bit(*bit, &ctrl->aen_pending);
	__set_bit(*bit, &ctrl->aen_masked);
	return true;
}
