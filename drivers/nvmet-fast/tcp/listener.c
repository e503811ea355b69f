// SPDX-License-Identifier: GPL-2.0
/* Listening sockets. */
#include <compat/net.h>
#include <linux/slab.h>
#include <net/tcp.h>

#include "tcp.h"

#define ACCEPT_RETRY_DELAY	(HZ / 10)

struct listener {
	struct socket *sock;
	struct nvf_tcp_service service;
	struct wait_queue_entry wait;
	struct delayed_work accept_work;
	struct list_head node;
	bool left_ipv4;			/* it is on ::, and a listener on 0.0.0.0 has its port */
};

/* The core calls ->listen and ->unlisten under one lock, which therefore covers this. */
static LIST_HEAD(listeners);

static void accept_all(struct work_struct *work)
{
	struct listener *listener = container_of(work, struct listener, accept_work.work);
	struct socket *sock;
	int ret;

	/* The loop is bounded so that a flood cannot hold up nvf_tcp_unlisten(). */
	for (int i = 0; i < 64; i++) {
		ret = kernel_accept(listener->sock, &sock, O_NONBLOCK);
		if (ret)
			break;
		nvf_tcp_start(sock, &listener->service);
	}
	if (ret != -EAGAIN)
		queue_delayed_work(system_long_wq, &listener->accept_work,
				   ret ? ACCEPT_RETRY_DELAY : 0);
}

static int listener_wake(struct wait_queue_entry *wait, unsigned int mode, int sync, void *key)
{
	struct listener *listener = container_of(wait, struct listener, wait);

	queue_delayed_work(system_long_wq, &listener->accept_work, 0);
	return 0;
}

/* Our listener on the other family's wildcard address with the same port, or NULL. */
static struct listener *find_sibling(const struct net *net, int family, u16 port)
{
	struct listener *other;

	list_for_each_entry(other, &listeners, node) {
		const struct sock *sk = other->sock->sk;

		if (other->service.wildcard && sk->sk_family != family &&
		    inet_sk(sk)->inet_num == port && net_eq(sock_net(sk), net))
			return other;
	}
	return NULL;
}

/* A socket on :: takes IPv4 too, and would keep one on 0.0.0.0 from binding. */
static void leave_ipv4(struct listener *listener, bool leave)
{
	struct sock *sk = listener->sock->sk;

	/* With net.ipv6.bindv6only, the socket never had IPv4. */
	if (sk->sk_family != AF_INET6 || (leave ? ipv6_only_sock(sk) : !listener->left_ipv4))
		return;
	lock_sock(sk);
	sk->sk_ipv6only = leave;
	release_sock(sk);
	listener->left_ipv4 = leave;
}

static int bind_beside_sibling(struct listener *listener, struct sockaddr_storage *addr)
{
	u16 port = ntohs(addr->ss_family == AF_INET ? ((struct sockaddr_in *)addr)->sin_port :
						      ((struct sockaddr_in6 *)addr)->sin6_port);
	struct listener *sibling = NULL;
	bool had_left;
	int ret;

	if (listener->service.wildcard)
		sibling = find_sibling(sock_net(listener->sock->sk), addr->ss_family, port);
	had_left = sibling && sibling->left_ipv4;
	if (sibling) {
		leave_ipv4(sibling, true);
		leave_ipv4(listener, true);
	}
	ret = compat_kernel_bind(listener->sock, addr) ?: kernel_listen(listener->sock, SOMAXCONN);
	if (ret && sibling && !had_left)
		leave_ipv4(sibling, false);
	return ret;
}

static int open_socket(struct listener *listener, struct sockaddr_storage *addr, const char **why)
{
	struct socket *sock;
	int ret;

	/* Unlike a kernel socket, this and its children pin the caller's network namespace. */
	ret = sock_create(addr->ss_family, SOCK_STREAM, IPPROTO_TCP, &sock);
	if (ret) {
		*why = "no socket can be made";
		return ret;
	}
	listener->sock = sock;
	sock_set_reuseaddr(sock->sk);
	/* With FREEBIND, the port serves as soon as its address appears. */
	inet_set_bit(FREEBIND, sock->sk);
	ret = bind_beside_sibling(listener, addr);
	if (ret) {
		*why = ret == -EADDRINUSE ? "something else listens on its address and service id" :
					    "its address cannot be bound";
		sock_release(sock);
	}
	return ret;
}

void *nvf_tcp_listen(struct nvf_port *port, const struct nvf_address *address, const char **why)
{
	struct listener *listener __free(kfree) = kzalloc(sizeof(*listener), GFP_KERNEL);
	struct sockaddr_storage addr = {};
	int ret;

	if (!listener)
		return ERR_PTR(-ENOMEM);
	if (address->tls && !NVF_TCP_TLS) {
		*why = "TLS needs a kernel with CONFIG_NET_HANDSHAKE and CONFIG_NVME_KEYRING";
		return ERR_PTR(-EOPNOTSUPP);
	}
	ret = nvf_address_parse(address, &addr, why);
	if (ret)
		return ERR_PTR(ret);
	listener->service = (struct nvf_tcp_service) {
		.port = port,
		.wildcard = nvf_address_is_wildcard(&addr),
		.tls = address->tls,
		.tls_required = address->treq != NVMF_TREQ_NOT_REQUIRED,
	};
	ret = open_socket(listener, &addr, why);
	if (ret)
		return ERR_PTR(ret);
	list_add(&listener->node, &listeners);
	INIT_DELAYED_WORK(&listener->accept_work, accept_all);
	init_waitqueue_func_entry(&listener->wait, listener_wake);
	add_wait_queue(sk_sleep(listener->sock->sk), &listener->wait);
	/* Hosts may have connected before the wait queue entry was added. */
	queue_delayed_work(system_long_wq, &listener->accept_work, 0);
	return no_free_ptr(listener);
}

void nvf_tcp_unlisten(void *data)
{
	struct listener *listener = data, *sibling = NULL;
	const struct sock *sk = listener->sock->sk;

	list_del(&listener->node);
	if (listener->service.wildcard)
		sibling = find_sibling(sock_net(sk), sk->sk_family, inet_sk(sk)->inet_num);
	remove_wait_queue(sk_sleep(listener->sock->sk), &listener->wait);
	disable_delayed_work_sync(&listener->accept_work);
	sock_release(listener->sock);
	if (sibling)
		leave_ipv4(sibling, false);
	kfree(listener);
}

/* The listener's service, if it could have accepted this socket; or NULL. */
const struct nvf_tcp_service *nvf_tcp_service_for(void *data, const struct sock *sk)
{
	struct listener *listener = data;
	const struct sock *ours = listener->sock->sk;

	if (!sk_is_tcp(sk) || !net_eq(sock_net(sk), sock_net(ours)) ||
	    inet_sk(sk)->inet_num != inet_sk(ours)->inet_num)
		return NULL;
	return &listener->service;
}
