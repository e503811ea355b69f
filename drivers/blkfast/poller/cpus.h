/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_CPUS_H
#define _BLKFAST_CPUS_H

#include <linux/cpumask.h>

int blkfast_cpus_init(void);
void blkfast_cpus_exit(void);
int blkfast_cpus_set(const struct cpumask *cpus);
void blkfast_cpus_get(struct cpumask *cpus);

#endif
