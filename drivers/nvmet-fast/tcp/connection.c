// SPDX-License-Identifier: GPL-2.0
/* Setting up and tearing down a connection. */
#include <compat/tcp.h>
#include <linux/file.h>
#include <linux/moduleparam.h>
#include <net/inet_ecn.h>
#include <net/ip.h>
#include <net/ipv6.h>

#include "tcp.h"

static int so_priority;
module_param(so_priority, int, 0644);
MODULE_PARM_DESC(so_priority, "The socket priority of new connections (default 0)");

/* An IPv4 host on a dual-stack listener is shown by its IPv4 address. */
static int socket_address(struct socket *sock, struct sockaddr_storage *addr, bool peer)
{
	struct sockaddr_in6 *in6 = (struct sockaddr_in6 *)addr;
	int ret = sock->ops->getname(sock, (void *)addr, peer);

	if (ret < 0)
		return ret;
	if (peer && addr->ss_family == AF_INET6 && ipv6_addr_v4mapped(&in6->sin6_addr)) {
		struct sockaddr_in in = {
			.sin_family = AF_INET,
			.sin_port = in6->sin6_port,
			.sin_addr.s_addr = in6->sin6_addr.s6_addr32[3],
		};

		memcpy(addr, &in, sizeof(in));
	}
	return 0;
}

/* Replies carry the DSCP of the host's handshake, so that the network treats both ways alike. */
static void set_traffic_class(struct sock *sk)
{
	u8 tos = inet_sk(sk)->rcv_tos & ~INET_ECN_MASK;
	int priority = READ_ONCE(so_priority);

	if (tos)
		ip_sock_set_tos(sk, tos);
	/* This comes second, because setting the type of service sets a priority too. */
	if (priority > 0)
		sock_set_priority(sk, priority);
	if (!IS_ENABLED(CONFIG_IPV6) || sk->sk_family != AF_INET6)
		return;
	lock_sock(sk);
	tos = ip6_tclass(inet6_sk(sk)->rcv_flowinfo) & ~INET_ECN_MASK;
	if (tos)
		inet6_sk(sk)->tclass = tos | (inet6_sk(sk)->tclass & INET_ECN_MASK);
	release_sock(sk);
}

/*
 * Make a queue for a socket that has a file, and take a reference to that. Returns an ERR_PTR() on
 * failure, which is -ENOTCONN if the host has gone.
 */
struct nvf_tcp_queue *nvf_tcp_queue_alloc(struct socket *sock,
					  const struct nvf_tcp_service *service)
{
	struct sockaddr_storage peer, local;
	struct nvf_tcp_queue *tq;

	if (socket_address(sock, &peer, true) || socket_address(sock, &local, false))
		return ERR_PTR(-ENOTCONN);
	tq = nvf_conn_alloc(sizeof(*tq), &peer, service->wildcard ? &local : NULL);
	if (!tq)
		return ERR_PTR(-ENOMEM);
	get_file(sock->file);
	tq->sock = sock;
	INIT_LIST_HEAD(&tq->rx.awaiting);
	blkfast_fifo_init(&tq->tx.waiting);
	init_completion(&tq->tls.done);

	/* The poller must not wait for reclaim, nor share a page fragment between tenants. */
	sock->sk->sk_allocation = GFP_ATOMIC | __GFP_NOWARN;
	sock->sk->sk_use_task_frag = false;
	tcp_sock_set_nodelay(sock->sk);
	/* Data that is unsent when a queue has ended is of no use, and would hold its pages. */
	sock_no_linger(sock->sk);
	tq->tx.zerocopy = compat_tcp_zerocopy_alloc(sock->sk);
	return tq;
}

/* Returns why the host is refused, or NULL. */
static const char *start_queue(struct socket *sock, const struct nvf_tcp_service *service)
{
	struct nvf_tcp_queue *tq = nvf_tcp_queue_alloc(sock, service);
	const char *why;

	if (IS_ERR(tq))
		return PTR_ERR(tq) == -ENOTCONN ? NULL : "out of memory";
	tq->tls.stage = service->tls ? NVF_TCP_TLS_UNDECIDED : NVF_TCP_TLS_DONE;
	tq->tls.required = service->tls_required;
	set_traffic_class(sock->sk);
	if (!nvf_conn_start(&tq->conn, service->port, READ_ONCE(sock->sk->sk_incoming_cpu), &why))
		return NULL;
	nvf_tcp_destroy(&tq->conn);
	nvf_conn_free(&tq->conn);
	return why;
}

/* Make a queue of an accepted socket, or else release it. */
void nvf_tcp_start(struct socket *sock, const struct nvf_tcp_service *service)
{
	const char *why = "out of memory";
	struct sockaddr_storage peer;
	struct file *file;

	/* The host has gone already. */
	if (socket_address(sock, &peer, true)) {
		sock_release(sock);
		return;
	}
	/* tlshd and a reload need a file. sock_alloc_file() releases the socket if it fails. */
	file = sock_alloc_file(sock, 0, NULL);
	if (!IS_ERR(file)) {
		why = start_queue(sock, service);
		__fput_sync(file);
	}
	if (why)
		nvf_port_refuse(service->port, &peer, why);
}

/* The poller finds out whether there is data, room to send, an error or the end of the stream. */
static int socket_wake(struct wait_queue_entry *wait, unsigned int mode, int sync, void *key)
{
	blkfast_source_wake(&container_of(wait, struct nvf_tcp_queue, wait)->conn.source);
	return 0;
}

void nvf_tcp_open(struct nvf_conn *conn)
{
	struct nvf_tcp_queue *tq = to_tcp_queue(conn);

	/* add_small_data() needs headroom, which would waste too much with larger pages. */
	conn->cache.headroom = PAGE_SIZE == SZ_4K;
	init_waitqueue_func_entry(&tq->wait, socket_wake);
	add_wait_queue(sk_sleep(tq->sock->sk), &tq->wait);
}

static void disconnect(struct nvf_tcp_queue *tq)
{
	if (tq->rx.malformed)
		nvf_tcp_send_termination(tq);
	if (NVF_TCP_TLS)
		nvf_tcp_tls_close(tq);
	kernel_sock_shutdown(tq->sock, SHUT_RDWR);
}

void nvf_tcp_close(struct nvf_conn *conn)
{
	struct nvf_tcp_queue *tq = to_tcp_queue(conn);

	/* This takes the lock that socket_wake() runs under, so none is running afterwards. */
	remove_wait_queue(sk_sleep(tq->sock->sk), &tq->wait);
	if (!conn->handed_over)
		disconnect(tq);

	if (tq->rx.capsule)
		nvf_req_release(&tq->rx.capsule->req);
	nvf_req_release_list(&tq->rx.awaiting);
	nvf_req_release_fifo(&tq->tx.waiting);
	if (tq->tx.page)
		blkfast_cache_put(&conn->cache, tq->tx.page);
}

void nvf_tcp_destroy(struct nvf_conn *conn)
{
	struct nvf_tcp_queue *tq = to_tcp_queue(conn);

	if (NVF_TCP_TLS)
		nvf_tcp_tls_free(tq);
	compat_tcp_zerocopy_free(tq->sock->sk, tq->tx.zerocopy);
	/* The socket's unsent pages are freed only with it. */
	__fput_sync(tq->sock->file);
}
