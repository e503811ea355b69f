// SPDX-License-Identifier: GPL-2.0
/*
 * The generic netlink family and its dumps. A dump resumes by object id, so it
 * lists exactly once whatever exists from its start to its end.
 */
#include <linux/module.h>
#include <linux/sched/clock.h>

#include "../base/event.h"
#include "../export/qos.h"
#include "../export/volume.h"
#include "../io/backend.h"
#include "../poller/loop.h"
#include "../poller/placement.h"
#include "control.h"
#include "netlink-gen.h"

/* Returns true if the message is full. One that stays empty is left out. */
typedef bool (*fill_fn)(struct sk_buff *skb, void *object);

static bool fill_poller(struct sk_buff *skb, void *object)
{
	const int pad = BLKFAST_A_POLLER_PAD;
	struct blkfast_poller *poller = object;
	struct blkfast_poller_stats stats;

	if (!poller->task)
		return false;
	blkfast_poller_read_stats(poller, &stats);
	return nla_put_u32(skb, BLKFAST_A_POLLER_CPU, poller->cpu) ||
	       nla_put_u32(skb, BLKFAST_A_POLLER_PID, task_pid_nr(poller->task)) ||
	       nla_put_u32(skb, BLKFAST_A_POLLER_SOURCES, poller->nr_sources) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_BUSY_NS, stats.busy_ns, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_SPIN_NS, stats.spin_ns, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_SLEEP_NS, stats.sleep_ns, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_SLEEPS, stats.sleeps, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_REQUESTS, stats.requests, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_NIC_POLLS, stats.nic_polls, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_MOVES_IN, stats.moves_in, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_POLLER_MOVES_OUT, stats.moves_out, pad) ||
	       nla_put_64bit(skb, BLKFAST_A_POLLER_BATCHES, sizeof(stats.batches), stats.batches,
			     pad);
}

static bool fill_admitted(struct sk_buff *skb, const struct blkfast_source_info *info)
{
	return nla_put_string(skb, BLKFAST_A_CONNECTION_HOST, info->host) ||
	       nla_put_string(skb, BLKFAST_A_CONNECTION_TARGET, info->target) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_CONTROLLER, info->controller) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_QUEUE, info->queue) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_DEPTH, info->depth);
}

static bool fill_traffic(struct sk_buff *skb, const struct blkfast_traffic *traffic)
{
	const u64 *ios = traffic->ios, *bytes = traffic->bytes;
	const int pad = BLKFAST_A_CONNECTION_PAD;

	return nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_READS, ios[BLKFAST_READ], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_READ_BYTES, bytes[BLKFAST_READ], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_WRITES, ios[BLKFAST_WRITE], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_WRITE_BYTES, bytes[BLKFAST_WRITE], pad);
}

static bool fill_connection(struct sk_buff *skb, void *object)
{
	const int pad = BLKFAST_A_CONNECTION_PAD;
	struct blkfast_source_info info = {};
	struct blkfast_source *src = object;
	s64 age = 0;

	src->ops->describe(src, &info);
	if (info.oldest)
		age = max_t(s64, local_clock() - info.oldest, 1);
	return nla_put_u32(skb, BLKFAST_A_CONNECTION_ID, src->id) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_POLLER, src->poller->cpu) ||
	       (src->pinned_cpu != BLKFAST_NOT_PINNED &&
		nla_put_u32(skb, BLKFAST_A_CONNECTION_PINNED_CPU, src->pinned_cpu)) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_MOVES, src->placement.moves, pad) ||
	       nla_put_string(skb, BLKFAST_A_CONNECTION_TRANSPORT, info.transport) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_STATE, info.state) ||
	       nla_put_string(skb, BLKFAST_A_CONNECTION_ADDRESS, info.address) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_PORT, info.port) ||
	       (info.host && fill_admitted(skb, &info)) ||
	       (info.tls && nla_put_flag(skb, BLKFAST_A_CONNECTION_TLS)) ||
	       (info.authenticated && nla_put_flag(skb, BLKFAST_A_CONNECTION_AUTHENTICATED)) ||
	       (info.has_send_mode &&
		nla_put_u32(skb, BLKFAST_A_CONNECTION_SEND_MODE, info.send_mode)) ||
	       (info.has_traffic && fill_traffic(skb, &info.traffic)) ||
	       nla_put_u32(skb, BLKFAST_A_CONNECTION_IN_FLIGHT, info.in_flight) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_OLDEST_NS, age, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_CONNECTION_BUFFER_BYTES, info.buffer_bytes, pad);
}

static bool fill_counters(struct sk_buff *skb, const struct blkfast_counters *sum)
{
	const int pad = BLKFAST_A_VOLUME_PAD;
	s64 in_flight = blkfast_in_flight(sum);

	if (blkfast_histograms_on() &&
	    (nla_put_64bit(skb, BLKFAST_A_VOLUME_LATENCY, sizeof(sum->latency), sum->latency,
			   pad) ||
	     nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_LATENCY_SUM_NS, sum->latency_sum, pad)))
		return true;
	return nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_READS, sum->ios[BLKFAST_READ], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_READ_BYTES, sum->bytes[BLKFAST_READ], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_WRITES, sum->ios[BLKFAST_WRITE], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_WRITE_BYTES, sum->bytes[BLKFAST_WRITE],
				 pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_FLUSHES, sum->ios[BLKFAST_FLUSH], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_DISCARDS, sum->ios[BLKFAST_DISCARD], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_ZEROES, sum->ios[BLKFAST_ZERO], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_ERRORS, sum->errors, pad) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_IN_FLIGHT, max_t(s64, in_flight, 0));
}

static bool fill_throttling(struct sk_buff *skb, struct blkfast_qos *qos,
			    const struct blkfast_counters *sum)
{
	const int pad = BLKFAST_A_VOLUME_PAD;

	return nla_put_string(skb, BLKFAST_A_VOLUME_QOS, config_item_name(&qos->group.cg_item)) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_THROTTLED, sum->throttled, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_THROTTLED_NS, sum->throttled_ns, pad);
}

static bool fill_backend(struct sk_buff *skb, const struct blkfast_volume *vol)
{
	/* A volume that is closing may have released its file. */
	bool deleted = !vol->closing && vol->file && d_unlinked(vol->file->f_path.dentry);

	return nla_put_u32(skb, BLKFAST_A_VOLUME_MODE, READ_ONCE(vol->mode)) ||
	       (deleted && nla_put_flag(skb, BLKFAST_A_VOLUME_DELETED)) ||
	       nla_put_string(skb, BLKFAST_A_VOLUME_BACKEND, vol->backend_name);
}

static bool fill_resv_state(struct sk_buff *skb, const struct blkfast_resv_state *state, u8 type,
			    const struct blkfast_initiator *holder)
{
	return nla_put_u32(skb, BLKFAST_A_VOLUME_RESV_TYPE, type) ||
	       (holder && nla_put_string(skb, BLKFAST_A_VOLUME_RESV_HOLDER, holder->name)) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_RESV_REGISTRANTS, state->nr_registrants) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_RESV_GENERATION, state->generation) ||
	       (state->persistent && nla_put_flag(skb, BLKFAST_A_VOLUME_RESV_PERSISTENT));
}

static bool fill_reservation(struct sk_buff *skb, const struct blkfast_volume *vol)
{
	const struct blkfast_resv_state *state;
	struct blkfast_initiator holder;

	if (vol->closing)
		return false;
	guard(rcu)();
	state = blkfast_resv_current(vol);
	if (blkfast_resv_volatile_holder(vol, &holder))
		return fill_resv_state(skb, state, BLKFAST_RESV_VOLATILE, &holder);
	if (state->holder != BLKFAST_NO_HOLDER)
		return fill_resv_state(skb, state, state->type,
				       &state->registrants[state->holder].initiator);
	return state->nr_registrants && fill_resv_state(skb, state, state->type, NULL);
}

static bool fill_volume(struct sk_buff *skb, void *object)
{
	struct blkfast_volume *vol = object;
	struct blkfast_counters sum = {};

	blkfast_volume_sum_counters(vol, &sum);
	return nla_put_u32(skb, BLKFAST_A_VOLUME_ID, vol->id) ||
	       nla_put_string(skb, BLKFAST_A_VOLUME_FRONTEND, vol->label.frontend) ||
	       nla_put_string(skb, BLKFAST_A_VOLUME_TARGET, vol->label.target) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_UNIT, vol->label.unit) ||
	       nla_put_string(skb, BLKFAST_A_VOLUME_PATH, vol->path) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_STATE, READ_ONCE(vol->state)) ||
	       (vol->backend && fill_backend(skb, vol)) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_OFFSET, vol->slice_start,
				 BLKFAST_A_VOLUME_PAD) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_VOLUME_SIZE, READ_ONCE(vol->size),
				 BLKFAST_A_VOLUME_PAD) ||
	       nla_put_u32(skb, BLKFAST_A_VOLUME_BLOCK_SIZE, BIT(vol->block_shift)) ||
	       fill_counters(skb, &sum) || fill_reservation(skb, vol) ||
	       (vol->qos && fill_throttling(skb, vol->qos, &sum));
}

static bool fill_qos(struct sk_buff *skb, void *object)
{
	u64 limits[BLKFAST_NR_LIMITS], requests = 0, throttled = 0, throttled_ns = 0;
	const int pad = BLKFAST_A_QOS_PAD;
	struct blkfast_qos *qos = object;
	unsigned int cpu, waiting = 0;

	scoped_guard(spinlock, &qos->lock)
		memcpy(limits, qos->limits, sizeof(limits));
	for_each_possible_cpu(cpu) {
		const struct blkfast_qos_pcpu *pcpu = per_cpu_ptr(qos->pcpu, cpu);

		requests += READ_ONCE(pcpu->requests);
		throttled += READ_ONCE(pcpu->throttled);
		throttled_ns += READ_ONCE(pcpu->throttled_ns);
		waiting += READ_ONCE(pcpu->waiting);
	}
	return nla_put_string(skb, BLKFAST_A_QOS_NAME, config_item_name(&qos->group.cg_item)) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_IOPS, limits[BLKFAST_LIMIT_IOPS], pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_READ_BPS, limits[BLKFAST_LIMIT_READ_BPS],
				 pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_WRITE_BPS, limits[BLKFAST_LIMIT_WRITE_BPS],
				 pad) ||
	       nla_put_u32(skb, BLKFAST_A_QOS_VOLUMES, atomic_read(&qos->nr_volumes)) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_REQUESTS, requests, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_THROTTLED, throttled, pad) ||
	       nla_put_u64_64bit(skb, BLKFAST_A_QOS_THROTTLED_NS, throttled_ns, pad) ||
	       nla_put_u32(skb, BLKFAST_A_QOS_WAITING, waiting);
}

static int dump(struct sk_buff *skb, struct netlink_callback *cb, struct xarray *objects,
		struct mutex *lock, fill_fn fill)
{
	unsigned long id;
	void *object;

	guard(mutex)(lock);
	xa_for_each_start(objects, id, object, cb->args[0]) {
		void *header = genlmsg_iput(skb, genl_info_dump(cb));
		unsigned int empty = skb->len;

		if (!header)
			return -EMSGSIZE;
		if (fill(skb, object)) {
			genlmsg_cancel(skb, header);
			return -EMSGSIZE;
		}
		if (skb->len == empty)
			genlmsg_cancel(skb, header);
		else
			genlmsg_end(skb, header);
		cb->args[0] = id + 1;
	}
	return 0;
}

int blkfast_nl_poller_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump(skb, cb, &blkfast_pollers, &blkfast_placement_lock, fill_poller);
}

int blkfast_nl_connection_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump(skb, cb, &blkfast_sources, &blkfast_placement_lock, fill_connection);
}

/* A volume with the longest path does not fit the default buffer. */
int blkfast_nl_volume_get_start(struct netlink_callback *cb)
{
	cb->min_dump_alloc = 2 * PATH_MAX;
	return 0;
}

int blkfast_nl_volume_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump(skb, cb, &blkfast_volumes, &blkfast_volumes_lock, fill_volume);
}

int blkfast_nl_qos_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dump(skb, cb, &blkfast_qos_groups, &blkfast_subsystem.su_mutex, fill_qos);
}

static bool put_registrant(struct sk_buff *skb, struct netlink_callback *cb, u32 volume,
			   const struct blkfast_resv_state *state, unsigned int index)
{
	const struct blkfast_initiator *initiator = &state->registrants[index].initiator;
	void *header = genlmsg_iput(skb, genl_info_dump(cb));

	if (!header ||
	    nla_put_u32(skb, BLKFAST_A_REGISTRANT_VOLUME, volume) ||
	    nla_put_string(skb, BLKFAST_A_REGISTRANT_FRONTEND, initiator->frontend) ||
	    nla_put_string(skb, BLKFAST_A_REGISTRANT_NAME, initiator->name) ||
	    nla_put(skb, BLKFAST_A_REGISTRANT_ID, sizeof(initiator->id), &initiator->id) ||
	    nla_put_u64_64bit(skb, BLKFAST_A_REGISTRANT_KEY, state->registrants[index].key,
			      BLKFAST_A_REGISTRANT_PAD) ||
	    (blkfast_resv_holds(state, index) && nla_put_flag(skb, BLKFAST_A_REGISTRANT_HOLDER))) {
		genlmsg_cancel(skb, header);
		return false;
	}
	genlmsg_end(skb, header);
	return true;
}

int blkfast_nl_registrant_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct blkfast_volume *vol;
	unsigned long id;

	guard(mutex)(&blkfast_volumes_lock);
	xa_for_each_start(&blkfast_volumes, id, vol, cb->args[0]) {
		unsigned int next = id == cb->args[0] ? cb->args[1] : 0;
		const struct blkfast_resv_state *state;

		if (vol->closing)
			continue;
		guard(rcu)();
		for (state = blkfast_resv_current(vol); next < state->nr_registrants; next++) {
			if (!put_registrant(skb, cb, id, state, next))
				return -EMSGSIZE;
			cb->args[0] = id;
			cb->args[1] = next + 1;
		}
	}
	return 0;
}

static bool put_event_count(struct sk_buff *skb, int attribute, enum blkfast_event_type type)
{
	return nla_put_u64_64bit(skb, attribute, blkfast_peer_event_count(type),
				 BLKFAST_A_TOTALS_PAD);
}

int blkfast_nl_totals_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	void *header = genlmsg_iput(skb, genl_info_dump(cb));

	if (!header ||
	    put_event_count(skb, BLKFAST_A_TOTALS_CONNECTS, BLKFAST_EVENT_CONNECT) ||
	    put_event_count(skb, BLKFAST_A_TOTALS_DISCONNECTS, BLKFAST_EVENT_DISCONNECT) ||
	    put_event_count(skb, BLKFAST_A_TOTALS_REFUSALS, BLKFAST_EVENT_REFUSAL)) {
		genlmsg_cancel(skb, header);
		return -EMSGSIZE;
	}
	genlmsg_end(skb, header);
	return 0;
}

/* ynl does not generate a group's flags, and the events name hosts and their addresses. */
static const struct genl_multicast_group blkfast_groups[] = {
	{ .name = BLKFAST_MCGRP_EVENTS, .flags = GENL_MCAST_CAP_NET_ADMIN },
};

struct genl_family blkfast_family __ro_after_init = {
	.name		= BLKFAST_FAMILY_NAME,
	.version	= BLKFAST_FAMILY_VERSION,
	.module		= THIS_MODULE,
	.parallel_ops	= true,
	.split_ops	= blkfast_nl_ops,
	.n_split_ops	= ARRAY_SIZE(blkfast_nl_ops),
	.mcgrps		= blkfast_groups,
	.n_mcgrps	= ARRAY_SIZE(blkfast_groups),
};
