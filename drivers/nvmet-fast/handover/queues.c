// SPDX-License-Identifier: GPL-2.0
/* Pausing and resuming the queues of all controllers, and calling their pollers. */
#include "handover.h"

struct queue_call {
	struct blkfast_msg msg;
	struct nvf_queue *queue;
	int (*fn)(struct nvf_queue *queue, void *data);
	void *data;
	int result;
	struct completion done;
};

static void queue_called(struct blkfast_msg *msg)
{
	struct queue_call *call = container_of(msg, struct queue_call, msg);

	call->result = call->fn(call->queue, call->data);
	complete(&call->done);
}

static void post_call(struct queue_call *call, struct nvf_queue *queue)
{
	call->msg.fn = queue_called;
	call->queue = queue;
	init_completion(&call->done);
	blkfast_post(&queue->conn.source, &call->msg);
}

/* Return what @fn returns on the poller of a queue that cannot drain meanwhile. */
int nvf_call_queue(struct nvf_queue *queue, int (*fn)(struct nvf_queue *queue, void *data),
		   void *data)
{
	struct queue_call call = { .fn = fn, .data = data };

	post_call(&call, queue);
	wait_for_completion(&call.done);
	return call.result;
}

/* Likewise for one of a controller's queues. Returns -ENOENT if it has no such queue. */
int nvf_call_ctrl_queue(struct nvf_ctrl *ctrl, u16 qid,
			int (*fn)(struct nvf_queue *queue, void *data), void *data)
{
	struct queue_call call = { .fn = fn, .data = data };

	scoped_guard(spinlock, &ctrl->lock) {
		if (!ctrl->queues[qid])
			return -ENOENT;
		/* Posted under the lock, the message arrives before the queue can be detached. */
		post_call(&call, ctrl->queues[qid]);
	}
	wait_for_completion(&call.done);
	return call.result;
}

static void visit_ctrls(void (*fn)(struct nvf_ctrl *ctrl, void *data), void *data)
{
	struct nvf_subsys *subsys;
	struct nvf_ctrl *ctrl;
	unsigned long id;

	lockdep_assert_held(&nvf_config_lock);
	xa_for_each(&nvf_discovery.ctrls, id, ctrl)
		fn(ctrl, data);
	list_for_each_entry(subsys, &nvf_subsystems, node)
		xa_for_each(&subsys->ctrls, id, ctrl)
			fn(ctrl, data);
}

struct pause {
	bool admin;
	unsigned int nr_busy;
};

static void pause_ctrl(struct nvf_ctrl *ctrl, void *data)
{
	struct pause *pause = data;

	guard(spinlock)(&ctrl->lock);
	for (int qid = !pause->admin; qid <= ctrl->qid_max; qid++) {
		struct nvf_queue *queue = ctrl->queues[qid];

		if (!queue)
			continue;
		if (!queue->pausing) {
			WRITE_ONCE(queue->paused, false);
			WRITE_ONCE(queue->pausing, true);
			blkfast_source_wake(&queue->conn.source);
		}
		pause->nr_busy += !READ_ONCE(queue->paused);
	}
}

/* Have the I/O queues pause, and with @admin the others too. Returns how many have not yet. */
unsigned int nvf_pause_queues(bool admin)
{
	struct pause pause = { .admin = admin };

	visit_ctrls(pause_ctrl, &pause);
	return pause.nr_busy;
}

/* Resume the admin queue, and with @io the others too. */
void nvf_resume_ctrl(struct nvf_ctrl *ctrl, bool io)
{
	guard(spinlock)(&ctrl->lock);
	/* The host has not been heard, through no fault of its own. */
	if (ctrl->queues[0] && ctrl->queues[0]->pausing)
		WRITE_ONCE(ctrl->last_active, jiffies);
	for (int qid = 0; qid <= (io ? ctrl->qid_max : 0); qid++) {
		struct nvf_queue *queue = ctrl->queues[qid];

		if (queue && queue->pausing) {
			WRITE_ONCE(queue->pausing, false);
			blkfast_source_wake(&queue->conn.source);
		}
	}
}

static void resume(struct nvf_ctrl *ctrl, void *unused)
{
	nvf_resume_ctrl(ctrl, true);
}

void nvf_resume_queues(void)
{
	visit_ctrls(resume, NULL);
}
