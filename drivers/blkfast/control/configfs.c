// SPDX-License-Identifier: GPL-2.0
/* /sys/kernel/config/blkfast */
#include <blkfast/attr.h>
#include <linux/configfs.h>
#include <linux/module.h>

#include "../export/qos.h"
#include "../io/backend.h"
#include "../poller/cpus.h"
#include "../poller/loop.h"
#include "../poller/placement.h"
#include "../resv/file.h"
#include "control.h"

#define MAX_SPIN_US	(10 * USEC_PER_SEC)

static ssize_t blkfast_cpus_show(struct config_item *item, char *page)
{
	cpumask_var_t cpus;
	ssize_t len;

	if (!alloc_cpumask_var(&cpus, GFP_KERNEL))
		return -ENOMEM;
	blkfast_cpus_get(cpus);
	len = scnprintf(page, PAGE_SIZE, "%*pbl\n", cpumask_pr_args(cpus));
	free_cpumask_var(cpus);
	return len;
}

static ssize_t blkfast_cpus_store(struct config_item *item, const char *page, size_t len)
{
	cpumask_var_t cpus;
	int ret;

	if (!zalloc_cpumask_var(&cpus, GFP_KERNEL))
		return -ENOMEM;
	if (cpulist_parse(page, cpus) || !cpumask_subset(cpus, cpu_possible_mask))
		ret = -EINVAL;
	else
		ret = blkfast_cpus_set(cpus);
	free_cpumask_var(cpus);
	if (ret == -EINVAL)
		return blkfast_refuse(item, ret,
				      "cpus must list CPUs among %*pbl, one of them online",
				      cpumask_pr_args(cpu_possible_mask));
	return ret ? blkfast_refuse(item, ret, "not every poller could be started") : len;
}
CONFIGFS_ATTR(blkfast_, cpus);

static ssize_t blkfast_balance_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", blkfast_placement_get_balance());
}

static ssize_t blkfast_balance_store(struct config_item *item, const char *page, size_t len)
{
	bool on;
	int ret;

	ret = blkfast_parse_bool(item, "balance", page, &on);
	if (ret)
		return ret;
	blkfast_placement_set_balance(on);
	return len;
}
CONFIGFS_ATTR(blkfast_, balance);

static bool parse_pin(char *text, u32 *id, int *cpu)
{
	const char *which = strsep(&text, " ");

	*id = BLKFAST_ALL_SOURCES;
	*cpu = BLKFAST_NOT_PINNED;
	if (!text || (strcmp(which, "all") && (kstrtou32(which, 10, id) || !*id)))
		return false;
	return sysfs_streq(text, "none") || (!kstrtoint(text, 10, cpu) && *cpu >= 0);
}

static ssize_t blkfast_pin_store(struct config_item *item, const char *page, size_t len)
{
	char text[32];
	int cpu, ret;
	u32 id;

	if (strscpy(text, page) < 0 || !parse_pin(text, &id, &cpu))
		return blkfast_refuse(item, -EINVAL,
				      "pin takes a connection's id or all, and then a CPU or none");
	ret = blkfast_placement_pin(id, cpu);
	if (ret == -ENOENT)
		return blkfast_refuse(item, ret, "there is no connection %u", id);
	return ret ? blkfast_refuse(item, ret, "CPU %d has no poller", cpu) : len;
}
CONFIGFS_ATTR_WO(blkfast_, pin);

static ssize_t blkfast_spin_us_show(struct config_item *item, char *page)
{
	u32 us = READ_ONCE(blkfast_spin_us);

	return us == BLKFAST_SPIN_FOREVER ? sprintf(page, "max\n") : sprintf(page, "%u\n", us);
}

static ssize_t blkfast_spin_us_store(struct config_item *item, const char *page, size_t len)
{
	u32 us = BLKFAST_SPIN_FOREVER;

	if (!sysfs_streq(page, "max") && (kstrtou32(page, 10, &us) || us > MAX_SPIN_US))
		return blkfast_refuse(item, -EINVAL, "spin_us must be max or a number up to %ld",
				      MAX_SPIN_US);
	WRITE_ONCE(blkfast_spin_us, us);
	return len;
}
CONFIGFS_ATTR(blkfast_, spin_us);

static ssize_t blkfast_nic_polling_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", READ_ONCE(blkfast_nic_polling));
}

static ssize_t blkfast_nic_polling_store(struct config_item *item, const char *page, size_t len)
{
	bool on;
	int ret;

	ret = blkfast_parse_bool(item, "nic_polling", page, &on);
	if (ret)
		return ret;
	WRITE_ONCE(blkfast_nic_polling, on);
	return len;
}
CONFIGFS_ATTR(blkfast_, nic_polling);

static ssize_t blkfast_latency_histograms_show(struct config_item *item, char *page)
{
	return sprintf(page, "%d\n", static_key_enabled(&blkfast_histograms));
}

static ssize_t blkfast_latency_histograms_store(struct config_item *item, const char *page,
						size_t len)
{
	bool on;
	int ret;

	ret = blkfast_parse_bool(item, "latency_histograms", page, &on);
	if (ret)
		return ret;
	if (on)
		static_branch_enable(&blkfast_histograms);
	else
		static_branch_disable(&blkfast_histograms);
	return len;
}
CONFIGFS_ATTR(blkfast_, latency_histograms);

static ssize_t blkfast_reservations_instance_show(struct config_item *item, char *page)
{
	return sprintf(page, "%llu\n", blkfast_resv_instance());
}

static ssize_t blkfast_reservations_instance_store(struct config_item *item, const char *page,
						   size_t len)
{
	u64 number;

	if (kstrtou64(page, 10, &number))
		return blkfast_refuse(item, -EINVAL, "reservations_instance must be a number");
	if (blkfast_resv_set_instance(number))
		return blkfast_refuse(item, -EBUSY,
				      "reservations_instance is fixed while any disk is open");
	return len;
}
CONFIGFS_ATTR(blkfast_, reservations_instance);

static struct configfs_attribute *blkfast_attrs[] = {
	&blkfast_attr_cpus,
	&blkfast_attr_balance,
	&blkfast_attr_pin,
	&blkfast_attr_spin_us,
	&blkfast_attr_nic_polling,
	&blkfast_attr_latency_histograms,
	&blkfast_attr_reservations_instance,
	NULL
};

static const struct config_item_type blkfast_type = {
	.ct_attrs = blkfast_attrs,
	.ct_owner = THIS_MODULE,
};

struct configfs_subsystem blkfast_subsystem = {
	.su_mutex = __MUTEX_INITIALIZER(blkfast_subsystem.su_mutex),
};

int __init blkfast_configfs_init(void)
{
	config_group_init_type_name(&blkfast_subsystem.su_group, "blkfast", &blkfast_type);
	blkfast_qos_init(&blkfast_subsystem);
	return configfs_register_subsystem(&blkfast_subsystem);
}

void blkfast_configfs_exit(void)
{
	configfs_unregister_subsystem(&blkfast_subsystem);
}
