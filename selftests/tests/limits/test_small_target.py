# SPDX-License-Identifier: GPL-2.0
"""With the default limits, no one peer can take much of a small machine's memory."""

import itertools
import time

import pytest

from selftests.bench.measure import available_kib
from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.keys import wait_for_log
from selftests.lib.peers import eventually
from selftests.lib.rawcommands import Feature
from selftests.lib.reloading import HANDOVER, flush_until_one_is_held
from selftests.lib.small import MACHINE
from selftests.lib.target import KIB, MIB, link, namespace, port, service, subsystem
from selftests.lib.vhost import endpoints

pytestmark = MACHINE

NAMES = [f"nqn.2026-12.lab:name{number}" for number in range(4)]
READ = nvme.read(0, 4096, block=4096)


@pytest.fixture
def memory(guest):
    return int(guest.run("grep MemTotal /proc/meminfo").split()[1]) * KIB


@pytest.fixture
def growth(guest, target):
    """Tells how much more the kernel holds than before the test."""
    before = available_kib(guest)
    return lambda: (before - available_kib(guest)) * KIB


def test_the_defaults_follow_the_memory(guest, target, memory):
    def part(divisor):
        return -(-memory // (divisor * MIB)) * MIB

    guest.run("modprobe vhost-fast")
    lines = guest.run(f"grep -r . {target.root}/limits {endpoints.LIMITS}").split()
    seen = dict(line.rpartition("/")[2].split(":") for line in lines)
    expected = {
        "unadmitted_connections": 512,
        "unadmitted_per_address": 256,
        "host_controllers": 16384,
        "host_queues": 262144,
        "host_queue_bytes": part(8),
        "host_buffer_bytes": part(16),
        "vm_buffer_bytes": part(16),
    }
    assert seen == {
        name + suffix: str(value) for name, value in expected.items() for suffix in ("", "_default")
    }


@pytest.mark.parametrize("hosts", [None, NAMES], ids=["any host", "listed"])
def test_deep_queues_under_many_names(guest, target, peer, memory, growth, hosts):
    target.configure(subsystem(hosts=hosts), namespace("null:16M"), port(), link())
    machine, offers = peer(), []
    controllers = [machine.host(name) for name in NAMES]
    for host in controllers:
        granted = host.admin.run(nvme.set_feature(Feature.QUEUES, 63 << 16 | 63)).result
        offers.append(min(64, (granted & 0xFFFF) + 1))
        if offers[-1] == 1:
            break
        for _ in range(offers[-1]):
            host.io_queue(1024)
    assert offers[0] == 64 and offers[-1] == 1
    wait_for_log(guest, "gets 1 of 64 I/O queues, because of host_queue_bytes")

    join = {"host": NAMES[3], "controller_id": controllers[3].controller_id}
    admitted = [machine.gets_in(nvme.connect(qid, 1024, **join)) for qid in (1, 2)]
    assert not admitted[1]
    wait_for_log(guest, "are together at their limit of host_queue_bytes")
    if guest.kernel.name != "debug":
        assert growth() < memory / 6
    peer().host(NAMES[0]).io_queue(1024).run(READ)
    controllers[0].close()
    eventually(lambda: machine.gets_in(nvme.connect(2, 1024, **join)))


def test_data_withheld_on_many_queues(target, peer, memory):
    target.export(*["null:16M"] * 4)
    machine = peer()
    hosts = [machine.host(name) for name in NAMES[:2]]
    queues = [host.io_queue(8) for host in hosts for _ in range(8)]
    compares = [nvme.compare(0, bytes(MIB), nsid, 4096) for nsid in range(1, 5)]
    replies = [reply for queue in queues for reply in queue.submit(*compares)]
    requests = [[] for _ in queues]
    for queue, received in zip(queues, requests, strict=True):
        while not queue.quiet(0.2):
            received.append(queue.receive())
    assert sum(map(len, requests)) * MIB < memory / 16 * 1.5 + 4 * MIB
    hosts[0].admin.run(nvme.identify(1))
    peer().host().io_queue().run_all(compares)

    for queue, received in zip(queues, requests, strict=True):
        for request in received:
            queue.send(b"".join(queue.data_pdus(request)))
    deadline = time.monotonic() + 240
    for queue in itertools.cycle(queues):
        if all(reply.status is not None for reply in replies):
            break
        assert time.monotonic() < deadline
        if not queue.quiet(0.01):
            queue.step()
    assert not any(reply.status for reply in replies)


@pytest.mark.kernels("stable")
@pytest.mark.parametrize("offset", [0, 1], ids=["even", "odd"])
def test_commands_that_a_pause_holds(guest, target, raw_host, offset):
    """Fused pairs cross the hard limit. With one of the offsets it falls between two halves."""
    size, block = 64 * KIB, bytes(4 * KIB)
    hard_limit = int(guest.run(f"cat {target.root}/limits/host_buffer_bytes")) * 3 // 2
    large = nvme.write(0, bytes(size), block=4096, in_capsule=True)
    below = hard_limit // size - 8
    target.configure(subsystem(), namespace("null:16M"), port(param_inline_data_size=size), link())
    queue = raw_host().io_queue(1024)
    # A queue reads on for as long as this write lacks its data.
    replies = queue.submit(nvme.write(0, bytes(size), block=4096))
    r2t = queue.receive()
    handing_over = guest.start(f"{HANDOVER} 1 0")
    replies += flush_until_one_is_held(queue)
    replies += queue.submit(*[large] * below, *[nvme.write(0, block, block=4096)] * offset)
    replies += queue.submit(*nvme.compare_and_write(0, block, block, block=4096) * 72)
    replies += queue.submit(*[large] * (850 - below))
    guest.wait_for(f"ss -Htn sport {service(1)} | awk '$2 {{ exit 1 }}'")
    held = sum(each["buffer_bytes"] for each in blkfast.dump(guest, "connections"))
    assert abs(held - hard_limit) < MIB
    queue.send(b"".join(queue.data_pdus(r2t)))
    handing_over.finish()
    queue.wait(*replies)
    assert not any(reply.status for reply in replies)


@pytest.fixture
def large_send_buffers(guest):
    """What a fast host's sockets grow to."""
    setting = "/proc/sys/net/ipv4/tcp_wmem"
    before = guest.run(f"cat {setting}; echo 4096 {4 * MIB} {4 * MIB} >{setting}").strip()
    yield
    if guest.alive:
        guest.run(f"echo {before} >{setting}")


@pytest.mark.kernels("stable")
def test_replies_left_unread(guest, target, peer, memory, growth, large_send_buffers):
    def leave_unread(host, count):
        for _ in range(count):
            queue = host.io_queue(8)
            queue.submit(*[nvme.read(0, MIB)] * 4)

    target.export(backends.ram(guest))
    machine = peer()
    host = machine.host()
    leave_unread(host, 4)
    eventually(lambda: growth() > 12 * MIB)
    host.admin.close()
    guest.wait_for(f"[[ ! $(ss -Htn dst {machine.address}) ]]", 10)

    leave_unread(machine.host(), 64)
    time.sleep(4)  # a cache lets go of what it has not used for two seconds
    assert growth() < memory / 4
    peer().host().io_queue().run(nvme.read(0, MIB))
