// SPDX-License-Identifier: GPL-2.0
/*
 * TLS (TCP 1.0, 3.6.1). A connection's first byte tells a ClientHello from an ICReq. tlshd does
 * the handshake on our socket and enables kTLS on it, after which we use it like any other. During
 * the handshake the limits and the deadline for connections that are not admitted apply.
 */
#include <keys/user-type.h>
#include <linux/key.h>
#include <linux/nvme-keyring.h>
#include <net/sock.h>
/* handshake.h needs sock.h before it. */
#include <net/handshake.h>
#include <net/tls_prot.h>

#include "tcp.h"

#define HANDSHAKE_TIMEOUT_MS	20000
/* The identity of a generated key, which no host has. */
#define STAND_IN_IDENTITY	"NVMe1G01 "

/* In tlshd's context. */
static void handshake_done(void *data, int status, key_serial_t peer)
{
	struct nvf_tcp_queue *tq = data;
	struct key *psk = status ? ERR_PTR(-ENOKEY) : nvme_tls_key_lookup(peer);

	if (!IS_ERR(psk))
		tq->conn.psk = psk;
	else if (!status)
		tq->tls.failure = "the TLS key was removed during the handshake";
	else if (abs(status) == ETIMEDOUT)
		tq->tls.failure = "the TLS handshake timed out";
	else
		tq->tls.failure = "the TLS handshake failed: probably an unknown or wrong key";
	/* Pairs with nvf_tcp_tls_advance(). */
	smp_store_release(&tq->tls.answered, true);
	/* Waking the socket is safe at any time, whereas the source may have been detached. */
	wake_up(sk_sleep(tq->sock->sk));
	complete(&tq->tls.done);
}

static void start_handshake(struct nvf_tcp_queue *tq)
{
	const struct tls_handshake_args args = {
		.ta_sock = tq->sock,
		.ta_done = handshake_done,
		.ta_data = tq,
		/* Given no name, tlshd fails for a host that has no reverse DNS. */
		.ta_peername = "NVMe host",
		.ta_timeout_ms = HANDSHAKE_TIMEOUT_MS,
		.ta_keyring = nvme_keyring_id(),
	};
	int ret = tls_server_hello_psk(&args, GFP_NOWAIT);

	if (!ret) {
		tq->tls.stage = NVF_TCP_TLS_HANDSHAKE;
		nvf_conn_set_in_handshake(&tq->conn, true);
		return;
	}
	if (ret == -EAGAIN || ret == -ENOMEM)
		nvf_conn_retry(&tq->conn);
	else if (ret == -ESRCH)
		nvf_conn_stop(&tq->conn, "tlshd is not running in the port's network namespace");
	else
		nvf_conn_stop(&tq->conn, "the TLS handshake could not be handed to tlshd");
}

static void look_at_first_byte(struct nvf_tcp_queue *tq)
{
	struct msghdr msg = {};
	u8 first;
	struct kvec vec = { &first, sizeof(first) };
	int ret = kernel_recvmsg(tq->sock, &msg, &vec, 1, sizeof(first), MSG_PEEK | MSG_DONTWAIT);

	if (ret == -EAGAIN)
		return;
	if (ret <= 0)
		nvf_conn_peer_closed(&tq->conn);
	else if (first == TLS_RECORD_TYPE_HANDSHAKE)
		start_handshake(tq);
	else if (tq->tls.required)
		nvf_conn_stop(&tq->conn, "the port requires TLS, and the host sent plain text");
	else
		tq->tls.stage = NVF_TCP_TLS_DONE;
}

/* Returns whether PDUs may be read now. */
bool nvf_tcp_tls_advance(struct nvf_tcp_queue *tq)
{
	if (tq->tls.stage == NVF_TCP_TLS_UNDECIDED)
		look_at_first_byte(tq);
	/* Pairs with handshake_done(). */
	if (tq->tls.stage == NVF_TCP_TLS_HANDSHAKE && smp_load_acquire(&tq->tls.answered)) {
		nvf_conn_set_in_handshake(&tq->conn, false);
		if (tq->tls.failure)
			nvf_conn_stop(&tq->conn, tq->tls.failure);
		else
			tq->tls.stage = NVF_TCP_TLS_DONE;
	}
	return tq->tls.stage == NVF_TCP_TLS_DONE;
}

/* Take the record that is not data, at which ->read_sock stops. */
static bool next_record_is_alert(struct socket *sock)
{
	union {
		struct cmsghdr header;
		u8 bytes[CMSG_SPACE(sizeof(u8))];
	} control = {};
	struct msghdr msg = { .msg_control = &control, .msg_controllen = sizeof(control) };
	u8 alert[2];
	struct kvec vec = { alert, sizeof(alert) };

	return kernel_recvmsg(sock, &msg, &vec, 1, sizeof(alert), MSG_DONTWAIT) > 0 &&
	       tls_get_record_type(sock->sk, &control.header) == TLS_RECORD_TYPE_ALERT;
}

void nvf_tcp_tls_read_failed(struct nvf_tcp_queue *tq, int error)
{
	if (error == -EBADMSG || error == -EMSGSIZE || error == -ENOMEM)
		nvf_conn_stop(&tq->conn, "a TLS record could not be decrypted");
	else if (error == -EINVAL && !next_record_is_alert(tq->sock))
		nvf_conn_stop(&tq->conn, "the host sent a TLS record other than data");
	else
		nvf_conn_peer_closed(&tq->conn);
}

/* On the poller, before the socket is shut down. */
void nvf_tcp_tls_close(struct nvf_tcp_queue *tq)
{
	if (tq->tls.stage == NVF_TCP_TLS_DONE && tq->conn.psk)
		tls_handshake_close(tq->sock);
}

/*
 * Give a restored connection its key. A generated key goes with the modules that made it, and an
 * expired one cannot be looked up. The session has its own secrets, so an empty key stands in.
 */
int nvf_tcp_tls_restore(struct nvf_tcp_queue *tq, s32 serial, bool may_be_gone)
{
	struct key *psk = nvme_tls_key_lookup(serial);

	if (IS_ERR(psk) && may_be_gone)
		psk = key_alloc(&key_type_user, STAND_IN_IDENTITY, GLOBAL_ROOT_UID, GLOBAL_ROOT_GID,
				current_cred(), 0, KEY_ALLOC_NOT_IN_QUOTA, NULL);
	if (IS_ERR(psk))
		return PTR_ERR(psk);
	tq->conn.psk = psk;
	complete(&tq->tls.done);
	return 0;
}

/* On a worker. Afterwards handshake_done() has run, or never will. */
void nvf_tcp_tls_free(struct nvf_tcp_queue *tq)
{
	if (tq->tls.stage == NVF_TCP_TLS_HANDSHAKE ? !tls_handshake_cancel(tq->sock->sk) :
						     !!tq->conn.psk)
		wait_for_completion(&tq->tls.done);
	key_put(tq->conn.psk);
}
