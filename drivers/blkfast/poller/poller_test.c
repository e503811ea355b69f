// SPDX-License-Identifier: GPL-2.0
/* A poller knows whether it shares its CPU, even without new requests, and has its own buffers. */
#include <blkfast/buffer.h>
#include <kunit/test.h>
#include <linux/completion.h>
#include <linux/kthread.h>

#include "../base/poller.h"

#define TIMEOUT	(10 * HZ)

struct observer {
	struct blkfast_source source;
	struct blkfast_msg msg;
	struct completion done;
	bool (*condition)(const struct blkfast_poller *poller);
	unsigned long deadline;
	bool seen;
	struct blkfast_buf *zeroes;
	struct blkfast_buf *reserve;
};

static void observe(struct blkfast_msg *msg)
{
	struct observer *o = container_of(msg, struct observer, msg);

	o->seen = o->condition(o->source.poller);
	if (o->seen || time_after(jiffies, o->deadline))
		complete(&o->done);
	else
		blkfast_post(&o->source, msg);
}

/* Looks once in each pass, from a message, which is where a command's later pieces start. */
static bool wait_until(struct observer *o, bool (*condition)(const struct blkfast_poller *poller))
{
	o->condition = condition;
	o->deadline = jiffies + TIMEOUT;
	blkfast_post(&o->source, &o->msg);
	wait_for_completion(&o->done);
	return o->seen;
}

static bool is_contended(const struct blkfast_poller *poller)
{
	return poller->contended;
}

static bool is_uncontended(const struct blkfast_poller *poller)
{
	return !poller->contended && poller->uncontended_at == poller->now;
}

static int hog_cpu(void *unused)
{
	while (!kthread_should_stop())
		cond_resched();
	return 0;
}

static void a_task_that_comes_and_goes_is_noticed(struct kunit *test)
{
	struct observer *o = test->priv;
	struct task_struct *hog;

	KUNIT_EXPECT_TRUE(test, wait_until(o, is_uncontended));
	hog = kthread_run_on_cpu(hog_cpu, NULL, o->source.poller->cpu, "hog/%u");
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, hog);
	KUNIT_EXPECT_TRUE(test, wait_until(o, is_contended));
	kthread_stop(hog);
	KUNIT_EXPECT_TRUE(test, wait_until(o, is_uncontended));
}

static void fetch_zeroes(struct blkfast_msg *msg)
{
	struct observer *o = container_of(msg, struct observer, msg);

	o->zeroes = blkfast_source_zeroes(&o->source);
	complete(&o->done);
}

static void zeroes_are_the_pollers_own_and_in_large_pieces(struct kunit *test)
{
	struct observer *o = test->priv;

	o->msg.fn = fetch_zeroes;
	for (int i = 0; i < 2; i++) {
		blkfast_post(&o->source, &o->msg);
		wait_for_completion(&o->done);
		KUNIT_ASSERT_PTR_EQ(test, o->zeroes, o->source.poller->zeroes);
	}
	KUNIT_EXPECT_PTR_NE(test, o->zeroes->chunks[0].bv_page, ZERO_PAGE(0));
	KUNIT_EXPECT_LE(test, o->zeroes->nr_chunks, BLKFAST_BUF_MAX / SZ_128K);
	KUNIT_EXPECT_EQ(test, blkfast_buf_mismatch(o->zeroes, blkfast_zeroes, BLKFAST_BUF_MAX),
			BLKFAST_BUF_MAX);
}

static void borrow_reserve(struct blkfast_msg *msg)
{
	struct observer *o = container_of(msg, struct observer, msg);

	o->reserve = blkfast_reserve_get(&o->source, SZ_4K);
	complete(&o->done);
}

static void return_reserve(struct blkfast_msg *msg)
{
	struct observer *o = container_of(msg, struct observer, msg);

	blkfast_reserve_put(&o->source);
	complete(&o->done);
}

static void call_on_cpu(struct kunit *test, int cpu, void (*fn)(struct blkfast_msg *msg))
{
	struct observer *o = test->priv;

	KUNIT_ASSERT_EQ(test, blkfast_source_pin(&o->source, cpu), 0);
	o->msg.fn = fn;
	blkfast_post(&o->source, &o->msg);
	wait_for_completion(&o->done);
}

static void a_source_that_moves_has_one_reserve_at_most(struct kunit *test)
{
	struct observer *o = test->priv;

	for (int cpu = 0; cpu < 3; cpu++) {
		call_on_cpu(test, cpu % 2, borrow_reserve);
		KUNIT_ASSERT_NOT_NULL(test, o->reserve);
		call_on_cpu(test, !(cpu % 2), borrow_reserve);
		KUNIT_EXPECT_NULL(test, o->reserve);
		call_on_cpu(test, !(cpu % 2), return_reserve);
	}
}

static void describe(struct blkfast_source *src, struct blkfast_source_info *info)
{
	info->transport = "test";
	info->address = "";
}

static int attach_observer(struct kunit *test)
{
	static const struct blkfast_source_ops ops = { .describe = describe };
	struct observer *o = kunit_kzalloc(test, sizeof(*o), GFP_KERNEL);
	int ret;

	if (!o)
		return -ENOMEM;
	init_completion(&o->done);
	o->msg.fn = observe;
	ret = blkfast_source_attach(&o->source, &ops, -1);
	if (!ret)
		test->priv = o;
	return ret;
}

static void detach_observer(struct kunit *test)
{
	struct observer *o = test->priv;

	if (o)
		blkfast_source_detach(&o->source);
}

static struct kunit_case poller_cases[] = {
	KUNIT_CASE(a_task_that_comes_and_goes_is_noticed),
	KUNIT_CASE(zeroes_are_the_pollers_own_and_in_large_pieces),
	KUNIT_CASE(a_source_that_moves_has_one_reserve_at_most),
	{}
};

static struct kunit_suite poller_suite = {
	.name = "blkfast-poller",
	.init = attach_observer,
	.exit = detach_observer,
	.test_cases = poller_cases,
};

kunit_test_suite(poller_suite);

MODULE_DESCRIPTION("KUnit tests for blkfast's pollers");
MODULE_LICENSE("GPL");
