// SPDX-License-Identifier: GPL-2.0
#include <blkfast/build.h>
#include <linux/module.h>
#include <linux/random.h>

#include "base/buffer.h"
#include "base/event.h"
#include "base/poller.h"
#include "control/control.h"
#include "export/drain.h"
#include "poller/balance.h"
#include "poller/cpus.h"
#include "resv/disk.h"

static int __init blkfast_init(void)
{
	int ret;

	ret = blkfast_buffer_init();
	if (ret)
		return ret;
	blkfast_resv_set_instance(get_random_u64());
	ret = blkfast_resv_init();
	if (ret)
		goto exit_buffer;
	ret = blkfast_drain_init();
	if (ret)
		goto exit_resv;
	ret = blkfast_inbox_init();
	if (ret)
		goto exit_drain;
	ret = blkfast_cpus_init();
	if (ret)
		goto exit_inbox;
	ret = blkfast_balance_init();
	if (ret)
		goto exit_cpus;
	ret = genl_register_family(&blkfast_family);
	if (ret)
		goto exit_balance;
	blkfast_event_init(&blkfast_family);
	ret = blkfast_configfs_init();
	if (ret)
		goto unregister_family;
	ret = register_module_notifier(&blkfast_build_notifier);
	if (ret)
		goto exit_configfs;
	return 0;

exit_configfs:
	blkfast_configfs_exit();
unregister_family:
	genl_unregister_family(&blkfast_family);
exit_balance:
	blkfast_balance_exit();
exit_cpus:
	blkfast_cpus_exit();
exit_inbox:
	blkfast_inbox_exit();
exit_drain:
	blkfast_drain_exit();
exit_resv:
	blkfast_resv_exit();
exit_buffer:
	blkfast_buffer_exit();
	return ret;
}
module_init(blkfast_init);

static void __exit blkfast_exit(void)
{
	unregister_module_notifier(&blkfast_build_notifier);
	/* A volume that has just drained may still be leaving its worker. */
	blkfast_drain_exit();
	blkfast_resv_exit();
	blkfast_configfs_exit();
	genl_unregister_family(&blkfast_family);
	blkfast_balance_exit();
	blkfast_cpus_exit();
	blkfast_inbox_exit();
	blkfast_buffer_exit();
}
module_exit(blkfast_exit);

BLKFAST_MODULE_BUILD();
MODULE_DESCRIPTION("Polled per-CPU queues and volumes for storage targets");
MODULE_LICENSE("GPL");
