# SPDX-License-Identifier: GPL-2.0
"""Pollers stay off isolated CPUs unless `cpus` names them."""

import pytest

from selftests.lib import blkfast
from selftests.lib import rawcommands as nvme

pytestmark = [
    pytest.mark.slow,
    pytest.mark.kernels("stable", "backports"),
    pytest.mark.machine(cpus=4, kernel_arguments="isolcpus=2 nohz_full=3"),
]


def test_isolated_cpus_have_pollers_only_if_named(guest, target, raw_host):
    def state():
        threads = guest.run("ps -eo comm | grep ^blkfast/ | sort").split()
        cpus = [int(thread.removeprefix("blkfast/")) for thread in threads]
        return guest.run(f"cat {blkfast.ROOT}/cpus").strip(), cpus

    target.export("null:1G", device_block_size=512)
    assert state() == ("", [0, 1])
    blkfast.configure(guest, cpus="1-3")
    assert state() == ("1-3", [1, 2, 3])
    blkfast.configure(guest, cpus="1")
    guest.run("echo 0 >/sys/devices/system/cpu/cpu1/online")
    assert state() == ("1", [0])
    guest.run("echo 1 >/sys/devices/system/cpu/cpu1/online")
    blkfast.configure(guest, cpus="")
    assert state() == ("", [0, 1])

    blkfast.configure(guest, balance=0)
    host = raw_host()
    for _ in range(4):
        host.io_queue().run(nvme.read(0, 512))
    assert {queue["poller"] for queue in blkfast.dump(guest, "connections")} == {0, 1}
