// SPDX-License-Identifier: GPL-2.0
/* The configfs tree: scsi/WWPN/luns/N, blk/NAME and limits. */
#include <blkfast/attr.h>
#include <linux/ctype.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/slab.h>

#include "blk/blk.h"
#include "configfs.h"
#include "node.h"
#include "scsi/scsi.h"

#define MAX_BLK_NAME		64

struct scsi_wwpn {
	struct config_group group;
	struct config_group luns;
	struct vhf_endpoint *endpoint;
	u32 minor;
};

static struct vhf_disk_config *to_config(struct config_item *item)
{
	return container_of(to_blkfast_export(item), struct vhf_disk_config, export);
}

static struct scsi_wwpn *to_wwpn(struct config_item *item)
{
	return container_of(item, struct scsi_wwpn, group.cg_item);
}

static ssize_t disk_serial_show(struct config_item *item, char *page)
{
	/* Not the export's lock, which is held for as long as a disk takes to open. */
	guard(mutex)(&to_config(item)->endpoint->lock);
	return sprintf(page, "%s\n", to_config(item)->serial);
}

static ssize_t disk_serial_store(struct config_item *item, const char *page, size_t len)
{
	struct vhf_disk_config *config = to_config(item);
	u32 max = config->endpoint->type->max_serial;
	size_t count = 0;
	int ret;

	while (isascii(page[count]) && isgraph(page[count]))
		count++;
	if (!count || count > max || !sysfs_streq(page + count, ""))
		return blkfast_refuse(item, -EINVAL,
				      "serial must be 1 to %u printable characters, without spaces",
				      max);
	guard(mutex)(&config->export.lock);
	ret = blkfast_export_may_change(&config->export, "serial", -EBUSY);
	if (ret)
		return ret;
	guard(mutex)(&config->endpoint->lock);
	strscpy(config->serial, page, count + 1);
	return len;
}
CONFIGFS_ATTR(disk_, serial);

static ssize_t disk_lio_model_show(struct config_item *item, char *page)
{
	guard(mutex)(&to_config(item)->endpoint->lock);
	return sprintf(page, "%s\n", to_config(item)->lio_model);
}

static ssize_t disk_lio_model_store(struct config_item *item, const char *page, size_t len)
{
	struct vhf_disk_config *config = to_config(item);
	char model[VHF_MAX_MODEL + 1];
	int ret;

	guard(mutex)(&config->export.lock);
	ret = blkfast_parse_text(item, "lio_model", page, 0, VHF_MAX_MODEL, model) ?:
	      blkfast_export_may_change(&config->export, "lio_model", -EBUSY);
	if (ret)
		return ret;
	guard(mutex)(&config->endpoint->lock);
	strscpy(config->lio_model, model);
	return len;
}
CONFIGFS_ATTR(disk_, lio_model);

static ssize_t store_while_disabled(struct config_item *item, const char *attr, bool *setting,
				    const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&export->lock);
	return blkfast_export_may_change(export, attr, -EBUSY) ?:
	       blkfast_parse_bool(item, attr, page, setting) ?: len;
}

static ssize_t disk_read_only_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", to_blkfast_export(item)->config.read_only);
}

static ssize_t disk_read_only_store(struct config_item *item, const char *page, size_t len)
{
	return store_while_disabled(item, "read_only", &to_blkfast_export(item)->config.read_only,
				    page, len);
}
CONFIGFS_ATTR(disk_, read_only);

static ssize_t disk_charge_cgroup_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", to_blkfast_export(item)->config.charge_cgroup);
}

static ssize_t disk_charge_cgroup_store(struct config_item *item, const char *page, size_t len)
{
	return store_while_disabled(item, "charge_cgroup",
				    &to_blkfast_export(item)->config.charge_cgroup, page, len);
}
CONFIGFS_ATTR(disk_, charge_cgroup);

static ssize_t disk_unit_attentions_show(struct config_item *item, char *page)
{
	return vhf_attentions_print(to_config(item)->endpoint, to_config(item)->unit, page);
}

static ssize_t disk_unit_attentions_store(struct config_item *item, const char *page, size_t len)
{
	if (vhf_attention_raise(to_config(item)->endpoint, to_config(item)->unit, page))
		return len;
	return blkfast_refuse(item, -EINVAL,
			      "unit_attentions takes the name of one, while enabled or offline");
}
CONFIGFS_ATTR(disk_, unit_attentions);

static ssize_t disk_attached_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", vhf_endpoint_owner(to_config(item)->endpoint));
}
CONFIGFS_ATTR_RO(disk_, attached);

#define DISK_ATTRS(...) {			\
	&blkfast_attr_device_path,		\
	&blkfast_attr_device_qos,		\
	&blkfast_attr_device_block_size,	\
	&blkfast_attr_device_shared,		\
	&blkfast_attr_buffered_io,		\
	&blkfast_attr_enable,			\
	&blkfast_attr_offline,			\
	&blkfast_attr_expected_backend,		\
	&blkfast_attr_flush_error,		\
	&blkfast_attr_revalidate_size,		\
	&blkfast_attr_state,			\
	&blkfast_attr_backend,			\
	&blkfast_attr_geometry,			\
	&blkfast_attr_resv_dir,			\
	&blkfast_attr_resv_id,			\
	&blkfast_attr_reservations_file,	\
	&blkfast_attr_clear_reservations,	\
	&disk_attr_serial,			\
	&disk_attr_read_only,			\
	&disk_attr_charge_cgroup,		\
	__VA_ARGS__,				\
	NULL,					\
}

static struct configfs_attribute *lun_attrs[] = DISK_ATTRS(&blkfast_attr_resv_enable,
							   &disk_attr_lio_model,
							   &disk_attr_unit_attentions);
static struct configfs_attribute *blk_attrs[] = DISK_ATTRS(&disk_attr_attached);

static void disk_release(struct config_item *item)
{
	struct vhf_disk_config *config = to_config(item);

	vhf_endpoint_put(config->endpoint);
	blkfast_export_destroy(&config->export);
	kfree(config);
}

static struct configfs_item_operations disk_item_ops = {
	.release	= disk_release,
};

static struct vhf_disk_config *disk_make(const char *name, const struct config_item_type *type)
{
	struct vhf_disk_config *config = kzalloc(sizeof(*config), GFP_KERNEL);

	if (config) {
		sprintf(config->serial, "%016llx", get_random_u64());
		blkfast_export_init(&config->export, name, type, &vhf_disk_ops);
	}
	return config;
}

/* Names end up in paths, in unit names and on QEMU's command line. */
static int check_name(struct config_group *parent, const char *name, size_t max,
		      const char *punctuation)
{
	size_t len = 0;

	while (name[len] && isascii(name[len]) &&
	       (isalnum(name[len]) || (len && strchr(punctuation, name[len]))))
		len++;
	if (!name[len] && len <= max)
		return 0;
	return blkfast_refuse(&parent->cg_item, -EINVAL,
			      "a name here is up to %zu letters, digits and, not first, any of %s",
			      max, punctuation);
}

static const struct config_item_type lun_type = {
	.ct_item_ops	= &disk_item_ops,
	.ct_attrs	= lun_attrs,
	.ct_owner	= THIS_MODULE,
};

static struct config_group *luns_make(struct config_group *group, const char *name)
{
	struct vhf_disk_config *config;
	u32 lun;
	int ret;

	ret = blkfast_parse_id(group, name, 0, VHF_MAX_LUNS - 1, &lun);
	if (ret)
		return ERR_PTR(ret);
	config = disk_make(name, &lun_type);
	if (!config)
		return ERR_PTR(-ENOMEM);
	config->unit = lun;
	config->export.config.reservations = true;
	config->endpoint = container_of(group, struct scsi_wwpn, luns)->endpoint;
	kref_get(&config->endpoint->kref);
	return &config->export.group;
}

static void luns_drop(struct config_group *group, struct config_item *item)
{
	blkfast_export_remove(to_blkfast_export(item));
	config_item_put(item);
}

static struct configfs_group_operations luns_group_ops = {
	.make_group	= luns_make,
	.drop_item	= luns_drop,
};

static const struct config_item_type luns_type = {
	.ct_group_ops	= &luns_group_ops,
	.ct_owner	= THIS_MODULE,
};

static ssize_t wwpn_attached_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", vhf_endpoint_owner(to_wwpn(item)->endpoint));
}
CONFIGFS_ATTR_RO(wwpn_, attached);

static struct configfs_attribute *wwpn_attrs[] = {
	&wwpn_attr_attached,
	NULL
};

static void wwpn_release(struct config_item *item)
{
	vhf_endpoint_put(to_wwpn(item)->endpoint);
	kfree(to_wwpn(item));
}

static struct configfs_item_operations wwpn_item_ops = {
	.release	= wwpn_release,
};

static const struct config_item_type wwpn_type = {
	.ct_item_ops	= &wwpn_item_ops,
	.ct_attrs	= wwpn_attrs,
	.ct_owner	= THIS_MODULE,
};

static struct config_group *scsi_make(struct config_group *group, const char *name)
{
	struct scsi_wwpn *wwpn;
	int ret;

	ret = check_name(group, name, VHOST_FAST_NAME_SIZE - 1, "._:-");
	if (ret)
		return ERR_PTR(ret);
	wwpn = kzalloc(sizeof(*wwpn), GFP_KERNEL);
	if (!wwpn)
		return ERR_PTR(-ENOMEM);
	wwpn->endpoint = vhf_endpoint_create(&vhf_scsi_type, name);
	if (!wwpn->endpoint) {
		kfree(wwpn);
		return ERR_PTR(-ENOMEM);
	}
	ret = vhf_node_add(wwpn->endpoint, &wwpn->minor);
	if (ret) {
		vhf_endpoint_remove(wwpn->endpoint);
		vhf_endpoint_put(wwpn->endpoint);
		kfree(wwpn);
		return ERR_PTR(ret);
	}
	config_group_init_type_name(&wwpn->group, name, &wwpn_type);
	blkfast_add_default_group(&wwpn->group, &wwpn->luns, "luns", &luns_type);
	return &wwpn->group;
}

static void scsi_drop(struct config_group *group, struct config_item *item)
{
	vhf_node_remove(to_wwpn(item)->minor);
	vhf_endpoint_remove(to_wwpn(item)->endpoint);
	config_item_put(item);
}

static struct configfs_group_operations scsi_group_ops = {
	.make_group	= scsi_make,
	.drop_item	= scsi_drop,
};

static const struct config_item_type scsi_type = {
	.ct_group_ops	= &scsi_group_ops,
	.ct_owner	= THIS_MODULE,
};

static const struct config_item_type blk_disk_type = {
	.ct_item_ops	= &disk_item_ops,
	.ct_attrs	= blk_attrs,
	.ct_owner	= THIS_MODULE,
};

static struct config_group *blk_make(struct config_group *group, const char *name)
{
	struct vhf_disk_config *config;
	int ret;

	ret = check_name(group, name, MAX_BLK_NAME, "._-");
	if (ret)
		return ERR_PTR(ret);
	config = disk_make(name, &blk_disk_type);
	if (!config)
		return ERR_PTR(-ENOMEM);
	config->endpoint = vhf_endpoint_create(&vhf_blk_type, name);
	if (!config->endpoint) {
		config_group_put(&config->export.group);
		return ERR_PTR(-ENOMEM);
	}
	return &config->export.group;
}

static void blk_drop(struct config_group *group, struct config_item *item)
{
	blkfast_export_remove(to_blkfast_export(item));
	vhf_endpoint_remove(to_config(item)->endpoint);
	config_item_put(item);
}

static struct configfs_group_operations blk_group_ops = {
	.make_group	= blk_make,
	.drop_item	= blk_drop,
};

static const struct config_item_type blk_type = {
	.ct_group_ops	= &blk_group_ops,
	.ct_owner	= THIS_MODULE,
};

static u64 default_buffer_bytes(void)
{
	u64 memory = (u64)totalram_pages() << PAGE_SHIFT;

	return min_t(u64, round_up(memory / 16, SZ_1M), SZ_512M);
}

static u64 vm_buffer_bytes_default __ro_after_init;

static ssize_t limits_vm_buffer_bytes_show(struct config_item *item, char *page)
{
	return sprintf(page, "%lld\n", atomic64_read(&vhf_vm_buffer_bytes));
}

static ssize_t limits_vm_buffer_bytes_store(struct config_item *item, const char *page, size_t len)
{
	u64 bytes;
	int ret;

	ret = blkfast_parse_u64(item, "vm_buffer_bytes", page, 1, LONG_MAX, &bytes);
	if (ret)
		return ret;
	atomic64_set(&vhf_vm_buffer_bytes, bytes);
	return len;
}
CONFIGFS_ATTR(limits_, vm_buffer_bytes);

static ssize_t limits_vm_buffer_bytes_default_show(struct config_item *item, char *page)
{
	return sprintf(page, "%llu\n", vm_buffer_bytes_default);
}
CONFIGFS_ATTR_RO(limits_, vm_buffer_bytes_default);

static struct configfs_attribute *limits_attrs[] = {
	&limits_attr_vm_buffer_bytes,
	&limits_attr_vm_buffer_bytes_default,
	NULL
};

static const struct config_item_type limits_type = {
	.ct_attrs	= limits_attrs,
	.ct_owner	= THIS_MODULE,
};

static const struct config_item_type root_type = {
	.ct_owner	= THIS_MODULE,
};

static struct configfs_subsystem tree;
static struct config_group scsi_group, blk_group, limits_group;

int __init vhf_configfs_init(void)
{
	vm_buffer_bytes_default = default_buffer_bytes();
	atomic64_set(&vhf_vm_buffer_bytes, vm_buffer_bytes_default);
	config_group_init_type_name(&tree.su_group, "vhost-fast", &root_type);
	mutex_init(&tree.su_mutex);
	blkfast_add_default_group(&tree.su_group, &scsi_group, vhf_scsi_type.name, &scsi_type);
	blkfast_add_default_group(&tree.su_group, &blk_group, vhf_blk_type.name, &blk_type);
	blkfast_add_default_group(&tree.su_group, &limits_group, "limits", &limits_type);
	return configfs_register_subsystem(&tree);
}

void vhf_configfs_exit(void)
{
	configfs_unregister_subsystem(&tree);
}
