# SPDX-License-Identifier: GPL-2.0
"""Which poller gets a queue, on eight CPUs in two NUMA nodes."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from selftests.bench import client
from selftests.bench.loads import Load
from selftests.bench.targets import OURS
from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.rawhost import Queue
from selftests.lib.target import KIB, MIB, Traffic, connect, namespace, subsystem

RX = "/sys/class/net/eth0/queues/rx-0"
NODES = (
    *("-object", "memory-backend-ram,id=near,size=768M"),
    *("-object", "memory-backend-ram,id=far,size=768M"),
    *("-numa", "node,cpus=0-3,memdev=near", "-numa", "node,cpus=4-7,memdev=far"),
)
pytestmark = [pytest.mark.kernels("stable"), pytest.mark.machine(cpus=8, qemu_arguments=NODES)]


def packets_arrive_on(guest, cpu):
    guest.run(f"printf %x {1 << cpu} >{RX}/rps_cpus")


def pollers_of_io_queues(guest):
    queues = [queue for queue in blkfast.dump(guest, "connections") if queue["queue"]]
    return [queue["poller"] for queue in sorted(queues, key=lambda queue: queue["queue"])]


def test_queues_follow_their_packets_then_spread_over_that_node(guest, target, raw_host):
    target.export("null:1G")
    packets_arrive_on(guest, 1)
    host = raw_host()
    packets_arrive_on(guest, 6)
    for _ in range(12):
        host.io_queue().run(nvme.read(0, 4096, block=4096))
    pollers = pollers_of_io_queues(guest)
    assert pollers[0] == 6
    assert set(pollers) == {4, 5, 6, 7}
    assert max(Counter(pollers).values()) <= 5


def test_a_node_without_pollers_is_served_by_the_other(guest, target, raw_host):
    target.export("null:1G")
    host = raw_host()
    packets_arrive_on(guest, 6)
    for cpus, pollers in (("0,5", [5]), ("2", [2, 2])):
        blkfast.configure(guest, cpus=cpus)
        host.io_queue()
        assert pollers_of_io_queues(guest) == pollers


def test_a_busy_poller_is_passed_over_for_one_with_more_queues(guest, target, raw_host):
    def load():
        while not done.is_set():
            busy.run_all([nvme.read(0, MIB)] * 16)

    def poller_of_a_new_connection():
        with contextlib.closing(Queue(guest)):
            connections = blkfast.dump(guest, "connections")
        guest.wait_for("(($(</sys/module/nvmet_fast_tcp/refcnt) == 6))")  # with the port
        (new,) = (each for each in connections if each["state"] == "connecting")
        return new["poller"]

    target.export(backends.ram(guest))
    packets_arrive_on(guest, 0)
    blkfast.configure(guest, cpus="2,3", balance=0)
    busy = raw_host().io_queue()
    blkfast.pin(guest, "all", 2)
    idle = raw_host()
    blkfast.pin_newest(guest, 3)
    for _ in range(2):
        idle.io_queue()
        blkfast.pin_newest(guest, 3)
    assert poller_of_a_new_connection() == 2

    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(load)
        try:
            # Only the last quarter second counts, in which the load may have faltered.
            assert any(poller_of_a_new_connection() == 3 for _ in range(10))
        finally:
            done.set()
        loading.result()


def test_a_whole_node_goes_offline_under_load(guest, target):
    target.export(backends.pci_nvme(guest))
    blkfast.configure(guest, cpus="4-7")
    traffic = Traffic(guest, connect(guest).disk())
    for online in (0, 1):
        guest.run(
            f"for cpu in /sys/devices/system/cpu/cpu[4-7]; do echo {online} >$cpu/online; done"
        )
        traffic.progress()
    traffic.finish()
    assert [poller["cpu"] for poller in blkfast.dump(guest, "pollers")] == [4, 5, 6, 7]


def test_packets_follow_a_queue_that_moves(guest, target, raw_host):
    def packets(cpu):
        return int(guest.run("cat /proc/net/softnet_stat").splitlines()[cpu].split()[0], 16)

    def steer(entries):
        guest.run(
            f"echo {entries} | tee /proc/sys/net/core/rps_sock_flow_entries {RX}/rps_flow_cnt"
        )

    target.export("null:1G")
    queue = raw_host().io_queue()
    guest.run(f"echo 0 >{RX}/rps_cpus")
    steer(1024)
    try:
        for cpu in (2, 6):
            blkfast.pin(guest, "all", cpu)
            before = packets(cpu)
            for _ in range(100):
                queue.run(nvme.read(0, 4096, block=4096))
            assert packets(cpu) - before >= 90
    finally:
        steer(0)


def test_light_queues_gather_on_each_node_unless_told_not_to(guest, target, raw_host):
    def trickle(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for queue in queues:
                queue.run(nvme.read(0, 4096, block=4096))
                time.sleep(0.02)
        return pollers_of_io_queues(guest)

    target.export("null:1G")
    blkfast.configure(guest, balance=0)
    host, queues = raw_host(), []
    for cpu in (0, 1, 2, 3, 4, 5):
        packets_arrive_on(guest, cpu)
        queues.append(host.io_queue())
        blkfast.pin_newest(guest, cpu)
    blkfast.pin(guest, "all", "none")
    assert trickle(5) == [0, 1, 2, 3, 4, 5]

    blkfast.configure(guest, balance=1)
    # An emulated CPU that is held up for a moment looks busy, and is left alone for seconds.
    assert any(len(set(pollers := trickle(1))) == 2 for _ in range(90)), pollers
    assert [cpu // 4 for cpu in pollers] == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("buffered", [0, 1], ids=["on-pollers", "on-workers"])
def test_busy_queues_leave_a_poller_that_they_share(guest, target, buffered):
    disk = namespace(backends.ram(guest), nqn=OURS.nqn, buffered_io=buffered)
    target.configure(subsystem(OURS.nqn), disk, OURS.listen())
    blkfast.configure(guest, cpus=5)
    with client.running(guest, OURS, Load(2, 16, 128 * KIB, 0)):
        blkfast.configure(guest, cpus="5-7")
        assert any(len(set(pollers_of_io_queues(guest))) == 2 for _ in range(30))
