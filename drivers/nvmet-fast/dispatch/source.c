// SPDX-License-Identifier: GPL-2.0
/* A queue as a source of its poller: attaching it, the poller's callbacks, and freeing it. */
#include <blkfast/wait.h>
#include <linux/slab.h>

#include "../cmd/auth.h"
#include "../cmd/cmd.h"
#include "../cmd/connect.h"
#include "../core/account.h"
#include "../core/ctrl.h"
#include "../core/preauth.h"
#include "../lib/address.h"
#include "../queue/buffer.h"
#include "../queue/queue.h"
#include "dispatch.h"

/*
 * A host sends about ten commands before it is admitted. Without a limit, anyone could make the
 * responses to very many pile up in a socket.
 */
#define MAX_PREAUTH_COMMANDS	1024

static struct nvf_queue *queue_of(struct blkfast_source *src)
{
	return container_of(src, struct nvf_queue, conn.source);
}

static void queue_receive(struct blkfast_source *src)
{
	struct nvf_queue *queue = queue_of(src);

	if (unlikely(queue->state >= NVF_QUEUE_CLOSED))
		return;
	queue->now = blkfast_now(src);
	queue->wake_on_release = false;
	if (unlikely(READ_ONCE(queue->pausing)) && !blkfast_source_stopping(src)) {
		/* Whatever stops the queue also wakes it. */
		nvf_queue_receive_pausing(queue);
		return;
	}
	if (likely(!blkfast_source_stopping(src)))
		queue->transport->receive(&queue->conn);
	if (unlikely(blkfast_source_stopping(src))) {
		nvf_queue_close(queue);
		return;
	}
	if (queue->conn.received.first) {
		if (likely(queue->conn.admitted))
			nvf_ctrl_note_activity(queue->ctrl);
		else if (++queue->preauth_commands > MAX_PREAUTH_COMMANDS)
			nvf_conn_stop(&queue->conn,
				      "it sent too many commands without being admitted");
	}
	nvf_queue_start_requests(queue);
	if (!list_empty(&queue->aers))
		nvf_aer_complete_due(queue);
}

static void queue_respond(struct blkfast_source *src)
{
	struct nvf_queue *queue = queue_of(src);

	if (likely(queue->state < NVF_QUEUE_CLOSED))
		queue->transport->send(&queue->conn);
	if (unlikely(READ_ONCE(queue->pausing)))
		WRITE_ONCE(queue->paused, nvf_queue_is_paused(queue));
}

static bool queue_peek(struct blkfast_source *src)
{
	return queue_of(src)->transport->peek(&queue_of(src)->conn);
}

static bool queue_arm(struct blkfast_source *src)
{
	return queue_of(src)->transport->arm(&queue_of(src)->conn);
}

/* A source has one timer, so each of its users checks its own deadline and sets it again. */
static void queue_timeout(struct blkfast_source *src)
{
	nvf_buffer_tick(queue_of(src));
	nvf_queue_timeout(queue_of(src));
}

static void queue_describe(struct blkfast_source *src, struct blkfast_source_info *info)
{
	struct nvf_queue *queue = queue_of(src);
	struct nvf_conn *conn = &queue->conn;
	/* Pairs with nvf_queue_admit(). */
	bool admitted = smp_load_acquire(&conn->admitted);

	info->transport = queue->transport->name;
	info->address = queue->peer;
	info->port = queue->port->endpoint.portid;
	info->buffer_bytes = READ_ONCE(conn->cache.cached_bytes) +
			     READ_ONCE(conn->cache.in_use_bytes);
	info->state = admitted ? BLKFAST_CONNECTION_LIVE : BLKFAST_CONNECTION_CONNECTING;
	if (READ_ONCE(queue->state) >= NVF_QUEUE_CLOSED)
		info->state = BLKFAST_CONNECTION_DRAINING;
	info->tls = READ_ONCE(conn->psk);
	if (!admitted)
		return;

	info->has_send_mode = queue->transport->send_mode;
	if (info->has_send_mode)
		info->send_mode = queue->transport->send_mode(conn);
	info->has_traffic = !queue->qid;
	if (info->has_traffic)
		nvf_ctrl_traffic(queue->ctrl, &info->traffic);
	info->host = queue->ctrl->hostnqn;
	info->target = queue->ctrl->subsysnqn;
	info->controller = queue->ctrl->cntlid;
	info->queue = queue->qid;
	info->depth = queue->depth;
	info->authenticated = READ_ONCE(queue->authenticated);
	info->buffer_bytes += queue->buffers.spare ? blkfast_buf_size(queue->buffers.spare) : 0;
	for (unsigned int tag = 0; tag < queue->depth; tag++) {
		u64 started = READ_ONCE(nvf_queue_req(queue, tag)->started);

		info->in_flight += !!started;
		info->oldest = min_not_zero(info->oldest, started);
	}
}

static const struct blkfast_source_ops queue_source_ops = {
	.receive	= queue_receive,
	.respond	= queue_respond,
	.peek		= queue_peek,
	.arm		= queue_arm,
	.timeout	= queue_timeout,
	.describe	= queue_describe,
};

static void queue_report_end(struct nvf_queue *queue)
{
	struct nvf_ctrl *ctrl = queue->ctrl;

	if (queue->conn.handed_over)
		return;
	if (ctrl && !queue->qid)
		nvf_queue_event(queue, BLKFAST_EVENT_DISCONNECT, ctrl->subsysnqn, ctrl->hostnqn,
				ctrl->end_reason);
	else if (queue->pending)
		nvf_connect_abandon(queue);
	else if (!ctrl && queue->stop_reason && !queue->closed_by_host)
		nvf_queue_event(queue, BLKFAST_EVENT_REFUSAL, NULL, NULL, queue->stop_reason);
}

static void queue_free(struct work_struct *work)
{
	struct nvf_queue *queue = container_of(work, struct nvf_queue, free_work);
	const struct nvf_transport *transport = queue->transport;
	struct nvf_port *port = queue->port;

	/* Once the queue is off its port's list, nothing can wake it. */
	scoped_guard(spinlock, &port->queues_lock)
		list_del(&queue->port_node);
	blkfast_source_detach(&queue->conn.source);

	nvf_auth_free(queue);
	queue_report_end(queue);
	blkfast_cache_destroy(&queue->conn.cache);
	nvf_queue_free_resources(queue);
	kfree(queue->first_req);
	if (queue->ctrl) {
		nvf_account_uncharge(queue->ctrl->account, queue);
		nvf_ctrl_put(queue->ctrl, queue->qid);
	} else {
		nvf_preauth_del(queue);
	}
	transport->destroy(&queue->conn);
	kfree(queue);

	/* The transport pins this module, which may go next. Its exit waits for nvf_wq. */
	module_put(transport->owner);
	atomic_dec(&port->nr_queues);
	config_item_put(nvf_port_item(port));
	blkfast_wake_waiters();
}

static void queue_open(struct blkfast_msg *msg)
{
	struct nvf_queue *queue = container_of(msg, struct nvf_queue, open_msg);

	queue->transport->open(&queue->conn);
	nvf_preauth_open(queue);
	nvf_queue_set_deadline(queue, NVF_CONNECT_TIMEOUT);
	blkfast_source_wake(&queue->conn.source);
}

void *nvf_conn_alloc(size_t size, const struct sockaddr_storage *peer,
		     const struct sockaddr_storage *local)
{
	struct nvf_queue *queue = kzalloc(sizeof(*queue) - sizeof(queue->conn) + size, GFP_KERNEL);

	if (!queue)
		return NULL;
	queue->peer_prefix = nvf_address_prefix(peer);
	snprintf(queue->peer, sizeof(queue->peer), "%pISpc", peer);
	if (local)
		snprintf(queue->local_traddr, sizeof(queue->local_traddr), "%pISc", local);
	return &queue->conn;
}
EXPORT_SYMBOL_GPL(nvf_conn_alloc);

void nvf_conn_free(struct nvf_conn *conn)
{
	kfree(to_queue(conn));
}
EXPORT_SYMBOL_GPL(nvf_conn_free);

static int queue_start(struct nvf_queue *queue, struct nvf_port *port, int cpu_hint,
		       void (*open)(struct blkfast_msg *msg))
{
	struct nvf_conn *conn = &queue->conn;
	int ret;

	queue->port = port;
	queue->transport = port->transport;
	queue->first_req = kzalloc(queue->transport->req_size, GFP_KERNEL);
	if (!queue->first_req)
		return -ENOMEM;
	blkfast_fifo_init(&conn->received);
	blkfast_fifo_init(&queue->deferred);
	INIT_LIST_HEAD(&queue->aers);
	INIT_LIST_HEAD(&queue->fused);
	INIT_WORK(&queue->free_work, queue_free);
	blkfast_cache_init(&conn->cache);
	nvf_req_init(queue, 0);
	ret = blkfast_source_attach(&conn->source, &queue_source_ops, cpu_hint);
	if (ret) {
		kfree(queue->first_req);
		return ret;
	}

	__module_get(queue->transport->owner);
	config_item_get(nvf_port_item(port));
	atomic_inc(&port->nr_queues);
	/* A port stops its queues only after ->unlisten, so the queue opens before it can close. */
	scoped_guard(spinlock, &port->queues_lock)
		list_add_tail(&queue->port_node, &port->queues);
	queue->open_msg.fn = open;
	blkfast_post(&conn->source, &queue->open_msg);
	return 0;
}

static void queue_open_frozen(struct blkfast_msg *msg)
{
	struct nvf_queue *queue = container_of(msg, struct nvf_queue, open_msg);

	queue->transport->open(&queue->conn);
}

/*
 * Start a restored queue, whose limits are set. It reads nothing until it has been thawed, and is
 * not freed before nvf_conn_unhold(). The caller's nvf_config_lock keeps the port listening.
 */
int nvf_queue_start_frozen(struct nvf_queue *queue, struct nvf_port *port, int cpu_hint)
{
	queue->pausing = true;
	queue->frozen = true;
	queue->nr_busy = 1;
	return queue_start(queue, port, cpu_hint, queue_open_frozen);
}

int nvf_conn_start(struct nvf_conn *conn, struct nvf_port *port, int cpu_hint, const char **why)
{
	struct nvf_queue *queue = to_queue(conn);
	int ret = nvf_preauth_add(queue);

	*why = ret == -EBUSY ? "connections come faster than they can be closed" : "out of memory";
	if (ret)
		return ret;
	conn->limits = port->limits;
	ret = queue_start(queue, port, cpu_hint, queue_open);
	if (ret)
		nvf_preauth_del(queue);
	return ret;
}
EXPORT_SYMBOL_GPL(nvf_conn_start);
