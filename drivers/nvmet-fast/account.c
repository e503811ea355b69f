// SPDX-License-Identifier: GPL-2.0
/*
 * What each host may hold. A host that has not proved its NQN is told apart by its address too,
 * so that a stranger elsewhere who connects under that name has an allowance of its own.
 */
#include <linux/slab.h>

#include "account.h"
#include "auth/auth.h"
#include "command.h"
#include "ctrl.h"

/* Whoever may choose a name could take a new one for each controller. */
#define HOSTS_PER_ADDRESS	16
#define REPORT_INTERVAL		(60 * HZ)

/* Under nvf_config_lock. */
static struct rb_root accounts;
static unsigned int nr_discovery_ctrls;		/* of all hosts */

static struct nvf_account *to_account(const struct rb_node *node)
{
	return rb_entry(node, struct nvf_account, node);
}

static int compare_accounts(struct rb_node *first, const struct rb_node *second)
{
	const struct nvf_account *a = to_account(first), *b = to_account(second);

	if (a->standing != b->standing)
		return a->standing < b->standing ? -1 : 1;
	return memcmp(&a->origin, &b->origin, sizeof(a->origin)) ?: strcmp(a->hostnqn, b->hostnqn);
}

static unsigned int shares(const struct nvf_account *account)
{
	return account->standing == NVF_ADDRESS ? HOSTS_PER_ADDRESS : 1;
}

static unsigned int allowance(const struct nvf_account *account, enum nvf_quota quota)
{
	return nvf_quota(quota) * shares(account);
}

/* Find or make an account, and count a controller in it. */
static struct nvf_account *account_get(const char *hostnqn, u64 origin, enum nvf_standing standing,
				       struct nvf_account *parent, bool discovery)
{
	struct nvf_account *account = kzalloc(sizeof(*account), GFP_KERNEL);
	struct rb_node *found;

	lockdep_assert_held(&nvf_config_lock);
	if (!account)
		return NULL;
	account->standing = standing;
	account->origin = standing == NVF_PROVED ? 0 : origin;
	strscpy(account->hostnqn, hostnqn);
	account->parent = parent;
	account->buffers.limit = &nvf_quotas[NVF_HOST_BUFFER_BYTES];
	account->buffers.shares = shares(account);
	account->buffers.parent = parent ? &parent->buffers : NULL;
	account->quiet_until = jiffies;
	nvf_resv_line_init(&account->resv_line);
	nvf_auth_line_init(&account->auth_line);
	found = rb_find_add(&account->node, &accounts, compare_accounts);
	if (found) {
		kfree(account);
		account = to_account(found);
	}
	account->nr_ctrls++;
	account->nr_discovery_ctrls += discovery;
	nr_discovery_ctrls += discovery && !parent;
	return account;
}

void nvf_account_remove_ctrl(struct nvf_account *account, bool discovery)
{
	lockdep_assert_held(&nvf_config_lock);
	for (struct nvf_account *parent; account; account = parent) {
		parent = account->parent;
		account->nr_discovery_ctrls -= discovery;
		nr_discovery_ctrls -= discovery && !parent;
		if (--account->nr_ctrls)
			continue;
		WARN_ON(account->nr_queues || atomic64_read(&account->buffers.used));
		rb_erase(&account->node, &accounts);
		kfree(account);
	}
}

static const char *too_many_ctrls(const struct nvf_account *account, bool discovery)
{
	const struct nvf_account *address = account->parent;

	if (account->nr_ctrls > allowance(account, NVF_HOST_CONTROLLERS))
		return "the host is at host_controllers";
	if (address && address->nr_ctrls > allowance(address, NVF_HOST_CONTROLLERS))
		return "the hosts at its address are together at their limit of host_controllers";
	/* Half for the first, a quarter for the next: a whole network may be one address. */
	if (discovery &&
	    (address ?: account)->nr_discovery_ctrls + nr_discovery_ctrls > NVF_MAX_DISCOVERY_CTRLS)
		return "its address has as many discovery controllers as are left";
	return NULL;
}

/* Returns the host's account, or NULL and the reason. */
struct nvf_account *nvf_account_add_ctrl(const char *hostnqn, u64 origin,
					 enum nvf_standing standing, bool discovery,
					 const char **why)
{
	struct nvf_account *account, *address = NULL;

	*why = "out of memory";
	if (standing == NVF_SELF_NAMED) {
		address = account_get("", origin, NVF_ADDRESS, NULL, discovery);
		if (!address)
			return NULL;
	}
	account = account_get(hostnqn, origin, standing, address, discovery);
	if (account)
		*why = too_many_ctrls(account, discovery);
	if (!*why)
		return account;
	nvf_account_remove_ctrl(account ?: address, discovery);
	return NULL;
}

static unsigned int queues_left(const struct nvf_account *account)
{
	unsigned int allowed = allowance(account, NVF_HOST_QUEUES);

	return allowed - min(READ_ONCE(account->nr_queues), allowed);
}

/* Count an I/O queue, or return why not. */
const char *nvf_account_add_queue(struct nvf_account *account)
{
	lockdep_assert_held(&nvf_config_lock);
	if (!queues_left(account))
		return "the host is at host_queues";
	if (account->parent && !queues_left(account->parent))
		return "the hosts at its address are together at their limit of host_queues";
	for (; account; account = account->parent)
		WRITE_ONCE(account->nr_queues, account->nr_queues + 1);
	return NULL;
}

void nvf_account_remove_queue(struct nvf_account *account)
{
	lockdep_assert_held(&nvf_config_lock);
	for (; account; account = account->parent)
		WRITE_ONCE(account->nr_queues, account->nr_queues - 1);
}

/*
 * How many I/O queues to offer a controller; the least that can be said is one. Nothing is set
 * aside, so a Connect may still be refused. The host then starts over, and is offered fewer.
 */
u16 nvf_account_grant_queues(const struct nvf_queue *admin, unsigned int wanted)
{
	const struct nvf_ctrl *ctrl = admin->ctrl;
	unsigned int granted = ctrl->qid_max;

	for (const struct nvf_account *each = ctrl->account; each; each = each->parent)
		granted = min(granted, queues_left(each) ?: 1);
	if (granted < ctrl->qid_max && granted < wanted)
		pr_info_ratelimited("%s at %s gets %u of %u I/O queues, because of host_queues\n",
				    ctrl->hostnqn, admin->peer, granted, wanted);
	return granted;
}

/*
 * The host has no buffer memory left. So that its queues still get on, and a frozen backend stops
 * no other, a few namespaces of each queue may have one buffer each. @pages_held stands for one.
 */
bool nvf_account_may_overdraw(struct nvf_queue *queue, const u16 *pages_held)
{
	const u16 **vacant = NULL;

	if (*pages_held)
		return false;
	for (int i = 0; i < ARRAY_SIZE(queue->overdrawn); i++) {
		if (queue->overdrawn[i] && !*queue->overdrawn[i])
			queue->overdrawn[i] = NULL;
		if (!queue->overdrawn[i])
			vacant = &queue->overdrawn[i];
	}
	if (vacant)
		*vacant = pages_held;
	return vacant;
}

/*
 * The queue has a buffer out, whose release wakes it. The tick finds what the host's other queues
 * have freed. Looking more often would let a host load the poller without sending anything.
 */
void nvf_account_await_buffers(struct nvf_queue *queue)
{
	queue->waiting = true;
	nvf_queue_start_ticking(queue);
}

void nvf_account_report_buffers(const struct nvf_queue *queue)
{
	struct nvf_account *account = queue->ctrl->account;

	if (time_before(jiffies, READ_ONCE(account->quiet_until)))
		return;
	WRITE_ONCE(account->quiet_until, jiffies + REPORT_INTERVAL);
	pr_info_ratelimited("%s at %s is slowed down, because of host_buffer_bytes\n",
			    queue->ctrl->hostnqn, queue->peer);
}
