/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_BALANCE_H
#define _BLKFAST_BALANCE_H

#include "policy.h"

int blkfast_balance_init(void);
void blkfast_balance_exit(void);
void blkfast_balance_note_load(unsigned int load);

#endif
