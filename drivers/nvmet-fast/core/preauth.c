// SPDX-License-Identifier: GPL-2.0
/*
 * The connections that have not been admitted yet, on all ports.
 *
 * If new connections were refused at a limit, whoever reached the limit first could keep every
 * host out. So a new connection evicts an older one. A real host is admitted within moments, and
 * is therefore seldom the oldest.
 */
#include <linux/rbtree.h>
#include <linux/slab.h>

#include "preauth.h"
#include "quota.h"

/*
 * A connection that is not open yet, or is being closed, is in transit and cannot be evicted. New
 * connections are refused only when this many are in transit.
 */
#define MAX_IN_TRANSIT		clamp_t(u64, nvf_quota(NVF_UNADMITTED_CONNECTIONS) / 4, 256, 4096)
#define MAX_IN_TRANSIT_PER_ADDRESS \
				clamp_t(u64, nvf_quota(NVF_UNADMITTED_PER_ADDRESS) / 8, 128, 1024)
/*
 * Linux opens all of a controller's connections before it sends any Connect, so in a flood from
 * many addresses the address with the most connections may be a real host's. Its connections are
 * evicted first only if it has more than the limit divided by this.
 */
#define FAIR_SHARE_DIVISOR	16
/* A tlshd process takes the memory of eight connections. Under a low limit it counts as fewer. */
#define HANDSHAKE_WEIGHT	clamp_t(u64, min(nvf_quota(NVF_UNADMITTED_PER_ADDRESS),		\
						 nvf_quota(NVF_UNADMITTED_CONNECTIONS)) / 32, 1, 8)

struct preauth_list {
	struct list_head open;		/* oldest first */
	unsigned int weight;		/* the sum of their weights */
	unsigned int nr_in_transit;
};

/* The connections from one address. */
struct nvf_preauth_addr {
	struct rb_node node;
	u64 prefix;
	struct preauth_list list;
	struct nvf_fairq auth_fairq;
};

/* Covers all_queues, addrs, largest and every nvf_queue.preauth. */
static DEFINE_SPINLOCK(preauth_lock);
static struct preauth_list all_queues = { .open = LIST_HEAD_INIT(all_queues.open) };
static struct rb_root addrs;
/*
 * The address with the most weight, among those that keep connecting. One that has stopped need
 * not be found, because its connections soon become the oldest.
 */
static struct nvf_preauth_addr *largest;

static struct nvf_preauth_addr *to_addr(const struct rb_node *node)
{
	return rb_entry(node, struct nvf_preauth_addr, node);
}

static int compare_addrs(struct rb_node *a, const struct rb_node *b)
{
	return memcmp(&to_addr(a)->prefix, &to_addr(b)->prefix, sizeof(u64));
}

/* Sleeps. Returns 0, -ENOMEM, or -EBUSY if connections come faster than they can be closed. */
int nvf_preauth_add(struct nvf_queue *queue)
{
	struct nvf_preauth_addr *new __free(kfree) = kzalloc(sizeof(*new), GFP_KERNEL);
	struct nvf_preauth_addr *addr;
	struct rb_node *found;

	if (!new)
		return -ENOMEM;
	new->prefix = queue->peer_prefix;
	INIT_LIST_HEAD(&new->list.open);
	nvf_fairq_init(&new->auth_fairq);

	guard(spinlock)(&preauth_lock);
	if (all_queues.nr_in_transit >= MAX_IN_TRANSIT)
		return -EBUSY;
	found = rb_find_add(&new->node, &addrs, compare_addrs);
	addr = found ? to_addr(found) : no_free_ptr(new);
	if (addr->list.nr_in_transit >= MAX_IN_TRANSIT_PER_ADDRESS)
		return -EBUSY;
	addr->list.nr_in_transit++;
	all_queues.nr_in_transit++;
	queue->preauth.addr = addr;
	return 0;
}

/* The fair queue for authentication from the queue's address, valid until nvf_preauth_del(). */
struct nvf_fairq *nvf_preauth_fairq(const struct nvf_queue *queue)
{
	return &queue->preauth.addr->auth_fairq;
}

static void preauth_list_add(struct preauth_list *list, struct list_head *node)
{
	list_add_tail(node, &list->open);
	list->weight++;
	list->nr_in_transit--;
}

static void preauth_list_del(struct preauth_list *list, struct list_head *node, unsigned int weight)
{
	list_del(node);
	list->weight -= weight;
	list->nr_in_transit++;
}

static void unlist(struct nvf_preauth_entry *entry)
{
	lockdep_assert_held(&preauth_lock);
	if (!entry->listed)
		return;
	entry->listed = false;
	preauth_list_del(&all_queues, &entry->node, entry->weight);
	preauth_list_del(&entry->addr->list, &entry->addr_node, entry->weight);
}

static void evict(struct nvf_queue *queue, const char *reason)
{
	unlist(&queue->preauth);
	queue->preauth.eviction_reason = reason;
	/* A queue takes preauth_lock when it closes, so it cannot have been freed. */
	blkfast_source_stop(&queue->conn.source);
}

static struct nvf_queue *oldest_from(struct nvf_preauth_addr *addr)
{
	return list_first_entry(&addr->list.open, struct nvf_queue, preauth.addr_node);
}

static struct nvf_queue *select_victim(unsigned int limit)
{
	if (largest->list.weight > max(limit / FAIR_SHARE_DIVISOR, 1U))
		return oldest_from(largest);
	return list_first_entry(&all_queues.open, struct nvf_queue, preauth.node);
}

/* The weight of @addr has changed. */
static void enforce_limits(struct nvf_preauth_addr *addr)
{
	unsigned int limit = nvf_quota(NVF_UNADMITTED_CONNECTIONS);

	lockdep_assert_held(&preauth_lock);
	while (addr->list.weight > nvf_quota(NVF_UNADMITTED_PER_ADDRESS))
		evict(oldest_from(addr), "it made way for a newer one, at unadmitted_per_address");
	if (!largest || addr->list.weight > largest->list.weight)
		largest = addr;
	while (all_queues.weight > limit)
		evict(select_victim(limit),
		      "it made way for a newer one, at unadmitted_connections");
}

/* On the poller. From now on a newer connection may evict the queue. */
void nvf_preauth_open(struct nvf_queue *queue)
{
	struct nvf_preauth_entry *entry = &queue->preauth;

	guard(spinlock)(&preauth_lock);
	entry->listed = true;
	entry->weight = 1;
	preauth_list_add(&all_queues, &entry->node);
	preauth_list_add(&entry->addr->list, &entry->addr_node);
	enforce_limits(entry->addr);
}

void nvf_conn_set_in_handshake(struct nvf_conn *conn, bool in_handshake)
{
	struct nvf_preauth_entry *entry = &to_queue(conn)->preauth;
	int change;

	guard(spinlock)(&preauth_lock);
	if (!entry->listed)
		return;
	change = (in_handshake ? (int)HANDSHAKE_WEIGHT : 1) - entry->weight;
	entry->weight += change;
	entry->addr->list.weight += change;
	all_queues.weight += change;
	enforce_limits(entry->addr);
}
EXPORT_SYMBOL_GPL(nvf_conn_set_in_handshake);

/* The queue is closing. Returns why it was evicted, or NULL. */
const char *nvf_preauth_close(struct nvf_queue *queue)
{
	guard(spinlock)(&preauth_lock);
	unlist(&queue->preauth);
	return queue->preauth.eviction_reason;
}

/* The queue has been admitted, or is being freed without that. */
void nvf_preauth_del(struct nvf_queue *queue)
{
	struct nvf_preauth_addr *addr = queue->preauth.addr;

	/* A restored queue was admitted by the previous modules. */
	if (!addr)
		return;
	guard(spinlock)(&preauth_lock);
	unlist(&queue->preauth);
	queue->preauth.addr = NULL;
	all_queues.nr_in_transit--;
	if (--addr->list.nr_in_transit || addr->list.weight)
		return;
	if (largest == addr)
		largest = NULL;
	rb_erase(&addr->node, &addrs);
	kfree(addr);
}
