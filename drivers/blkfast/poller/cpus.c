// SPDX-License-Identifier: GPL-2.0
/* Which CPUs have pollers. */
#include <blkfast/buffer.h>
#include <compat/sched.h>
#include <linux/cpu.h>
#include <linux/kthread.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>

#include "../base/buffer.h"
#include "cpus.h"
#include "loop.h"
#include "placement.h"

/* The masks are under blkfast_placement_lock. */
static struct cpumask configured;	/* empty: all that are not isolated */
static struct cpumask online;		/* unlike cpu_online_mask, without a CPU that is going */
static struct cpumask active;
static int hotplug_state;

/*
 * Pollers get a higher priority than other tasks, so that a request seldom waits out a time slice.
 * With a much higher one, a worker that has run stays queued, and the CPU looks contended.
 */
static int nice = -5;
module_param(nice, int, 0444);
MODULE_PARM_DESC(nice, "The pollers' nice value, from -20 to 19 (default -5)");

static int poller_start(unsigned int cpu)
{
	struct blkfast_poller *poller = xa_load(&blkfast_pollers, cpu);
	struct task_struct *task;

	if (!poller) {
		poller = blkfast_poller_alloc(cpu);
		if (!poller || xa_insert(&blkfast_pollers, cpu, poller, GFP_KERNEL)) {
			kfree(poller);
			return -ENOMEM;
		}
	}
	if (!poller->task) {
		task = kthread_create_on_node(blkfast_poller_thread, poller, cpu_to_node(cpu),
					      "blkfast/%u", cpu);
		if (IS_ERR(task))
			return PTR_ERR(task);
		WRITE_ONCE(poller->task, task);
		set_user_nice(task, nice);
		/* Bound first, or newer kernels would set their own affinity when it starts. */
		kthread_bind(task, cpu);
		wake_up_process(task);
	}
	return set_cpus_allowed_ptr(poller->task, cpumask_of(cpu));
}

/* The poller has no source, and nothing can post to it any more. */
static void poller_stop(struct blkfast_poller *poller)
{
	struct task_struct *task = poller->task;

	/* It may still have to pass on a doorbell. */
	blkfast_call_poller(poller, NULL, NULL);
	WRITE_ONCE(poller->task, NULL);
	kthread_stop(task);
	/* A source that has left may still have it. Pairs with blkfast_reserve_put(). */
	if (smp_load_acquire(&poller->reserve_in_use))
		return;
	blkfast_buf_free(poller->reserve);
	poller->reserve = NULL;
}

static void stop_inactive_pollers(void)
{
	struct blkfast_poller *poller;
	bool synchronized = false;
	unsigned long cpu;

	xa_for_each(&blkfast_pollers, cpu, poller) {
		if (poller->active || !poller->task)
			continue;
		/* Wait for those who have read a source's poller before it moved. */
		if (!synchronized)
			synchronize_rcu();
		synchronized = true;
		poller_stop(poller);
	}
}

/* If none of the wanted CPUs is online, use the others rather than stop serving. */
static void select_active(void)
{
	unsigned int cpu;

	if (cpumask_and(&active, &configured, &online))
		return;
	for_each_cpu(cpu, &online)
		if (!compat_cpu_isolated_at_boot(cpu))
			cpumask_set_cpu(cpu, &active);
	if (cpumask_empty(&active))
		cpumask_copy(&active, &online);
}

static int reconcile(void)
{
	struct blkfast_poller *poller;
	bool any_started = false;
	unsigned long index;
	unsigned int cpu;
	int ret = 0;

	lockdep_assert_held(&blkfast_placement_lock);
	select_active();
	for_each_cpu(cpu, &active) {
		int error = poller_start(cpu);

		any_started |= !error;
		ret = error ?: ret;
	}
	/* The old pollers go on serving if there is no other. */
	if (!any_started)
		return ret;
	xa_for_each(&blkfast_pollers, index, poller)
		poller->active = poller->task && cpumask_test_cpu(poller->cpu, &active);
	blkfast_placement_follow_pollers();
	stop_inactive_pollers();
	return ret;
}

int blkfast_cpus_set(const struct cpumask *cpus)
{
	guard(mutex)(&blkfast_placement_lock);
	if (!cpumask_empty(cpus) && !cpumask_intersects(cpus, &online))
		return -EINVAL;
	cpumask_copy(&configured, cpus);
	return reconcile();
}

void blkfast_cpus_get(struct cpumask *cpus)
{
	guard(mutex)(&blkfast_placement_lock);
	cpumask_copy(cpus, &configured);
}

/* A missing poller is no reason to fail the hotplug. */
static int cpu_changed(unsigned int cpu, bool up)
{
	guard(mutex)(&blkfast_placement_lock);
	assign_bit(cpu, cpumask_bits(&online), up);
	if (reconcile())
		pr_warn("could not start a poller on every CPU\n");
	return 0;
}

static int cpu_online_cb(unsigned int cpu)
{
	return cpu_changed(cpu, true);
}

static int cpu_offline_cb(unsigned int cpu)
{
	return cpu_changed(cpu, false);
}

int __init blkfast_cpus_init(void)
{
	int ret;

	if (nice < MIN_NICE || nice > MAX_NICE) {
		pr_err("nice must be from %d to %d\n", MIN_NICE, MAX_NICE);
		return -EINVAL;
	}
	cpus_read_lock();
	scoped_guard(mutex, &blkfast_placement_lock) {
		cpumask_copy(&online, cpu_online_mask);
		ret = reconcile();
	}
	if (!ret)
		ret = cpuhp_setup_state_nocalls_cpuslocked(CPUHP_AP_ONLINE_DYN, "blkfast:online",
							   cpu_online_cb, cpu_offline_cb);
	cpus_read_unlock();
	if (ret < 0) {
		blkfast_cpus_exit();
		return ret;
	}
	hotplug_state = ret;
	return 0;
}

void blkfast_cpus_exit(void)
{
	struct blkfast_poller *poller;
	unsigned long cpu;

	if (hotplug_state)
		cpuhp_remove_state_nocalls(hotplug_state);
	xa_for_each(&blkfast_pollers, cpu, poller) {
		WARN_ON(poller->nr_sources);
		poller->active = false;
	}
	stop_inactive_pollers();
	xa_for_each(&blkfast_pollers, cpu, poller) {
		cancel_work_sync(&poller->wake_work);
		blkfast_buf_free(poller->reserve);
		/* Requests that have moved may use these, so they outlast the thread. */
		blkfast_zeroes_free(poller->zeroes);
		kfree(poller);
	}
	xa_destroy(&blkfast_pollers);
}
