// SPDX-License-Identifier: GPL-2.0
/*
 * Aborting one controller's commands for one namespace, for Preempt and Abort or because the
 * namespace has been hidden from it. Each queue's poller marks that queue's commands. Those at the
 * backend cannot be cancelled, so they are counted, and the caller waits for the count to fall.
 */
#include <linux/slab.h>

#include "abort.h"
#include "ctrl.h"
#include "op.h"

struct abort_msg {
	struct blkfast_msg msg;
	struct nvf_queue *queue;
	struct nvf_ns *ns;		/* with a reference, and a count in ->nr_aborting */
};

static void mark_commands(struct nvf_queue *queue, struct nvf_ns *ns)
{
	bool awaited = false;

	for (unsigned int tag = 0; tag < queue->depth; tag++) {
		struct nvf_req *req = nvf_queue_req(queue, tag);

		if (!req->started || le32_to_cpu(req->cmd.common.nsid) != ns->nsid)
			continue;
		/* Awaiting more than I/O would deadlock two hosts that preempt each other. */
		if (!req->ns) {
			req->abort = NVF_ABORT_FAIL;
		} else if (req->ns == ns && nvf_req_at_backend(req) &&
			   req->abort != NVF_ABORT_AWAIT) {
			req->abort = NVF_ABORT_AWAIT;
			atomic_inc(&ns->nr_aborting);
			awaited = true;
		}
	}
	/* A command that a pause holds fails now, and not after it has been saved. */
	if (READ_ONCE(queue->pausing)) {
		WRITE_ONCE(queue->paused, false);
		blkfast_source_wake(&queue->conn.source);
	}
	/* Whoever waits for the abort must not have to wait for this host's QoS limit. */
	if (awaited)
		blkfast_source_expedite(&queue->conn.source);
}

static void abort_on_poller(struct blkfast_msg *msg)
{
	struct abort_msg *am = container_of(msg, struct abort_msg, msg);

	if (am->queue->conn.admitted)
		mark_commands(am->queue, am->ns);
	atomic_dec(&am->ns->nr_aborting);
	percpu_ref_put(&am->ns->volume.ref);
	kfree(am);
}

/* The caller has a reference to @ns, and has denied the controller new commands for it. */
void nvf_abort_commands(struct nvf_ctrl *ctrl, struct nvf_ns *ns)
{
	struct abort_msg *am = NULL;

	lockdep_assert_held(&nvf_config_lock);
	for (int qid = 1; qid <= ctrl->qid_max; qid++) {
		/* The host has lost its access already, so the abort must not fail. */
		if (!am)
			am = kmalloc(sizeof(*am), GFP_KERNEL | __GFP_NOFAIL);
		guard(spinlock)(&ctrl->lock);
		if (!ctrl->queues[qid])
			continue;
		*am = (struct abort_msg) {
			.msg.fn = abort_on_poller,
			.queue = ctrl->queues[qid],
			.ns = ns,
		};
		percpu_ref_get(&ns->volume.ref);
		atomic_inc(&ns->nr_aborting);
		/* Posted under the lock, the message arrives before the queue can be detached. */
		blkfast_post(&am->queue->conn.source, &am->msg);
		am = NULL;
	}
	kfree(am);
}
