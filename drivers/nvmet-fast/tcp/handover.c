// SPDX-License-Identifier: GPL-2.0
/*
 * A connection across a reload of the modules. The socket keeps the unread and the unacknowledged
 * bytes, and kTLS its session, so between two PDUs only what the ICReq has settled is left to save.
 */
#include <linux/file.h>
#include <linux/key.h>
#include <net/tcp.h>

#include "tcp.h"

#define MAX_DATA_ALIGNMENT	128

/* A change here needs a new NVF_HANDOVER_VERSION. */
struct saved_stream {
	s32 psk;			/* the key's serial number, or 0 without TLS */
	u8 outlasts_psk;
	u8 header_digest;
	u8 data_digest;
	u8 data_alignment;
};

static_assert(sizeof(struct saved_stream) <= NVF_STREAM_STATE_SIZE);

bool nvf_tcp_between_pdus(struct nvf_conn *conn)
{
	const struct nvf_tcp_rx *rx = &to_tcp_queue(conn)->rx;

	return rx->parser.stage == NVF_TCP_IN_COMMON_HEADER && !rx->parser.have && !rx->stalled;
}

struct file *nvf_tcp_save(struct nvf_conn *conn, void *state)
{
	struct nvf_tcp_queue *tq = to_tcp_queue(conn);
	const struct saved_stream saved = {
		.psk = key_serial(conn->psk),
		.outlasts_psk = conn->psk && nvf_psk_is_transient(conn->psk),
		.header_digest = !!tq->rx.parser.header_digest,
		.data_digest = !!tq->rx.parser.data_digest,
		.data_alignment = tq->tx.data_alignment,
	};

	memcpy(state, &saved, sizeof(saved));
	return get_file(tq->sock->file);
}

static bool suits(const struct saved_stream *saved, const struct sock *sk,
		  const struct nvf_tcp_service *service)
{
	if (!saved->data_alignment || saved->data_alignment > MAX_DATA_ALIGNMENT ||
	    !IS_ALIGNED(saved->data_alignment, sizeof(u32)))
		return false;
	if (!saved->psk != !inet_csk(sk)->icsk_ulp_ops)
		return false;
	return saved->psk ? service->tls : !(service->tls && service->tls_required);
}

struct nvf_conn *nvf_tcp_restore(void *listener, struct file *file, const void *state,
				 int *cpu_hint)
{
	struct socket *sock = sock_from_file(file);
	const struct nvf_tcp_service *service;
	struct saved_stream saved;
	struct nvf_tcp_queue *tq;
	int ret = 0;

	memcpy(&saved, state, sizeof(saved));
	service = sock ? nvf_tcp_service_for(listener, sock->sk) : NULL;
	if (!service || !suits(&saved, sock->sk, service))
		return ERR_PTR(-EINVAL);
	tq = nvf_tcp_queue_alloc(sock, service);
	if (IS_ERR(tq))
		return ERR_CAST(tq);
	*cpu_hint = READ_ONCE(sock->sk->sk_incoming_cpu);
	tq->rx.parser.initialized = true;
	tq->rx.parser.header_digest = saved.header_digest ? NVME_TCP_DIGEST_LENGTH : 0;
	tq->rx.parser.data_digest = saved.data_digest ? NVME_TCP_DIGEST_LENGTH : 0;
	tq->tx.data_alignment = saved.data_alignment;
	if (NVF_TCP_TLS && saved.psk)
		ret = nvf_tcp_tls_restore(tq, saved.psk, saved.outlasts_psk);
	if (!ret)
		return &tq->conn;
	nvf_tcp_destroy(&tq->conn);
	nvf_conn_free(&tq->conn);
	return ERR_PTR(ret);
}

u32 nvf_tcp_silent_ms(struct nvf_conn *conn)
{
	struct tcp_info info;

	tcp_get_info(to_tcp_queue(conn)->sock->sk, &info);
	return info.tcpi_last_data_recv;
}
