# SPDX-License-Identifier: GPL-2.0
"""What hosts and the operator see while a backend stays stuck."""

import re
import time

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.rawcommands import Status
from selftests.lib.target import (
    HOST_NQN,
    NQN,
    Traffic,
    link,
    namespace,
    namespace_path,
    subsystem,
    unlink,
    write,
)

pytestmark = pytest.mark.kernels("stable")  # for nvmetctl

OTHER_NQN = "nqn.2026-12.lab:other"
KEEP_ALIVE_SECONDS, IO_TIMEOUT_SECONDS = 10, 5


@pytest.mark.slow
def test_a_suspension_that_outlasts_the_hosts_timeouts(guest, target, raw_host):
    """The host that waits resets its controller again and again, and loses nothing."""
    target.export(backends.linear(guest, backends.ram(guest)), backends.ram(guest, 1))
    controller = target.connect(keep_alive_tmo=KEEP_ALIVE_SECONDS, ctrl_loss_tmo=600)
    first_id = controller.read("cntlid")
    stuck, healthy = (Traffic(guest, controller.disk(nsid)) for nsid in (1, 2))
    # This one waits without a timeout, and its keep-alives must go on.
    patient = raw_host(host="nqn.2026-12.lab:patient", keep_alive_ms=KEEP_ALIVE_SECONDS * 1000)
    queue, far = patient.io_queue(), backends.SIZE // 1024
    timeouts = f"tee {controller.sysfs}/nvme*n*/queue/io_timeout"
    guest.run(f"echo {IO_TIMEOUT_SECONDS * 1000} | {timeouts}; dmsetup suspend linear")
    (held,) = queue.submit(nvme.write(far, bytes(4096)))
    end = time.monotonic() + KEEP_ALIVE_SECONDS + 2
    listing = guest.start("nvmetctl show")
    while time.monotonic() < end or listing.running():
        patient.admin.run(nvme.keep_alive())
        time.sleep(0.5)
    assert NQN in listing.finish()
    queue.run(nvme.read(far, 4096, nsid=2))
    patient.admin.run(nvme.set_feature(nvme.Feature.KEEP_ALIVE, 600_000))
    guest.wait_for(f"(($(<{controller.sysfs}/cntlid) != {first_id}))")
    healthy.progress()
    assert held.status is None

    guest.run(f"echo 60000 | {timeouts}; dmsetup resume linear")
    queue.wait(held)
    assert held.status == Status.SUCCESS
    for traffic in (stuck, healthy):
        traffic.finish()


def test_disabling_and_clearing_a_namespace_whose_disk_is_stuck(guest, target, raw_host):
    def named_as_stuck():
        tree = guest.wait_for("nvmetctl show >/var/tmp/tree; grep -z STUCK /var/tmp/tree", 180)
        assert "STUCK: queue 1 has 3 requests in flight" in tree, tree
        assert HOST_NQN in tree and disk in tree
        return tree

    def use_another_subsystem():
        target.configure(subsystem(OTHER_NQN), namespace("null:1M", 1, OTHER_NQN), link(OTHER_NQN))
        raw_host(nqn=OTHER_NQN).io_queue().run(nvme.flush())
        folders = f"{namespace_path(1, OTHER_NQN)} subsystems/{OTHER_NQN}"
        target.configure(unlink(OTHER_NQN), f"rmdir {folders}")

    disk = backends.linear(guest, backends.ram(guest))
    target.export(disk)
    host = raw_host()
    queue, gone = host.io_queue(), host.watch(nvme.Notice.NAMESPACES)
    guest.run("dmsetup suspend linear")
    queue.submit(nvme.write(0, bytes(4096)), nvme.read(8, 4096), nvme.write_zeroes(16, 8))
    queue.attempt(nvme.flush(2))  # by when the others have started

    disabling = target.start(write(namespace_path(), enable=0))
    host.admin.wait(gone)
    use_another_subsystem()
    assert disabling.running()
    disabling.kill()
    assert disabling.wait().status
    assert target.refusal(write(namespace_path(), enable=1)) == "Device or resource busy"
    assert re.search(f"namespace 1  {disk}  draining", named_as_stuck())

    # A second subsystem keeps the port, whose closing would only wait in vain.
    host.close()
    target.configure(subsystem("spare"), link("spare"))
    for step in (unlink(), f"rmdir {namespace_path()}", f"rmdir subsystems/{NQN}"):
        clearing = target.start(step)
        guest.wait_for(f"grep -qs wait_file_release /proc/{clearing.pid}/stack")
        use_another_subsystem()
        clearing.kill("KILL")
        assert clearing.wait().status
    assert f"{HOST_NQN}  draining" in named_as_stuck()

    closing = target.start(unlink("spare"), "rmdir subsystems/spare ports/1")
    unload = "rmmod nvmet-fast-tcp nvmet-fast blkfast"
    assert guest.attempt(unload).status
    guest.run("dmsetup resume linear")
    closing.finish()
    guest.wait_for("(($(</sys/module/nvmet_fast_tcp/refcnt) == 0))")
    guest.wait_for("(($(</sys/module/nvmet_fast/refcnt) == 1))")
    guest.run(f"{unload}; dmsetup remove --noudevsync linear")
