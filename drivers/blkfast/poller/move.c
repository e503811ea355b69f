// SPDX-License-Identifier: GPL-2.0
/*
 * Moving a source to another poller. It takes its requests along, so a move waits for no disk and
 * no host. Documentation/internals/design.rst says why no message is lost or reordered.
 *
 * The old poller owns the source until it clears ->thread and publishes ->poller. The new one owns
 * it from when it meets the doorbell. In between nobody does, and messages gather in its inbox.
 */
#include <linux/wait.h>

#include "../io/backend.h"
#include "../io/backlog.h"
#include "../io/hold.h"
#include "../io/qos.h"
#include "move.h"

static atomic_t nr_moving;
static DECLARE_WAIT_QUEUE_HEAD(movers);

static void arrived(struct blkfast_msg *msg)
{
	if (atomic_dec_and_test(&nr_moving))
		wake_up(&movers);
}

static void arrive(struct blkfast_source *src, struct blkfast_poller *poller)
{
	WRITE_ONCE(src->thread, current);
	src->leaving = false;
	/* A request must not end before it has started. */
	WRITE_ONCE(poller->now, max(poller->now, src->move.now));
	blkfast_bdev_move_polled(src, &src->move.polled_bios, &poller->polled_bios);
	blkfast_hold_arrive(src);
	blkfast_throttle_arrive(src);
	if (src->move.responding)
		blkfast_source_respond(src);
	if (src->move.watched)
		blkfast_source_watch(src);
	if (src->move.ready)
		blkfast_poller_ready(src);
	poller->stats.moves_in++;
}

/* A poller has the doorbell of a source that it does not own. Returns whether it does now. */
bool blkfast_move_claim(struct blkfast_source *src)
{
	struct blkfast_poller *poller;

	scoped_guard(rcu) {
		/* Pairs with leave(). */
		poller = smp_load_acquire(&src->poller);
		if (READ_ONCE(poller->task) != current) {
			blkfast_poller_post(poller, &src->doorbell);
			return false;
		}
	}
	arrive(src, poller);
	return true;
}

static bool take_off_list(struct list_head *node)
{
	bool listed = !list_empty(node);

	list_del_init(node);
	return listed;
}

static void leave(struct blkfast_msg *msg)
{
	struct blkfast_source *src = container_of(msg, struct blkfast_source, move.msg);
	struct blkfast_poller *poller = src->poller;

	if (src->ops->leave)
		src->ops->leave(src);
	blkfast_backlogs_flush(poller);
	blkfast_throttle_leave(src);
	blkfast_hold_leave(src);
	blkfast_bdev_move_polled(src, &poller->polled_bios, &src->move.polled_bios);
	src->move.ready = take_off_list(&src->receive_node);
	src->move.responding = take_off_list(&src->respond_node);
	src->move.watched = take_off_list(&src->watch_node);
	src->move.now = poller->now;
	poller->stats.moves_out++;

	WRITE_ONCE(src->thread, NULL);
	/* Pairs with blkfast_move_claim(). */
	smp_store_release(&src->poller, src->move.to);
	msg->fn = arrived;
	blkfast_source_post_remote(src, msg);
}

/*
 * What the poller has posted to the source itself is on its local list, and must be delivered here.
 * So the source leaves behind those messages, and later ones go to its inbox.
 */
static void prepare_to_leave(struct blkfast_msg *msg)
{
	struct blkfast_source *src = container_of(msg, struct blkfast_source, move.msg);

	msg->fn = leave;
	blkfast_source_post(src, msg);
	src->leaving = true;
}

void blkfast_move_start(struct blkfast_source *src, struct blkfast_poller *to)
{
	atomic_inc(&nr_moving);
	src->move.to = to;
	src->move.msg.fn = prepare_to_leave;
	blkfast_source_post_remote(src, &src->move.msg);
}

void blkfast_move_wait(void)
{
	wait_event(movers, !atomic_read_acquire(&nr_moving));
}
