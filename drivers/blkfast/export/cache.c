// SPDX-License-Identifier: GPL-2.0
/* Writing out and dropping what this machine has cached of a volume's disk. */
#include <linux/backing-dev.h>
#include <linux/blkdev.h>
#include <linux/export.h>
#include <linux/file.h>
#include <linux/pagemap.h>

#include "volume.h"

#define INVALIDATE_ATTEMPTS	16

/* A large folio may reach into a neighbouring slice, whose host may keep making it dirty. */
static bool drop_folio_at(struct address_space *mapping, u64 offset)
{
	pgoff_t index = offset >> PAGE_SHIFT;

	for (int i = 0; i < INVALIDATE_ATTEMPTS; i++) {
		if (!invalidate_inode_pages2_range(mapping, index, index))
			return true;
		filemap_write_and_wait_range(mapping, offset, offset);
	}
	return false;
}

/*
 * Drop the cached pages of a slice, or with @size 0 all of them. invalidate_bdev() and fadvise()
 * would skip those that are mapped, or that a neighbouring slice is reading ahead. Dirty pages are
 * newer than the disk and stay, unless they reach into a neighbouring slice. False if one is left.
 */
bool blkfast_drop_pages(struct address_space *mapping, u64 start, u64 size)
{
	invalidate_inode_pages2_range(mapping, start >> PAGE_SHIFT,
				      size ? (start + size - 1) >> PAGE_SHIFT : ULONG_MAX);
	return !size || (drop_folio_at(mapping, start) && drop_folio_at(mapping, start + size - 1));
}

/* A switch of buffered_io replaces the file. */
static struct file *get_volume_file(struct blkfast_volume *vol)
{
	guard(mutex)(&blkfast_volumes_lock);
	return get_file(vol->file);
}

bool blkfast_volume_may_be_stale(struct blkfast_volume *vol)
{
	guard(mutex)(&blkfast_volumes_lock);
	return vol->buffered && !vol->opened_read_only;
}
EXPORT_SYMBOL_GPL(blkfast_volume_may_be_stale);

void blkfast_volume_drop_cache(struct blkfast_volume *vol)
{
	struct file *file = get_volume_file(vol);
	struct address_space *mapping;

	mapping = vol->bdev ? file->f_mapping : d_real_inode(file->f_path.dentry)->i_mapping;
	/* Without writeback, as on tmpfs, the pages are not a cache but the data itself. */
	if (mapping_can_writeback(mapping) &&
	    !blkfast_drop_pages(mapping, vol->slice_start, vol->slice_size))
		pr_err_ratelimited("%s: a neighbouring slice keeps a part of it in the page cache\n",
				   vol->path);
	__fput_sync(file);
}
EXPORT_SYMBOL_GPL(blkfast_volume_drop_cache);

/* A request that has failed may have changed the disk too. */
static u64 count_changes(const struct blkfast_volume *vol)
{
	unsigned int cpu;
	u64 count = 0;

	for_each_possible_cpu(cpu) {
		const struct blkfast_counters *counters = per_cpu_ptr(vol->counters, cpu);

		for (int op = 0; op < BLKFAST_NR_OPS; op++)
			if (blkfast_ops[op].modifies)
				count += READ_ONCE(counters->ios[op]) +
					 READ_ONCE(counters->failed[op]);
	}
	return count;
}

bool blkfast_volume_needs_flush(struct blkfast_volume *vol)
{
	scoped_guard(mutex, &blkfast_volumes_lock)
		if (!vol->file || (vol->bdev && !vol->buffered && !bdev_write_cache(vol->bdev)))
			return false;
	return count_changes(vol) != READ_ONCE(vol->flushed_changes);
}
EXPORT_SYMBOL_GPL(blkfast_volume_needs_flush);

void blkfast_volume_flush(struct blkfast_volume *vol)
{
	struct file *file = get_volume_file(vol);
	u64 changes = count_changes(vol);
	int ret = vfs_fsync(file, 1);

	__fput_sync(file);
	if (!ret) {
		WRITE_ONCE(vol->flushed_changes, changes);
		return;
	}
	/* A backend reports an error only once, and the host must get it. */
	WRITE_ONCE(vol->flush_error, ret);
	pr_err_ratelimited("%s: cached writes have not reached the disk: %pe\n", vol->path,
			   ERR_PTR(ret));
}
EXPORT_SYMBOL_GPL(blkfast_volume_flush);

/* Do now what would make closing the disk slow. The caller has the export's lock. */
void blkfast_volume_prepare_close(struct blkfast_volume *vol)
{
	if (blkfast_volume_may_be_stale(vol))
		blkfast_volume_flush(vol);
	if (vol->bdev && vol->buffered)
		blkfast_volume_drop_cache(vol);
}
