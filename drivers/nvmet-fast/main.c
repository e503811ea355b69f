// SPDX-License-Identifier: GPL-2.0
/*
 * The NVMe over Fabrics target, without its transports.
 *
 * Comments cite the NVM Express specifications by name, revision and section: Base 2.1, NVM Command
 * Set 1.0, TCP 1.0 and RDMA 1.0.
 */
#include <blkfast/build.h>
#include <linux/module.h>

#include "cmd/auth.h"
#include "configfs/configfs.h"
#include "core/fence.h"
#include "core/quota.h"
#include "handover/handover.h"
#include "queue/worker.h"

static bool takeover;
module_param(takeover, bool, 0444);
MODULE_PARM_DESC(takeover, "Register in configfs as nvmet, in place of the stock target");

static int __init nvf_init(void)
{
	int ret = nvf_workers_init();

	if (ret)
		return ret;
	nvf_auth_init();
	nvf_fence_init();
	nvf_quota_init();
	nvf_subsys_init(&nvf_discovery, NVME_DISC_SUBSYS_NAME);
	ret = nvf_handover_init();
	if (ret)
		goto exit_workers;
	ret = nvf_configfs_init(takeover ? "nvmet" : "nvmet-fast");
	if (ret == -EEXIST) {
		pr_err("cannot take over: the stock nvmet module is loaded\n");
		/* modprobe takes -EEXIST to mean that we are loaded already, and succeeds. */
		ret = -EBUSY;
	}
	if (ret)
		goto exit_handover;
	return 0;

exit_handover:
	nvf_handover_exit();
exit_workers:
	nvf_workers_exit();
	return ret;
}
module_init(nvf_init);

static void __exit nvf_exit(void)
{
	nvf_configfs_exit();
	nvf_handover_exit();
	nvf_workers_exit();
}
module_exit(nvf_exit);

BLKFAST_MODULE_BUILD();
MODULE_DESCRIPTION("Polled NVMe over Fabrics target");
MODULE_LICENSE("GPL");
