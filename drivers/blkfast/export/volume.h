/* SPDX-License-Identifier: GPL-2.0 */
/* Setting volumes up and taking them down, under the export's lock while they belong to one. */
#ifndef _BLKFAST_PRIVATE_VOLUME_H
#define _BLKFAST_PRIVATE_VOLUME_H

#include <blkfast/volume.h>
#include <linux/mutex.h>
#include <linux/xarray.h>

struct blkfast_resv_location;

extern struct mutex blkfast_volumes_lock;
extern struct xarray blkfast_volumes;

int blkfast_volume_init(struct blkfast_volume *vol, const struct blkfast_export_ops *ops,
			const struct blkfast_volume_config *config);
void blkfast_volume_set_geometry(struct blkfast_volume *vol, u64 size, u32 block_size);
int blkfast_volume_register(struct blkfast_volume *vol);
void blkfast_volume_close(struct blkfast_volume *vol);
void blkfast_volume_destroy(struct blkfast_volume *vol);
void blkfast_volume_update_size(struct blkfast_volume *vol);

/* open.c. On failure nothing has changed, and *@why has the cause in words. */
int blkfast_volume_open(struct blkfast_volume *vol, const struct blkfast_volume_config *config,
			struct blkfast_resv_location *location, const char **why);
int blkfast_volume_claim(struct blkfast_volume *vol, const char **why);
int blkfast_volume_set_qos(struct blkfast_volume *vol, const char *name, const char **why);
int blkfast_volume_set_buffered(struct blkfast_volume *vol, bool buffered, const char **why);
void blkfast_writeback_work(struct work_struct *work);

/* cache.c */
bool blkfast_drop_pages(struct address_space *mapping, u64 start, u64 size);
void blkfast_volume_prepare_close(struct blkfast_volume *vol);

/* locking.c */
void blkfast_locking_join(struct blkfast_volume *vol);
void blkfast_locking_work(struct work_struct *work);

#endif
