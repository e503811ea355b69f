/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_MOVE_H
#define _BLKFAST_MOVE_H

#include <blkfast/source.h>

/* Hold blkfast_placement_lock from before the first start until the wait has returned. */
void blkfast_move_start(struct blkfast_source *src, struct blkfast_poller *to);
void blkfast_move_wait(void);

bool blkfast_move_claim(struct blkfast_source *src);

#endif
