// SPDX-License-Identifier: GPL-2.0
/*
 * Saving a paused controller. Its queues are frozen one by one, and only when all of the state has
 * fitted does the controller end. After any failure it is as it was.
 */
#include <linux/jhash.h>
#include <linux/timekeeping.h>

#include "../core/aen.h"
#include "../core/mask.h"
#include "../dispatch/dispatch.h"
#include "../queue/buffer.h"
#include "handover.h"

static void put(struct nvf_handover *out, const void *data, size_t len)
{
	if (out->used + len <= out->size)
		memcpy(out->state + out->used, data, len);
	out->used += len;
}

static void save_command(struct nvf_handover *out, struct nvf_req *req)
{
	struct saved_command saved = {
		.cmd = req->cmd,
		.len = req->len,
		.status = req->status,
		.has_data = req->buf && nvme_is_write(&req->cmd),
	};

	put(out, &saved, sizeof(saved));
	if (!saved.has_data)
		return;
	if (req->vecs)
		nvf_req_gather_vecs(req);
	for (size_t done = 0, part; done < req->len; done += part) {
		const void *data;

		part = req->len - done;
		data = blkfast_buf_at(req->buf, done, &part);
		put(out, data, part);
	}
}

static int save_queue(struct nvf_queue *queue, void *data)
{
	struct nvf_conn *conn = &queue->conn;
	struct nvf_handover *out = data;
	struct saved_queue saved = {
		.qid = queue->qid,
		.depth = queue->depth,
		.sq_head = queue->sq_head,
		.nr_commands = queue->nr_busy,
		.pinned_cpu = READ_ONCE(conn->source.pinned_cpu),
		.no_sq_flow = conn->no_sq_flow,
	};
	struct nvf_req *req;

	if (!queue->transport->save)
		return -EOPNOTSUPP;
	if (!READ_ONCE(queue->pausing) || nvf_queue_stopping(queue) || !nvf_queue_is_paused(queue))
		return -EBUSY;
	queue->frozen = true;
	saved.authenticated = queue->authenticated;
	out->files[out->nr_files++] = queue->transport->save(conn, saved.stream);
	put(out, &saved, sizeof(saved));
	list_for_each_entry(req, &queue->aers, node)
		save_command(out, req);
	for (struct llist_node *link = queue->deferred.first; link; link = link->next)
		save_command(out, nvf_req_of(link));
	return 0;
}

static int thaw_queue(struct nvf_queue *queue, void *unused)
{
	queue->frozen = false;
	blkfast_source_wake(&queue->conn.source);
	return 0;
}

/* It changes with whatever a host would be told of by an event, were it connected. */
u32 nvf_ctrl_namespaces_hash(const struct nvf_ctrl *ctrl)
{
	struct nvf_ns *ns;
	u32 hash = 0;

	if (ctrl->subsys->discovery)
		return 0;
	nvf_for_each_visible_ns(ctrl, ns) {
		u64 blocks = blkfast_volume_blocks(&ns->volume);

		hash = jhash_3words(ns->nsid, ns->ana_group, READ_ONCE(ns->volume.read_only), hash);
		hash = jhash_3words(blocks, blocks >> 32, ctrl->port->ana_state[ns->ana_group],
				    hash);
	}
	return hash;
}

static void save_events(struct nvf_ctrl *ctrl, struct saved_ctrl *saved, struct nvf_handover *out)
{
	const struct nvf_resv_notifications *ring = &ctrl->notifications;
	struct nvf_ns_config *config;
	unsigned long nsid;
	void *entry;

	saved->ana_changes = ctrl->ana_changes;
	saved->notification_count = ring->count;
	saved->nr_notifications = ring->nr;
	for (unsigned int i = 0; i < ring->nr; i++) {
		const struct nvf_resv_notification *from =
			&ring->entries[(ring->first + i) % NVF_MAX_RESV_NOTIFICATIONS];

		saved->notifications[i] = (struct saved_notification) {
			from->count, from->nsid, from->type,
		};
	}
	saved->lost_changed_nsids = ctrl->nr_changed_nsids > NVME_MAX_CHANGED_NAMESPACES;
	xa_for_each(&ctrl->changed_nsids, nsid, entry) {
		put(out, &(u32) { nsid }, sizeof(u32));
		saved->nr_changed_nsids++;
	}
	list_for_each_entry(config, &ctrl->subsys->ns_configs, node) {
		struct saved_mask mask = {
			config->nsid, READ_ONCE(ctrl->ns[config->slot].notification_mask),
		};

		if (mask.notification_mask) {
			put(out, &mask, sizeof(mask));
			saved->nr_masks++;
		}
	}
}

/* The admin queue is paused, so nothing changes what only its poller uses. */
static void save_settings(const struct nvf_ctrl *ctrl, struct saved_ctrl *saved)
{
	saved->version = NVF_HANDOVER_VERSION;
	saved->time_ms = ktime_to_ms(ktime_get_boottime());
	saved->portid = ctrl->port->endpoint.portid;
	saved->cntlid = ctrl->cntlid;
	saved->hostid = ctrl->hostid;
	strscpy(saved->hostnqn, ctrl->hostnqn);
	strscpy(saved->subsysnqn, ctrl->subsysnqn);
	saved->inline_size = ctrl->limits.inline_size;
	saved->max_transfer = ctrl->limits.max_transfer;
	saved->max_depth = ctrl->limits.max_depth;
	saved->qid_max = ctrl->qid_max;
	saved->max_nsid = ctrl->subsys->max_nsid;
	saved->namespaces_hash = nvf_ctrl_namespaces_hash(ctrl);
	saved->next_cntlid = ctrl->subsys->next_cntlid;
	saved->discovery_generation = nvf_discovery_generation;
	memcpy(saved->features, ctrl->features, sizeof(saved->features));
	memcpy(saved->temperature_limits, ctrl->temperature_limits,
	       sizeof(saved->temperature_limits));
	memcpy(saved->host_behavior, ctrl->host_behavior, sizeof(saved->host_behavior));
	saved->queues_granted = ctrl->queues_granted;
	saved->uses_ana = ctrl->uses_ana;
}

/* Returns whether the controller still has the queues that were saved, and no others. */
static bool commit(struct nvf_ctrl *ctrl, struct saved_ctrl *saved)
{
	unsigned int nr_queues = 0;

	guard(spinlock)(&ctrl->lock);
	for (int qid = 0; qid <= ctrl->qid_max; qid++)
		nr_queues += !!ctrl->queues[qid];
	if (nr_queues != saved->nr_queues || ctrl->csts & NVME_CSTS_CFS)
		return false;
	saved->cc = ctrl->cc;
	saved->csts = ctrl->csts;
	saved->kato_ms = ctrl->kato_ms;
	saved->aen_enabled = ctrl->aen_enabled;
	saved->aen_pending = ctrl->aen_pending;
	saved->aen_masked = ctrl->aen_masked;
	saved->nr_errors = ctrl->nr_errors;
	memcpy(saved->errors, ctrl->errors, sizeof(saved->errors));
	/* A queue takes the controller's lock when it closes, before its transport reads this. */
	for (int qid = 0; qid <= ctrl->qid_max; qid++)
		if (ctrl->queues[qid])
			ctrl->queues[qid]->conn.handed_over = true;
	return true;
}

/* No queue can join meanwhile, since that needs nvf_config_lock. */
static int save_queues(struct nvf_ctrl *ctrl, struct nvf_handover *out)
{
	for (int qid = 0; qid <= ctrl->qid_max; qid++) {
		int ret = nvf_call_ctrl_queue(ctrl, qid, save_queue, out);

		if (ret && (ret != -ENOENT || !qid))
			return ret;
	}
	return 0;
}

static int check_admin(struct nvf_queue *queue, void *unused)
{
	return READ_ONCE(queue->pausing) && nvf_queue_is_paused(queue) ? 0 : -EBUSY;
}

/*
 * The state starts with room for a zeroed struct saved_ctrl. Returns 0, -ENOENT if the controller
 * has ended, -EBUSY if it is not paused, -EOPNOTSUPP for its transport, or -ENOSPC. The caller puts
 * the files in each case.
 */
int nvf_ctrl_save(struct nvf_ctrl *ctrl, struct nvf_handover *out)
{
	struct saved_ctrl *saved = out->state;
	int ret;

	lockdep_assert_held(&nvf_config_lock);
	ret = nvf_call_ctrl_queue(ctrl, 0, check_admin, NULL);
	if (ret)
		return ret;
	out->used = sizeof(*saved);
	save_settings(ctrl, saved);
	save_events(ctrl, saved, out);
	ret = save_queues(ctrl, out);
	saved->nr_queues = out->nr_files;
	if (!ret && out->used > out->size)
		ret = -ENOSPC;
	if (!ret && !commit(ctrl, saved))
		ret = -EBUSY;
	if (!ret) {
		nvf_ctrl_end(ctrl, "it was handed over");
		return 0;
	}
	for (int qid = 0; qid <= ctrl->qid_max; qid++)
		nvf_call_ctrl_queue(ctrl, qid, thaw_queue, NULL);
	return ret;
}
