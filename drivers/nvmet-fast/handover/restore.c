// SPDX-License-Identifier: GPL-2.0
/*
 * Making a controller of a saved one. The state comes from user space, so nothing in it is trusted.
 * Each queue is admitted as by its Connect. The I/O queues stay paused until the device is closed,
 * because a reservation command must find every controller that it has to notify or abort.
 */
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "../cmd/connect.h"
#include "../core/aen.h"
#include "../dispatch/dispatch.h"
#include "../queue/queue.h"
#include "handover.h"

struct restore {
	struct nvf_handover *in;
	const struct saved_ctrl *saved;
	struct nvf_port *port;
	struct nvf_ctrl *ctrl;		/* once it has its admin queue */
	struct saved_queue queue;	/* the one that is being restored */
	struct nvmf_connect_data names;
	u32 silent_ms;			/* since any of its connections last received data */
};

static const void *take(struct nvf_handover *in, size_t len)
{
	if (len > in->size - in->used)
		return NULL;
	in->used += len;
	return in->state + in->used - len;
}

/* Commands have data of any length, so what follows them is not aligned. */
static bool take_copy(struct nvf_handover *in, void *to, size_t len)
{
	const void *from = take(in, len);

	if (from)
		memcpy(to, from, len);
	return from;
}

static int restore_command(struct nvf_queue *queue, struct nvf_handover *in)
{
	struct blkfast_cache *cache = &queue->conn.cache;
	struct saved_command saved;
	struct nvf_req *req;
	const void *data;

	if (!take_copy(in, &saved, sizeof(saved)))
		return -EINVAL;
	req = nvf_req_alloc(&queue->conn);
	if (!req)
		return -EINVAL;
	req->cmd = saved.cmd;
	req->len = saved.len;
	req->status = saved.status;
	blkfast_fifo_push(&queue->deferred, &req->link);
	if (!saved.has_data)
		return 0;
	data = take(in, saved.len);
	if (!data || !saved.len || saved.len > BLKFAST_BUF_MAX || !nvme_is_write(&req->cmd))
		return -EINVAL;
	req->buf = blkfast_cache_get(cache, saved.len) ?:
		   blkfast_cache_alloc_over_limit(cache, saved.len);
	if (!req->buf)
		return -ENOMEM;
	blkfast_buf_write(req->buf, 0, data, saved.len);
	return 0;
}

/* On the poller, whether or not the queue has got its controller. */
static int thaw_queue(struct nvf_queue *queue, void *data)
{
	struct restore *r = data;
	int ret = queue->ctrl ? 0 : -EACCES;

	if (queue->ctrl)
		nvf_queue_admit(queue);
	if (!ret && nvf_queue_stopping(queue))
		ret = -ECONNRESET;
	queue->now = blkfast_now(&queue->conn.source);
	queue->sq_head = r->queue.sq_head;
	for (unsigned int i = 0; !ret && i < r->queue.nr_commands; i++)
		ret = restore_command(queue, r->in);
	if (ret)
		nvf_conn_stop(&queue->conn, "it could not be restored");
	queue->frozen = false;
	nvf_conn_unhold(&queue->conn);
	return ret;
}

static void restore_settings(struct nvf_ctrl *ctrl, const struct saved_ctrl *saved)
{
	struct nvf_subsys *subsys = ctrl->subsys;

	subsys->max_nsid = max(subsys->max_nsid, saved->max_nsid);
	subsys->next_cntlid = saved->next_cntlid;
	memcpy(ctrl->features, saved->features, sizeof(ctrl->features));
	memcpy(ctrl->temperature_limits, saved->temperature_limits,
	       sizeof(ctrl->temperature_limits));
	memcpy(ctrl->host_behavior, saved->host_behavior, sizeof(ctrl->host_behavior));
	ctrl->queues_granted = saved->queues_granted;
	ctrl->uses_ana = saved->uses_ana;

	guard(spinlock)(&ctrl->lock);
	ctrl->qid_max = subsys->discovery ? 0 : saved->qid_max;
	ctrl->cc = saved->cc;
	ctrl->csts = saved->csts;
	ctrl->aen_enabled = saved->aen_enabled;
	ctrl->aen_pending = saved->aen_pending;
	ctrl->aen_masked = saved->aen_masked;
	ctrl->nr_errors = saved->nr_errors;
	memcpy(ctrl->errors, saved->errors, sizeof(ctrl->errors));
}

static void restore_events(struct nvf_ctrl *ctrl, const struct saved_ctrl *saved)
{
	const u32 *nsids = (const void *)(saved + 1);
	const struct saved_mask *masks = (const void *)(nsids + saved->nr_changed_nsids);

	ctrl->ana_changes = saved->ana_changes;
	ctrl->notifications.count = saved->notification_count;
	ctrl->notifications.nr = saved->nr_notifications;
	for (unsigned int i = 0; i < saved->nr_notifications; i++) {
		const struct saved_notification *from = &saved->notifications[i];

		ctrl->notifications.entries[i] = (struct nvf_resv_notification) {
			from->count, from->nsid, from->type,
		};
	}
	for (unsigned int i = 0; i < saved->nr_changed_nsids; i++)
		nvf_aen_note_changed_nsid(ctrl, nsids[i]);
	if (saved->lost_changed_nsids)
		ctrl->nr_changed_nsids = NVME_MAX_CHANGED_NAMESPACES + 1;
	for (unsigned int i = 0; i < saved->nr_masks; i++) {
		void *slot = xa_load(&ctrl->subsys->slots, masks[i].nsid);

		if (slot)
			ctrl->ns[xa_to_value(slot)].notification_mask = masks[i].notification_mask;
	}
	/* A disk has been resized meanwhile, or could not be opened again. */
	if (nvf_ctrl_namespaces_hash(ctrl) != saved->namespaces_hash) {
		ctrl->nr_changed_nsids = NVME_MAX_CHANGED_NAMESPACES + 1;
		ctrl->ana_changes++;
		nvf_aen_raise(ctrl, NVME_AEN_BIT_NS_ATTR);
		nvf_aen_raise(ctrl, NVME_AEN_BIT_ANA_CHANGE);
	}
	nvf_discovery_generation = max(nvf_discovery_generation, saved->discovery_generation);
}

static void admit(struct restore *r, struct nvf_queue *queue)
{
	const struct nvmf_connect_command cmd = {
		.qid = cpu_to_le16(r->queue.qid),
		.sqsize = cpu_to_le16(r->queue.depth - 1),
		.cattr = r->queue.no_sq_flow ? NVME_CONNECT_DISABLE_SQFLOW : 0,
		.kato = cpu_to_le32(r->saved->kato_ms),
	};
	const char *why;

	r->names.cntlid = cpu_to_le16(r->ctrl ? r->saved->cntlid : NVME_CNTLID_DYNAMIC);
	why = nvf_connect_again(queue, &cmd, &r->names, r->saved->cntlid);
	if (why) {
		nvf_queue_event(queue, BLKFAST_EVENT_REFUSAL, NULL, NULL, why);
	} else if (!r->ctrl) {
		r->ctrl = queue->ctrl;
		restore_settings(r->ctrl, r->saved);
		restore_events(r->ctrl, r->saved);
	}
}

static int restore_queue(struct restore *r, struct file *file)
{
	const struct nvf_transport *transport = r->port->transport;
	const struct saved_queue *saved = &r->queue;
	struct nvf_conn *conn;
	int cpu_hint, ret;

	if (!take_copy(r->in, &r->queue, sizeof(r->queue)) || !saved->qid != !r->ctrl ||
	    saved->sq_head >= saved->depth)
		return -EINVAL;
	conn = transport->restore(r->port->listener, file, saved->stream, &cpu_hint);
	if (IS_ERR(conn))
		return PTR_ERR(conn);
	r->silent_ms = min(r->silent_ms, transport->silent_ms(conn));
	conn->limits = r->port->limits;
	conn->limits.inline_size = r->saved->inline_size;
	conn->limits.max_transfer = r->saved->max_transfer;
	conn->limits.max_depth = r->saved->max_depth;
	to_queue(conn)->authenticated = saved->authenticated;
	ret = nvf_queue_start_frozen(to_queue(conn), r->port, cpu_hint);
	if (ret) {
		transport->destroy(conn);
		nvf_conn_free(conn);
		return ret;
	}
	/* The CPU may have no poller any more, and a pin is not worth a reconnection. */
	if (saved->pinned_cpu != BLKFAST_NOT_PINNED)
		blkfast_source_pin(&conn->source, saved->pinned_cpu);
	admit(r, to_queue(conn));
	return nvf_call_queue(to_queue(conn), thaw_queue, r);
}

static struct nvf_port *find_port(u16 portid)
{
	struct nvf_port *port;

	list_for_each_entry(port, &nvf_listening_ports, listening_node)
		if (port->endpoint.portid == portid && port->transport->restore)
			return port;
	return NULL;
}

static bool is_valid(const struct saved_ctrl *saved, const struct nvf_limits *max)
{
	return saved->cntlid >= NVME_CNTLID_MIN && saved->cntlid <= NVME_CNTLID_MAX &&
	       saved->qid_max <= NVF_MAX_QID && saved->max_nsid <= NVF_MAX_NSID &&
	       saved->inline_size <= max->inline_size && saved->max_depth <= max->max_depth &&
	       is_power_of_2(saved->max_transfer) && saved->max_transfer >= SZ_4K &&
	       saved->max_transfer <= max->max_transfer && !(saved->csts & NVME_CSTS_CFS) &&
	       saved->nr_notifications <= NVF_MAX_RESV_NOTIFICATIONS &&
	       saved->nr_changed_nsids <= NVME_MAX_CHANGED_NAMESPACES &&
	       saved->nr_masks <= NVF_MAX_NAMESPACES;
}

/*
 * Returns 0, -EPROTO for another version's state, -EINVAL for a damaged one, -ETIMEDOUT for an old
 * one, or another errno if the configuration has no place for the controller.
 */
int nvf_ctrl_restore(struct nvf_handover *in)
{
	struct restore *r __free(kfree) = kzalloc(sizeof(*r), GFP_KERNEL);
	const struct saved_ctrl *saved;
	int ret = 0;

	lockdep_assert_held(&nvf_config_lock);
	if (!r)
		return -ENOMEM;
	if (in->size >= sizeof(u32) && *(u32 *)in->state != NVF_HANDOVER_VERSION)
		return -EPROTO;
	saved = take(in, sizeof(*saved));
	if (!saved || !saved->nr_queues || saved->nr_queues != in->nr_files)
		return -EINVAL;
	/* The host has given up on a Keep Alive that waits for so long. */
	if (saved->kato_ms && ktime_to_ms(ktime_get_boottime()) - saved->time_ms > saved->kato_ms)
		return -ETIMEDOUT;
	r->in = in;
	r->saved = saved;
	r->silent_ms = U32_MAX;
	r->port = find_port(saved->portid);
	if (!r->port)
		return -ENODEV;
	if (!is_valid(saved, &r->port->transport->max_limits) ||
	    !take(in, saved->nr_changed_nsids * sizeof(u32)) ||
	    !take(in, saved->nr_masks * sizeof(struct saved_mask)))
		return -EINVAL;
	r->names.hostid = saved->hostid;
	memcpy(r->names.hostnqn, saved->hostnqn, NVMF_NQN_SIZE);
	memcpy(r->names.subsysnqn, saved->subsysnqn, NVMF_NQN_SIZE);

	for (unsigned int i = 0; !ret && i < in->nr_files; i++)
		ret = restore_queue(r, in->files[i]);
	/* The host may have failed over without our hearing of it, and written newer data. */
	if (!ret && saved->kato_ms && r->silent_ms > saved->kato_ms)
		ret = -ETIMEDOUT;
	/* The lock keeps the controller's memory, even if it has ended. */
	if (!ret)
		nvf_resume_ctrl(r->ctrl, false);
	else if (r->ctrl)
		nvf_ctrl_end(r->ctrl, "it could not be restored");
	return ret;
}
