/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An export is the configfs directory of a namespace, a LUN or a blk device. While hosts can see
 * it, it has a volume. All front ends share its attributes and its life cycle:
 *
 *	disabled -> [offline ->] serving <-> paused
 *	offline or serving -> draining -> disabled
 *
 * Going to standby gives a serving export a new offline volume, while the old one drains.
 */
#ifndef _BLKFAST_EXPORT_H
#define _BLKFAST_EXPORT_H

#include <blkfast/volume.h>
#include <linux/configfs.h>
#include <linux/mutex.h>

struct blkfast_export;

/**
 * struct blkfast_export_ops - what a front end does for its exports
 * @owner: is kept loaded until the last volume has drained
 * @alloc: return a zeroed volume, which is part of the front end's own structure, with its label
 *	filled in; or an ERR_PTR()
 * @free: the volume's last reference has gone. It must not sleep.
 * @publish: show the volume to hosts. It may refuse.
 * @unpublish: hide it again, so that no request takes a new reference
 * @replace: for blkfast_attr_standby: show an offline volume in place of @old, in one step
 * @changed: it is no longer offline, or its size or write protection has changed
 * @resv: its part in reservations
 *
 * All but @free and @resv are called under the export's lock.
 */
struct blkfast_export_ops {
	struct module *owner;
	struct blkfast_volume *(*alloc)(struct blkfast_export *export);
	void (*free)(struct blkfast_volume *vol);
	int (*publish)(struct blkfast_export *export, struct blkfast_volume *vol);
	void (*unpublish)(struct blkfast_export *export, struct blkfast_volume *vol);
	void (*replace)(struct blkfast_export *export, struct blkfast_volume *old,
			struct blkfast_volume *vol);
	void (*changed)(struct blkfast_export *export, struct blkfast_volume *vol);
	struct blkfast_resv_ops resv;
};

/**
 * struct blkfast_export - the configfs directory of a namespace, a LUN or a blk device
 * @group: the directory
 * @ops: the front end's callbacks
 * @lock: covers the other members, and whatever the front end adds. It is held while the disk
 *	opens.
 * @config: the attributes' values
 * @volume: NULL while the export is disabled or draining
 * @drain_key: names its earlier volumes, which may still be draining; or 0
 */
struct blkfast_export {
	struct config_group group;
	const struct blkfast_export_ops *ops;
	struct mutex lock;		/* taken before any lock of the front end */
	struct blkfast_volume_config config;
	struct blkfast_volume *volume;
	u32 drain_key;
};

/* For the front end's ->ct_attrs. */
extern struct configfs_attribute blkfast_attr_backend, blkfast_attr_buffered_io,
	blkfast_attr_device_block_size, blkfast_attr_device_path, blkfast_attr_device_qos,
	blkfast_attr_device_shared, blkfast_attr_enable, blkfast_attr_expected_backend,
	blkfast_attr_flush_error, blkfast_attr_geometry, blkfast_attr_offline,
	blkfast_attr_revalidate_size, blkfast_attr_standby, blkfast_attr_state,
	blkfast_attr_clear_reservations, blkfast_attr_reservations_file, blkfast_attr_resv_dir,
	blkfast_attr_resv_enable, blkfast_attr_resv_id;

/**
 * blkfast_export_init() - initialise a disabled export
 * @export: a zeroed export
 * @name: its directory's name
 * @type: the directory's type
 * @ops: the front end's callbacks
 */
void blkfast_export_init(struct blkfast_export *export, const char *name,
			 const struct config_item_type *type, const struct blkfast_export_ops *ops);

/**
 * blkfast_export_remove() - disable an export whose directory is being removed
 * @export: the export
 *
 * The rmdir returns when the export has drained and its disk is closed.
 *
 * Context: The parent's ->drop_item.
 */
void blkfast_export_remove(struct blkfast_export *export);

/**
 * blkfast_export_destroy() - free an export's settings
 * @export: the export
 *
 * Context: The item's ->release.
 */
void blkfast_export_destroy(struct blkfast_export *export);

/**
 * blkfast_target_remove() - make the removal of a subsystem or endpoint wait for its volumes
 * @frontend: as in the volumes' labels
 * @target: its name
 *
 * Volumes are still draining if the removal of their export was killed.
 *
 * Context: May sleep.
 */
void blkfast_target_remove(const char *frontend, const char *target);

/**
 * blkfast_export_may_change() - refuse to change what hosts know of an export
 * @export: the export
 * @attr: the attribute's name
 * @error: the errno to refuse with. Stock nvmet's differs between attributes.
 *
 * Context: Needs the export's lock.
 * Return: 0 if the export is disabled, or @error while hosts can see it, even offline.
 */
int blkfast_export_may_change(struct blkfast_export *export, const char *attr, int error);

/**
 * blkfast_export_set_path() - set an export's device_path
 * @export: the export
 * @page: what was written, whose first line is the path
 *
 * Context: Needs the export's lock.
 * Return: 0 or a negative errno.
 */
int blkfast_export_set_path(struct blkfast_export *export, const char *page);

static inline struct blkfast_export *to_blkfast_export(struct config_item *item)
{
	return container_of(item, struct blkfast_export, group.cg_item);
}

#endif
