# SPDX-License-Identifier: GPL-2.0
"""Reads and writes that block while they start hold up nothing else, and still get depth."""

import contextlib
import re

import pytest

from selftests.lib import backends, blkfast, faults
from selftests.lib import rawcommands as nvme
from selftests.lib.target import KIB, MIB

MAX_WORKERS, MAX_VOLUME_WORKERS = 32, 256
TRACING = "/sys/kernel/debug/tracing"
SECTORS = backends.SIZE // 512
FROZEN_WORKERS = "grep -lx percpu_rwsem_wait $(pgrep kworker | sed 's#.*#/proc/&/wchan#') | wc -l"


def block(number):
    return number * 4 * KIB // nvme.BLOCK


def queue_on(guest, host, cpu):
    queue = host.io_queue()
    blkfast.pin_newest(guest, cpu)
    return queue


def slow_disk(guest, **attributes):
    """It takes a tenth of a second for each command, and two at a time on each hardware queue."""
    timing = {"irqmode": 2, "completion_nsec": 100_000_000, "hw_queue_depth": 2}
    return backends.null_blk(guest, memory_backed=0, **timing, **attributes)


def overtakes(busy, other, command):
    """Whether a command on another queue ends while most of a long backlog is still waiting."""
    # Requests that were adjacent would be merged.
    backlog = busy.submit(*(nvme.read(block(2 * n), 4 * KIB) for n in range(100)))
    busy.wait(backlog[0])
    other.run(command)
    while not busy.quiet(0.01):
        busy.step()
    ended = sum(reply.status is not None for reply in backlog)
    busy.wait(*backlog)
    assert not any(reply.status for reply in backlog)
    return ended < 50


@contextlib.contextmanager
def frozen_file(guest):
    """Yields a file on a file system of its own, and a function that freezes that."""
    disk = backends.ram(guest)
    guest.run(f"""
        mkfs.ext4 -q {disk}; mount {disk} /mnt
        dd if=/dev/zero of=/mnt/disk bs=1M count=2 conv=fsync status=none
    """)
    try:
        yield "/mnt/disk", lambda: guest.run("fsfreeze -f /mnt")
    finally:
        guest.attempt("fsfreeze -u /mnt")


@pytest.mark.all_kernels
@pytest.mark.parametrize("buffered", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_frozen_file_system_holds_only_writes(guest, target, raw_host, rng, buffered):
    data = [rng.randbytes(4 * KIB) for _ in range(2 * MAX_WORKERS)]
    with frozen_file(guest) as (path, freeze):
        target.export(path, device_block_size=512, buffered_io=buffered)
        host = raw_host()
        first, second = queue_on(guest, host, 1), queue_on(guest, host, 1)
        freeze()
        writes = first.submit(*(nvme.write(block(n), each) for n, each in enumerate(data)))
        guest.wait_for(f"(($({FROZEN_WORKERS}) == {MAX_WORKERS}))")
        # Another queue gets workers of its own.
        neighbour = second.submit(nvme.write(block(100), data[0]))
        guest.wait_for(f"(($({FROZEN_WORKERS}) == {MAX_WORKERS + 1}))")
        for queue in (first, second):
            assert queue.run(nvme.read(block(200), 4 * KIB)).data == bytes(4 * KIB)
    first.wait(*writes)
    second.wait(*neighbour)
    assert not any(reply.status for reply in writes + neighbour)
    assert second.run(nvme.read(0, len(data) * 4 * KIB)).data == b"".join(data)


@pytest.mark.kernels("stable")
def test_many_queues_share_a_limit_on_threads(guest, target, raw_host):
    with frozen_file(guest) as (path, freeze):
        target.export(path, device_block_size=512)
        host = raw_host()
        queues = [host.io_queue() for _ in range(10)]
        freeze()
        writes = [nvme.write(block(n), bytes(4 * KIB)) for n in range(MAX_WORKERS)]
        replies = [queue.submit(*writes) for queue in queues]
        most = MAX_VOLUME_WORKERS + len(queues)
        guest.wait_for(f"(($({FROZEN_WORKERS}) >= {most}))")
        for queue in queues:
            queue.run(nvme.read(block(200), 4 * KIB))
        assert int(guest.run(FROZEN_WORKERS)) == most
    for queue, each in zip(queues, replies, strict=True):
        queue.wait(*each)
        assert not any(reply.status for reply in each)


def test_a_full_stripe_member_is_not_taken_for_dead(guest, target, raw_host):
    members = (slow_disk(guest, name=name, poll_queues=1) for name in ("nullb0", "nullb1"))
    table = f"0 {SECTORS} striped 2 8 {' '.join(f'{disk} 0' for disk in members)}"
    target.export(backends.mapped(guest, "stripes", table))
    raw_host().io_queue().run_all(nvme.read(block(3 * n), 4 * KIB) for n in range(16))
    assert guest.run("dmsetup status stripes").split()[-1] == "AA"


def test_a_full_hardware_queue_holds_up_no_other(guest, target, raw_host):
    target.export(slow_disk(guest, submit_queues=2))
    host = raw_host()
    busy, other = queue_on(guest, host, 0), queue_on(guest, host, 1)
    assert overtakes(busy, other, nvme.read(block(1000), 4 * KIB))


@pytest.mark.slow
@pytest.mark.parametrize("poll_queues", [0, 1])
def test_a_slow_disk_under_dm_holds_up_no_other(guest, target, raw_host, poll_queues):
    """With poll queues the poller tries first, and without them only workers submit."""
    slow = slow_disk(guest, poll_queues=poll_queues)
    quick = backends.null_blk(guest, "nullb1", memory_backed=0, poll_queues=poll_queues)
    table = (f"0 {SECTORS} linear {slow} 0", f"{SECTORS} {SECTORS} linear {quick} 0")
    target.export(backends.mapped(guest, "halves", *table))
    assert mode(guest) == ("interrupt" if poll_queues else "worker")
    host = raw_host()
    first, second = queue_on(guest, host, 1), queue_on(guest, host, 1)
    assert overtakes(first, second, nvme.read(SECTORS, 4 * KIB))


def mode(guest):
    (volume,) = blkfast.dump(guest, "volumes")
    return volume["mode"]


@pytest.mark.kernels("stable", "backports")
def test_the_poller_leaves_a_dm_device_when_md_comes_under_it(guest, target, raw_host, rng):
    def swap_table(device):
        guest.run(f"dmsetup reload linear --table '0 8192 linear {device} 0'")
        guest.run("dmsetup resume --noudevsync linear")

    def write_after_suspension(device):
        guest.run("dmsetup suspend --noudevsync linear")
        data = rng.randbytes(68 * KIB)
        (write,) = queue.submit(nvme.write(0, data))
        host.admin.run(nvme.identify(1))
        swap_table(device)
        queue.wait(write)
        assert queue.run(nvme.read(0, len(data))).data == data
        assert backends.holds(guest, device, data)

    disk = backends.pci_nvme(guest, poll_queues=1)
    array = backends.mirror(guest, backends.ram(guest, 0), backends.ram(guest, 1))
    target.export(backends.linear(guest, disk, size=4 * MIB), device_block_size=512)
    host = raw_host()
    queue = host.io_queue()
    for device, expected in ((disk, "interrupt"), (array, "worker"), (disk, "interrupt")):
        write_after_suspension(device)
        assert mode(guest) == expected


@pytest.mark.kernels("stable")
def test_a_backend_that_keeps_the_cpu_busy_gets_other_cpus(guest, target, raw_host, rng):
    guest.run(f"modprobe zram; echo {backends.SIZE} >/sys/block/zram0/disksize")
    target.export("/dev/zram0")
    queue = queue_on(guest, raw_host(), 1)
    guest.run(f"cd {TRACING}; echo >trace; echo 'p:lab/calls zram_submit_bio' >kprobe_events")
    guest.run(f"echo 1 >{TRACING}/events/lab/enable")
    try:
        data = [rng.randbytes(32 * KIB) for _ in range(64)]
        queue.run_all(nvme.write(8 * n, each, block=4 * KIB) for n, each in enumerate(data))
        reads = [nvme.read(8 * n, 32 * KIB, block=4 * KIB) for n in range(len(data))]
        for _ in range(4):
            assert [reply.data for reply in queue.run_all(reads)] == data
        trace = guest.run(f"cat {TRACING}/trace")
    finally:
        guest.run(f"cd {TRACING}; echo 0 >events/lab/enable; echo >kprobe_events")
    assert set(re.findall(r"\[00(\d)\] .* calls:", trace)) == {"0", "1"}


@pytest.mark.kernels("debug")
def test_workers_need_no_memory(guest, target, raw_host, rng):
    target.export(backends.file(guest), device_block_size=512)
    host, data = raw_host(), [rng.randbytes(4 * KIB) for _ in range(48)]
    # A batch may allocate only once, so it takes many for a chance of a half to come up.
    for percent, batches in ((100, 1), (50, 24)):
        queue = host.io_queue()
        # This gives the queue its buffers, and a backlog for reads alone.
        reads = [nvme.read(block(n), 4 * KIB) for n in range(len(data))]
        queue.run_all(reads)
        with faults.failing_objects(guest, "blkfast", percent):
            for _ in range(batches):
                queue.run_all(nvme.write(block(n), each) for n, each in enumerate(data))
        assert [reply.data for reply in queue.run_all(reads)] == data
        data.reverse()
