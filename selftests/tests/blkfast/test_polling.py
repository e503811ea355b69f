# SPDX-License-Identifier: GPL-2.0
"""What pollers do while they work and while they wait."""

import re

import pytest

from selftests.lab import host
from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.target import MIB

READ = nvme.read(0, 4096)
LOCK_DEFINITION = re.compile(
    r"(?:spin_lock_init|mutex_init|DEFINE_MUTEX|DEFINE_SPINLOCK)\(([^)]+)\)"
)


@pytest.mark.slow
@pytest.mark.kernels("debug")
def test_two_pollers_take_no_lock_of_ours(guest, target, raw_host):
    sources = (host.CHECKOUT / "drivers").rglob("*.c")
    ours = {name for source in sources for name in LOCK_DEFINITION.findall(source.read_text())}
    target.export(backends.ram(guest))
    controller, queues = raw_host(), []
    for cpu in (0, 1):
        queues.append(controller.io_queue())
        blkfast.pin_newest(guest, cpu)

    def acquisitions(action):
        guest.run("echo 0 >/proc/lock_stat; echo 1 >/proc/sys/kernel/lock_stat")
        action()
        table = guest.run("echo 0 >/proc/sys/kernel/lock_stat; grep -F : /proc/lock_stat")
        rows = re.findall(r"^ *(\S+?)(?:#\d+)?:(?: +[\d.]+){7} +(\d+) ", table, re.MULTILINE)
        return {name: int(count) for name, count in rows if name in ours and int(count)}

    def load():
        for _ in range(4):
            batches = [queue.submit(*[READ, nvme.write(8, bytes(4096))] * 32) for queue in queues]
            for queue, replies in zip(queues, batches, strict=True):
                queue.wait(*replies)

    def locks_under_load():
        # Of 512 commands. The admin queue takes the controller's lock to check its keep-alive.
        taken = acquisitions(load)
        assert taken.pop("&ctrl->lock", 0) < 32
        return set(taken)

    # The statistics do not say who took a lock, and the balancer's worker takes this one.
    assert locks_under_load() <= {"blkfast_placement_lock"}
    blkfast.configure(guest, balance=0)
    # A run of the balancer that was already queued still takes its lock.
    guest.run("sleep 2")
    assert not locks_under_load()
    assert "nvf_config_lock" in acquisitions(lambda: controller.admin.run(nvme.identify(1)))


@pytest.mark.kernels("stable", "backports")
def test_a_spinning_poller_fetches_packets_from_the_nic(guest, target, raw_host):
    def polled_packets():
        names, values = guest.run("grep ^TcpExt /proc/net/netstat").splitlines()
        return int(values.split()[names.split().index("BusyPollRxPackets")])

    target.export(backends.ram(guest))
    blkfast.configure(guest, cpus=1, spin_us=0)
    queue = raw_host().io_queue()
    before = polled_packets()
    for _ in range(200):
        queue.run(READ)
    assert polled_packets() == before

    blkfast.configure(guest, spin_us="max")
    # The interrupt races the poller for each packet, so go on until the poller wins one.
    for _ in range(200):
        for _ in range(100):
            queue.run(READ)
        if polled_packets() > before:
            break
    assert polled_packets() > before
    assert blkfast.dump(guest, "pollers")[0]["nic_polls"]


@pytest.mark.slow
@pytest.mark.kernels("stable", "backports")
def test_nic_polls_are_bounded_and_can_be_turned_off(guest, target, raw_host):
    def during_reads(*counters):
        (before,) = (each for each in blkfast.dump(guest, "pollers") if each["sources"])
        for _ in range(200):
            queue.run(READ)
        (after,) = (each for each in blkfast.dump(guest, "pollers") if each["sources"])
        return [after[counter] - before[counter] for counter in counters]

    target.export("null:1G", device_block_size=512)
    blkfast.configure(guest, cpus=1, spin_us="max")
    queue = raw_host().io_queue()
    # A poll lasts 20 us, unless a packet ends it. A slower machine only makes for fewer.
    polls, spin_ns = during_reads("nic_polls", "spin_ns")
    assert 0 < polls <= spin_ns / 20_000 + 4 * 200

    assert guest.run(f"cat {blkfast.ROOT}/nic_polling") == "1\n"
    assert guest.attempt(f"echo 2 >{blkfast.ROOT}/nic_polling").status
    blkfast.configure(guest, nic_polling=0)
    polls, spin_ns = during_reads("nic_polls", "spin_ns")
    assert spin_ns and not polls


@pytest.mark.kernels("stable")
def test_spinning_stops_when_it_finds_nothing(guest, target, raw_host):
    spin_ms, reads = 20, 20

    def spin_ns_of_sparse_reads():
        before = blkfast.dump(guest, "pollers")[0]["spin_ns"]
        for _ in range(reads):
            queue.run(READ)
            assert queue.quiet(5 * spin_ms / 1000)
        return blkfast.dump(guest, "pollers")[0]["spin_ns"] - before

    target.export("null:1G", device_block_size=512)
    blkfast.configure(guest, cpus=1, spin_us=spin_ms * 1000)
    queue = raw_host().io_queue()
    spin_ns_of_sparse_reads()
    assert spin_ns_of_sparse_reads() < reads * spin_ms * 1e6 / 4

    # It starts again by itself.
    blkfast.configure(guest, spin_us=10_000_000)
    assert spin_ns_of_sparse_reads() > 0


def test_a_stream_that_fills_its_socket_holds_up_no_neighbour(guest, target, raw_host):
    target.export("null:1G", device_block_size=512)
    blkfast.configure(guest, cpus=1)
    controller = raw_host()
    bulk, small = controller.io_queue(), controller.io_queue()
    # More than the sockets hold, so the stream has work for as long as nobody reads it.
    replies = bulk.submit(*[nvme.read(0, MIB)] * 24)
    bulk.wait(replies[0])
    small.run(READ)
    bulk.wait(*replies)
    assert not any(reply.status for reply in replies)
