# SPDX-License-Identifier: GPL-2.0
"""A cluster manager must not take a head that reloads for one that has stopped."""

import pytest
from tests.lab import batch

from selftests.lib import backends, logs, reloading
from selftests.lib import rawcommands as nvme
from selftests.lib.cluster import Node
from selftests.lib.rawcommands import BLOCK, Status
from selftests.lib.target import NQN

AGENT = f"OCF_RESKEY_nqn={NQN} /src/tools/nvmetctl/data/head.ocf"
NOT_RUNNING = 7
WRITE = nvme.write(0, bytes(BLOCK))
WAIT_UNLOADED = """
load = builds.load_installed
builds.load_installed = lambda modules: (open("/var/tmp/gate").read(), load(modules))"""
WAITS_FOR_THE_LOCK = "grep -q -- '-> FLOCK' /proc/locks"


@pytest.mark.slow
@pytest.mark.kernels("stable")
def test_the_agent_waits_and_the_roles_stay(guest, raw_host):
    def while_unloaded(action):
        reload = guest.start(reloading.patched(guest, WAIT_UNLOADED))
        guest.wait_for("[ ! -d /sys/module/blkfast ]", 120)
        agent = guest.start(f"{AGENT} {action}")
        guest.wait_for(f"{WAITS_FOR_THE_LOCK} || ! kill -0 {agent.pid} 2>/dev/null", 120)
        guest.run(": >/var/tmp/gate")
        reload.finish()
        return agent.wait().status

    guest.run("mkfifo /var/tmp/gate")
    export = f"export {backends.ram(guest)} --any-host --nqn {NQN} --block-size {BLOCK}"
    batch(guest, export, f"pair create {NQN}")
    node = Node(raw_host, "member")
    logs.ana_log(node.host)

    assert (while_unloaded("monitor"), node.status(WRITE)) == (0, Status.SUCCESS)
    assert (while_unloaded("stop"), node.status(WRITE)) == (0, Status.ANA_INACCESSIBLE)
    assert (while_unloaded("monitor"), node.status(WRITE)) == (NOT_RUNNING, Status.ANA_INACCESSIBLE)
    guest.run(f"{AGENT} start", 300)
    assert node.status(WRITE) == Status.SUCCESS
