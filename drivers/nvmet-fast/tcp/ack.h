/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Reading more than a segment ends with a bare ACK, although a busy queue sends responses, which
 * would carry it, later in the same pass. So that ACK waits for the end of the pass. TCP's own
 * delayed-ACK timer is running all the while.
 */
#ifndef _NVF_TCP_ACK_H
#define _NVF_TCP_ACK_H

#include <net/tcp.h>

/* tcp_sock_set_quickack(): acknowledge now, and go back to delaying. */
#define QUICKACK_ONCE	2

static inline bool nvf_tcp_ack_due(const struct sock *sk)
{
	return inet_csk_ack_scheduled(sk) &&
	       tcp_sk(sk)->rcv_nxt - tcp_sk(sk)->rcv_wup > inet_csk(sk)->icsk_ack.rcv_mss;
}

/* With the socket locked: ->read_sock. Returns whether nvf_tcp_settle_ack() must follow. */
static inline bool nvf_tcp_read_without_ack(struct socket *sock, read_descriptor_t *desc,
					    sk_read_actor_t actor)
{
	struct sock *sk = sock->sk;
	bool due = nvf_tcp_ack_due(sk);

	if (due)
		inet_csk(sk)->icsk_ack.pending &= ~ICSK_ACK_SCHED;
	sock->ops->read_sock(sk, desc, actor);
	/* A window that has opened wide is still announced at once. */
	if (!due || tcp_sk(sk)->rcv_nxt == tcp_sk(sk)->rcv_wup)
		return false;
	inet_csk_schedule_ack(sk);
	return true;
}

/* Send the ACK unless something has carried it. */
static inline void nvf_tcp_settle_ack(struct sock *sk)
{
	/* TCP looks again under the lock. */
	if (data_race(nvf_tcp_ack_due(sk)))
		tcp_sock_set_quickack(sk, QUICKACK_ONCE);
}

#endif
