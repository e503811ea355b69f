/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _NVF_TCP_H
#define _NVF_TCP_H

#include <linux/net.h>
#include <linux/skbuff.h>
#include <linux/socket.h>
#include <nvmet-fast/transport.h>

#include "parser.h"

/* Enough for 64 small reads at two vectors each, since a response and a header share one. */
#define NVF_TCP_BATCH_VECS	130
/* One pass sends this much, so that large reads do not hold up the poller's other sources. */
#define NVF_TCP_SEND_BUDGET	SZ_256K

/* A smaller write is copied for less than it costs to keep its packets. */
#define NVF_TCP_MIN_KEPT_WRITE	SZ_32K
/* The most memory that one connection's commands keep in packets. */
#define NVF_TCP_MAX_KEPT_BYTES	SZ_16M

enum nvf_tcp_cmd_state {
	NVF_TCP_CMD_OTHER,
	NVF_TCP_CMD_SEND_R2T,
	NVF_TCP_CMD_SEND_PIECE,		/* data without a response */
	NVF_TCP_CMD_AWAIT_DATA,		/* the only state in which H2CData is taken */
};

struct nvf_tcp_cmd {
	struct nvf_req req;
	u8 state;
	u32 moved;			/* data received, or put in a batch */
	u32 batch_end;			/* the offset in the batch after its last byte */
};

struct nvf_tcp_rx {
	struct nvf_tcp_parser parser;
	struct nvf_tcp_cmd *capsule;	/* its in-capsule data is being read */
	struct nvf_tcp_cmd *solicited;	/* its H2CData is being read; still on @awaiting */
	bool may_keep;			/* that H2CData may stay in its packets */
	struct sk_buff *skb;		/* the packet that is being read */
	const struct nvf_req *skb_for;	/* the last request that wanted to keep it, or NULL */
	bool skb_kept;			/* whether that request has it */
	u32 kept_bytes;
	struct list_head awaiting;
	int budget;
	bool stalled;			/* the parsed command lacks a request or a buffer */
	bool ack_deferred;		/* until this pass has sent its responses */
	bool icresp_due;
	bool malformed;			/* a termination request is due */
};

/* One batch is sent to its end before the next is built. */
struct nvf_tcp_tx {
	struct blkfast_fifo waiting;
	u32 nr_batched;			/* how many of @waiting end in the batch */
	u32 batch_len;
	struct blkfast_buf *page;	/* PDU headers, appended until it is full */
	u32 page_used;
	u32 data_alignment;
	bool short_of_memory;		/* do not send again before @resume_at */
	unsigned long resume_at;
	struct ubuf_info *zerocopy;
	u32 splices_left;		/* before MSG_ZEROCOPY may be tried again */
	unsigned long splice_until;	/* likewise; 0 while it is in use */
	struct msghdr msg;
	union {
		struct bio_vec vecs[NVF_TCP_BATCH_VECS];	/* to be sent by reference */
		struct kvec kvecs[NVF_TCP_BATCH_VECS];		/* to be copied */
	};
};

/* When this is 0, the calls into tls.c are compiled out. */
#define NVF_TCP_TLS	(IS_ENABLED(CONFIG_NET_HANDSHAKE) && IS_ENABLED(CONFIG_NVME_KEYRING))

enum nvf_tcp_tls_stage {
	NVF_TCP_TLS_DONE,		/* established: in plain text unless there is a PSK */
	NVF_TCP_TLS_UNDECIDED,
	NVF_TCP_TLS_HANDSHAKE,		/* tlshd has the socket */
};

struct nvf_tcp_tls {
	u8 stage;
	bool required;
	bool answered;			/* tlshd has set @failure or the connection's PSK */
	const char *failure;
	struct completion done;
};

struct nvf_tcp_queue {
	struct nvf_conn conn;
	struct socket *sock;
	struct wait_queue_entry wait;
	struct nvf_tcp_rx rx;
	struct nvf_tcp_tx tx;
	struct nvf_tcp_tls tls;
};

/* What a listener's connections have in common. */
struct nvf_tcp_service {
	struct nvf_port *port;
	bool wildcard;
	bool tls;
	bool tls_required;
};

static inline struct nvf_tcp_queue *to_tcp_queue(struct nvf_conn *conn)
{
	return container_of(conn, struct nvf_tcp_queue, conn);
}

static inline struct nvf_tcp_cmd *to_tcp_cmd(struct nvf_req *req)
{
	return container_of(req, struct nvf_tcp_cmd, req);
}

/* listener.c */
void *nvf_tcp_listen(struct nvf_port *port, const struct nvf_address *address, const char **why);
void nvf_tcp_unlisten(void *listener);
const struct nvf_tcp_service *nvf_tcp_service_for(void *listener, const struct sock *sk);

/* connection.c */
struct nvf_tcp_queue *nvf_tcp_queue_alloc(struct socket *sock,
					  const struct nvf_tcp_service *service);
void nvf_tcp_start(struct socket *sock, const struct nvf_tcp_service *service);
void nvf_tcp_open(struct nvf_conn *conn);
void nvf_tcp_close(struct nvf_conn *conn);
void nvf_tcp_destroy(struct nvf_conn *conn);

/* handover.c */
bool nvf_tcp_between_pdus(struct nvf_conn *conn);
struct file *nvf_tcp_save(struct nvf_conn *conn, void *state);
struct nvf_conn *nvf_tcp_restore(void *listener, struct file *file, const void *state,
				 int *cpu_hint);
u32 nvf_tcp_silent_ms(struct nvf_conn *conn);

/* receive.c */
void nvf_tcp_receive(struct nvf_conn *conn);

/* fragments.c */
bool nvf_tcp_keep_fragment(struct nvf_tcp_queue *tq, u32 offset, const u8 *data, u32 len);
unsigned int nvf_tcp_keep_more(struct nvf_tcp_queue *tq, const skb_frag_t *first, unsigned int nr,
			       u32 *bytes_left);
void nvf_tcp_end_fragments(struct nvf_req *req);
void nvf_tcp_put_fragments(struct nvf_conn *conn, struct nvf_req *req);

/* batch.c */
bool nvf_tcp_build_batch(struct nvf_tcp_queue *tq);

/* send.c */
void nvf_tcp_fetch(struct nvf_conn *conn, struct nvf_req *req);
void nvf_tcp_send_piece(struct nvf_conn *conn, struct nvf_req *req);
void nvf_tcp_respond(struct nvf_conn *conn, struct nvf_req *req);
void nvf_tcp_send(struct nvf_conn *conn);
enum blkfast_send_mode nvf_tcp_send_mode(struct nvf_conn *conn);
void nvf_tcp_send_icresp(struct nvf_tcp_queue *tq);
void nvf_tcp_send_termination(struct nvf_tcp_queue *tq);

/* tls.c */
bool nvf_tcp_tls_advance(struct nvf_tcp_queue *tq);
void nvf_tcp_tls_read_failed(struct nvf_tcp_queue *tq, int error);
void nvf_tcp_tls_close(struct nvf_tcp_queue *tq);
void nvf_tcp_tls_free(struct nvf_tcp_queue *tq);
int nvf_tcp_tls_restore(struct nvf_tcp_queue *tq, s32 serial, bool may_be_gone);

#endif
