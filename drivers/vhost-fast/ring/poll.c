// SPDX-License-Identifier: GPL-2.0
/* A ring's part in its poller's loop: taking requests, answering them, and watching for more. */
#include <linux/highmem.h>

#include "ring.h"

/* What a ring may take in one pass. Its last chain may exceed BUDGET_DESCRIPTORS. */
#define BUDGET_CHAINS		BLKFAST_MAX_PLUG_HINT
#define BUDGET_DESCRIPTORS	1024
/* These bound the time that a drain takes. More requests wait in the ring. */
#define MAX_IN_FLIGHT		1024
#define MAX_BYTES_IN_FLIGHT	SZ_512M
#define MAX_KEPT_SEGS		512
#define CHAIN_GROWTH		8

#define TRIM_INTERVAL		HZ

static struct vhf_ring *to_ring(struct blkfast_source *src)
{
	return container_of(src, struct vhf_ring, source);
}

static inline bool is_halted(const struct vhf_ring *ring)
{
	return ring->stalled || ring->draining || READ_ONCE(ring->dev->broken);
}

/* Whatever ends one of these states wakes the source, so kicks do not matter meanwhile. */
static inline bool may_take(struct vhf_ring *ring)
{
	if (unlikely(ring->full || is_halted(ring) || READ_ONCE(ring->endpoint->offline)))
		return false;
	return likely(!ring->ops->wanted) || ring->ops->wanted(ring);
}

static void trim_later(struct vhf_ring *ring)
{
	if (unlikely(!ring->timer_set)) {
		ring->timer_set = true;
		blkfast_source_timer(&ring->source, jiffies + TRIM_INTERVAL);
	}
}

/* Copy the next chain into the first spare command. */
static inline int walk(struct vhf_ring *ring)
{
	const gfp_t gfp = GFP_NOWAIT | __GFP_NOWARN;
	struct vhf_cmd *cmd;
	int ret;

	if (unlikely(!ring->spares)) {
		ring->spares = vhf_cmd_alloc(ring, gfp);
		if (!ring->spares)
			return -ENOMEM;
		vhf_cmd_account(ring->spares);
	}
	cmd = ring->spares;
	while ((ret = vhf_split_walk(&ring->split, &ring->view, &cmd->chain)) == -ENOBUFS) {
		if (!vhf_cmd_grow_chain(cmd, cmd->chain.capacity * CHAIN_GROWTH, gfp))
			return -ENOMEM;
		vhf_cmd_account(cmd);
	}
	return ret;
}

static void free_command(struct vhf_ring *ring, struct vhf_cmd *cmd)
{
	ring->share.used -= cmd->struct_bytes;
	vhf_cmd_free(cmd);
}

static noinline void report_limit(struct vhf_ring *ring)
{
	struct vhf_dev *dev = ring->dev;

	if (!READ_ONCE(dev->limit_logged) && !xchg(&dev->limit_logged, 1))
		pr_notice_ratelimited("%s/%s: requests of %s wait for vm_buffer_bytes\n",
				      dev->type->name, ring->endpoint->name, dev->owner.address);
}

/* An empty ring may take a command whatever the others hold, so none waits for another. */
static inline bool is_full(struct vhf_ring *ring)
{
	if (unlikely(ring->in_flight && !blkfast_share_has_room(&ring->share))) {
		report_limit(ring);
		return true;
	}
	return ring->in_flight >= MAX_IN_FLIGHT || ring->bytes_in_flight >= MAX_BYTES_IN_FLIGHT;
}

static inline void check_for_room(struct vhf_ring *ring)
{
	if (unlikely(ring->full) && !is_full(ring)) {
		ring->full = false;
		blkfast_source_wake(&ring->source);
	}
}

/* The memory that a command's data may pin or allocate. A job is charged the largest buffer. */
static inline u32 data_bytes(const struct vhf_cmd *cmd, bool submitted)
{
	/* Each segment pins a page, apart from the two that hold the header and the reply. */
	int pages = clamp(cmd->chain.nr_segs - 2, 1, BLKFAST_MAX_VECS);
	u32 bytes = pages * PAGE_SIZE;

	if (unlikely(!submitted || cmd->left > BLKFAST_BUF_MAX))
		return max_t(u32, bytes, BLKFAST_BUF_MAX);
	return cmd->left <= PAGE_SIZE ? bytes : max_t(u32, bytes, roundup_pow_of_two(cmd->left));
}

static inline void activate(struct vhf_ring *ring, struct vhf_cmd *cmd)
{
	vhf_split_take(&ring->split);
	cmd->seq = ring->taken++;
	list_add_tail(&cmd->node, &ring->active);
	ring->in_flight++;
	ring->share.used += cmd->data_bytes;
	ring->bytes_in_flight += (u64)cmd->chain.in.len + cmd->chain.out.len;
	if (unlikely(is_full(ring)))
		ring->full = true;
}

static void submit_batch(struct vhf_cmd **cmds, unsigned int count)
{
	for (unsigned int i = 0, end = 0; i < count; i++) {
		if (i == end) {
			while (++end < count && cmds[end]->disk == cmds[i]->disk)
				;
			/* Most of a throttled volume's tags would go back unused. */
			blkfast_plug_hint(READ_ONCE(cmds[i]->disk->volume.qos) ? 1 : end - i);
		}
		vhf_cmd_submit(cmds[i]);
	}
}

static int take_chains(struct vhf_ring *ring)
{
	unsigned int left = min_t(u32, vhf_split_waiting(&ring->split), BUDGET_CHAINS);
	unsigned int count = 0, descriptors = 0;
	u64 now = blkfast_now(&ring->source);
	struct vhf_cmd *batch[BUDGET_CHAINS];
	int ret;

	do {
		struct vhf_cmd *cmd, *next_spare;

		ret = walk(ring);
		if (unlikely(ret))
			break;
		cmd = ring->spares;
		next_spare = cmd->next;
		cmd->started = now;
		ret = ring->ops->start(cmd);
		if (unlikely(ret < 0))
			break;
		/* A worker may have the command by now, but it leaves these fields alone. */
		ring->spares = next_spare;
		cmd->data_bytes = data_bytes(cmd, ret == VHF_SUBMIT);
		activate(ring, cmd);
		if (ret == VHF_SUBMIT)
			batch[count++] = cmd;
		descriptors += cmd->chain.nr_descs;
	} while (--left && descriptors < BUDGET_DESCRIPTORS && may_take(ring));

	submit_batch(batch, count);
	if (!ring->oldest && ring->in_flight)
		WRITE_ONCE(ring->oldest, now);
	return min(ret, 0);
}

/* A barrier covers the requests that are in the ring now, which the guest queued before it. */
static void place_barriers(struct vhf_ring *ring)
{
	struct vhf_barrier *barrier;

	list_for_each_entry(barrier, &ring->barriers, node)
		barrier->until = min(barrier->until, ring->taken + vhf_split_waiting(&ring->split));
}

static void take_requests(struct vhf_ring *ring)
{
	bool found;
	int ret;

	vhf_ring_enter(ring);
	ret = vhf_split_refresh(&ring->split, &ring->view);
	if (unlikely(!list_empty(&ring->barriers)) && !ret)
		place_barriers(ring);
	found = !ret && vhf_split_waiting(&ring->split);
	if (found) {
		/* A failure here only costs some needless kicks. */
		if (ring->kicks_on)
			vhf_split_set_kicks(&ring->split, &ring->view, false);
		ring->kicks_on = false;
		ret = take_chains(ring);
		trim_later(ring);
	}
	vhf_ring_leave(ring);

	if (unlikely(ret)) {
		vhf_ring_fail(ring, ret, false);
	} else if (found || (!ring->kicks_on && !ring->watched)) {
		ring->watched = true;
		blkfast_source_watch(&ring->source);
		if (vhf_split_waiting(&ring->split))
			blkfast_source_wake(&ring->source);
	}
}

/* A full ring takes no requests, but must still let a barrier pass if it has none to wait for. */
static noinline void place_barriers_when_full(struct vhf_ring *ring)
{
	int ret;

	vhf_ring_enter(ring);
	ret = vhf_split_refresh(&ring->split, &ring->view);
	vhf_ring_leave(ring);
	if (ret)
		vhf_ring_fail(ring, ret, false);
	else
		place_barriers(ring);
}

static inline void wake_waiters(struct vhf_ring *ring)
{
	if (unlikely(ring->draining || !list_empty(&ring->barriers)))
		vhf_ring_wake_waiters(ring);
}

static void ring_receive(struct blkfast_source *src)
{
	struct vhf_ring *ring = to_ring(src);

	if (may_take(ring))
		take_requests(ring);
	else if (!list_empty(&ring->barriers) && !is_halted(ring))
		place_barriers_when_full(ring);
	wake_waiters(ring);
}

static inline void retire(struct vhf_ring *ring, struct vhf_cmd *cmd)
{
	list_del(&cmd->node);
	ring->in_flight--;
	ring->share.used -= cmd->data_bytes;
	ring->bytes_in_flight -= (u64)cmd->chain.in.len + cmd->chain.out.len + cmd->zero_bytes;
	cmd->zero_bytes = 0;
	if (unlikely(cmd->chain.capacity > MAX_KEPT_SEGS)) {
		free_command(ring, cmd);
	} else {
		cmd->next = ring->spares;
		ring->spares = cmd;
	}
}

/* A copy of constant length is a few stores. */
static inline int write_reply(struct vhf_view *view, struct vhf_cmd *cmd)
{
	const struct vhf_span *in = &cmd->chain.in;

	switch (cmd->reply_len) {
	case 1:		/* blk */
		return vhf_span_write(view, in, cmd->reply_at, cmd->reply, 1);
	case 12:	/* SCSI, without sense */
		return vhf_span_write(view, in, cmd->reply_at, cmd->reply, 12);
	default:
		return vhf_span_copy(view, in, cmd->reply_at, cmd->reply,
				     min_t(u32, cmd->reply_len, VHF_REPLY_SIZE), true);
	}
}

static inline int reply(struct vhf_ring *ring, struct vhf_cmd *cmd)
{
	struct vhf_view *view = &ring->view;
	int ret = write_reply(view, cmd);

	if (unlikely(ring->logging) && !ret)
		ret = vhf_ring_log_command(ring, cmd);
	if (likely(!ret))
		return vhf_split_push(&ring->split, view, cmd->chain.head, cmd->used_len);
	if (ret == -EFAULT)
		return ret;
	/* Without its status or its bits in the log, the command could look like a success. */
	vhf_ring_break(ring, view->why);
	return 0;
}

static int send_replies(struct vhf_ring *ring)
{
	struct vhf_cmd *cmd;

	while ((cmd = ring->finished)) {
		if (likely(!ring->drop_replies) && unlikely(reply(ring, cmd)))
			return -EFAULT;
		ring->finished = cmd->next;
		retire(ring, cmd);
	}
	ring->finished_tail = &ring->finished;
	return 0;
}

static void ring_respond(struct blkfast_source *src)
{
	struct vhf_ring *ring = to_ring(src);
	struct vhf_cmd *oldest;
	bool signal = false;
	int ret;

	if (unlikely(ring->stalled || ring->stopped))
		return;
	vhf_ring_enter(ring);
	ret = send_replies(ring);
	/* Publish even after a fault: the replies before it need not wait. */
	if (likely(!ring->drop_replies)) {
		ret = vhf_split_publish(&ring->split, &ring->view, &signal) ?: ret;
		if (unlikely(ring->log_used))
			ret = vhf_ring_log_used(ring) ?: ret;
	}
	vhf_ring_leave(ring);
	if (signal)
		vhf_eventfd_signal(READ_ONCE(ring->vring->call));
	if (unlikely(ret))
		vhf_ring_fail(ring, ret, true);

	oldest = list_first_entry_or_null(&ring->active, struct vhf_cmd, node);
	WRITE_ONCE(ring->oldest, oldest ? oldest->started : 0);
	/* Another ring may be waiting for memory, so this one keeps no more than it needs. */
	if (unlikely(!blkfast_budget_room(ring->share.budget)))
		vhf_ring_trim(ring, true);
	check_for_room(ring);
	wake_waiters(ring);
}

static bool has_requests(struct vhf_ring *ring)
{
	/* On an error, ->receive meets it again. */
	return vhf_split_refresh(&ring->split, &ring->view) || vhf_split_waiting(&ring->split);
}

/*
 * A poller that watches many guests must not switch address spaces for each of them in every
 * pass, so it keeps the page with the available index for a while. The owner may have replaced
 * that page since. This only delays a request: ->arm reads the real index.
 */
static bool ring_peek(struct blkfast_source *src)
{
	struct vhf_ring *ring = to_ring(src);
	unsigned long address = (unsigned long)&ring->split.avail->idx;
	bool waiting;

	if (!may_take(ring))
		return false;
	if (ring->peek_page) {
		__le16 *idx = kmap_local_page(ring->peek_page) + offset_in_page(address);

		waiting = le16_to_cpu(READ_ONCE(*idx)) != ring->split.next_avail;
		kunmap_local(idx);
		return waiting;
	}
	if (current->mm != ring->mm) {
		vhf_ring_switch_mm(ring);
		if (get_user_pages_fast_only(address, 1, 0, &ring->peek_page) == 1)
			trim_later(ring);
	}
	vhf_ring_enter(ring);
	waiting = has_requests(ring);
	vhf_ring_leave(ring);
	return waiting;
}

static bool ring_arm(struct blkfast_source *src)
{
	struct vhf_ring *ring = to_ring(src);
	bool waiting = false;
	int ret;

	ring->watched = false;
	if (!may_take(ring))
		return false;
	vhf_ring_enter(ring);
	ret = vhf_split_set_kicks(&ring->split, &ring->view, true);
	if (unlikely(ring->log_used) && !ret)
		ret = vhf_ring_log_used(ring);
	if (likely(!ret)) {
		ring->kicks_on = true;
		ring->stall.repeats = 0;
		waiting = has_requests(ring);
	}
	vhf_ring_leave(ring);
	if (unlikely(ret))
		vhf_ring_fail(ring, ret, false);
	return waiting;
}

/* Give back the peeked page and the unused budget, and with @all the spare commands. */
void vhf_ring_trim(struct vhf_ring *ring, bool all)
{
	if (ring->peek_page)
		put_page(ring->peek_page);
	ring->peek_page = NULL;
	while (all && ring->spares) {
		struct vhf_cmd *cmd = ring->spares;

		ring->spares = cmd->next;
		free_command(ring, cmd);
	}
	blkfast_share_trim(&ring->share);
}

static void ring_timeout(struct blkfast_source *src)
{
	struct vhf_ring *ring = to_ring(src);

	ring->timer_set = false;
	vhf_shmem_map_noted(ring);
	vhf_ring_trim(ring, ring->taken == ring->taken_at_timeout);
	ring->taken_at_timeout = ring->taken;
	/* Another ring may have freed memory, or the limit have been raised. */
	check_for_room(ring);
	if (ring->spares || ring->in_flight)
		trim_later(ring);
}

static void ring_moving(struct blkfast_source *src)
{
	vhf_ring_release_mm(to_ring(src));
}

static void ring_describe(struct blkfast_source *src, struct blkfast_source_info *info)
{
	const struct vhf_ring *ring = to_ring(src);
	const struct vhf_dev *dev = ring->dev;
	/* A snapshot for people, which need not be exact. */
	bool ending = data_race(ring->draining) || READ_ONCE(dev->broken);

	info->state = ending ? BLKFAST_CONNECTION_DRAINING : BLKFAST_CONNECTION_LIVE;
	info->transport = dev->type->transport;
	info->address = dev->owner.address;
	info->host = dev->owner.comm;
	info->target = ring->endpoint->name;
	info->controller = dev->id;
	info->queue = ring->vring->index;
	info->depth = ring->split.size;
	/* These counts are snapshots too. */
	info->in_flight = data_race(ring->in_flight);
	info->buffer_bytes = data_race(ring->share.used); /* a snapshot */
	info->oldest = READ_ONCE(ring->oldest);
}

const struct blkfast_source_ops vhf_ring_source_ops = {
	.receive	= ring_receive,
	.respond	= ring_respond,
	.timeout	= ring_timeout,
	.peek		= ring_peek,
	.arm		= ring_arm,
	.leave		= ring_moving,
	.describe	= ring_describe,
};
