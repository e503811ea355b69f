// SPDX-License-Identifier: GPL-2.0
/* Attaching sources to pollers, waking them, their timers, and detaching them. */
#include <blkfast/buffer.h>
#include <linux/completion.h>
#include <linux/export.h>

#include "../base/buffer.h"
#include "../base/poller.h"
#include "../io/backlog.h"
#include "move.h"
#include "placement.h"

enum {
	SOURCE_WOKEN,		/* ->wake is in the source's inbox */
	SOURCE_TIMED_OUT,
};

struct detach_msg {
	struct blkfast_msg msg;
	struct blkfast_source *src;
	struct completion done;
};

u64 blkfast_now(const struct blkfast_source *src)
{
	return src->poller->now;
}
EXPORT_SYMBOL_GPL(blkfast_now);

void __blkfast_source_respond(struct blkfast_source *src)
{
	list_add_tail(&src->respond_node, &src->poller->to_respond);
}
EXPORT_SYMBOL_GPL(__blkfast_source_respond);

void blkfast_source_watch(struct blkfast_source *src)
{
	blkfast_assert_on_poller(src);
	src->watched_since = src->poller->now;
	if (list_empty(&src->watch_node))
		list_add_tail(&src->watch_node, &src->poller->watched);
}
EXPORT_SYMBOL_GPL(blkfast_source_watch);

void blkfast_source_unwatch(struct blkfast_source *src)
{
	blkfast_assert_on_poller(src);
	list_del_init(&src->watch_node);
}
EXPORT_SYMBOL_GPL(blkfast_source_unwatch);

static void doorbell_rung(struct blkfast_msg *msg)
{
	struct blkfast_source *src = container_of(msg, struct blkfast_source, doorbell);

	/* The last message may free the source. */
	if (likely(READ_ONCE(src->thread) == current) || blkfast_move_claim(src))
		blkfast_deliver(llist_del_all(&src->inbox));
}

static void source_woken(struct blkfast_msg *msg)
{
	struct blkfast_source *src = container_of(msg, struct blkfast_source, wake);

	/* Pairs with blkfast_source_wake(): it posts again, or we see what it woke us for. */
	if (xchg(&src->flags, 0) & BIT(SOURCE_TIMED_OUT))
		src->ops->timeout(src);
	blkfast_poller_ready(src);
}

void blkfast_source_wake(struct blkfast_source *src)
{
	if (blkfast_source_is_current(src))
		blkfast_poller_ready(src);
	else if (!test_and_set_bit(SOURCE_WOKEN, &src->flags))
		blkfast_source_post_remote(src, &src->wake);
}
EXPORT_SYMBOL_GPL(blkfast_source_wake);

void blkfast_source_stop(struct blkfast_source *src)
{
	WRITE_ONCE(src->stopping, true);
	blkfast_source_wake(src);
}
EXPORT_SYMBOL_GPL(blkfast_source_stop);

static void source_timer_fired(struct timer_list *timer)
{
	struct blkfast_source *src = container_of(timer, struct blkfast_source, timer);

	set_bit(SOURCE_TIMED_OUT, &src->flags);
	blkfast_source_wake(src);
}

void blkfast_source_timer(struct blkfast_source *src, unsigned long expires)
{
	timer_reduce(&src->timer, expires);
}
EXPORT_SYMBOL_GPL(blkfast_source_timer);

int blkfast_source_attach(struct blkfast_source *src, const struct blkfast_source_ops *ops,
			  int cpu_hint)
{
	src->ops = ops;
	src->pinned_cpu = BLKFAST_NOT_PINNED;
	src->doorbell.fn = doorbell_rung;
	src->wake.fn = source_woken;
	INIT_LIST_HEAD(&src->receive_node);
	INIT_LIST_HEAD(&src->respond_node);
	INIT_LIST_HEAD(&src->watch_node);
	INIT_LIST_HEAD(&src->throttled);
	INIT_LIST_HEAD(&src->held);
	timer_setup(&src->timer, source_timer_fired, 0);

	return blkfast_placement_add(src, cpu_hint);
}
EXPORT_SYMBOL_GPL(blkfast_source_attach);

static void detach_on_poller(struct blkfast_msg *msg)
{
	struct detach_msg *detach = container_of(msg, struct detach_msg, msg);

	list_del(&detach->src->receive_node);
	list_del(&detach->src->respond_node);
	list_del(&detach->src->watch_node);
	complete(&detach->done);
}

void blkfast_source_detach(struct blkfast_source *src)
{
	struct detach_msg detach = { .msg.fn = detach_on_poller, .src = src };

	timer_shutdown_sync(&src->timer);
	init_completion(&detach.done);
	/* The lock keeps a move from following this message. */
	guard(mutex)(&blkfast_placement_lock);
	/* The inbox keeps order, so this follows any last wake. */
	blkfast_source_post_remote(src, &detach.msg);
	wait_for_completion(&detach.done);
	blkfast_backlogs_free(src);
	blkfast_placement_del(src);
}
EXPORT_SYMBOL_GPL(blkfast_source_detach);

struct blkfast_buf *blkfast_reserve_get(struct blkfast_source *src, size_t len)
{
	struct blkfast_poller *poller = src->poller;

	blkfast_assert_on_poller(src);
	/* A source that has moved may still have another poller's. */
	if (src->lender)
		return NULL;
	/* Pairs with blkfast_reserve_put(). */
	if (smp_load_acquire(&poller->reserve_in_use) || !blkfast_buf_exclusive(poller->reserve))
		return NULL;
	WRITE_ONCE(poller->reserve_in_use, true);
	src->lender = poller;
	poller->reserve->kind = BLKFAST_BUF_RESERVE;
	blkfast_buf_zero(poller->reserve, len);
	return poller->reserve;
}
EXPORT_SYMBOL_GPL(blkfast_reserve_get);

void blkfast_reserve_put(struct blkfast_source *src)
{
	blkfast_assert_on_poller(src);
	/* The source may have moved. Pairs with blkfast_reserve_get() and poller_stop(). */
	smp_store_release(&src->lender->reserve_in_use, false);
	src->lender = NULL;
}
EXPORT_SYMBOL_GPL(blkfast_reserve_put);

struct blkfast_buf *blkfast_source_zeroes(struct blkfast_source *src)
{
	struct blkfast_poller *poller = src->poller;

	blkfast_assert_on_poller(src);
	if (unlikely(!poller->zeroes))
		poller->zeroes = blkfast_zeroes_alloc();
	return poller->zeroes ?: blkfast_zeroes;
}
EXPORT_SYMBOL_GPL(blkfast_source_zeroes);
