// SPDX-License-Identifier: GPL-2.0
/*
 * Holding the requests to a volume that is paused or offline, and its compares until it has range
 * locks. All of this runs on a poller.
 */
#include "backend.h"
#include "hold.h"

static void dequeue_held(struct blkfast_request *req)
{
	list_del(&req->flow_node);
	list_del(&req->source_node);
}

/* A stopping source waits for nothing, and a draining one not for a disk that is offline. */
static bool must_fail(const struct blkfast_request *req)
{
	return blkfast_source_stopping(req->source) || !READ_ONCE(req->volume->backend);
}

void blkfast_hold(struct blkfast_request *req)
{
	if (blkfast_source_stopping(req->source)) {
		blkfast_request_end(req, -ECANCELED);
		return;
	}
	list_add_tail(&req->flow_node, &req->source->poller->held);
	list_add_tail(&req->source_node, &req->source->held);
}

/* If the request is held, take it off the lists and return true. */
bool blkfast_unhold(struct blkfast_request *req)
{
	struct blkfast_request *held;

	list_for_each_entry(held, &req->source->held, source_node) {
		if (held == req) {
			dequeue_held(req);
			return true;
		}
	}
	return false;
}

/* For a source that is stopping or draining. A draining one can wait out a pause. */
void blkfast_cancel_held(struct blkfast_source *src)
{
	int error = blkfast_source_stopping(src) ? -ECANCELED : -ESHUTDOWN;
	struct blkfast_request *req, *next;

	list_for_each_entry_safe(req, next, &src->held, source_node) {
		if (must_fail(req)) {
			dequeue_held(req);
			blkfast_request_end(req, error);
		}
	}
}

/* On the poller that a source leaves. */
void blkfast_hold_leave(struct blkfast_source *src)
{
	struct blkfast_request *req;

	list_for_each_entry(req, &src->held, source_node)
		list_del(&req->flow_node);
}

/* On the poller that it has moved to. */
void blkfast_hold_arrive(struct blkfast_source *src)
{
	struct blkfast_request *req;

	list_for_each_entry(req, &src->held, source_node)
		list_add_tail(&req->flow_node, &src->poller->held);
}

/* Submit the poller's held requests to one volume again. Some may be held once more. */
void blkfast_resubmit_held(struct blkfast_poller *poller, void *vol)
{
	struct blkfast_request *req, *next;
	LIST_HEAD(requests);

	list_for_each_entry_safe(req, next, &poller->held, flow_node)
		if (req->volume == vol)
			list_move_tail(&req->flow_node, &requests);
	list_for_each_entry_safe(req, next, &requests, flow_node) {
		int error;

		dequeue_held(req);
		error = blkfast_request_check(req);
		if (error)
			blkfast_request_end(req, error);
		else
			blkfast_submit_slow(req);
	}
}
