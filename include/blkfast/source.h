/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A source is a queue of requests that one poller serves at a time. Only that poller touches its
 * state; other contexts wake it or post it a message. It may move to another poller between any two
 * callbacks or messages, with its requests.
 */
#ifndef _BLKFAST_SOURCE_H
#define _BLKFAST_SOURCE_H

#include <blkfast/ops.h>
#include <linux/list.h>
#include <linux/llist.h>
#include <linux/lockdep.h>
#include <linux/timer.h>
#include <uapi/blkfast.h>

struct blkfast_poller;
struct blkfast_source;
struct pid;
struct task_struct;

#define BLKFAST_NOT_PINNED	(-1)

/**
 * struct blkfast_msg - a call to make on a poller
 * @node: in an inbox
 * @fn: the function, which the sender sets
 */
struct blkfast_msg {
	struct llist_node node;
	void (*fn)(struct blkfast_msg *msg);
};

/**
 * struct blkfast_traffic - the requests that have succeeded, by operation
 * @ios: their number
 * @bytes: their length
 */
struct blkfast_traffic {
	u64 ios[BLKFAST_NR_OPS];
	u64 bytes[BLKFAST_NR_OPS];
};

/**
 * blkfast_traffic_add() - add counters that a poller may be raising
 * @sum: the total
 * @traffic: what is added to it
 */
static inline void blkfast_traffic_add(struct blkfast_traffic *sum,
				       const struct blkfast_traffic *traffic)
{
	for (int op = 0; op < BLKFAST_NR_OPS; op++) {
		sum->ios[op] += READ_ONCE(traffic->ios[op]);
		sum->bytes[op] += READ_ONCE(traffic->bytes[op]);
	}
}

/**
 * struct blkfast_source_info - what netlink shows of a source
 * @state: the connection's state
 * @transport: the transport's name
 * @address: the peer's address
 * @port: the id of the port
 * @host: the peer's name, or NULL until it is admitted
 * @target: the subsystem or endpoint; valid with @host
 * @controller: the id of the controller or device; valid with @host
 * @queue: the queue's id; valid with @host
 * @depth: the queue's size; valid with @host
 * @in_flight: the number of open requests
 * @oldest: blkfast_now() when the oldest request came, or 0
 * @buffer_bytes: the memory that its buffers hold
 * @traffic: that of its whole controller
 * @has_traffic: whether @traffic is valid, which it is for one source of a controller
 * @send_mode: how it sends data
 * @has_send_mode: whether @send_mode is valid
 * @tls: whether it is encrypted
 * @authenticated: whether the peer has proved its name
 *
 * The strings must last until the source is detached.
 */
struct blkfast_source_info {
	enum blkfast_connection_state state;
	const char *transport;
	const char *address;
	u32 port;
	const char *host;
	const char *target;
	u32 controller;
	u32 queue;
	u32 depth;
	u32 in_flight;
	u64 oldest;
	u64 buffer_bytes;
	struct blkfast_traffic traffic;
	bool has_traffic;
	enum blkfast_send_mode send_mode;
	bool has_send_mode;
	bool tls;
	bool authenticated;
};

/**
 * struct blkfast_source_ops - how a poller serves a source
 * @receive: take the waiting requests, up to a budget, and start them
 * @respond: answer all finished requests at once
 * @timeout: the time given to blkfast_source_timer() has come; @receive follows
 * @peek: for blkfast_source_watch(): whether requests wait. If so, @receive follows.
 * @arm: for blkfast_source_watch(): turn notifications on, then look once more as @peek does
 * @leave: optional; the source is moving, so undo what it has done to the poller's task
 * @describe: report, from any task, without disturbing the poller
 *
 * All but @describe run on the poller and must not wait for a disk or a peer.
 */
struct blkfast_source_ops {
	void (*receive)(struct blkfast_source *src);
	void (*respond)(struct blkfast_source *src);
	void (*timeout)(struct blkfast_source *src);
	bool (*peek)(struct blkfast_source *src);
	bool (*arm)(struct blkfast_source *src);
	void (*leave)(struct blkfast_source *src);
	void (*describe)(struct blkfast_source *src, struct blkfast_source_info *info);
};

/**
 * struct blkfast_source - a queue of requests that one poller serves
 * @ops: the front end's callbacks
 * @stopping: set once, by blkfast_source_stop()
 * @low_traffic: set before attaching if the source adds no load to its poller
 * @id: identifies it in netlink
 * @pid: optional, and set before attaching: the process that volumes may charge for its requests
 * @traffic: its requests to all volumes, which its poller counts
 * @pinned_cpu: what blkfast_source_pin() has set
 */
struct blkfast_source {
	const struct blkfast_source_ops *ops;
	bool stopping;
	bool low_traffic;
	u32 id;
	struct pid *pid;
	struct blkfast_traffic traffic;
	int pinned_cpu;

	/* private: */
	/* poller/move.c has the rules for these. */
	struct blkfast_poller *poller;
	struct task_struct *thread;	/* the poller's; NULL between two pollers */
	bool leaving;

	/* Only the poller uses these. */
	struct list_head receive_node;
	struct list_head respond_node;
	struct list_head watch_node;
	u64 watched_since;
	struct list_head throttled;	/* its requests that wait for a QoS group */
	struct list_head held;		/* its requests to volumes that are paused or offline */
	struct hlist_head backlogs;	/* of its reads and writes that may block */
	bool has_retries;		/* some backlog may have one */
	unsigned int nr_extras;		/* requests that its lists of discards have allocated */
	struct blkfast_poller *lender;	/* of the reserve buffer, while it has one */

	/* Written by whoever wakes the source or posts to it. */
	struct llist_head inbox;
	struct blkfast_msg doorbell;	/* in a poller's inbox, while @inbox has messages */
	unsigned long flags;
	struct blkfast_msg wake;
	struct timer_list timer;

	/* What one poller passes to the next. */
	struct {
		struct blkfast_msg msg;
		struct blkfast_poller *to;
		struct hlist_head polled_bios;
		u64 now;
		bool ready;
		bool responding;
		bool watched;
	} move;

	/* Under blkfast_placement_lock. */
	struct {
		int node;		/* where its requests arrive */
		unsigned int cpu;	/* where it would be if every CPU had a poller */
		u64 settled_at;		/* from when on the balancer may gather it */
		u64 work;		/* its traffic, when the balancer last looked */
		u64 moves;
	} placement;
};

/**
 * blkfast_source_attach() - give a source to a poller
 * @src: a zeroed source. ->describe may be called at once, the other callbacks after a wake or a
 *	timer.
 * @ops: its callbacks
 * @cpu_hint: the CPU on which its requests arrive, or -1
 *
 * Context: May sleep.
 * Return: 0 or a negative errno.
 */
int blkfast_source_attach(struct blkfast_source *src, const struct blkfast_source_ops *ops,
			  int cpu_hint);

/**
 * blkfast_source_detach() - take a source from its poller
 * @src: the source, which nothing can wake or post to any more
 *
 * Messages that were posted before this call are delivered first.
 *
 * Context: May sleep.
 */
void blkfast_source_detach(struct blkfast_source *src);

/**
 * blkfast_source_pin() - keep a source on one CPU's poller, whenever that CPU has one
 * @src: an attached source
 * @cpu: the CPU, or %BLKFAST_NOT_PINNED
 *
 * Context: May sleep.
 * Return: 0, or -EINVAL if the CPU has no poller now.
 */
int blkfast_source_pin(struct blkfast_source *src, int cpu);

/**
 * blkfast_source_wake() - have ->receive called
 * @src: the source
 *
 * Context: Any context.
 */
void blkfast_source_wake(struct blkfast_source *src);

/**
 * blkfast_source_stop() - cancel a source's requests
 * @src: the source
 *
 * From now on, requests that have not reached their backend fail with -ECANCELED.
 *
 * Context: Any context.
 */
void blkfast_source_stop(struct blkfast_source *src);

/**
 * blkfast_source_timer() - have ->timeout called
 * @src: the source
 * @expires: the latest time, in jiffies
 *
 * Only the earliest time is kept, so ->timeout must ask again for any later one.
 *
 * Context: Any context.
 */
void blkfast_source_timer(struct blkfast_source *src, unsigned long expires);

/**
 * blkfast_post() - call a function on a source's poller
 * @src: the source
 * @msg: the message, with its function set
 *
 * Messages from other tasks than the poller are delivered in order, even if the source moves.
 *
 * Context: Any context.
 */
void blkfast_post(struct blkfast_source *src, struct blkfast_msg *msg);

/**
 * blkfast_on_poller() - find out whether the caller is a source's poller
 * @src: the source
 *
 * Context: Any context.
 * Return: true if it is.
 */
bool blkfast_on_poller(const struct blkfast_source *src);

void __blkfast_source_respond(struct blkfast_source *src);

/**
 * blkfast_source_watch() - have the poller look for a source's requests
 * @src: the source, whose notifications are off
 *
 * Call this whenever the source has had work. The poller calls ->peek in every pass, and ends that
 * with ->arm when the source has become idle or the poller is about to sleep.
 *
 * Context: The source's poller.
 */
void blkfast_source_watch(struct blkfast_source *src);

/**
 * blkfast_source_unwatch() - undo blkfast_source_watch() without a call of ->arm
 * @src: the source. ->peek and ->arm may pass only their own.
 *
 * Context: The source's poller.
 */
void blkfast_source_unwatch(struct blkfast_source *src);

/**
 * blkfast_source_napi() - tell the poller where a source's packets arrive
 * @src: the source
 * @napi_id: the NAPI instance, which the poller polls while it spins. An invalid id is ignored.
 *
 * Context: ->receive.
 */
void blkfast_source_napi(struct blkfast_source *src, unsigned int napi_id);

/**
 * blkfast_source_expedite() - start a source's throttled requests now
 * @src: the source
 *
 * This is for a drain that must complete them. Their groups are charged afterwards. While a group
 * is still paying for an earlier drain its requests keep their place, or a guest could pass any
 * limit by resetting. Requests to offline volumes fail with -ESHUTDOWN.
 *
 * Context: The source's poller.
 */
void blkfast_source_expedite(struct blkfast_source *src);

/**
 * blkfast_now() - read the poller's clock
 * @src: the source
 *
 * Context: The source's poller.
 * Return: nanoseconds, as of the start of this pass or later.
 */
u64 blkfast_now(const struct blkfast_source *src);

#define blkfast_assert_on_poller(src) lockdep_assert(blkfast_on_poller(src))

/**
 * blkfast_source_respond() - have ->respond called at the end of this pass
 * @src: the source
 *
 * Context: The source's poller.
 */
static inline void blkfast_source_respond(struct blkfast_source *src)
{
	blkfast_assert_on_poller(src);
	if (list_empty(&src->respond_node))
		__blkfast_source_respond(src);
}

/**
 * blkfast_source_stopping() - find out whether blkfast_source_stop() has been called
 * @src: the source
 *
 * Return: true if it has.
 */
static inline bool blkfast_source_stopping(const struct blkfast_source *src)
{
	return READ_ONCE(src->stopping);
}

#endif
