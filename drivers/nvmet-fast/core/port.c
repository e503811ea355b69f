// SPDX-License-Identifier: GPL-2.0
/* Transports, and the ports that listen through them. */
#include <blkfast/wait.h>
#include <linux/kmod.h>
#include <linux/nsproxy.h>
#include <linux/slab.h>

#include "aen.h"
#include "ctrl.h"
#include "revoke.h"

#define MIN_DEPTH		16
#define MDTS_UNIT_SHIFT		12
/* How long closing a port waits for its queues to be freed. The wait for writes has no limit. */
#define QUEUE_FREE_TIMEOUT	(5 * HZ)

struct queues_wait {
	struct blkfast_wait wait;
	struct nvf_port *port;		/* with a reference */
	unsigned long deadline;
};

LIST_HEAD(nvf_listening_ports);
static const struct nvf_transport *transports[NVMF_TRTYPE_TCP + 1];

int nvf_transport_register(const struct nvf_transport *transport)
{
	guard(mutex)(&nvf_config_lock);
	if (transport->trtype >= ARRAY_SIZE(transports) || transports[transport->trtype])
		return -EINVAL;
	transports[transport->trtype] = transport;
	return 0;
}
EXPORT_SYMBOL_GPL(nvf_transport_register);

void nvf_transport_unregister(const struct nvf_transport *transport)
{
	guard(mutex)(&nvf_config_lock);
	transports[transport->trtype] = NULL;
}
EXPORT_SYMBOL_GPL(nvf_transport_unregister);

static struct nvf_limits resolve_limits(const struct nvf_port *port)
{
	const struct nvf_limits *max = &port->transport->max_limits;
	struct nvf_limits limits = port->transport->default_limits;

	/* Capsule sizes are advertised in units of 16 bytes. */
	if (port->inline_data_size >= 0)
		limits.inline_size = min_t(u32, round_down(port->inline_data_size, 16),
					   max->inline_size);
	if (port->mdts > 0 && port->mdts <= ilog2(max->max_transfer) - MDTS_UNIT_SHIFT)
		limits.max_transfer = BIT(port->mdts + MDTS_UNIT_SHIFT);
	if (port->max_queue_size >= 0)
		limits.max_depth = clamp_t(int, port->max_queue_size, MIN_DEPTH, max->max_depth);
	return limits;
}

const struct nvf_limits *nvf_port_limits(const struct nvf_port *port)
{
	return &port->limits;
}
EXPORT_SYMBOL_GPL(nvf_port_limits);

/* Report on a subsystem or, without @subsysnqn, on the port. */
void nvf_port_event(const struct nvf_port *port, const char *peer, enum blkfast_event_type type,
		    const char *subsysnqn, const char *hostnqn, const char *reason)
{
	char object[sizeof("subsystems/") + NVMF_NQN_SIZE];

	if (subsysnqn)
		snprintf(object, sizeof(object), "subsystems/%s", subsysnqn);
	else
		snprintf(object, sizeof(object), "ports/%u", port->endpoint.portid);
	blkfast_peer_event(type, object, hostnqn, peer, reason);
}

void nvf_port_refuse(struct nvf_port *port, const struct sockaddr_storage *peer, const char *reason)
{
	char text[sizeof_field(struct nvf_queue, peer)];

	snprintf(text, sizeof(text), "%pISpc", peer);
	nvf_port_event(port, text, BLKFAST_EVENT_REFUSAL, NULL, NULL, reason);
}
EXPORT_SYMBOL_GPL(nvf_port_refuse);

static int port_listen(struct nvf_port *port)
{
	const struct nvf_address *address = &port->endpoint.address;
	struct config_item *item = nvf_port_item(port);
	const struct nvf_transport *transport = NULL;
	const char *why = "out of memory";
	struct sockaddr_storage addr;
	void *listener;

	if (address->trtype == NVF_UNSET)
		return blkfast_refuse(item, -EINVAL, "addr_trtype is not set");
	if (address->trtype == NVMF_TRTYPE_FC)
		return blkfast_refuse(item, -EINVAL, "Fibre Channel is not supported");
	if (address->trtype == NVMF_TRTYPE_LOOP)
		return blkfast_refuse(item, -EINVAL, "the loop transport is not supported");
	if (address->treq_invalid || address->tsas_invalid)
		return blkfast_refuse(item, -EINVAL, "the last write to %s was refused",
				      address->treq_invalid ? "addr_treq" : "addr_tsas");
	if (address->tls && address->trtype != NVMF_TRTYPE_TCP)
		return blkfast_refuse(item, -EOPNOTSUPP, "it asks for TLS, which only TCP has");
	if (!address->tls && address->treq == NVMF_TREQ_REQUIRED)
		return blkfast_refuse(item, -EOPNOTSUPP,
				      "addr_treq requires TLS, and addr_tsas is not tls1.3");
	if (address->trtype < ARRAY_SIZE(transports))
		transport = transports[address->trtype];
	if (!transport || !try_module_get(transport->owner))
		return blkfast_refuse(item, -EINVAL, "no module provides its addr_trtype");

	/* Connections read the transport and the limits as soon as the listener exists. */
	port->transport = transport;
	port->limits = resolve_limits(port);
	listener = transport->listen(port, address, &why);
	if (IS_ERR(listener)) {
		module_put(transport->owner);
		return blkfast_refuse(item, PTR_ERR(listener), "%s", why);
	}
	port->listener = listener;
	port->net = current->nsproxy->net_ns;
	list_add_tail(&port->listening_node, &nvf_listening_ports);
	port->wildcard = !nvf_address_parse(address, &addr, &why) && nvf_address_is_wildcard(&addr);
	port->endpoint.enabled = true;
	return 0;
}

static bool queues_freed(struct blkfast_wait *wait)
{
	struct queues_wait *qw = container_of(wait, struct queues_wait, wait);

	return !atomic_read(&qw->port->nr_queues) || time_after(jiffies, qw->deadline);
}

static void queues_wait_release(struct blkfast_wait *wait)
{
	struct queues_wait *qw = container_of(wait, struct queues_wait, wait);

	config_item_put(nvf_port_item(qw->port));
	kfree(qw);
}

static const struct blkfast_wait_ops queues_wait_ops = {
	.owner		= THIS_MODULE,
	.done		= queues_freed,
	.release	= queues_wait_release,
};

/* Queues pin the transport's module, and the caller may want to unload it next. */
static void await_queues(struct nvf_port *port, struct list_head *waits)
{
	struct queues_wait *qw = kmalloc(sizeof(*qw), GFP_KERNEL | __GFP_NOFAIL);

	config_item_get(nvf_port_item(port));
	qw->port = port;
	qw->deadline = jiffies + QUEUE_FREE_TIMEOUT;
	blkfast_wait_add(waits, &qw->wait, &queues_wait_ops);
}

static void port_unlisten(struct nvf_port *port, struct list_head *waits)
{
	struct nvf_ctrl_match match = { .port = port };
	struct nvf_queue *queue;

	port->transport->unlisten(port->listener);
	list_del(&port->listening_node);
	port->endpoint.enabled = false;
	nvf_revoke(&nvf_discovery, &match, "the port was closed", waits);
	scoped_guard(spinlock, &port->queues_lock)
		list_for_each_entry(queue, &port->queues, port_node)
			blkfast_source_stop(&queue->conn.source);
	module_put(port->transport->owner);
	await_queues(port, waits);
}

struct nvf_link *nvf_port_find_link(const struct nvf_port *port, const struct nvf_subsys *subsys)
{
	struct nvf_link *link;

	lockdep_assert_held(&nvf_config_lock);
	list_for_each_entry(link, &subsys->links, subsys_node)
		if (link->port == port)
			return link;
	return NULL;
}

/* The transport's module takes nvf_config_lock to register, so this must come before the lock. */
static void load_transport(const struct nvf_port *port)
{
	u8 trtype = READ_ONCE(port->endpoint.address.trtype);

	if (trtype < ARRAY_SIZE(transports) && !READ_ONCE(transports[trtype]))
		request_module("nvmet-fast-transport-%u", trtype);
}

int nvf_port_link(struct nvf_port *port, struct nvf_subsys *subsys)
{
	struct nvf_link *link __free(kfree) = kzalloc(sizeof(*link), GFP_KERNEL);
	int ret;

	if (!link)
		return -ENOMEM;
	load_transport(port);
	guard(mutex)(&nvf_config_lock);
	if (nvf_port_find_link(port, subsys))
		return blkfast_refuse(nvf_port_item(port), -EEXIST, "it already serves %s",
				      subsys->nqn);
	if (!port->endpoint.enabled) {
		ret = port_listen(port);
		if (ret)
			return ret;
	}
	link->port = port;
	link->subsys = subsys;
	list_add_tail(&link->port_node, &port->links);
	list_add_tail(&no_free_ptr(link)->subsys_node, &subsys->links);
	nvf_aen_discovery_changed(port);
	return 0;
}

void nvf_port_unlink(struct nvf_port *port, struct nvf_subsys *subsys)
{
	struct nvf_ctrl_match match = { .port = port };
	BLKFAST_DEFINE_WAITS(waits);
	struct nvf_link *link;

	guard(mutex)(&nvf_config_lock);
	link = nvf_port_find_link(port, subsys);
	list_del(&link->port_node);
	list_del(&link->subsys_node);
	kfree(link);
	nvf_revoke(subsys, &match, "the subsystem was taken off the port", &waits);
	nvf_aen_discovery_changed(port);
	if (list_empty(&port->links) && !port->serve_discovery)
		port_unlisten(port, &waits);
}

int nvf_port_serve_discovery(struct nvf_port *port, bool serve)
{
	BLKFAST_DEFINE_WAITS(waits);
	int ret;

	if (serve)
		load_transport(port);
	guard(mutex)(&nvf_config_lock);
	if (serve == port->serve_discovery)
		return 0;
	if (!port->endpoint.enabled) {
		ret = port_listen(port);
		if (ret)
			return ret;
	}
	port->serve_discovery = serve;
	nvf_aen_discovery_changed(port);
	if (!serve && list_empty(&port->links))
		port_unlisten(port, &waits);
	return 0;
}
