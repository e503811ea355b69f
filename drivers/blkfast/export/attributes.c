// SPDX-License-Identifier: GPL-2.0
/* The attributes that every export has. Reading one takes no lock that waits for a disk. */
#include <blkfast/attr.h>
#include <linux/blkdev.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "drain.h"
#include "export.h"
#include "volume.h"

/* The largest block size that Linux hosts can use. */
#define MAX_BLOCK_SIZE	SZ_64K
/*
 * An rmdir waits for a write to one of the directory's attributes, with the parent locked. So a
 * disabling that waits for its disk leaves configfs this often, and starts again.
 */
#define DISABLE_RESTART_INTERVAL	HZ

int blkfast_export_may_change(struct blkfast_export *export, const char *attr, int error)
{
	lockdep_assert_held(&export->lock);
	if (!export->volume)
		return 0;
	return blkfast_refuse(&export->group.cg_item, error, "%s cannot change while it is %s",
			      attr, blkfast_export_enabled(export) ? "enabled" : "offline");
}
EXPORT_SYMBOL_GPL(blkfast_export_may_change);

/* Refuse to change how the disk is opened while it is open. */
static int may_change_disk(struct blkfast_export *export, const char *attr)
{
	return blkfast_export_enabled(export) ? blkfast_export_may_change(export, attr, -EBUSY) : 0;
}

int blkfast_setting_replace(char **line, char *with)
{
	if (IS_ERR(with))
		return PTR_ERR(with);
	guard(mutex)(&blkfast_volumes_lock);
	kfree(*line);
	*line = with;
	return 0;
}

ssize_t blkfast_setting_show(char *page, char * const *line, const char *unset)
{
	guard(mutex)(&blkfast_volumes_lock);
	return scnprintf(page, PAGE_SIZE, "%s\n", *line ?: unset);
}

static bool valid_block_size(u32 size)
{
	return size >= SECTOR_SIZE && size <= MAX_BLOCK_SIZE && is_power_of_2(size);
}

int blkfast_export_set_path(struct blkfast_export *export, const char *page)
{
	lockdep_assert_held(&export->lock);
	if (!strcspn(page, "\n"))
		return blkfast_refuse(&export->group.cg_item, -EINVAL,
				      "device_path cannot be empty");
	return may_change_disk(export, "device_path") ?:
	       blkfast_setting_replace(&export->config.path, blkfast_dup_line(page));
}
EXPORT_SYMBOL_GPL(blkfast_export_set_path);

static ssize_t device_path_show(struct config_item *item, char *page)
{
	return blkfast_setting_show(page, &to_blkfast_export(item)->config.path, "(null)");
}

static ssize_t device_path_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&export->lock);
	return blkfast_export_set_path(export, page) ?: len;
}
EXPORT_ATTR(device_path);

static ssize_t device_qos_show(struct config_item *item, char *page)
{
	return blkfast_setting_show(page, &to_blkfast_export(item)->config.qos, "");
}

static ssize_t device_qos_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	const char *why;
	int ret;

	char *name __free(kfree) = blkfast_dup_line(page);

	if (IS_ERR(name))
		return PTR_ERR(name);
	guard(mutex)(&export->lock);
	if (blkfast_export_enabled(export)) {
		ret = blkfast_volume_set_qos(export->volume, name, &why);
		if (ret)
			return blkfast_refuse(item, ret, "%s", why);
	}
	return blkfast_setting_replace(&export->config.qos, no_free_ptr(name)) ?: len;
}
EXPORT_ATTR(device_qos);

static ssize_t device_block_size_show(struct config_item *item, char *page)
{
	return sprintf(page, "%u\n", to_blkfast_export(item)->config.block_size);
}

static ssize_t device_block_size_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	u32 size;
	int ret;

	if (kstrtou32(page, 10, &size) || (size && !valid_block_size(size)))
		return blkfast_refuse(item, -EINVAL,
				      "device_block_size must be 0 or a power of two from %d to %d",
				      SECTOR_SIZE, MAX_BLOCK_SIZE);
	guard(mutex)(&export->lock);
	ret = blkfast_export_may_change(export, "device_block_size", -EBUSY);
	if (ret)
		return ret;
	export->config.block_size = size;
	return len;
}
EXPORT_ATTR(device_block_size);

static ssize_t device_shared_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", to_blkfast_export(item)->config.shared);
}

static ssize_t device_shared_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&export->lock);
	return may_change_disk(export, "device_shared") ?:
	       blkfast_parse_bool(item, "device_shared", page, &export->config.shared) ?: len;
}
EXPORT_ATTR(device_shared);

static ssize_t buffered_io_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", to_blkfast_export(item)->config.buffered);
}

static ssize_t buffered_io_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	bool buffered;
	int ret;

	ret = blkfast_parse_bool(item, "buffered_io", page, &buffered);
	if (ret)
		return ret;
	guard(mutex)(&export->lock);
	return blkfast_export_set_buffered(export, buffered) ?: len;
}
EXPORT_ATTR(buffered_io);

static ssize_t enable_show(struct config_item *item, char *page)
{
	guard(mutex)(&blkfast_volumes_lock);
	return sprintf(page, "%d\n", blkfast_export_enabled(to_blkfast_export(item)));
}

/* If this is interrupted, the volume still drains by itself. */
static ssize_t wait_until_closed(struct blkfast_export *export, size_t len)
{
	int ret = blkfast_drain_wait(READ_ONCE(export->drain_key), DISABLE_RESTART_INTERVAL);

	if (ret != -ETIMEDOUT)
		return ret ?: len;
	/* io_uring does not restart system calls. */
	return current->flags & PF_IO_WORKER ? -EBUSY : restart_syscall();
}

static ssize_t enable_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	bool enable;
	int ret;

	ret = blkfast_parse_bool(item, "enable", page, &enable);
	if (ret)
		return ret;
	/* Another task holds the lock while it opens the disk, which may hang. */
	scoped_cond_guard(mutex_intr, return -EINTR, &export->lock) {
		if (enable)
			return blkfast_export_enable(export) ?: len;
		blkfast_export_disable(export);
	}
	return wait_until_closed(export, len);
}
EXPORT_ATTR(enable);

static ssize_t standby_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	int ret = 0;
	bool go;

	if (kstrtobool(page, &go) || !go)
		return blkfast_refuse(item, -EINVAL, "standby takes 1");
	scoped_cond_guard(mutex_intr, return -EINTR, &export->lock)
		ret = blkfast_export_standby(export);
	return ret ?: wait_until_closed(export, len);
}
EXPORT_ATTR_WO(standby);

static ssize_t show_geometry(char *page, const struct blkfast_volume *vol)
{
	if (!vol)
		return sprintf(page, "\n");
	return sprintf(page, "%llu %lu\n", vol->size, BIT(vol->block_shift));
}

static ssize_t geometry_show(struct config_item *item, char *page)
{
	guard(mutex)(&blkfast_volumes_lock);
	return show_geometry(page, to_blkfast_export(item)->volume);
}
EXPORT_ATTR_RO(geometry);

static ssize_t offline_show(struct config_item *item, char *page)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&blkfast_volumes_lock);
	return show_geometry(page, blkfast_export_enabled(export) ? NULL : export->volume);
}

static bool parse_geometry(const char *page, u64 *size, u32 *block_size)
{
	char text[32], *rest = text;

	return strscpy(text, page) > 0 && !kstrtou64(strsep(&rest, " "), 10, size) && rest &&
	       !kstrtou32(rest, 10, block_size) && valid_block_size(*block_size) && *size &&
	       *size <= S64_MAX && IS_ALIGNED(*size, (u64)*block_size);
}

static ssize_t offline_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	u32 block_size;
	u64 size;

	if (!parse_geometry(page, &size, &block_size))
		return blkfast_refuse(item, -EINVAL,
				      "offline takes a size in bytes and a block size that divides it");
	guard(mutex)(&export->lock);
	return blkfast_export_offline(export, size, block_size) ?: len;
}
EXPORT_ATTR(offline);

static ssize_t state_show(struct config_item *item, char *page)
{
	static const char * const names[] = {
		[BLKFAST_VOLUME_OFFLINE]	= "offline",
		[BLKFAST_VOLUME_SERVING]	= "serving",
		[BLKFAST_VOLUME_PAUSED]		= "paused",
		[BLKFAST_VOLUME_DRAINING]	= "draining",
	};
	struct blkfast_export *export = to_blkfast_export(item);
	const char *name = "disabled";

	guard(mutex)(&blkfast_volumes_lock);
	if (export->volume)
		name = names[READ_ONCE(export->volume->state)];
	else if (blkfast_draining(READ_ONCE(export->drain_key)))
		name = names[BLKFAST_VOLUME_DRAINING];
	return sprintf(page, "%s\n", name);
}
EXPORT_ATTR_RO(state);

static ssize_t backend_show(struct config_item *item, char *page)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&blkfast_volumes_lock);
	if (export->volume)
		return sprintf(page, "%s\n", export->volume->backend_name);
	return blkfast_drain_show_backend(READ_ONCE(export->drain_key), page);
}
EXPORT_ATTR_RO(backend);

static ssize_t expected_backend_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&export->lock);
	return may_change_disk(export, "expected_backend") ?:
	       blkfast_setting_replace(&export->config.expected, blkfast_dup_line(page)) ?: len;
}
EXPORT_ATTR_WO(expected_backend);

static ssize_t flush_error_show(struct config_item *item, char *page)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&blkfast_volumes_lock);
	return sprintf(page, "%d\n", export->volume && READ_ONCE(export->volume->flush_error));
}

static ssize_t flush_error_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	bool check = sysfs_streq(page, "check");

	guard(mutex)(&export->lock);
	if (!export->volume || !(check || sysfs_streq(page, "1")))
		return blkfast_refuse(item, -EINVAL,
				      "flush_error takes 1 or check, while enabled or offline");
	if (check)
		blkfast_volume_prepare_close(export->volume);
	else
		WRITE_ONCE(export->volume->flush_error, -EIO);
	return len;
}
EXPORT_ATTR(flush_error);

static ssize_t revalidate_size_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);
	bool go;

	if (kstrtobool(page, &go) || !go)
		return blkfast_refuse(item, -EINVAL, "revalidate_size takes 1, while enabled");
	guard(mutex)(&export->lock);
	return blkfast_export_revalidate(export) ?: len;
}
EXPORT_ATTR_WO(revalidate_size);
