/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_HOLD_H
#define _BLKFAST_HOLD_H

#include <blkfast/volume.h>

void blkfast_hold(struct blkfast_request *req);
bool blkfast_unhold(struct blkfast_request *req);
void blkfast_cancel_held(struct blkfast_source *src);
void blkfast_hold_leave(struct blkfast_source *src);
void blkfast_hold_arrive(struct blkfast_source *src);
void blkfast_resubmit_held(struct blkfast_poller *poller, void *vol);

#endif
