# SPDX-License-Identifier: GPL-2.0
from selftests.nvme.conftest import fabric, raw_host, rng, target
from selftests.vhost.conftest import hypervisor

__all__ = ["fabric", "hypervisor", "raw_host", "rng", "target"]
