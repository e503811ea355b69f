// SPDX-License-Identifier: GPL-2.0
/* Opening, measuring and closing volumes. */
#include <linux/blkdev.h>
#include <linux/export.h>
#include <linux/file.h>
#include <linux/namei.h>
#include <linux/slab.h>

#include "backend.h"
#include "qos.h"

/* The threads that one volume's blocking requests may occupy. */
#define VOLUME_MAX_WORKERS	64

DEFINE_MUTEX(blkfast_volumes_lock);	/* covers the array */
DEFINE_XARRAY_ALLOC1(blkfast_volumes);

static const struct blkfast_backend *choose_backend(const char *file, bool buffered,
						    const char **why)
{
	struct path path;
	umode_t mode;
	int ret;

	if (!file)
		return &blkfast_null_backend;
	/* Look before opening: opening a FIFO or a terminal can block or have effects. */
	ret = kern_path(file, LOOKUP_FOLLOW, &path);
	if (ret) {
		*why = "device_path cannot be found";
		return ERR_PTR(ret);
	}
	mode = d_backing_inode(path.dentry)->i_mode;
	path_put(&path);
	if (S_ISBLK(mode) && !buffered)
		return &blkfast_bdev_backend;
	if (S_ISBLK(mode) || S_ISREG(mode))
		return &blkfast_file_backend;
	*why = "device_path is neither a block device nor a regular file";
	return ERR_PTR(S_ISDIR(mode) ? -EISDIR : -EINVAL);
}

static int cut_slice(struct blkfast_volume *vol, const struct blkfast_path *path, const char **why)
{
	u64 start = path->slice_start;

	if (!IS_ALIGNED(start | path->slice_size, BIT_ULL(vol->block_shift))) {
		*why = "the slice's offset and size must be multiples of the block size";
		return -EINVAL;
	}
	if (start + path->slice_size > vol->backend->measure(vol)) {
		*why = "the slice reaches past the end of its backend";
		return -EINVAL;
	}
	vol->slice_start = start;
	vol->slice_size = path->slice_size;
	/* Hosts align to the slice's start, so larger units would mislead them. */
	if (start && vol->physical_block_size > BIT_ULL(__ffs64(start)))
		vol->physical_block_size = BIT(__ffs64(start));
	return 0;
}

static int open_backend(struct blkfast_volume *vol, const struct blkfast_volume_config *config,
			const char **why)
{
	struct blkfast_path path;
	const char *fault = blkfast_parse_path(config->path, &path);
	u32 min_block_size = 0;
	int ret;

	if (fault) {
		*why = fault;
		return -EINVAL;
	}
	vol->backend = choose_backend(path.file, config->buffered, why);
	if (IS_ERR(vol->backend))
		return PTR_ERR(vol->backend);
	vol->opened_read_only = config->read_only;
	ret = vol->backend->open(vol, &path, config->buffered, &min_block_size, why);
	if (ret)
		return ret;

	if (config->block_size) {
		if (config->block_size < (min_block_size ?: BIT(vol->block_shift))) {
			*why = "device_block_size is smaller than the backend allows";
			return -EINVAL;
		}
		vol->block_shift = ilog2(config->block_size);
	}
	vol->physical_block_size = max_t(u32, vol->physical_block_size, BIT(vol->block_shift));
	ret = path.slice_size ? cut_slice(vol, &path, why) : 0;
	if (ret)
		return ret;
	blkfast_volume_revalidate(vol);
	/* A whole device may be waiting for its medium, as an unbound loop device is. */
	if (!blkfast_volume_blocks(vol) && (!vol->bdev || path.slice_size)) {
		*why = "the backend is smaller than one block";
		return -EINVAL;
	}
	return 0;
}

static int volume_setup(struct blkfast_volume *vol, const struct blkfast_volume_config *config,
			const char **why)
{
	static u32 next_id;
	int ret;

	vol->path = kstrdup(config->path, GFP_KERNEL);
	vol->counters = alloc_percpu(struct blkfast_counters);
	if (!vol->path || !vol->label.target || !vol->counters)
		return -ENOMEM;
	ret = config->qos ? blkfast_qos_join(vol, config->qos, why) : 0;
	if (!ret)
		ret = open_backend(vol, config, why);
	if (ret)
		return ret;
	vol->restricted = vol->qos || vol->slice_size;

	if (vol->backend->execute) {
		/* Its own, so that a frozen volume holds up no other. */
		vol->wq = alloc_workqueue("blkfast-volume", WQ_UNBOUND | WQ_MEM_RECLAIM,
					  VOLUME_MAX_WORKERS);
		vol->backlog_wq = alloc_workqueue("blkfast-backlog", WQ_UNBOUND | WQ_MEM_RECLAIM,
						  1);
		if (!vol->wq || !vol->backlog_wq)
			return -ENOMEM;
	}
	guard(mutex)(&blkfast_volumes_lock);
	ret = xa_alloc_cyclic(&blkfast_volumes, &vol->id, vol, xa_limit_31b, &next_id, GFP_KERNEL);
	/* A failure may leave an id behind, which the next volume gets. */
	if (ret < 0)
		vol->id = 0;
	return min(ret, 0);
}

/**
 * blkfast_volume_open() - open a volume; may block on its device
 * @config: what to open
 * @label: who serves it; @label->frontend must outlast the volume
 * @why: on failure, the cause in words
 *
 * Return: the volume or an ERR_PTR().
 */
struct blkfast_volume *blkfast_volume_open(const struct blkfast_volume_config *config,
					   const struct blkfast_volume_label *label,
					   const char **why)
{
	struct blkfast_volume *vol;
	int ret;

	if (!config->path) {
		*why = "device_path is not set";
		return ERR_PTR(-EINVAL);
	}
	*why = "out of memory";
	vol = kzalloc(sizeof(*vol), GFP_KERNEL);
	if (!vol)
		return ERR_PTR(-ENOMEM);
	INIT_WORK(&vol->backlog_work, blkfast_backlog_work);
	vol->label = *label;
	vol->label.target = kstrdup(label->target, GFP_KERNEL);
	ret = volume_setup(vol, config, why);
	if (ret) {
		blkfast_volume_close(vol);
		return ERR_PTR(ret);
	}
	return vol;
}
EXPORT_SYMBOL_GPL(blkfast_volume_open);

/* No request may be in flight. The device is free when this returns. */
void blkfast_volume_close(struct blkfast_volume *vol)
{
	if (vol->id) {
		guard(mutex)(&blkfast_volumes_lock);
		xa_erase(&blkfast_volumes, vol->id);
	}
	if (vol->wq)
		destroy_workqueue(vol->wq);
	if (vol->backlog_wq)
		destroy_workqueue(vol->backlog_wq);
	/* A worker's plain fput() would leave the device busy for another tick. */
	if (vol->file)
		__fput_sync(vol->file);
	blkfast_qos_leave(vol);
	free_percpu(vol->counters);
	kfree(vol->label.target);
	kfree(vol->path);
	kfree(vol);
}
EXPORT_SYMBOL_GPL(blkfast_volume_close);

/* Take up the backend's size and write protection; true if changed. Callers serialize. */
bool blkfast_volume_revalidate(struct blkfast_volume *vol)
{
	u64 size = vol->backend->measure(vol);
	bool read_only = vol->opened_read_only || (vol->bdev && bdev_read_only(vol->bdev));

	if (vol->slice_size)
		size = min(vol->slice_size, size - min(size, vol->slice_start));
	size = round_down(size, BIT_ULL(vol->block_shift));
	if (size == vol->size && read_only == vol->read_only)
		return false;
	WRITE_ONCE(vol->size, size);
	WRITE_ONCE(vol->read_only, read_only);
	return true;
}
EXPORT_SYMBOL_GPL(blkfast_volume_revalidate);

/* Add the volume's counters, from all pollers, to @sum. */
void blkfast_volume_count(const struct blkfast_volume *vol, struct blkfast_counters *sum)
{
	u64 *to = (u64 *)sum;
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		const u64 *from = (const u64 *)per_cpu_ptr(vol->counters, cpu);

		for (size_t i = 0; i < sizeof(*sum) / sizeof(u64); i++)
			to[i] += READ_ONCE(from[i]);
	}
}
EXPORT_SYMBOL_GPL(blkfast_volume_count);
