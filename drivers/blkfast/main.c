// SPDX-License-Identifier: GPL-2.0
#include <linux/module.h>

#include "buffer.h"
#include "control.h"
#include "placement.h"

static int __init blkfast_init(void)
{
	int ret;

	ret = blkfast_buffer_init();
	if (ret)
		return ret;
	ret = blkfast_placement_init();
	if (ret)
		goto exit_buffer;
	ret = genl_register_family(&blkfast_family);
	if (ret)
		goto exit_placement;
	ret = blkfast_configfs_init();
	if (ret)
		goto unregister_family;
	return 0;

unregister_family:
	genl_unregister_family(&blkfast_family);
exit_placement:
	blkfast_placement_exit();
exit_buffer:
	blkfast_buffer_exit();
	return ret;
}
module_init(blkfast_init);

static void __exit blkfast_exit(void)
{
	blkfast_configfs_exit();
	genl_unregister_family(&blkfast_family);
	blkfast_placement_exit();
	blkfast_buffer_exit();
}
module_exit(blkfast_exit);

MODULE_DESCRIPTION("Polled per-CPU queues and volumes for storage targets");
MODULE_LICENSE("GPL");
