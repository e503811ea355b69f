/* SPDX-License-Identifier: GPL-2.0 */
/* Time, locks, references and work. Nothing runs at once, but the rules are checked. */
#ifndef _SHIM_TASKS_H
#define _SHIM_TASKS_H

#include "containers.h"

#define HZ			1000
#define MSEC_PER_SEC		1000L
#define NSEC_PER_MSEC		1000000L
#define NSEC_PER_SEC		1000000000L
#define msecs_to_jiffies(ms)	((unsigned long)(ms))
#define local_clock()		(jiffies * NSEC_PER_MSEC + 1)	/* never 0 */
#define ktime_get_real_ns()	0ULL
#define time_after(a, b)	((long)((b) - (a)) < 0)
#define time_before(a, b)	time_after(b, a)
#define time_after_eq(a, b)	(!time_before(a, b))
#define time_before_eq(a, b)	(!time_after(a, b))

extern unsigned long jiffies;

struct timer_list {
	unsigned long expires;
	bool pending;
};

/* Above 0 under a spinlock or RCU, and on a poller. */
extern int shim_must_not_sleep;

#define might_sleep()	assert(!shim_must_not_sleep)
#define cond_resched	might_sleep

struct nsproxy {
	struct net *net_ns;
};

struct task_struct {
	struct nsproxy *nsproxy;
};

/* There is one CPU, and every message to a poller takes the way from another task. */
#define per_cpu_ptr(p, ...)	(p)
#define current			(&(struct task_struct){ &(struct nsproxy){} })
#define in_task()		false
#define __llist_add(...)	abort()
#define llist_for_each_entry_safe(pos, next, ...)	for (pos = next = NULL, abort(); pos;)

/* It serves as a spinlock too. */
struct mutex {
	bool held;
	bool spins;
};

#define spinlock_t	struct mutex

struct mutex *shim_lock(struct mutex *lock, bool spins);
void shim_unlock(struct mutex *lock);
void shim_unguard(struct mutex **lock);

#define DEFINE_MUTEX(name)	struct mutex name
#define DEFINE_SPINLOCK		DEFINE_MUTEX
#define mutex_init(lock)	((lock)->held = false)
#define mutex_lock(lock)	shim_lock(lock, false)
#define mutex_unlock		shim_unlock
#define spin_lock_init		mutex_init
#define spin_lock(lock)		shim_lock(lock, true)
#define spin_unlock		shim_unlock
#define rcu_read_lock()		shim_lock(NULL, true)
#define rcu_read_unlock()	shim_unlock(NULL)
#define lockdep_assert_held(lock)	assert((lock)->held)
#define lockdep_is_held(lock)		((lock)->held)

#define rcu_dereference(p)		({ assert(shim_must_not_sleep); (p); })
#define rcu_dereference_protected(p, safe)	({ assert(safe); (p); })
#define rcu_assign_pointer		WRITE_ONCE
#define RCU_INIT_POINTER		WRITE_ONCE

#define guard_mutex		mutex_lock
#define guard_spinlock		spin_lock
#define guard_rcu		rcu_read_lock
#define GUARD_ON(line)		_guard##line
#define GUARD(line)		GUARD_ON(line)
#define guard(kind)		__cleanup(shim_unguard) struct mutex *GUARD(__LINE__) = guard_##kind
#define scoped_guard(kind, ...) \
	for (struct mutex *_held __cleanup(shim_unguard) = guard_##kind(__VA_ARGS__), \
	     **_once = &_held; _once; _once = NULL)

typedef struct { int counter; } atomic_t;
typedef struct { s64 counter; } atomic64_t;

#define refcount_t			atomic_t
#define atomic_read(v)			((v)->counter)
#define atomic_inc(v)			(++(v)->counter)
#define atomic_dec(v)			(--(v)->counter)
#define atomic_inc_return		atomic_inc
#define atomic_set(v, value)		((v)->counter = (value))
#define atomic64_read			atomic_read
#define atomic64_set			atomic_set
#define atomic64_add(value, v)		((v)->counter += (value))
#define atomic_read_acquire		atomic_read
#define refcount_inc			atomic_inc
#define smp_mb__before_atomic()		((void)0)	/* there is one thread */
#define smp_rmb()			((void)0)	/* there is one thread */
#define smp_wmb()			((void)0)	/* there is one thread */
#define refcount_set			atomic_set
#define refcount_dec_and_test(v)	(!atomic_dec(v))

struct percpu_ref {
	long count;
	bool dead;
	void (*release)(struct percpu_ref *ref);
};

void percpu_ref_put(struct percpu_ref *ref);

#define percpu_ref_init(ref, function, ...) \
	(*(ref) = (struct percpu_ref){ 1, false, function }, 0)
#define percpu_ref_get(ref)		assert((ref)->count++ > 0)
#define percpu_ref_tryget(ref)		((ref)->count && ++(ref)->count)
#define percpu_ref_tryget_live_rcu(ref)	(!(ref)->dead && ++(ref)->count)
#define percpu_ref_is_dying(ref)	((ref)->dead)
#define percpu_ref_kill(ref)		((ref)->dead = true, percpu_ref_put(ref))

struct work_struct {
	struct list_head node;
	void (*function)(struct work_struct *work);
	unsigned long due;
};

struct delayed_work {
	struct work_struct work;
};

struct workqueue_struct;

void shim_queue_work(struct workqueue_struct *wq, struct work_struct *work, unsigned long delay);
void cancel_work_sync(struct work_struct *work);
/* Runs one item, if one is due. */
bool shim_run_work(void);

#define queue_work(wq, item)		shim_queue_work(wq, item, 0)
#define queue_delayed_work(wq, item, delay)	shim_queue_work(wq, &(item)->work, delay)
#define cancel_delayed_work_sync(item)	cancel_work_sync(&(item)->work)
#define INIT_DELAYED_WORK(item, fn)	INIT_WORK(&(item)->work, fn)
#define alloc_workqueue(...)		((struct workqueue_struct *)&jiffies)
#define destroy_workqueue(...)		((void)0)
#define INIT_WORK(item, fn)		(*(item) = (struct work_struct){ .function = fn })

#endif
