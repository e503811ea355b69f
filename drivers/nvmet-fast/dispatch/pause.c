// SPDX-License-Identifier: GPL-2.0
/*
 * Pausing a queue: it holds its new commands, and lets those that have started finish.
 *
 * On a byte stream, the data that a started write needs may lie behind new commands. So the queue
 * reads on until nothing but held commands is left, and those become part of its saved state.
 */
#include "../core/abort.h"
#include "../core/op.h"
#include "dispatch.h"

/* Whether part of the command's work is done, or it is due to fail. */
static bool is_under_way(const struct nvf_req *req)
{
	return req->total || req->partner || req->abort != NVF_ABORT_NONE;
}

static bool must_start(const struct nvf_req *req)
{
	const struct nvf_queue *queue = req->queue;

	/* A write whose data has just been fetched would make the saved state large. */
	if (is_under_way(req) || req->ns_identity)
		return true;
	/* Memory is short, and the stream cannot be read on without this buffer. */
	if (req->buf && req->buf == queue->buffers.spare)
		return true;
	if (queue->lone_first && req->previous == queue->lone_first)
		return true;
	/* A worker owns @auth while it has @auth_req. */
	return queue->auth_req || queue->auth;
}

/* Whether all that the queue has is commands that could start from their beginning elsewhere. */
bool nvf_queue_is_paused(struct nvf_queue *queue)
{
	unsigned int nr_waiting = list_count_nodes(&queue->aers);

	if (queue->state != NVF_QUEUE_LIVE || queue->auth_req || queue->auth)
		return false;
	for (struct llist_node *link = queue->deferred.first; link; link = link->next) {
		if (is_under_way(nvf_req_of(link)))
			return false;
		nr_waiting++;
	}
	return nr_waiting == queue->nr_busy &&
	       (!queue->transport->between_pdus || queue->transport->between_pdus(&queue->conn));
}

static void start_unless_held(struct nvf_queue *queue)
{
	struct llist_node *link = blkfast_fifo_take(&queue->conn.received, NULL);
	struct blkfast_fifo held;

	blkfast_fifo_init(&held);
	for (link = blkfast_fifo_take(&queue->deferred, link); link;) {
		struct nvf_req *req = nvf_req_of(link), *second = NULL;
		struct blkfast_fifo *to;

		link = link->next;
		/* The halves of a fused operation fail if one starts without the other. */
		if (link && nvf_req_follows_half(nvf_req_of(link), req)) {
			second = nvf_req_of(link);
			link = link->next;
		}
		to = must_start(req) || (second && must_start(second)) ? &queue->deferred : &held;
		blkfast_fifo_push(to, &req->link);
		if (second)
			blkfast_fifo_push(to, &second->link);
	}
	nvf_queue_start_requests(queue);
	if (held.first)
		blkfast_fifo_splice(&queue->deferred, &held);
}

/* In place of the usual ->receive, for a queue that has not been stopped. */
void nvf_queue_receive_pausing(struct nvf_queue *queue)
{
	if (queue->frozen)
		return;
	if (!nvf_queue_is_paused(queue)) {
		queue->transport->receive(&queue->conn);
		if (nvf_queue_stopping(queue))
			return;
		start_unless_held(queue);
		/* Nobody should have to wait for one host's QoS limit. */
		blkfast_source_expedite(&queue->conn.source);
	}
	WRITE_ONCE(queue->paused, nvf_queue_is_paused(queue));
}
