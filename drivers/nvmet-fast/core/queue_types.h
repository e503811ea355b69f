/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A queue pair. Controllers, ports and accounts refer to queues, so the structure is defined at
 * their level. The code that runs a queue is in queue/ and dispatch/.
 */
#ifndef _NVF_QUEUE_TYPES_H
#define _NVF_QUEUE_TYPES_H

#include <nvmet-fast/transport.h>

struct nvf_auth;
struct nvf_ctrl;
struct nvf_pending_connect;
struct nvf_preauth_addr;
struct nvf_subsys;

/* Only nvf_queue_set_state() changes a queue's state, and it has the table of transitions. */
enum nvf_queue_state {
	NVF_QUEUE_CONNECTING,		/* it takes only Connect */
	NVF_QUEUE_AUTHENTICATING,	/* it takes only Authentication Send and Receive */
	NVF_QUEUE_LIVE,			/* it belongs to a controller */
	NVF_QUEUE_AUTH_FAILED,		/* it is stopped once the host has had time to learn why */
	NVF_QUEUE_CLOSED,		/* it is disconnected, and requests are still executing */
	NVF_QUEUE_DRAINED,		/* no request is left, and a worker frees it */
};

/* For queue/buffer.c. */
struct nvf_queue_buffers {
	u16 *pages_held;		/* by the namespace's slot */
	u16 admin_pages_held;
	const u16 *over_limit[4];	/* those of these counts that exceed the host's limit */
	struct blkfast_buf *spare;	/* for in-capsule data on a byte stream */
	bool spare_in_use;
	bool tick_armed;
	unsigned long next_tick;
	struct nvf_req *reserve_user;	/* the request that has the poller's reserve buffer */
	unsigned long reserve_deadline;
};

/* For core/preauth.c, under its lock. */
struct nvf_preauth_entry {
	struct nvf_preauth_addr *addr;
	bool listed;			/* @node and @addr_node are on their lists */
	u8 weight;			/* how many connections it counts as there */
	struct list_head node;
	struct list_head addr_node;
	const char *eviction_reason;
};

/* For core/fence.c: covers a stopped queue's writes until its poller has found their disks. */
struct nvf_queue_fence {
	struct list_head node;
	struct nvf_ctrl *ctrl;		/* NULL while the queue is not fenced */
};

/* Only the queue's poller uses a field, unless its comment says otherwise. */
struct nvf_queue {
	/* Constant from nvf_conn_start() on. */
	const struct nvf_transport *transport;
	struct nvf_port *port;
	struct nvf_req *first_req;	/* tag 0, the only request before admission */

	/* Set by the workers of Connect and authentication, and fixed once @conn.admitted. */
	struct nvf_ctrl *ctrl;
	struct nvf_subsys *subsys;
	void *other_reqs;		/* tags 1 to @depth - 1 */
	u32 charged_bytes;		/* to the host's account */
	u16 qid;
	u16 depth;

	/* Executing commands. */
	enum nvf_queue_state state;	/* netlink dumps read it */
	bool wake_on_release;		/* something waits for what a request holds */
	bool pausing;			/* any task sets it, and then wakes the queue */
	u16 sq_head;
	unsigned int nr_busy;		/* requests that are not free, and the transport's holds */
	u64 now;			/* the time of the current pass */
	struct llist_node *free;	/* a stack of requests */
	struct nvf_req *newest;		/* the last to arrive, which may be free again */
	struct nvf_ns *ns;		/* one reference, which @ns_users requests share */
	unsigned int ns_users;
	struct blkfast_fifo deferred;	/* requests that wait for a buffer, a fence or a disk */
	struct list_head aers;		/* outstanding Asynchronous Event Requests */
	struct nvf_queue_buffers buffers;

	/* For dispatch/pause.c, while @pausing. */
	bool paused;			/* whoever pauses the queue clears it, and reads it */
	bool frozen;			/* it is being saved or restored, and does nothing */

	/* For cmd/fused.c. */
	struct list_head fused;		/* halves that wait for the other half or its data */
	struct nvf_req *lone_first;	/* one of them, whose second has not arrived */
	unsigned long lone_deadline;

	/* Admission. A worker owns @pending and @auth while it runs Connect or @auth_req. */
	unsigned long deadline;		/* in CONNECTING, AUTHENTICATING and AUTH_FAILED */
	unsigned int preauth_commands;
	struct nvf_preauth_entry preauth;
	struct nvf_pending_connect *pending;
	struct nvf_auth *auth;
	struct nvf_req *auth_req;
	const char *auth_failure;	/* the reason, in AUTH_FAILED */
	bool authenticated;		/* a worker sets it, and netlink dumps read it */

	/* Setting up and tearing down. */
	const char *stop_reason;
	bool closed_by_host;
	struct nvf_queue_fence fence;
	struct list_head port_node;	/* under nvf_port.queues_lock */
	struct blkfast_msg open_msg;
	struct work_struct free_work;

	/* Constant from nvf_conn_alloc() on. */
	u64 peer_prefix;		/* see nvf_address_prefix() */
	char peer[INET6_ADDRSTRLEN + 20];
	char local_traddr[INET6_ADDRSTRLEN];	/* for a wildcard port's discovery entries */

	/* This must be last, since it is the start of the transport's structure. */
	struct nvf_conn conn;
};

static inline struct nvf_queue *to_queue(const struct nvf_conn *conn)
{
	return container_of(conn, struct nvf_queue, conn);
}

/* @tag must be below the queue's depth. */
static inline struct nvf_req *nvf_queue_req(const struct nvf_queue *queue, unsigned int tag)
{
	return tag ? queue->other_reqs + (tag - 1) * queue->transport->req_size : queue->first_req;
}

/* Any task may stop a queue. It keeps its state until its poller has noticed, and closed it. */
static inline bool nvf_queue_stopping(const struct nvf_queue *queue)
{
	return blkfast_source_stopping(&queue->conn.source);
}

#endif
