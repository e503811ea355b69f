// SPDX-License-Identifier: GPL-2.0
/* subsystems/NQN/namespaces/N */
#include <linux/hex.h>
#include <linux/slab.h>

#include "../core/mask.h"
#include "../core/revoke.h"
#include "configfs.h"

/* configfs truncates a longer write to this, and the rest then arrives as another write. */
#define TRUNCATED_WRITE	(SZ_4K - 1)

static struct nvf_ns_config *to_config(struct config_item *item)
{
	return container_of(item, struct nvf_ns_config, export.group.cg_item);
}

/* NQNs, one to a line, in the form of nvf_ns_config.hosts. Returns that or an ERR_PTR(). */
static char *parse_hosts(struct config_item *item, const char *lines, size_t write_len)
{
	char *hosts __free(kfree) = kzalloc(strlen(lines) + 2, GFP_KERNEL);
	char *end = hosts;

	if (!hosts)
		return ERR_PTR(-ENOMEM);
	if (write_len >= TRUNCATED_WRITE)
		return ERR_PTR(blkfast_refuse(item, -E2BIG, "device_hosts takes up to %d bytes",
					      TRUNCATED_WRITE - 1));
	while (*(lines += strspn(lines, "\n"))) {
		size_t len = strcspn(lines, "\n");

		if (!nvf_nqn_valid(memcpy(end, lines, len)))
			return ERR_PTR(blkfast_refuse(item, -EINVAL,
						      "device_hosts takes one NQN to a line"));
		end[len] = '\n';
		end += len + 1;
		lines += len;
	}
	return end == hosts ? NULL : no_free_ptr(hosts);
}

static void mask_changed(struct nvf_ns_config *config, struct list_head *waits)
{
	nvf_mask_update(config);
	if (config->export.volume)
		nvf_revoke_hidden(to_ns(config->export.volume), waits);
}

static ssize_t ns_device_hosts_show(struct config_item *item, char *page)
{
	guard(mutex)(&nvf_config_lock);
	return scnprintf(page, PAGE_SIZE, "%s", to_config(item)->hosts ?: "\n");
}

static ssize_t ns_device_hosts_store(struct config_item *item, const char *page, size_t len)
{
	char *hosts __free(kfree) = parse_hosts(item, page, len);
	BLKFAST_DEFINE_WAITS(waits);
	struct nvf_ns_config *config = to_config(item);

	if (IS_ERR(hosts))
		return PTR_ERR(hosts);
	guard(mutex)(&config->export.lock);
	if (hosts && config->export.volume && !config->masked)
		return blkfast_refuse(item, -EINVAL, NVF_HOSTS_NEED_MASK);
	guard(mutex)(&nvf_config_lock);
	swap(config->hosts, hosts);
	mask_changed(config, &waits);
	return len;
}
CONFIGFS_ATTR(ns_, device_hosts);

static ssize_t ns_device_path_show(struct config_item *item, char *page)
{
	struct nvf_ns_config *config = to_config(item);

	guard(mutex)(&nvf_config_lock);
	return scnprintf(page, PAGE_SIZE, "%s%s\n", config->masked ? NVF_MASK_PREFIX : "",
			 config->export.config.path ?: "(null)");
}

/* Is it the same path, with the prefix added or dropped? */
static bool only_mask_changes(const struct nvf_ns_config *config, bool masked, const char *line)
{
	size_t len = strcspn(line, "\n");

	return masked != config->masked && strlen(config->export.config.path) == len &&
	       !strncmp(config->export.config.path, line, len);
}

/*
 * Masking must start or end in one write, or the hosts that are to keep the namespace would lose it
 * for a moment. So their NQNs may follow a masked path, and dropping the prefix clears the list.
 */
static ssize_t ns_device_path_store(struct config_item *item, const char *page, size_t len)
{
	size_t masked = str_has_prefix(page, NVF_MASK_PREFIX);
	BLKFAST_DEFINE_WAITS(waits);
	struct nvf_ns_config *config = to_config(item);
	const char *path = page + masked;
	int ret = 0;

	char *hosts __free(kfree) = masked ? parse_hosts(item, strchrnul(path, '\n'), len) : NULL;

	if (IS_ERR(hosts))
		return PTR_ERR(hosts);
	guard(mutex)(&config->export.lock);
	guard(mutex)(&nvf_config_lock);
	if (!config->export.volume || !only_mask_changes(config, masked, path)) {
		/* An offline namespace may get another path, but must not lose its mask by that. */
		if (config->masked && !masked)
			ret = blkfast_export_may_change(&config->export, "device_path", -EBUSY);
		ret = ret ?: blkfast_export_set_path(&config->export, path);
		if (ret)
			return ret;
	}
	config->masked = masked;
	if (hosts || (config->export.volume && !masked))
		swap(config->hosts, hosts);
	mask_changed(config, &waits);
	return len;
}
CONFIGFS_ATTR(ns_, device_path);

/* 32 hex digits. A UUID has its dashes; an NGUID may have a dash or colon after any byte. */
static bool parse_guid(const char *text, bool loose, uuid_t *id)
{
	if (!loose)
		return !uuid_parse(text, id) && sysfs_streq(text + UUID_STRING_LEN, "");
	for (int i = 0; i < UUID_SIZE; i++) {
		if (i && (*text == '-' || *text == ':'))
			text++;
		if (hex2bin(&id->b[i], text, 1))
			return false;
		text += 2;
	}
	return sysfs_streq(text, "");
}

static int store_guid(struct config_item *item, const char *attr, const char *page, bool loose,
		      uuid_t *field)
{
	uuid_t id;
	int ret;

	guard(mutex)(&to_config(item)->export.lock);
	ret = blkfast_export_may_change(to_blkfast_export(item), attr, -EBUSY);
	if (ret)
		return ret;
	if (!parse_guid(page, loose, &id))
		return blkfast_refuse(item, -EINVAL,
				      "%s must be hex digits in groups of 8-4-4-4-12", attr);
	*field = id;
	return 0;
}

static ssize_t ns_device_uuid_show(struct config_item *item, char *page)
{
	return sprintf(page, "%pUb\n", &to_config(item)->uuid);
}

static ssize_t ns_device_uuid_store(struct config_item *item, const char *page, size_t len)
{
	return store_guid(item, "device_uuid", page, false, &to_config(item)->uuid) ?: len;
}
CONFIGFS_ATTR(ns_, device_uuid);

static ssize_t ns_device_nguid_show(struct config_item *item, char *page)
{
	return sprintf(page, "%pUb\n", &to_config(item)->nguid);
}

static ssize_t ns_device_nguid_store(struct config_item *item, const char *page, size_t len)
{
	return store_guid(item, "device_nguid", page, true, &to_config(item)->nguid) ?: len;
}
CONFIGFS_ATTR(ns_, device_nguid);

static ssize_t ns_device_read_only_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", to_blkfast_export(item)->config.read_only);
}

static ssize_t ns_device_read_only_store(struct config_item *item, const char *page, size_t len)
{
	struct blkfast_export *export = to_blkfast_export(item);

	guard(mutex)(&export->lock);
	return blkfast_export_may_change(export, "device_read_only", -EBUSY) ?:
	       blkfast_parse_bool(item, "device_read_only", page, &export->config.read_only) ?: len;
}
CONFIGFS_ATTR(ns_, device_read_only);

static ssize_t ns_ana_grpid_show(struct config_item *item, char *page)
{
	return sprintf(page, "%u\n", to_config(item)->ana_group);
}

static ssize_t ns_ana_grpid_store(struct config_item *item, const char *page, size_t len)
{
	struct nvf_ns_config *config = to_config(item);
	int ret;

	guard(mutex)(&config->export.lock);
	ret = blkfast_parse_u32(item, "ana_grpid", page, 1, NVF_MAX_ANA_GROUP, &config->ana_group);
	if (!ret && config->export.volume) {
		guard(mutex)(&nvf_config_lock);
		nvf_ns_regroup(config, to_ns(config->export.volume));
	}
	return ret ?: len;
}
CONFIGFS_ATTR(ns_, ana_grpid);

NVF_UNSUPPORTED_ATTR(ns_, p2pmem, "peer-to-peer memory");

static struct configfs_attribute *ns_attrs[] = {
	&ns_attr_device_path,
	&ns_attr_device_hosts,
	&blkfast_attr_device_qos,
	&blkfast_attr_device_block_size,
	&blkfast_attr_device_shared,
	&blkfast_attr_buffered_io,
	&blkfast_attr_enable,
	&blkfast_attr_offline,
	&blkfast_attr_standby,
	&blkfast_attr_expected_backend,
	&blkfast_attr_flush_error,
	&blkfast_attr_revalidate_size,
	&blkfast_attr_state,
	&blkfast_attr_backend,
	&blkfast_attr_geometry,
	&ns_attr_device_uuid,
	&ns_attr_device_nguid,
	&ns_attr_device_read_only,
	&blkfast_attr_resv_enable,
	&blkfast_attr_resv_dir,
	&blkfast_attr_resv_id,
	&blkfast_attr_reservations_file,
	&blkfast_attr_clear_reservations,
	&ns_attr_ana_grpid,
	&ns_attr_p2pmem,
	NULL
};

static void ns_release(struct config_item *item)
{
	struct nvf_ns_config *config = to_config(item);

	blkfast_export_destroy(&config->export);
	kfree(config->hosts);
	kfree(config);
}

static struct configfs_item_operations ns_item_ops = {
	.release	= ns_release,
};

static const struct config_item_type ns_type = {
	.ct_item_ops	= &ns_item_ops,
	.ct_attrs	= ns_attrs,
	.ct_owner	= THIS_MODULE,
};

static struct config_group *namespaces_make(struct config_group *group, const char *name)
{
	struct nvf_subsys *subsys = to_subsys(group->cg_item.ci_parent);
	struct nvf_ns_config *config;
	u32 nsid;
	int ret;

	ret = blkfast_parse_id(group, name, 1, NVF_MAX_NSID, &nsid);
	if (ret)
		return ERR_PTR(ret);
	config = kzalloc(sizeof(*config), GFP_KERNEL);
	if (!config)
		return ERR_PTR(-ENOMEM);
	config->subsys = subsys;
	config->nsid = nsid;
	config->ana_group = 1;
	uuid_gen(&config->uuid);
	blkfast_export_init(&config->export, name, &ns_type, &nvf_ns_ops);
	ret = nvf_ns_config_add(config);
	if (!ret)
		return &config->export.group;
	config_group_put(&config->export.group);
	if (ret == -ENOSPC)
		blkfast_refuse(&group->cg_item, ret, "a subsystem has at most %d namespaces",
			       NVF_MAX_NAMESPACES);
	return ERR_PTR(ret);
}

static void namespaces_drop(struct config_group *group, struct config_item *item)
{
	struct nvf_ns_config *config = to_config(item);

	blkfast_export_remove(&config->export);
	nvf_ns_config_del(config);
	config_item_put(item);
}

static struct configfs_group_operations namespaces_group_ops = {
	.make_group	= namespaces_make,
	.drop_item	= namespaces_drop,
};

const struct config_item_type nvf_namespaces_type = {
	.ct_group_ops	= &namespaces_group_ops,
	.ct_owner	= THIS_MODULE,
};
