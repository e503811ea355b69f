// SPDX-License-Identifier: GPL-2.0
/*
 * Sending messages to sources and pollers.
 *
 * A source's messages wait in its own inbox, so their order does not depend on its poller. Whoever
 * finds that inbox empty puts the source's doorbell in a poller's inbox. Only the doorbell empties
 * the source's inbox, so there is never a second doorbell under way.
 */
#include <compat/sched.h>
#include <linux/export.h>
#include <linux/rcupdate.h>

#include "poller.h"

static struct workqueue_struct *wake_wq;

bool blkfast_on_poller(const struct blkfast_source *src)
{
	return blkfast_source_is_current(src);
}
EXPORT_SYMBOL_GPL(blkfast_on_poller);

/* Returns the poller's thread if that needs waking. */
static struct task_struct *sleeping_thread(struct blkfast_poller *poller)
{
	/* The full barrier in llist_add() pairs with set_current_state() in poller_sleep(). */
	struct task_struct *task = READ_ONCE(poller->task);

	return task && !task_is_running(task) ? task : NULL;
}

static void wake(struct blkfast_poller *poller)
{
	struct task_struct *task = sleeping_thread(poller);

	if (task)
		wake_up_process(task);
}

/* The caller must keep the poller from stopping, by the placement lock or by RCU. */
void blkfast_poller_post(struct blkfast_poller *poller, struct blkfast_msg *msg)
{
	/* Once @msg is in, the thread may exit. */
	guard(rcu)();
	llist_add(&msg->node, &poller->inbox);
	wake(poller);
}

/*
 * Returns the poller to wake. The source may have left it, but it passes the doorbell on, and does
 * not stop before a grace period has passed. The source may be freed as soon as this returns.
 */
static struct blkfast_poller *add_to_inbox(struct blkfast_source *src, struct blkfast_msg *msg)
{
	struct blkfast_poller *poller = READ_ONCE(src->poller);

	lockdep_assert_in_rcu_read_lock();
	/* Later messages wait for this doorbell too. */
	guard(preempt)();
	if (llist_add(&msg->node, &src->inbox))
		llist_add(&src->doorbell.node, &poller->inbox);
	return poller;
}

void blkfast_source_post_remote(struct blkfast_source *src, struct blkfast_msg *msg)
{
	guard(rcu)();
	wake(add_to_inbox(src, msg));
}

void blkfast_poller_wake_work(struct work_struct *work)
{
	struct blkfast_poller *poller = container_of(work, struct blkfast_poller, wake_work);
	struct task_struct *task;

	guard(rcu)();
	task = READ_ONCE(poller->task);
	if (task && !llist_empty(&poller->inbox))
		wake_up_process(task);
}

static bool in_normal_worker_on(unsigned int cpu)
{
	return in_task() && current->flags & PF_WQ_WORKER && is_percpu_thread() &&
	       raw_smp_processor_id() == cpu && !task_nice(current);
}

/*
 * Post a completion. A poller that is woken by a worker on its own CPU preempts that worker, and
 * would answer the worker's batch one request at a time. So a work item wakes it instead. That runs
 * after the items that are already waiting on this CPU, or as soon as they sleep.
 */
void blkfast_source_post_batched(struct blkfast_source *src, struct blkfast_msg *msg)
{
	struct blkfast_poller *poller;

	if (!in_normal_worker_on(READ_ONCE(src->poller)->cpu)) {
		blkfast_source_post(src, msg);
		return;
	}
	guard(rcu)();
	poller = add_to_inbox(src, msg);
	if (sleeping_thread(poller))
		queue_work(wake_wq, &poller->wake_work);
}

void blkfast_post(struct blkfast_source *src, struct blkfast_msg *msg)
{
	blkfast_source_post(src, msg);
}
EXPORT_SYMBOL_GPL(blkfast_post);

int __init blkfast_inbox_init(void)
{
	wake_wq = alloc_workqueue("blkfast-wake", WQ_PERCPU | WQ_MEM_RECLAIM, 0);
	return wake_wq ? 0 : -ENOMEM;
}

void blkfast_inbox_exit(void)
{
	destroy_workqueue(wake_wq);
}
