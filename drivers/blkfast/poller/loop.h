/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_LOOP_H
#define _BLKFAST_LOOP_H

#include "../base/poller.h"

#define BLKFAST_SPIN_FOREVER	U32_MAX

extern u32 blkfast_spin_us;

struct blkfast_poller *blkfast_poller_alloc(unsigned int cpu);
int blkfast_poller_thread(void *data);
void blkfast_poller_read_stats(struct blkfast_poller *poller, struct blkfast_poller_stats *stats);
u64 blkfast_poller_demand(const struct blkfast_poller *poller);
unsigned int blkfast_poller_load(const struct blkfast_poller *poller);
bool blkfast_poller_has_duties(struct blkfast_poller *poller);

/* nic.c */
extern bool blkfast_nic_polling;
void blkfast_nic_poll(struct blkfast_poller *poller);

#endif
