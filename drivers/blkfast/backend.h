/* SPDX-License-Identifier: GPL-2.0 */
/* Between volumes and their backends. */
#ifndef _BLKFAST_BACKEND_H
#define _BLKFAST_BACKEND_H

#include <blkfast/volume.h>
#include <linux/jump_label.h>
#include <linux/mutex.h>
#include <linux/xarray.h>

#include "path.h"
#include "poller.h"

/**
 * struct blkfast_backend - a kind of storage
 * @open: fill in the volume's geometry, and lower *@min_block_size from its block size
 *	if smaller ones work. A file left in the volume is closed by the caller.
 * @measure: the size in bytes now. Must not sleep.
 * @submit: start a request, on its poller
 * @start_rw: start a read or write that was passed to blkfast_defer_rw(); may block
 * @execute: carry out a request that was passed to blkfast_defer(); returns an errno
 */
struct blkfast_backend {
	int (*open)(struct blkfast_volume *vol, const struct blkfast_path *path, bool buffered,
		    u32 *min_block_size, const char **why);
	u64 (*measure)(struct blkfast_volume *vol);
	void (*submit)(struct blkfast_request *req);
	void (*start_rw)(struct blkfast_request *req);
	int (*execute)(struct blkfast_request *req);
};

extern const struct blkfast_backend blkfast_bdev_backend;
extern const struct blkfast_backend blkfast_file_backend;
extern const struct blkfast_backend blkfast_null_backend;

/* volume.c */
extern struct mutex blkfast_volumes_lock;
extern struct xarray blkfast_volumes;

/* request.c */
DECLARE_STATIC_KEY_FALSE(blkfast_histograms);
void blkfast_request_iter(const struct blkfast_request *req, struct iov_iter *iter);
int blkfast_request_obstacle(const struct blkfast_request *req);
void blkfast_request_finish(struct blkfast_request *req);
void blkfast_request_end(struct blkfast_request *req, int error);
void blkfast_defer(struct blkfast_request *req);
void blkfast_defer_rw(struct blkfast_request *req);
void blkfast_backlog_work(struct work_struct *work);

/* bdev.c */
bool blkfast_bdev_poll(struct blkfast_poller *poller);
void blkfast_bdev_free_spares(struct blkfast_poller *poller);

static inline bool blkfast_histograms_on(void)
{
	return static_branch_unlikely(&blkfast_histograms);
}

#endif
