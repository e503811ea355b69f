/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_PLACEMENT_H
#define _BLKFAST_PLACEMENT_H

#include <linux/cpumask.h>
#include <linux/mutex.h>
#include <linux/xarray.h>

/* For blkfast_placement_pin(). No source has this id. */
#define BLKFAST_ALL_SOURCES	0

struct blkfast_poller;
struct blkfast_source;

extern struct mutex blkfast_placement_lock;
extern struct xarray blkfast_pollers;
extern struct xarray blkfast_sources;

void blkfast_placement_set_balance(bool on);
bool blkfast_placement_get_balance(void);
bool blkfast_placement_balances(void);
int blkfast_placement_add(struct blkfast_source *src, int cpu_hint);
void blkfast_placement_del(struct blkfast_source *src);
bool blkfast_placement_move(struct blkfast_source *src, struct blkfast_poller *to);
int blkfast_placement_pin(u32 id, int cpu);
void blkfast_placement_follow_pollers(void);
void blkfast_call_poller(struct blkfast_poller *poller,
			 void (*fn)(struct blkfast_poller *poller, void *data), void *data);
void blkfast_call_pollers(void (*fn)(struct blkfast_poller *poller, void *data), void *data);

#endif
