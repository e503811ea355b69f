# SPDX-License-Identifier: GPL-2.0
"""A reload that is refused, fails or is killed loses nothing."""

import contextlib
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from selftests.lib import backends, cluster, reloading
from selftests.lib import rawcommands as nvme
from selftests.lib.cluster import Node, Type
from selftests.lib.rawhost import Closed
from selftests.lib.reloading import LOADED_BUILD, OTHER_BUILD, Held, refusal, reload
from selftests.lib.target import (
    HOST_NQN,
    KIB,
    NQN,
    Traffic,
    connect,
    link,
    namespace_path,
    port,
    subsystem,
)

pytestmark = pytest.mark.kernels("stable")
KEEP_ALIVE_MS = 8000


def reload_with(guest, patch):
    return guest.attempt(reloading.patched(guest, patch), 300)


def test_a_hung_disk_is_named_and_the_pause_ends(guest, target, raw_host):
    ram = backends.linear(guest, backends.ram(guest), "below")
    target.export(backends.linear(guest, ram), "null:1G", device_block_size=512)
    queue = raw_host().io_queue()
    guest.run("dmsetup suspend --noudevsync linear")
    assert "is suspended" in refusal(guest)
    guest.run("dmsetup resume --noudevsync linear; dmsetup suspend --noudevsync below")
    replies = queue.submit(nvme.write(0, bytes(512)))
    # The request is too young to count as stuck, so the queue is paused before that shows.
    patch = "from nvmetctl.kernel import controllers\ncontrollers.STUCK_NS = 10**12"
    for said in (reload_with(guest, patch).output, refusal(guest, "--dry-run")):
        assert f"{namespace_path()} (/dev/dm-1): 1 request in flight" in said
    queue.run(nvme.read(0, 512, nsid=2))
    guest.run("dmsetup resume --noudevsync below")
    queue.wait(*replies)
    assert not replies[0].status


def test_a_disk_that_could_not_be_opened_again_is_named(guest, target):
    target.export(backends.file(guest, "deleted"), backends.file(guest, "replaced"))
    guest.run("cd /var/tmp; rm deleted; mv replaced moved; cp moved replaced")
    said = refusal(guest)
    assert f"{namespace_path(1)}: /var/tmp/deleted" in said
    assert f"{namespace_path(2)}: /var/tmp/replaced no longer leads to the disk" in said


def test_ports_of_another_network_namespace_are_not_moved(guest, target):
    target.configure(subsystem(), port(), f"unshare --net bash -c {shlex.quote(link())}")
    result = guest.attempt("nvmetctl reload", 300)
    assert result.status == 1 and "another network namespace" in result.output


def test_a_host_that_withholds_data_holds_up_no_other(guest, target, raw_host):
    target.export(backends.ram(guest))
    slow, other = raw_host(host="nqn.2026-12.lab:slow").io_queue(), raw_host().io_queue()
    slow.submit(nvme.write(0, bytes(64 * KIB)))
    slow.receive()
    outcome = reload(guest)
    (reconnecting,) = outcome["reconnecting"]
    assert "lab:slow" in reconnecting and "did not finish in time" in reconnecting
    other.run(nvme.read(0, 512))
    with pytest.raises(Closed):
        slow.receive()


def test_the_previous_modules_come_back(guest, target, installation, vms):
    target.export(backends.ram(guest))
    traffic = Traffic(guest, connect(guest).disk(), options="--rate_iops=40")
    vm = vms("blk", backends.ram(guest, 1))
    installation.install(OTHER_BUILD)
    # The new blkfast and nvmet-fast load, and then refuse this module of the old build.
    guest.run(f"cp /var/tmp/{installation.first}/vhost-fast.ko /var/tmp/{OTHER_BUILD}")
    result = guest.attempt("nvmetctl reload", 300)
    assert result.status == 1 and "the previous modules are loaded again" in result.output
    assert guest.run(LOADED_BUILD).strip() == installation.first
    traffic.finish()
    vm.finish()
    reloading.assert_hosts_noticed_nothing(guest)

    guest.run("rm -r /run/nvmet-fast/modules")
    assert "no copy of the loaded modules was kept" in refusal(guest)


def test_state_of_another_version_is_not_converted(guest, target):
    target.export(backends.ram(guest))
    traffic = Traffic(guest, connect(guest, ctrl_loss_tmo=600).disk(), options="--rate_iops=40")
    patch = """
restore = handover.Device.restore
handover.Device.restore = lambda self, saved: restore(
    self, saved._replace(state=b"\\xff" + saved.state[1:])
)"""
    result = reload_with(guest, patch)
    assert result.status == 0 and f"on {NQN}: the new modules have another" in result.output
    assert HOST_NQN in result.output
    traffic.finish()
    assert "Successfully reconnected" in guest.run("dmesg")


def test_commands_are_not_restored_after_the_keep_alive_timeout(guest, target, raw_host):
    target.export("null:1G")
    host = raw_host()
    patch = f"""
import time
save = handover.Device.save
handover.Device.save = lambda *given: (save(*given), time.sleep({KEEP_ALIVE_MS} / 1000))[0]"""
    stop = threading.Event()

    def keep_alive():
        with contextlib.suppress(Closed, ConnectionError):
            host.admin.run(nvme.set_feature(nvme.Feature.KEEP_ALIVE, KEEP_ALIVE_MS))
            while not stop.wait(0.2):
                host.admin.run(nvme.keep_alive())

    with ThreadPoolExecutor() as threads:
        threads.submit(keep_alive)
        result = reload_with(guest, patch)
        stop.set()
    assert "longer than its keep-alive timeout" in result.output


def test_silence_before_the_save_counts_too(guest, target, raw_host):
    """A host that has been cut off must not have its held write run after it has failed over."""
    target.export("null:1G")
    host = raw_host()
    patch = """
import time
save = handover.Device.save
handover.Device.save = lambda *given: (save(*given), time.sleep(5))[0]"""
    held = Held(guest, "rebuilding.record", patch)
    host.admin.run(nvme.set_feature(nvme.Feature.KEEP_ALIVE, 12_000))
    time.sleep(7)
    assert "0 controllers stayed" in held.end().output


def test_writes_that_were_lost_fail_the_next_flush(guest, target, raw_host):
    target.export(backends.linear(guest, backends.ram(guest)), buffered_io=1, device_block_size=512)
    queue = raw_host().io_queue()
    queue.run(nvme.write(1024, bytes(4 * KIB)))
    table = f"0 1024 linear /dev/ram0 0\\n1024 {backends.SIZE // 512 - 1024} error"
    guest.run(f"""
        printf '{table}' | dmsetup load linear
        dmsetup resume --nolockfs --noudevsync linear
    """)
    assert reload(guest)["controllers"] == 1
    assert queue.attempt(nvme.flush()).status
    queue.run(nvme.flush())


KILL = {
    "the command": "os.kill(os.getppid(), 9)",
    "its child": "os.kill(os.getpid(), 9)",
    "both": "os.kill(os.getppid(), 9), os.kill(os.getpid(), 9)",
}


@pytest.mark.parametrize("victim", KILL)
def test_killed_while_no_module_is_loaded(guest, target, raw_host, vms, victim):
    target.export(backends.ram(guest), resv_enable=1)
    node = Node(raw_host, "holder")
    node.run(cluster.register(1), cluster.acquire(1, Type.WRITE_EXCLUSIVE))
    vm = vms("blk", backends.ram(guest, 1)) if victim == "both" else None
    patch = f"""
load, first = builds.load_installed, os.getpid()
builds.load_installed = lambda modules: (os.getpid() == first or ({KILL[victim]}), load(modules))"""
    assert reload_with(guest, patch).status

    shown = guest.run("nvmetctl show 2>&1", 300)
    assert NQN in shown and ("finished a reload" in shown) == (victim == "both")
    if victim != "the command":
        with pytest.raises((Closed, ConnectionError)):
            node.state()
        node = Node(raw_host, "holder")
    assert node.state() == (Type.WRITE_EXCLUSIVE, [1], [1])
    if vm:
        vm.finish()


@pytest.mark.machine(systemd=True)
def test_udev_keeps_a_copy_of_the_modules_that_load(guest):
    guest.wait_for("systemctl is-active multi-user.target", 240)
    rules = "/run/udev/rules.d/90-nvmet-fast.rules"
    guest.run(f"""
        install -D /src/tools/nvmetctl/data/90-nvmet-fast.rules {rules}
        udevadm control --reload
        modprobe nvmet-fast
    """)
    try:
        guest.wait_for(f"[ -f /run/nvmet-fast/modules/$({LOADED_BUILD})/vhost-fast.ko ]", 120)
    finally:
        guest.run(f"rm {rules}; udevadm control --reload; udevadm settle")


def test_clear_does_not_take_a_reload_for_a_stopped_target(guest, target):
    target.export("null:1G")
    patch = f"builds.load_installed = lambda modules: ({KILL['both']})"
    assert reload_with(guest, patch).status
    guest.run("nvmetctl clear --yes", 300)
    assert NQN not in guest.run("nvmetctl show 2>&1", 300)
