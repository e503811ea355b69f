/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_BACKLOG_H
#define _BLKFAST_BACKLOG_H

#include <blkfast/volume.h>

void blkfast_defer_rw(struct blkfast_request *req);
bool __blkfast_behind_retry(const struct blkfast_request *req);
void blkfast_backlogs_flush(struct blkfast_poller *poller);
void blkfast_backlogs_free(struct blkfast_source *src);
u64 blkfast_backlogs_runtime(unsigned int cpu);

/* Whether a read or write would overtake a retry, and take the tag that it is waiting for. */
static inline bool blkfast_behind_retry(const struct blkfast_request *req)
{
	return unlikely(req->source->has_retries) && __blkfast_behind_retry(req);
}

#endif
