/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COMPAT_SCHED_H
#define _COMPAT_SCHED_H

#include <linux/sched.h>

/* Lazy preemption came with 6.13. */
#ifndef TIF_NEED_RESCHED_LAZY
#define TIF_NEED_RESCHED_LAZY TIF_NEED_RESCHED
#endif

#endif
