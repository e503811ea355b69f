// SPDX-License-Identifier: GPL-2.0
/*
 * Running reservation commands. One worker serves them all, since they need nvf_config_lock.
 * Each host's stand in a line of their own, and the lines take turns, command by command.
 */
#include "account.h"
#include "command.h"
#include "ctrl.h"

static void worked(struct blkfast_msg *msg)
{
	nvf_resv_finish(container_of(msg, struct nvf_req, worked));
}

static void take_turn(struct work_struct *work)
{
	struct nvf_resv_line *line = container_of(work, struct nvf_resv_line, work);
	struct nvf_req *req;

	scoped_guard(spinlock, &line->lock)
		req = list_first_entry(&line->requests, struct nvf_req, node);
	req->status = req->op->work(req);
	scoped_guard(spinlock, &line->lock) {
		list_del(&req->node);
		if (!list_empty(&line->requests))
			queue_work(nvf_resv_wq, work);
	}
	/* Only requests keep the line from being freed, so this comes last. */
	req->worked.fn = worked;
	blkfast_post(&req->queue->source, &req->worked);
}

void nvf_resv_line_init(struct nvf_resv_line *line)
{
	spin_lock_init(&line->lock);
	INIT_LIST_HEAD(&line->requests);
	INIT_WORK(&line->work, take_turn);
}

/* On the poller. */
void nvf_resv_submit(struct nvf_req *req)
{
	struct nvf_resv_line *line = &req->queue->ctrl->account->resv_line;

	guard(spinlock)(&line->lock);
	if (list_empty(&line->requests))
		queue_work(nvf_resv_wq, &line->work);
	list_add_tail(&req->node, &line->requests);
}
