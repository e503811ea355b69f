# SPDX-License-Identifier: GPL-2.0
"""QoS groups. A slow machine can only keep a rate further below its limit."""

import itertools
import time

import pytest

from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.blkfast import ROOT, group, limit
from selftests.lib.cluster import Node, Type, preempt, register, report
from selftests.lib.target import (
    KIB,
    MIB,
    Traffic,
    connect,
    namespace,
    namespace_path,
    subsystem,
    write,
)

BURST_SECONDS = 0.1
# At one byte a second, a request that is let through leaves a debt of hours.
CLOSED = {"write_bps": 1}


def serve(target, *devices, **limits):
    target.configure(group("gold", **limits))
    target.export(*devices, device_qos="gold", device_block_size=512)


def stall(queue, *commands):
    """Run a CLOSED group into debt, and leave commands waiting."""
    queue.run(nvme.write(1000, bytes(4096)))
    replies = queue.submit(*commands)
    queue.run(nvme.read(0, 512))  # after which the target has seen them
    assert queue.quiet()
    assert all(reply.status is None for reply in replies)
    return replies


def test_groups_in_configfs(guest, target):
    target.configure(group("gold"), group("a.B_c-9"), group("n" * 64))
    assert guest.run(f"cd {ROOT}/qos/gold; cat iops read_bps write_bps") == "0\n0\n0\n"
    target.configure(limit("gold", iops=7, read_bps=2**64 - 1))
    for bad in ("-1", "1k", "0x10", "", 2**64):
        assert target.refusal(limit("gold", iops=bad)) == "Invalid argument"
    assert guest.run(f"cd {ROOT}/qos/gold; cat iops read_bps") == f"7\n{2**64 - 1}\n"
    for name in ("a b", "é", "n" * 65):
        assert target.refusal(group(name)) == "Invalid argument"

    target.configure(subsystem())
    assert target.refusal(namespace("null:1G", device_qos="silver")) == "Invalid argument"
    assert "names no existing group" in guest.check_log()
    # An enable that fails later on lets go of the group too.
    target.refusal(namespace("/absent", 2, device_qos="a.B_c-9"))
    target.configure(write(namespace_path(), device_qos="gold", enable=1))
    assert target.refusal(f"rmdir {ROOT}/qos/gold") == "Device or resource busy"
    target.configure(write(namespace_path(), enable=0), f"rmdir {ROOT}/qos/*")


@pytest.mark.parametrize(
    ("limits", "command"),
    [
        ({"iops": 100}, lambda nsid: nvme.read(0, 512, nsid)),
        ({"iops": 100}, lambda nsid: nvme.write_zeroes(0, 8, nsid)),
        ({"read_bps": 100 * 16 * KIB}, lambda nsid: nvme.read(0, 16 * KIB, nsid)),
        ({"write_bps": 100 * 4 * KIB}, lambda nsid: nvme.write(0, bytes(4 * KIB), nsid)),
    ],
    ids=["iops", "iops-zeroing", "read_bps", "write_bps"],
)
def test_members_on_two_pollers_share_one_limit(guest, target, raw_host, limits, command):
    serve(target, "null:1G", "null:1G", **limits)
    host, queues = raw_host(), []
    for cpu in (0, 1):
        queues.append(host.io_queue())
        blkfast.pin_newest(guest, cpu)
    start = time.monotonic()
    batches = [queue.submit(*[command(1), command(2)] * 40) for queue in queues]
    for queue, replies in zip(queues, batches, strict=True):
        queue.wait(*replies)
        assert not any(reply.status for reply in replies)
    # Each poller's last share and last request are spent ahead of their time.
    assert time.monotonic() - start > (160 - 2 * 3) / 100 - BURST_SECONDS


def test_members_take_turns_and_keep_their_order(guest, target, raw_host):
    serve(target, "null:1G", "null:1G", iops=50)
    queue = raw_host().io_queue()
    *greedy, modest = queue.submit(*[nvme.read(0, 512, 1)] * 100, nvme.read(0, 512, 2))
    queue.wait(modest)
    assert greedy[20].status is None
    guest.run(limit("gold", iops=500))
    for earlier, later in itertools.pairwise(greedy[20:]):
        queue.wait(earlier)
        assert later.status is None


def test_small_requests_do_not_starve_a_large_one(target, raw_host):
    serve(target, "null:1G", "null:1G", read_bps=4 * MIB)
    queue = raw_host().io_queue()
    first, *small, large = queue.submit(
        nvme.read(0, MIB, 1), *[nvme.read(0, 32 * KIB, 1)] * 100, nvme.read(0, MIB, 2)
    )
    queue.wait(first, large)
    assert small[20].status is None


@pytest.mark.all_kernels
def test_a_new_limit_frees_what_waits(guest, target, raw_host):
    disk = backends.ram(guest)
    serve(target, disk, **CLOSED)
    queue = raw_host().io_queue()
    replies = stall(queue, *(nvme.write(0, bytes([n]) * 512) for n in range(1, 9)))
    guest.run(limit("gold", write_bps=0))
    queue.wait(*replies)
    assert backends.holds(guest, disk, b"\x08" * 512)


@pytest.mark.kernels("debug")
def test_a_lost_connection_drops_what_waits(guest, target, raw_host):
    disk = backends.ram(guest)
    serve(target, disk, **CLOSED)
    host = raw_host()
    stall(host.io_queue(), nvme.write(0, b"a" * 512), nvme.write(1, b"a" * 512))
    host.close()
    # This returns only when nothing is in flight.
    target.configure(write(namespace_path(), enable=0), limit("gold", write_bps=0))
    assert backends.holds(guest, disk, bytes(1024))


@pytest.mark.kernels("debug")
def test_a_removed_namespace_leaves_no_write_for_later(guest, target, raw_host):
    disk = backends.ram(guest)
    serve(target, disk, **CLOSED)
    stall(raw_host().io_queue(), nvme.write(0, b"a" * 512), nvme.write(1, b"b" * 512))
    target.configure(write(namespace_path(), enable=0), f"rmdir {ROOT}/qos/gold")
    assert backends.holds(guest, disk, b"a" * 512 + b"b" * 512)


def test_preempting_does_not_wait_for_a_throttled_victim(target, raw_host):
    target.configure(group("gold"))
    target.export("null:1G", device_qos="gold", device_block_size=512, resv_enable=1)
    victim, rival = Node(raw_host, "victim"), Node(raw_host, "rival")
    victim.run(register(1))
    rival.run(register(2))
    target.configure(limit("gold", iops=1))
    (discard,) = victim.queue.submit(nvme.deallocate(*[(0, 8)] * 256))
    victim.run(report())  # which is not throttled
    rival.run(preempt(2, 1, Type.WRITE_EXCLUSIVE, abort=True))
    victim.queue.wait(discard)
    assert discard.status


@pytest.mark.kernels("stable")
def test_waiting_is_reported_and_costs_no_spinning(guest, target, raw_host):
    serve(target, "null:1G", **CLOSED)
    queue = raw_host().io_queue()
    replies = stall(queue, *[nvme.write(0, bytes(512))] * 5)
    (waiting,) = blkfast.dump(guest, "qos")
    assert (waiting["waiting"], waiting["throttled"], waiting["volumes"]) == (5, 0, 1)
    guest.wait_for("! pgrep -r R ^blkfast/")

    guest.run(limit("gold", write_bps=0))
    queue.wait(*replies)
    (done,), (volume,) = blkfast.dump(guest, "qos"), blkfast.dump(guest, "volumes")
    assert (done["waiting"], done["throttled"], done["requests"]) == (0, 5, 7)
    assert (volume["qos"], volume["throttled"]) == ("gold", 5)
    assert volume["throttled_ns"] == done["throttled_ns"] > 5 * 0.4e9


def test_changing_limits_under_verifying_load(guest, target):
    serve(target, backends.pci_nvme(guest, poll_queues=1), iops=200)
    controller = connect(guest)
    traffic = Traffic(guest, controller.disk())
    for limits in ({"iops": 0, "write_bps": MIB}, {"read_bps": MIB}, {"iops": 10**9}):
        guest.run(limit("gold", **limits))
        traffic.progress()
    guest.run(f"echo 1 >{controller.sysfs}/reset_controller")
    traffic.finish()
