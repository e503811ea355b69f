// SPDX-License-Identifier: GPL-2.0
/* limits/: what peers can make the target hold. */
#include "configfs.h"

#define MAX_COUNT	BIT_ULL(24)
#define MAX_BYTES	BIT_ULL(50)

/* The counts let one host have 128 queues to each of 1,000 subsystems, by two paths. */
atomic64_t nvf_quotas[NVF_NR_QUOTAS] = {
	[NVF_UNADMITTED_CONNECTIONS]	= ATOMIC64_INIT(16384),
	[NVF_UNADMITTED_PER_ADDRESS]	= ATOMIC64_INIT(8192),
	[NVF_HOST_CONTROLLERS]		= ATOMIC64_INIT(16384),
	[NVF_HOST_QUEUES]		= ATOMIC64_INIT(262144),
	[NVF_HOST_BUFFER_BYTES]		= ATOMIC64_INIT(SZ_4G),
};

static int store_quota(struct config_item *item, const char *attr, const char *page,
		       enum nvf_quota quota, u64 max)
{
	u64 value;

	if (kstrtou64(page, 10, &value) || !value || value > max)
		return blkfast_refuse(item, -EINVAL, "%s must be a decimal number from 1 to %llu",
				      attr, max);
	atomic64_set(&nvf_quotas[quota], value);
	return 0;
}

#define LIMIT_ATTR(name, quota, max)							\
static ssize_t limits_##name##_show(struct config_item *item, char *page)		\
{											\
	return sprintf(page, "%llu\n", nvf_quota(quota));				\
}											\
static ssize_t limits_##name##_store(struct config_item *item, const char *page, size_t len) \
{											\
	return store_quota(item, #name, page, quota, max) ?: (ssize_t)len;		\
}											\
CONFIGFS_ATTR(limits_, name)

LIMIT_ATTR(unadmitted_connections, NVF_UNADMITTED_CONNECTIONS, MAX_COUNT);
LIMIT_ATTR(unadmitted_per_address, NVF_UNADMITTED_PER_ADDRESS, MAX_COUNT);
LIMIT_ATTR(host_controllers, NVF_HOST_CONTROLLERS, MAX_COUNT);
LIMIT_ATTR(host_queues, NVF_HOST_QUEUES, MAX_COUNT);
LIMIT_ATTR(host_buffer_bytes, NVF_HOST_BUFFER_BYTES, MAX_BYTES);

static struct configfs_attribute *limits_attrs[] = {
	&limits_attr_unadmitted_connections,
	&limits_attr_unadmitted_per_address,
	&limits_attr_host_controllers,
	&limits_attr_host_queues,
	&limits_attr_host_buffer_bytes,
	NULL
};

const struct config_item_type nvf_limits_type = {
	.ct_attrs	= limits_attrs,
	.ct_owner	= THIS_MODULE,
};
