# SPDX-License-Identifier: GPL-2.0
"""A namespace on standby has written its last byte, and its hosts keep their disk."""

import pytest

from selftests.lib import backends, logs
from selftests.lib import rawcommands as nvme
from selftests.lib.cluster import Node, Type, acquire, register
from selftests.lib.rawcommands import Status
from selftests.lib.shared_disk import try_write
from selftests.lib.target import MIB, Traffic, connect, namespace_path, write

FOLDER = namespace_path()
LAST = b"l" * 4096


@pytest.mark.kernels("stable", "debug", "backports")
def test_standby_under_load(guest, target, raw_host):
    ram = backends.ram(guest)
    top = backends.linear(guest, backends.linear(guest, ram, "gate"), "top")
    target.export(top, resv_enable=1)
    controller, member, fenced = connect(guest), Node(raw_host, "member"), Node(raw_host, "fenced")
    logs.ana_log(member.host)
    disk = controller.disk()
    guest.run(f"nvme resv-register {disk} --nrkey=1 --rrega=0")
    member.run(register(2), acquire(2, Type.WRITE_EXCLUSIVE_REGISTRANTS_ONLY))
    identity = f"cat /sys/block/{disk.removeprefix('/dev/')}/{{diskseq,size}}"
    before, traffic = guest.run(identity), Traffic(guest, disk)

    guest.run("dmsetup suspend gate")
    (held,) = member.queue.submit(nvme.write(8 * MIB // 512, LAST))
    member.state()
    standby = target.start(write(FOLDER, standby=1))
    guest.wait_for(target.script(f"grep -qx '{backends.SIZE} 512' {FOLDER}/offline"))
    assert member.status(nvme.write(0, LAST)) == Status.ANA_INACCESSIBLE
    again = target.start(write(FOLDER, standby=1))
    assert member.queue.quiet() and held.status is None and standby.running() and again.running()
    guest.run("dmsetup resume gate")
    standby.finish()
    assert guest.run("dmsetup info -c --noheadings -o open top").strip() == "0"
    written = backends.counter(guest, top, backends.SECTORS_WRITTEN)
    assert backends.holds(guest, ram, LAST, 8 * MIB)
    again.finish()
    member.queue.wait(held)
    assert held.status == Status.SUCCESS
    guest.wait_for(f"grep -qx inaccessible {controller.sysfs}/nvme*n*/ana_state")
    assert backends.counter(guest, top, backends.SECTORS_WRITTEN) == written

    for _ in range(3):
        target.configure(write(FOLDER, standby=1, enable=1))
        assert not try_write(fenced, 0, LAST)
        traffic.progress()
    traffic.finish()
    assert guest.run(identity) == before
