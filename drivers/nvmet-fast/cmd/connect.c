// SPDX-License-Identifier: GPL-2.0
/* Connect (Base 2.1, 6.3): deciding who may have a queue, and giving it a controller. */
#include <linux/sched/clock.h>
#include <linux/slab.h>

#include "../core/account.h"
#include "../core/ctrl.h"
#include "../core/host.h"
#include "../queue/queue.h"
#include "cmd.h"
#include "connect.h"

/* The result of a refused Connect points at the offending field. */
#define IN_COMMAND(field)	offsetof(struct nvmf_connect_command, field)
#define IN_DATA(field)		(BIT(16) | offsetof(struct nvmf_connect_data, field))

/* How long a Connect waits for the close of the queue that had its id to be noticed. */
#define QID_WAIT_NS		(500 * NSEC_PER_MSEC)
#define QID_IN_USE		(NVME_SC_CMD_SEQ_ERROR | NVME_STATUS_DNR)
/* From the worker to the poller. A host never sees it. */
#define RUN_AGAIN		NVME_SC_CMD_INTERRUPTED

struct connect {
	struct nvf_queue *queue;
	const struct nvmf_connect_command *cmd;
	const struct nvmf_connect_data *data;
	u16 qid;

	struct nvf_subsys *subsys;
	struct nvf_host *host;		/* if it is in hosts/, and this is not discovery */
	struct nvf_ctrl *ctrl;		/* that an I/O queue is to join */
	u32 result;
	const char *why;
};

static u16 refuse(struct connect *c, u16 status, const char *why)
{
	c->why = why;
	return status;
}

static u16 refuse_field(struct connect *c, u32 field, const char *why)
{
	c->result = field;
	return refuse(c, NVME_SC_CONNECT_INVALID_PARAM | NVME_STATUS_DNR, why);
}

static u16 refuse_host(struct connect *c, const char *why)
{
	return refuse(c, NVME_SC_CONNECT_INVALID_HOST | NVME_STATUS_DNR, why);
}

static u16 check_fields(struct connect *c)
{
	u16 sqsize = le16_to_cpu(c->cmd->sqsize);

	if (c->cmd->recfmt)
		return refuse(c, NVME_SC_CONNECT_FORMAT | NVME_STATUS_DNR, "unknown record format");
	if (!nvf_nqn_valid(c->data->subsysnqn))
		return refuse_field(c, IN_DATA(subsysnqn), "malformed subsystem NQN");
	/* SPDK's tools send no name by default. No list admits that, but allow_any_host does. */
	if (c->data->hostnqn[0] && !nvf_nqn_valid(c->data->hostnqn))
		return refuse_field(c, IN_DATA(hostnqn), "malformed host NQN");
	if (!sqsize || sqsize >= (c->qid ? c->queue->conn.limits.max_depth : NVF_MAX_ADMIN_DEPTH))
		return refuse_field(c, IN_COMMAND(sqsize), "queue size out of range");
	if (c->queue->conn.agreed_depth && c->qid != c->queue->conn.agreed_qid)
		return refuse_field(c, IN_COMMAND(qid), "the connection is for another queue id");
	if (c->queue->conn.agreed_depth && sqsize >= c->queue->conn.agreed_depth)
		return refuse_field(c, IN_COMMAND(sqsize), "the connection is for a smaller queue");
	return NVME_SC_SUCCESS;
}

/*
 * tlshd accepts any key in the keyring, so the key must be checked against the NQNs. Hosts seldom
 * have a key just for discovery, so any of the host's keys will do there.
 */
static u16 check_psk(struct connect *c)
{
	const char *nqn = nvf_is_discovery_nqn(c->data->subsysnqn) ? NULL : c->data->subsysnqn;
	struct key *psk = c->queue->conn.psk;
	const char *why = psk ? nvf_psk_mismatch(psk, c->data->hostnqn, nqn) : NULL;

	return why ? refuse_host(c, why) : NVME_SC_SUCCESS;
}

static u16 check_access(struct connect *c)
{
	struct nvf_subsys *subsys = nvf_subsys_find(c->data->subsysnqn);
	bool linked;
	u16 status;

	if (!subsys)
		return refuse_field(c, IN_DATA(subsysnqn), "no such subsystem");
	linked = subsys->discovery || nvf_port_find_link(c->queue->port, subsys);
	if (!nvf_subsys_allows(subsys, c->data->hostnqn)) {
		/* A host that is not admitted must not learn what other ports serve. */
		if (!linked)
			return refuse_field(c, IN_DATA(subsysnqn),
					    "the subsystem is not on this port");
		status = refuse_host(c, "the host is not in allowed_hosts");
		/* The list is still being set up, so the host may try again. */
		if (list_empty(&subsys->allowed_hosts) || subsys->revocation_deferred)
			status &= ~NVME_STATUS_DNR;
		return status;
	}
	if (!c->queue->conn.psk && nvf_subsys_tls_host(subsys, c->data->hostnqn))
		return refuse_host(c, "the host must use TLS for this subsystem");
	c->subsys = subsys;
	c->host = subsys->discovery ? NULL : nvf_host_find(c->data->hostnqn);
	if (c->host && nvf_host_locked_out(c->host))
		return refuse_host(c, nvf_host_locked_out(c->host));
	/* A restore links one subsystem at a time. Hosts of the later ones must keep trying. */
	if (!linked || nvf_queue_stopping(c->queue))
		return refuse(c, NVME_SC_CONNECT_CTRL_BUSY, "the subsystem is not on this port");
	return NVME_SC_SUCCESS;
}

static u16 check_ctrl(struct connect *c)
{
	u16 cntlid = le16_to_cpu(c->data->cntlid);
	struct nvf_ctrl *ctrl;

	if (!c->qid && cntlid != NVME_CNTLID_DYNAMIC)
		return refuse_field(c, IN_DATA(cntlid), "controllers are dynamic");
	if (!c->qid)
		return NVME_SC_SUCCESS;
	ctrl = xa_load(&c->subsys->ctrls, cntlid);
	/* The controller may just have ended, so the host may try again. */
	if (!ctrl)
		return refuse_field(c, IN_DATA(cntlid), "no such controller") & ~NVME_STATUS_DNR;
	if (strcmp(ctrl->hostnqn, c->data->hostnqn) || ctrl->port != c->queue->port ||
	    !uuid_equal(&ctrl->hostid, &c->data->hostid))
		return refuse_field(c, IN_DATA(cntlid),
				    "the controller is another host's or port's");
	if (ctrl->tls && !c->queue->conn.psk)
		return refuse_host(c, "the controller has TLS, and this queue has not");
	if (c->qid > ctrl->qid_max)
		return refuse_field(c, IN_COMMAND(qid), "queue id out of range");
	c->ctrl = ctrl;
	return NVME_SC_SUCCESS;
}

static u16 check_config(struct connect *c)
{
	return check_psk(c) ?: check_access(c) ?: check_ctrl(c);
}

/*
 * I/O queues authenticate too, because the names in a Connect are no secret. The exception is a
 * queue whose TLS key the host got by authenticating, on which Linux cannot authenticate again.
 */
static bool must_authenticate(const struct connect *c)
{
	return c->host && c->host->key.text[0] &&
	       !(c->queue->conn.psk && nvf_psk_generated_for(c->host, c->queue->conn.psk));
}

static u16 out_of_memory(struct connect *c)
{
	return refuse(c, NVME_SC_CONNECT_CTRL_BUSY, "out of memory");
}

/* A host that has a key gets this far only by proving it. */
static enum nvf_account_type account_type(const struct connect *c)
{
	if (c->queue->conn.psk || (c->host && c->host->key.text[0]))
		return NVF_ACCOUNT_AUTHENTICATED;
	if (c->subsys->discovery || c->subsys->allow_any_host)
		return NVF_ACCOUNT_UNLISTED;
	return NVF_ACCOUNT_LISTED;
}

/* The caller must uncharge the account even after a failure. */
static u16 alloc_resources(struct connect *c, struct nvf_account *account)
{
	u16 depth = le16_to_cpu(c->cmd->sqsize) + 1;
	const char *why = nvf_account_charge(account, c->queue, c->qid, depth);

	if (why)
		return refuse(c, NVME_SC_CONNECT_CTRL_BUSY, why);
	return nvf_queue_alloc_resources(c->queue, depth) ? out_of_memory(c) : NVME_SC_SUCCESS;
}

/* Past a limit the status is Busy, without DNR, so that a host which reconnects keeps trying. */
static u16 create_ctrl(struct connect *c, u16 cntlid)
{
	struct nvf_account *account;
	u16 status;

	account = nvf_account_add_ctrl(c->data->hostnqn, c->queue->peer_prefix, account_type(c),
				       c->subsys->discovery, &c->why);
	if (!account)
		return NVME_SC_CONNECT_CTRL_BUSY;
	status = alloc_resources(c, account);
	if (!status)
		c->ctrl = nvf_ctrl_create(c->subsys, cntlid, c->queue, account, c->data,
					  le32_to_cpu(c->cmd->kato));
	if (c->ctrl)
		return NVME_SC_SUCCESS;
	nvf_account_uncharge(account, c->queue);
	nvf_account_remove_ctrl(account, c->subsys->discovery);
	return status ?: out_of_memory(c);
}

static u16 join_ctrl(struct connect *c)
{
	u16 status;

	c->why = nvf_account_add_queue(c->ctrl->account);
	if (c->why)
		return NVME_SC_CONNECT_CTRL_BUSY;
	c->why = "the queue exists, or its controller is not ready";
	status = alloc_resources(c, c->ctrl->account) ?:
		 nvf_ctrl_add_queue(c->ctrl, c->queue, c->qid);
	if (status) {
		nvf_account_uncharge(c->ctrl->account, c->queue);
		nvf_account_remove_queue(c->ctrl->account);
	}
	return status;
}

static u16 admit(struct connect *c, u16 cntlid)
{
	u16 status = c->qid ? join_ctrl(c) : create_ctrl(c, cntlid);
	struct nvf_queue *queue = c->queue;

	if (status) {
		nvf_queue_free_resources(queue);
		return status;
	}
	queue->ctrl = c->ctrl;
	queue->subsys = c->subsys;
	return NVME_SC_SUCCESS;
}

static u16 postpone(struct connect *c, u16 cntlid)
{
	struct nvf_pending_connect *pending = kmalloc(sizeof(*pending), GFP_KERNEL);

	if (!pending)
		return out_of_memory(c);
	pending->cmd = *c->cmd;
	pending->data = *c->data;
	pending->subsys = c->subsys;
	pending->cntlid = cntlid;
	pending->refusal_reported = false;
	nvf_subsys_get(c->subsys);
	c->queue->pending = pending;
	return NVME_SC_SUCCESS;
}

static void take_settings(const struct connect *c)
{
	c->queue->qid = c->qid;
	c->queue->depth = le16_to_cpu(c->cmd->sqsize) + 1;
	c->queue->conn.no_sq_flow = c->cmd->cattr & NVME_CONNECT_DISABLE_SQFLOW;
}

static u16 decide(struct connect *c)
{
	struct nvf_queue *queue = c->queue;
	u16 status;
	int cntlid;

	guard(mutex)(&nvf_config_lock);
	/* The configuration is incomplete, and a new controller could take a saved one's id. */
	if (nvf_handing_over)
		return RUN_AGAIN;
	status = check_config(c);
	if (status)
		return status;
	cntlid = c->qid ? c->ctrl->cntlid : nvf_ctrl_reserve_id(c->subsys);
	if (cntlid < 0)
		return refuse(c, NVME_SC_CONNECT_CTRL_BUSY, "out of controller ids or of memory");
	status = must_authenticate(c) ? postpone(c, cntlid) : admit(c, cntlid);
	if (status) {
		if (!c->qid)
			nvf_ctrl_release_id(c->subsys, cntlid);
		return status;
	}
	take_settings(c);
	/* A host that has a key and need not authenticate has done so by its TLS key. */
	queue->authenticated = !queue->pending && c->host && c->host->key.text[0];
	c->result = cntlid | (queue->pending ? NVME_CONNECT_AUTHREQ_ATR : 0);
	return NVME_SC_SUCCESS;
}

static void report(const struct connect *c, u16 status)
{
	if (status)
		nvf_queue_event(c->queue, BLKFAST_EVENT_REFUSAL, c->data->subsysnqn,
				c->data->hostnqn, c->why);
	else if (!c->qid && c->queue->ctrl)
		nvf_queue_event(c->queue, BLKFAST_EVENT_CONNECT, c->data->subsysnqn,
				c->data->hostnqn, "a new controller");
}

static bool waits_for_qid(const struct nvf_req *req, u16 status)
{
	return status == QID_IN_USE && (s64)(local_clock() - req->started) < QID_WAIT_NS;
}

/* A queue has one request until it is admitted, so it runs no other command meanwhile. */
u16 nvf_connect(struct nvf_req *req)
{
	struct connect c = {
		.queue = req->queue,
		.cmd = &req->cmd.connect,
		.data = blkfast_buf_head(req->buf),
		.qid = le16_to_cpu(req->cmd.connect.qid),
	};
	u16 status = check_fields(&c);

	if (status) {
		nvf_queue_event(c.queue, BLKFAST_EVENT_REFUSAL, NULL, NULL, c.why);
	} else {
		status = decide(&c);
		if (status == RUN_AGAIN || waits_for_qid(req, status))
			return RUN_AGAIN;
		report(&c, status);
	}
	req->cqe.result.u32 = cpu_to_le32(c.result);
	return status;
}

void nvf_connect_done(struct nvf_req *req)
{
	struct nvf_queue *queue = req->queue;

	if (req->status == RUN_AGAIN && !nvf_queue_stopping(queue)) {
		req->status = NVME_SC_SUCCESS;
		nvf_req_retry(req);
		return;
	}
	if (queue->ctrl)
		nvf_queue_admit(queue);
	else if (queue->pending)
		nvf_queue_set_state(queue, NVF_QUEUE_AUTHENTICATING);
	nvf_req_complete(req, req->status);
}

static void free_pending(struct nvf_queue *queue)
{
	nvf_subsys_put(queue->pending->subsys);
	kfree(queue->pending);
	queue->pending = NULL;
}

/* The host has authenticated. Anything may have changed meanwhile, so all is checked again. */
u16 nvf_connect_resume(struct nvf_queue *queue)
{
	struct nvf_pending_connect *pending = queue->pending;
	struct connect c = {
		.queue = queue,
		.cmd = &pending->cmd,
		.data = &pending->data,
		.qid = queue->qid,
	};
	u16 status;

	lockdep_assert_held(&nvf_config_lock);
	status = check_config(&c);
	if (!status && c.subsys != pending->subsys)
		status = refuse(&c, NVME_SC_CONNECT_CTRL_BUSY, "the subsystem was replaced");
	status = status ?: admit(&c, pending->cntlid);
	report(&c, status);
	if (status)
		pending->refusal_reported = true;
	else
		free_pending(queue);
	return status;
}

/*
 * Admit a restored queue as its Connect did, if the configuration still allows that. An admin queue
 * gets a controller with the id @cntlid. Returns why it is refused, or NULL.
 */
const char *nvf_connect_again(struct nvf_queue *queue, const struct nvmf_connect_command *cmd,
			      const struct nvmf_connect_data *data, u16 cntlid)
{
	struct connect c = {
		.queue = queue, .cmd = cmd, .data = data, .qid = le16_to_cpu(cmd->qid),
	};

	lockdep_assert_held(&nvf_config_lock);
	if (check_fields(&c) || check_access(&c) || check_ctrl(&c))
		return c.why;
	if (queue->conn.psk && !nvf_psk_is_transient(queue->conn.psk) && check_psk(&c))
		return c.why;
	if (c.host && c.host->key.text[0] && !queue->authenticated)
		return "the host has a key, and has not authenticated";
	if (!c.qid && xa_insert(&c.subsys->ctrls, cntlid, NULL, GFP_KERNEL))
		return "the controller id is in use";
	if (admit(&c, cntlid)) {
		if (!c.qid)
			nvf_ctrl_release_id(c.subsys, cntlid);
		return c.why;
	}
	take_settings(&c);
	return NULL;
}

/* The queue is being freed, and its host has not authenticated. */
void nvf_connect_abandon(struct nvf_queue *queue)
{
	struct nvf_pending_connect *pending = queue->pending;
	const char *why = queue->closed_by_host ? "the host has no key, or left before using it" :
						  queue->stop_reason;

	if (why && !pending->refusal_reported)
		nvf_queue_event(queue, BLKFAST_EVENT_REFUSAL, pending->data.subsysnqn,
				pending->data.hostnqn, why);
	if (!queue->qid) {
		guard(mutex)(&nvf_config_lock);
		nvf_ctrl_release_id(pending->subsys, pending->cntlid);
	}
	free_pending(queue);
}
