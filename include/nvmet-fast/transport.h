/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVMET_FAST_TRANSPORT_H
#define _NVMET_FAST_TRANSPORT_H

/**
 * DOC: NVMe transports
 *
 * A transport moves commands, data and completions for the NVMe core. Its structure for a
 * connection starts with a &struct nvf_conn, and its structure for a command starts with a
 * &struct nvf_req. The core allocates both. Functions and callbacks run on the connection's poller
 * unless their description says otherwise.
 *
 * A request passes through these calls::
 *
 *	nvf_req_alloc() -> nvf_req_received() [-> fetch -> nvf_req_received()]
 *		-> respond -> nvf_req_release()
 *
 * A read or write that is larger than any buffer is split into pieces. A split write has one call
 * of ``fetch`` for each piece. A split read has one call of ``send_piece``, answered by
 * nvf_req_next_piece(), for each piece, and then a ``respond`` without data.
 */

#include <blkfast/fence.h>
#include <blkfast/volume.h>
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/nvme.h>
#include <linux/socket.h>

#define NVF_MAX_QID		128
#define NVF_MAX_DEPTH		1024
#define NVF_MAX_ADMIN_DEPTH	256
#define NVF_SGL_IN_CAPSULE	(NVME_SGL_FMT_DATA_DESC << 4 | NVME_SGL_FMT_OFFSET)
/* Every TCP queue takes this much in-capsule data, whatever its port's setting (TCP 1.0, 3.3.1). */
#define NVF_MIN_IN_CAPSULE	SZ_8K

#define NVF_STREAM_STATE_SIZE	16

#define MODULE_ALIAS_NVF_TRANSPORT(trtype) MODULE_ALIAS("nvmet-fast-transport-" #trtype)

struct file;
struct key;
struct nvf_ns;
struct nvf_op;
struct nvf_port;
struct nvf_queue;

/**
 * struct nvf_address - the addr_* attributes of a port or a referral
 * @trtype: NVMF_TRTYPE_*
 * @adrfam: NVMF_ADDR_FAMILY_*
 * @treq: NVMF_TREQ_*
 * @tls: addr_tsas asks for TLS
 * @treq_invalid: the last write to addr_treq was refused, so the port must not listen
 * @tsas_invalid: the last write to addr_tsas was refused, so the port must not listen
 * @traddr: the address, as text
 * @trsvcid: the service id, as text
 */
struct nvf_address {
	u8 trtype;
	u8 adrfam;
	u8 treq;
	bool tls;
	bool treq_invalid;
	bool tsas_invalid;
	char traddr[NVMF_TRADDR_SIZE + 1];
	char trsvcid[NVMF_TRSVCID_SIZE + 1];
};

/**
 * struct nvf_limits - a port's parameters, with the automatic ones resolved
 * @inline_size: the most in-capsule data of an I/O command, in bytes
 * @max_transfer: the most data of one command that hosts are offered (MDTS), in bytes
 * @max_depth: the most entries of an I/O queue
 * @keyed_sgls: commands point into the host's memory
 */
struct nvf_limits {
	u32 inline_size;
	u32 max_transfer;
	u16 max_depth;
	bool keyed_sgls;
};

/**
 * struct nvf_req - one command, from its arrival until its response has been sent
 * @cmd: the submission queue entry, which the transport fills in
 * @len: the length of the command's data, which the transport fills in. The core reduces it to
 *	that of the current piece if it splits the command.
 * @status: the transport sets any error that it has found, and the core sets the outcome
 * @tag: identifies the request to nvf_conn_req()
 * @node: for the lists of whoever holds the request
 * @link: for the FIFOs of whoever holds the request
 * @buf: the data, or NULL
 * @cqe: the completion queue entry, which is valid in the transport's ``respond``
 * @offset: where the current piece starts in a split command's data, or 0
 * @total: the length of a split command's data, or 0
 * @vecs: NULL, unless the transport has left some of the fetched data in its own memory. They then
 *	list all of the data, as blkfast_fragment_align() requires. The rest is in its usual place
 *	in @buf.
 * @nr_vecs: the number of @vecs
 * @fragment_align: from ``fetch`` on, the alignment that @vecs need, or 0 if they are not allowed
 */
struct nvf_req {
	struct nvme_command cmd;
	u32 len;
	u16 status;
	u16 tag;
	union {
		struct list_head node;
		struct llist_node link;
	};
	struct blkfast_buf *buf;
	struct nvme_completion cqe;
	u32 offset;
	u32 total;
	struct bio_vec *vecs;
	u16 nr_vecs;
	u8 fragment_align;

	/* private: only the core uses the rest. */
	struct nvf_queue *queue;
	const struct nvf_op *op;	/* from decoding; NULL if the opcode is unknown */
	struct nvf_ns *ns;		/* with a reference, while the command executes */
	u16 *page_count;		/* the entry of nvf_queue_buffers.pages_held for @buf */
	u64 started;			/* 0 while it is free or is an outstanding AER */
	u32 ns_identity;		/* of the namespace that it put in order to wait, or 0 */
	u8 abort;			/* enum nvf_req_abort */
	struct nvf_req *previous;	/* the request that arrived before it; only for comparing */
	struct nvf_req *partner;	/* the other half of a fused operation, or NULL */
	u32 blocks_done;		/* of a Copy or Verify */
	union {
		struct blkfast_request io;
		struct blkfast_resv_request resv;
		struct {
			struct work_struct work;
			struct blkfast_msg work_done;
			struct nvf_queue *abort_queue;	/* the one that an Abort names */
		};
	};
	struct blkfast_fence fence;	/* in use only after the queue has closed */
};

/**
 * struct nvf_conn - the part of a queue pair that its transport uses
 * @source: the connection as its poller knows it
 * @limits: the port's limits, which the transport's ``open`` may lower
 * @cache: the connection's buffers
 * @psk: the TLS key, or NULL. The transport sets it before the first command, and puts it.
 * @agreed_depth: the depth that the transport's own handshake has settled, or 0. Connect must not
 *	exceed it.
 * @agreed_qid: the queue id that Connect must give, if @agreed_depth is set
 * @admitted: the host has connected and, if it must, authenticated. Until then the connection has
 *	one request. It stays set after the connection has closed.
 * @no_sq_flow: the host has disabled submission queue flow control (Base 2.1, 3.3.2.5)
 * @handed_over: the connection has been saved, so ``close`` must not let its host notice
 */
struct nvf_conn {
	struct blkfast_source source;
	struct nvf_limits limits;
	struct blkfast_cache cache;
	struct key *psk;
	u16 agreed_depth;
	u16 agreed_qid;
	bool admitted;
	bool no_sq_flow;
	bool handed_over;

	/* private: filled by nvf_req_received(), and emptied by the core. */
	struct blkfast_fifo received;
};

/**
 * struct nvf_transport - one way for hosts to reach the target
 * @owner: the module, which is pinned while it has a listener or a connection
 * @name: as in addr_trtype
 * @trtype: NVMF_TRTYPE_*
 * @req_size: the size of the transport's structure for a command
 * @byte_stream: the transport cannot read past a capsule until its data has a buffer
 * @default_limits: the limits of a port whose parameters are automatic
 * @max_limits: what a port's parameters can raise the limits to
 * @listen: start accepting connections for a port. It may sleep, and returns a listener, or an
 *	ERR_PTR() and the reason. No two calls of this and @unlisten overlap.
 * @unlisten: stop accepting. It may sleep, and no nvf_conn_start() for the port may follow.
 * @open: start watching the connection
 * @footprint: return roughly how many bytes the transport keeps for an admitted connection,
 *	besides its requests. Any task may call it.
 * @alloc_resources: optional; allocate what only an admitted connection gets. It runs on a worker
 *	while the poller may be closing the connection, so the poller must not use the resources
 *	until &nvf_conn.admitted is set.
 * @free_resources: optional; free as much of that as was allocated, on a worker
 * @peek: for a transport that calls blkfast_source_watch(); see &struct blkfast_source_ops
 * @arm: for a transport that calls blkfast_source_watch(); see &struct blkfast_source_ops
 * @receive: take what has arrived
 * @fetch: fill the request's buffer from the host, then call nvf_req_received() again
 * @put_vecs: for a transport that sets &nvf_req.vecs; free them and their memory, and clear that
 * @send_piece: optional; queue a piece of a read for sending, and call nvf_req_next_piece() once
 *	it is sent. A transport that has this must honour &nvf_req.offset, here and in @fetch.
 * @respond: queue the request's data, if any, and its completion for sending
 * @send: send what is queued
 * @send_mode: optional; return how the connection sends data now. Any task may call it.
 * @close: disconnect, stop waking the source, and release every request that the transport holds.
 *	Work that must sleep finishes later, between nvf_conn_hold() and nvf_conn_unhold().
 * @destroy: free what the transport has for a connection that has drained, on a worker. The core
 *	then frees the connection.
 * @between_pdus: optional, and the next two come with it; whether no PDU has been read in part
 * @save: describe such a connection, which has nothing to send, in %NVF_STREAM_STATE_SIZE zeroed
 *	bytes. Return a reference to the file that keeps it open.
 * @restore: make a connection, which is not started, of what @save gave. It may sleep, takes its
 *	own reference to the file, and sets the hint that nvf_conn_start() takes. It returns an
 *	ERR_PTR() on failure.
 * @silent_ms: with @restore; the time since data last arrived, whether or not it has been read
 */
struct nvf_transport {
	struct module *owner;
	const char *name;
	u8 trtype;
	size_t req_size;
	bool byte_stream;
	struct nvf_limits default_limits;
	struct nvf_limits max_limits;
	void *(*listen)(struct nvf_port *port, const struct nvf_address *address, const char **why);
	void (*unlisten)(void *listener);
	void (*open)(struct nvf_conn *conn);
	size_t (*footprint)(const struct nvf_limits *limits, bool io, u16 depth);
	int (*alloc_resources)(struct nvf_conn *conn);
	void (*free_resources)(struct nvf_conn *conn);
	bool (*peek)(struct nvf_conn *conn);
	bool (*arm)(struct nvf_conn *conn);
	void (*receive)(struct nvf_conn *conn);
	void (*fetch)(struct nvf_conn *conn, struct nvf_req *req);
	void (*put_vecs)(struct nvf_conn *conn, struct nvf_req *req);
	void (*send_piece)(struct nvf_conn *conn, struct nvf_req *req);
	void (*respond)(struct nvf_conn *conn, struct nvf_req *req);
	void (*send)(struct nvf_conn *conn);
	enum blkfast_send_mode (*send_mode)(struct nvf_conn *conn);
	void (*close)(struct nvf_conn *conn);
	void (*destroy)(struct nvf_conn *conn);
	bool (*between_pdus)(struct nvf_conn *conn);
	struct file *(*save)(struct nvf_conn *conn, void *state);
	struct nvf_conn *(*restore)(void *listener, struct file *file, const void *state,
				    int *cpu_hint);
	u32 (*silent_ms)(struct nvf_conn *conn);
};

/**
 * nvf_transport_register() - let ports use a transport
 * @transport: the transport
 *
 * Context: sleeps.
 * Return: 0, or -EINVAL if its type is unknown or taken.
 */
int nvf_transport_register(const struct nvf_transport *transport);

/**
 * nvf_transport_unregister() - undo nvf_transport_register(), when the module is unloaded
 * @transport: the transport
 *
 * Context: sleeps.
 */
void nvf_transport_unregister(const struct nvf_transport *transport);

/**
 * nvf_address_parse() - turn a port's IP address and service id into a socket address
 * @address: the port's attributes
 * @addr: the result
 * @why: on failure, the reason
 *
 * Context: any task. An IPv6 scope is looked up in its network namespace.
 * Return: 0 or -EINVAL.
 */
int nvf_address_parse(const struct nvf_address *address, struct sockaddr_storage *addr,
		      const char **why);

/**
 * nvf_address_is_wildcard() - test for the IPv4 or IPv6 wildcard address
 * @addr: an IPv4 or IPv6 address
 *
 * Context: any.
 * Return: whether it stands for all of the machine's addresses.
 */
bool nvf_address_is_wildcard(const struct sockaddr_storage *addr);

/**
 * nvf_port_limits() - get a port's limits
 * @port: the port, between the call of ``listen`` and the return of ``unlisten``
 *
 * Context: any.
 * Return: the limits, which do not change during that time.
 */
const struct nvf_limits *nvf_port_limits(const struct nvf_port *port);

/**
 * nvf_port_refuse() - report a connection that was refused before nvf_conn_start() succeeded
 * @port: the port
 * @peer: the host's address
 * @reason: for the kernel's log and for the event
 *
 * Context: sleeps.
 */
void nvf_port_refuse(struct nvf_port *port, const struct sockaddr_storage *peer,
		     const char *reason);

/**
 * nvf_psk_is_transient() - find out whether a TLS key is replaced while its connections go on
 * @psk: a key that a Connect has accepted
 *
 * Context: any.
 * Return: true if it has expired, or was generated by secure concatenation.
 */
bool nvf_psk_is_transient(struct key *psk);

/**
 * nvf_conn_alloc() - allocate a transport's structure for a connection
 * @size: the size of that structure, which starts with a &struct nvf_conn
 * @peer: the host's address
 * @local: the address at which the host has reached a wildcard port, or else NULL
 *
 * Context: sleeps.
 * Return: the zeroed structure, or NULL.
 */
void *nvf_conn_alloc(size_t size, const struct sockaddr_storage *peer,
		     const struct sockaddr_storage *local);

/**
 * nvf_conn_free() - free a connection that was not started
 * @conn: from nvf_conn_alloc()
 *
 * Context: any.
 */
void nvf_conn_free(struct nvf_conn *conn);

/**
 * nvf_conn_start() - hand a new connection to a poller
 * @conn: the connection. On success it belongs to the poller, which may close it at once.
 * @port: the port whose listener accepted it
 * @cpu_hint: the CPU on which its packets arrive, or -1
 * @why: on failure, the reason, for nvf_port_refuse()
 *
 * Context: sleeps.
 * Return: 0 or a negative errno.
 */
int nvf_conn_start(struct nvf_conn *conn, struct nvf_port *port, int cpu_hint, const char **why);

/**
 * nvf_conn_stop() - have the poller close a connection
 * @conn: the connection
 * @reason: a static string for the kernel's log. The first reason given is kept.
 */
void nvf_conn_stop(struct nvf_conn *conn, const char *reason);

/**
 * nvf_conn_peer_closed() - stop a connection that the host has closed or reset
 * @conn: the connection
 */
void nvf_conn_peer_closed(struct nvf_conn *conn);

/**
 * nvf_conn_retry() - have ``receive`` called again in 10 ms, or when a request is released
 * @conn: a connection that lacks a resource whose return wakes nobody, such as memory
 */
void nvf_conn_retry(struct nvf_conn *conn);

/**
 * nvf_conn_awaits_release() - find out whether releasing sent requests is urgent
 * @conn: the connection
 *
 * Return: whether a command waits for a buffer, or a request holds the poller's reserve buffer.
 */
bool nvf_conn_awaits_release(const struct nvf_conn *conn);

/**
 * nvf_conn_set_in_handshake() - say whether a user space process is working for a connection
 * @conn: a connection that has not been admitted
 * @in_handshake: if true, it counts as several against the limits on such connections
 */
void nvf_conn_set_in_handshake(struct nvf_conn *conn, bool in_handshake);

/**
 * nvf_conn_hold() - from ``close``, keep a connection from being freed
 * @conn: the connection
 */
void nvf_conn_hold(struct nvf_conn *conn);

/**
 * nvf_conn_unhold() - undo nvf_conn_hold()
 * @conn: the connection
 */
void nvf_conn_unhold(struct nvf_conn *conn);

/**
 * nvf_conn_req() - look up a request by its tag
 * @conn: the connection
 * @tag: any number, which may come from the host
 *
 * Return: the request, which may be free, or NULL if the tag is out of range.
 */
struct nvf_req *nvf_conn_req(const struct nvf_conn *conn, unsigned int tag);

/**
 * nvf_conn_max_in_capsule() - get the most in-capsule data that a TCP command may have now
 * @conn: the connection
 *
 * Return: bytes.
 */
static inline u32 nvf_conn_max_in_capsule(const struct nvf_conn *conn)
{
	return max_t(u32, conn->admitted ? conn->limits.inline_size : 0, NVF_MIN_IN_CAPSULE);
}

/**
 * nvf_req_alloc() - take a free request for a command that has arrived
 * @conn: the connection
 *
 * Return: the request, or NULL if the host has as many commands outstanding as the queue holds.
 */
struct nvf_req *nvf_req_alloc(struct nvf_conn *conn);

/**
 * nvf_req_get_capsule_buffer() - get a buffer for in-capsule data on a byte stream
 * @req: a request whose length is set
 *
 * Return: true if &nvf_req.buf is set. Otherwise ``receive`` is called when it is worth retrying.
 */
bool nvf_req_get_capsule_buffer(struct nvf_req *req);

/**
 * nvf_req_received() - give a request to the core, which starts it when ``receive`` has returned
 * @conn: the connection
 * @req: a new command, or one whose data has been fetched
 */
static inline void nvf_req_received(struct nvf_conn *conn, struct nvf_req *req)
{
	blkfast_fifo_push(&conn->received, &req->link);
}

/**
 * nvf_req_next_piece() - give a split command back to the core, which goes on or completes it
 * @req: a request whose current piece has been transferred
 */
void nvf_req_next_piece(struct nvf_req *req);

/**
 * nvf_req_release() - free a request and its buffer
 * @req: a request that is on no list that is still in use
 */
void nvf_req_release(struct nvf_req *req);

/**
 * nvf_req_release_list() - release all the requests on a list, and empty it
 * @requests: linked by &nvf_req.node
 */
void nvf_req_release_list(struct list_head *requests);

/**
 * nvf_req_release_fifo() - release all the requests in a FIFO, and empty it
 * @requests: linked by &nvf_req.link
 */
void nvf_req_release_fifo(struct blkfast_fifo *requests);

/**
 * nvf_req_of() - get the request of a FIFO's entry
 * @link: &nvf_req.link
 *
 * Return: the request.
 */
static inline struct nvf_req *nvf_req_of(struct llist_node *link)
{
	return container_of(link, struct nvf_req, link);
}

/**
 * nvf_req_at_last_piece() - test whether a split command's current piece is its last
 * @req: a split command
 *
 * Return: true if no data follows this piece.
 */
static inline bool nvf_req_at_last_piece(const struct nvf_req *req)
{
	return req->offset + req->len == req->total;
}

/**
 * nvf_req_reply_len() - get how much of a request's buffer goes to the host
 * @req: the request
 *
 * Return: bytes; 0 for a write or a command that has failed.
 */
static inline u32 nvf_req_reply_len(struct nvf_req *req)
{
	return req->status || nvme_is_write(&req->cmd) ? 0 : req->len;
}

#endif
