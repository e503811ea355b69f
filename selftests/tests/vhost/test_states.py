# SPDX-License-Identifier: GPL-2.0
"""Disks that are offline, paused or being removed, with a guest attached."""

import struct
import time

import pytest

from selftests.lib import backends, blkfast
from selftests.lib.target import KIB, make, write
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.vmm import request_number

ABORTED_COMMAND = 0x0B
SCSI_SET_RUNNING = request_number(1, 0xE7, 8)
GET_VRING_BASE = request_number(3, 0x12, 8)


def offline_disk(hypervisor, kind, device, node=endpoints.NODE):
    endpoint = f"mkdir -p {endpoints.ROOT}/scsi/{endpoints.name('scsi')}"
    geometry = f"{backends.SIZE} 512"
    hypervisor.configure(
        endpoint, make(endpoints.folder(kind), device_path=device, offline=geometry)
    )
    vm = hypervisor.open(kind, node)
    vm.attach()
    return vm


def test_a_guest_waits_for_a_late_disk(guest, hypervisor, kind, rng):
    # Direct I/O to a file takes no buffer that is aligned as badly as this one.
    vm, data = offline_disk(hypervisor, kind, "/var/tmp/disk"), rng.randbytes(4096)
    assert vm.capacity() == backends.SIZE
    request = vm.start_write(4096, [vm.holding(data, offset=3)])
    assert vm.take(request.ring, 1) is None
    file = backends.file(guest)
    hypervisor.configure(write(endpoints.folder(kind), enable=1))
    vm.succeed(request)
    assert backends.holds(guest, file, data, 4096)


def test_a_late_blk_disk_reports_its_own_topology(guest, hypervisor):
    disk = backends.scsi(guest, dev_size_mb=backends.SIZE >> 20, sector_size=512, physblk_exp=3)
    vm = offline_disk(hypervisor, "blk", disk)
    assert vm.config()["physical_block_exp"] == 0
    hypervisor.configure(write(endpoints.folder("blk"), enable=1))
    assert vm.config()["physical_block_exp"] == 3


def test_a_request_to_an_offline_blk_disk_outlasts_a_pause(guest, hypervisor, rng):
    vm, data = offline_disk(hypervisor, "blk", "/var/tmp/disk"), rng.randbytes(4096)
    request = vm.start_write(0, [vm.holding(data)])
    assert vm.take(request.ring, 1) is None
    vm.stop()
    vm.start()
    file = backends.file(guest)
    hypervisor.configure(write(endpoints.folder("blk"), enable=1))
    vm.succeed(request)
    assert backends.holds(guest, file, data)


def test_a_pause_makes_the_guest_repeat_a_request_to_an_offline_lun(hypervisor):
    vm = offline_disk(hypervisor, "scsi", "/nonexistent")
    request = vm.start_flush()
    vm.ping()
    vm.stop()
    assert vm.finish(request).code[0] == ABORTED_COMMAND


@pytest.mark.parametrize("stop", [SCSI_SET_RUNNING, GET_VRING_BASE], ids=["running", "base"])
def test_the_control_ring_stops_while_a_reset_waits_for_an_offline_lun(hypervisor, stop):
    vm = offline_disk(hypervisor, "scsi", "/nonexistent", endpoints.target_node())
    request = vm.start_flush()
    vm.ping()
    reset = vm.start_management(vm.LUN_RESET)
    assert not vm.take(vm.CONTROL, 0.5)
    vm.ioctl(stop, struct.pack("II", vm.CONTROL, 0))
    assert vm.outcome(reset) == 0
    assert vm.finish(request).code[0] == ABORTED_COMMAND
    vm.ping()


@pytest.mark.kernels("debug")
def test_an_offline_disk_does_not_hold_up_its_removal(hypervisor, kind):
    vm = offline_disk(hypervisor, kind, "/nonexistent")
    request = vm.start_read(0, [vm.allocate(512)])
    assert vm.take(request.ring, 1) is None
    hypervisor.configure(f"rmdir {endpoints.folder(kind)}")
    assert not vm.finish(request).ok


def test_qos_and_buffering_change_under_load(guest, hypervisor, kind):
    hypervisor.configure(blkfast.group("slow", iops=500))
    vm = hypervisor.serve(kind, backends.file(guest), device_block_size=512)
    vm.start_load(size=8 * KIB)
    for buffered, group in ((1, "slow"), (0, ""), (1, ""), (0, "slow")):
        hypervisor.configure(write(endpoints.folder(kind), buffered_io=buffered, device_qos=group))
        vm.progress(32)
    vm.finish_load()


@pytest.mark.kernels("debug")
def test_removal_waits_for_the_disk_and_holds_up_no_other(guest, hypervisor, kind, rng):
    disk, data = backends.linear(guest, backends.ram(guest)), rng.randbytes(4096)
    vm = hypervisor.serve(kind, disk)
    guest.run("dmsetup suspend linear")
    request = vm.start_write(0, [vm.holding(data)])
    vm.ping()
    removal = guest.start(f"rmdir {endpoints.folder(kind)}")
    guest.wait_for(f"grep -qs wait_file_release /proc/{removal.pid}/stack")
    hypervisor.configure(endpoints.disk(kind, "null:1M", 1), f"rmdir {endpoints.folder(kind, 1)}")
    time.sleep(0.5)
    assert removal.running()
    guest.run("dmsetup resume linear")
    removal.finish()
    assert backends.holds(guest, disk, data)
    vm.succeed(request)
