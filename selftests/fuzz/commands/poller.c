// SPDX-License-Identifier: GPL-2.0
/* blkfast's poller, waits and events. Its buffers are the real ones. */
#include <blkfast/wait.h>

#include "../../../drivers/blkfast/base/buffer.h"
#include "../../../drivers/blkfast/base/poller.h"
#include "commands.h"

#define MAX_PENDING	1024
#define MAX_PASSES	10000

static struct blkfast_source *sources[MAX_CONNECTIONS];
static struct blkfast_msg *inbox[MAX_PENDING];
static unsigned int nr_messages;
static struct blkfast_poller poller;
static struct blkfast_buf *reserve;
static bool on_poller, reserve_in_use;
static LIST_HEAD(to_receive);
static LIST_HEAD(to_respond);

__attribute__((constructor)) static void start(void)
{
	blkfast_buffer_init();
	reserve = blkfast_buf_alloc(MAX_TRANSFER, GFP_KERNEL);
	reserve->kind = BLKFAST_BUF_RESERVE;
}

void be_poller(bool be)
{
	on_poller = be;
	shim_must_not_sleep += be ? 1 : -1;
}

bool blkfast_on_poller(const struct blkfast_source *src)
{
	return on_poller;
}

u64 blkfast_now(const struct blkfast_source *src)
{
	return local_clock();
}

static void replace_source(struct blkfast_source *old, struct blkfast_source *new)
{
	unsigned int i = 0;

	might_sleep();
	while (sources[i] != old)
		i++;
	sources[i] = new;
}

int blkfast_source_attach(struct blkfast_source *src, const struct blkfast_source_ops *ops,
			  int cpu_hint)
{
	src->ops = ops;
	src->poller = &poller;
	INIT_LIST_HEAD(&src->receive_node);
	INIT_LIST_HEAD(&src->respond_node);
	replace_source(NULL, src);
	return 0;
}

static void take_messages(void)
{
	for (unsigned int i = 0; i < nr_messages; i++)
		inbox[i]->fn(inbox[i]);
	nr_messages = 0;
}

void blkfast_source_detach(struct blkfast_source *src)
{
	/* The real one waits until the poller has taken all earlier messages. */
	be_poller(true);
	take_messages();
	be_poller(false);
	list_del(&src->receive_node);
	list_del(&src->respond_node);
	replace_source(src, NULL);
}

void blkfast_source_wake(struct blkfast_source *src)
{
	if (list_empty(&src->receive_node))
		list_add_tail(&src->receive_node, &to_receive);
}

void __blkfast_source_respond(struct blkfast_source *src)
{
	list_add_tail(&src->respond_node, &to_respond);
}

void blkfast_source_stop(struct blkfast_source *src)
{
	src->stopping = true;
	blkfast_source_wake(src);
}

void blkfast_source_timer(struct blkfast_source *src, unsigned long expires)
{
	if (!src->timer.pending || time_before(expires, src->timer.expires))
		src->timer = (struct timer_list){ expires, true };
}

void blkfast_source_expedite(struct blkfast_source *src)
{
	blkfast_assert_on_poller(src);
}

void blkfast_post(struct blkfast_source *src, struct blkfast_msg *msg)
{
	inbox[nr_messages++] = msg;
}

void blkfast_source_post_remote(struct blkfast_source *src, struct blkfast_msg *msg)
{
	inbox[nr_messages++] = msg;
}

void blkfast_call_pollers(void (*fn)(struct blkfast_poller *poller, void *data), void *data)
{
	might_sleep();
	fn(&poller, data);
}

static void poller_pass(void)
{
	struct blkfast_source *src;

	be_poller(true);
	take_messages();
	src = list_first_entry_or_null(&to_receive, struct blkfast_source, receive_node);
	if (src) {
		list_del_init(&src->receive_node);
		src->ops->receive(src);
	}
	while ((src = list_first_entry_or_null(&to_respond, struct blkfast_source, respond_node))) {
		list_del_init(&src->respond_node);
		src->ops->respond(src);
	}
	be_poller(false);
}

/* Until all is quiet. */
void poller_run(bool with_workers)
{
	for (int passes = 0;; passes++) {
		assert(passes < MAX_PASSES && !shim_must_not_sleep && !nvf_config_lock.held);
		if (nr_messages || !list_empty(&to_receive) || !list_empty(&to_respond))
			poller_pass();
		else if (!with_workers || !shim_run_work())
			return;
	}
}

void poller_advance(unsigned long delay)
{
	jiffies += delay;
	be_poller(true);
	for (int i = 0; i < ARRAY_SIZE(sources); i++) {
		struct blkfast_source *src = sources[i];

		if (src && src->timer.pending && !time_before(jiffies, src->timer.expires)) {
			src->timer.pending = false;
			src->ops->timeout(src);
			blkfast_source_wake(src);
		}
	}
	be_poller(false);
}

struct blkfast_buf *blkfast_reserve_get(struct blkfast_source *src, size_t len)
{
	if (reserve_in_use)
		return NULL;
	reserve_in_use = true;
	blkfast_buf_zero(reserve, len);
	return reserve;
}

void blkfast_reserve_put(struct blkfast_source *src)
{
	assert(reserve_in_use);
	reserve_in_use = false;
}

struct blkfast_buf *blkfast_source_zeroes(struct blkfast_source *src)
{
	return blkfast_zeroes;
}

/* Nothing can happen during a wait, so each is killed at once. */
void blkfast_wait_on_return(struct list_head *waits)
{
	struct blkfast_wait *wait, *next;

	might_sleep();
	list_for_each_entry_safe(wait, next, waits, node) {
		wait->ops->done(wait);
		wait->ops->release(wait);
	}
}

void blkfast_wake_waiters(void)
{
}

void blkfast_plug_hint(unsigned int count)
{
	assert(count <= BLKFAST_MAX_PLUG_HINT);
}

/* What hosts send ends up in the kernel's log. */
void blkfast_peer_event(enum blkfast_event_type type, const char *object, const char *host,
			const char *address, const char *reason)
{
	might_sleep();
	assert(reason && !strchr(object, '\n') && !(host && strchr(host, '\n')));
}

int blkfast_refuse(struct config_item *item, int error, const char *fmt, ...)
{
	return error;
}
