# SPDX-License-Identifier: GPL-2.0
"""When Preempt and Abort has completed, nothing that its victim sent can still land."""

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.cluster import Node, Type, acquire, clear, preempt, register
from selftests.lib.peers import eventually
from selftests.lib.rawcommands import Status
from selftests.lib.target import make, namespace, namespace_path, write
from selftests.lib.vhost import cluster as scsi

VICTIM, SURVIVOR = 1, 2
OLD = b"o" * 4096
FENCE = preempt(SURVIVOR, VICTIM, Type.WRITE_EXCLUSIVE, abort=True)


def cluster(raw_host):
    victim, survivor = Node(raw_host, "victim"), Node(raw_host, "survivor")
    victim.run(register(VICTIM), acquire(VICTIM, Type.WRITE_EXCLUSIVE))
    survivor.run(register(SURVIVOR))
    return victim, survivor


@pytest.fixture
def gate(guest, target):
    """A namespace whose I/O is held while "gate" is suspended."""
    disk = backends.mapped(
        guest, "top", f"0 2048 linear {backends.linear(guest, backends.ram(guest), 'gate')} 0"
    )
    target.export(disk, resv_enable=1)
    return disk


def wait_for_a_write(guest, disk):
    inflight = f"/sys/block/{disk.removeprefix('/dev/')}/inflight"
    guest.wait_for(f"read -r _ writes <{inflight}; ((writes))")


def hold_a_write(guest, gate, node):
    guest.run("dmsetup suspend gate")
    (reply,) = node.queue.submit(nvme.write(0, OLD))
    wait_for_a_write(guest, gate)
    return reply


def start_fencing(survivor):
    """Send the command, and see that it takes effect but does not complete."""
    (reply,) = survivor.queue.submit(FENCE)
    while survivor.state() != (Type.WRITE_EXCLUSIVE, [SURVIVOR], [SURVIVOR]):
        pass
    assert survivor.queue.quiet() and reply.status is None
    return reply


@pytest.mark.parametrize("fate", ["alive", "dead"])
@pytest.mark.kernels("debug")
def test_it_waits_for_a_write_at_the_backend(guest, target, raw_host, gate, fate):
    target.configure(namespace("null:1M", 2))
    victim, survivor = cluster(raw_host)
    hold_a_write(guest, gate, victim)
    if fate == "dead":
        victim.host.admin.close()
        victim.queue.wait_until_closed()

    fencing = start_fencing(survivor)
    survivor.run(nvme.flush(2))
    if fate == "alive":
        assert victim.status(nvme.write(8, OLD)) == Status.RESERVATION_CONFLICT
    guest.run("dmsetup resume gate")
    survivor.queue.wait(fencing)
    assert fencing.status == Status.SUCCESS
    assert survivor.queue.run(nvme.read(0, 8192)).data == OLD + bytes(4096)


def test_the_wait_holds_up_nothing_else(guest, target, raw_host, gate):
    victim, survivor = cluster(raw_host)
    held = hold_a_write(guest, gate, victim)
    # Without the abort there is no wait.
    survivor.run(preempt(SURVIVOR, VICTIM, Type.WRITE_EXCLUSIVE), clear(SURVIVOR))
    victim.run(register(VICTIM), acquire(VICTIM, Type.WRITE_EXCLUSIVE))
    survivor.run(register(SURVIVOR))

    start_fencing(survivor)
    survivor.host.close()
    disabling = target.start(write(namespace_path(), enable=0))
    guest.wait_for(target.script(f"grep -qx 0 {namespace_path()}/enable"))
    guest.run("dmsetup resume gate")
    disabling.finish()
    victim.queue.wait(held)
    assert held.status == Status.SUCCESS


@pytest.mark.kernels("debug")
def test_it_drops_a_write_that_waits_for_its_data(guest, target, raw_host):
    ram = backends.ram(guest)
    target.export(ram, backends.ram(guest, 1), resv_enable=1)
    victim, survivor = cluster(raw_host)
    writes = [nvme.write(0, OLD, nsid, in_capsule=False) for nsid in (1, 2)]
    dropped, elsewhere = victim.queue.submit(*writes)
    data = b"".join(pdu for _ in writes for pdu in victim.queue.data_pdus(victim.queue.receive()))
    # By the time that the data comes, no reservation keeps it out.
    survivor.run(FENCE, clear(SURVIVOR))
    victim.queue.send(data)
    victim.queue.wait(dropped, elsewhere)
    assert (dropped.status, dropped.do_not_retry) == (Status.PREEMPTED, True)
    assert elsewhere.status == Status.SUCCESS
    assert backends.holds(guest, ram, bytes(4096))
    victim.queue.run_all([nvme.write(0, OLD)] * 8)


def test_it_does_not_wait_for_a_qos_limit(guest, target, raw_host):
    ram = backends.ram(guest)
    guest.run(make("/sys/kernel/config/blkfast/qos/slow", write_bps=1024))
    target.export(ram, resv_enable=1, device_qos="slow")
    victim, survivor = cluster(raw_host)
    writes = victim.queue.submit(
        *(nvme.write(8 * n, OLD) for n in range(64))
    )  # four minutes' worth
    victim.state()
    assert writes[-1].status is None
    survivor.run(FENCE)
    assert backends.holds(guest, ram, OLD * 64)


def test_hosts_that_abort_each_other_under_load(guest, target, raw_host):
    target.export(backends.loop(guest, backends.file(guest)), resv_enable=1)
    nodes = {key: Node(raw_host, f"node{key}") for key in (1, 2)}
    allowed = {Status.SUCCESS, Status.RESERVATION_CONFLICT, Status.PREEMPTED}
    for _ in range(20):
        for key, node in nodes.items():
            node.run(register(key))
        replies = {
            key: node.queue.submit(
                *[nvme.write(0, OLD), nvme.read(0, 4096)] * 8,
                preempt(key, 3 - key, Type.WRITE_EXCLUSIVE, abort=True),
            )
            for key, node in nodes.items()
        }
        for key, node in nodes.items():
            node.queue.wait(*replies[key])
            assert {reply.status for reply in replies[key]} <= allowed
        winners = [key for key in nodes if not replies[key][-1].status]
        assert len(winners) == 1 and nodes[1].state() == (0, [], winners)


@pytest.mark.parametrize(
    ("victim", "survivor"), [("scsi0", "nvme"), ("nvme", "scsi0"), ("scsi0", "scsi1")]
)
def test_it_waits_for_a_write_of_either_protocol(guest, share, victim, survivor):
    ram = backends.ram(guest)
    top = backends.linear(guest, backends.linear(guest, ram, "gate"), "top")
    disk, kind = share(top), Type.WRITE_EXCLUSIVE
    disk.enable()
    host, observer = disk.node("host"), disk.node("observer")
    for export, key in ((victim, VICTIM), (survivor, SURVIVOR)):
        if export == "nvme":
            host.run(register(key), *[acquire(key, kind)] * (key == VICTIM))
        else:
            reserving = [scsi.reserve(key, kind)] * (key == VICTIM)
            scsi.run(disk.vm(export), scsi.register(key), *reserving)

    guest.run("dmsetup suspend gate")
    if victim == "nvme":
        host.queue.submit(nvme.write(0, OLD))
    else:
        disk.vm(victim).start_write(0, [disk.vm(victim).holding(OLD)])
    wait_for_a_write(guest, top)
    if survivor == "nvme":
        (fencing,) = host.queue.submit(FENCE)
    else:
        fencing = scsi.preempt(SURVIVOR, VICTIM, kind, abort=True).start(disk.vm(survivor))
    eventually(lambda: observer.state() == (kind, [SURVIVOR], [SURVIVOR]))
    assert (
        host.queue.quiet() if survivor == "nvme" else not disk.vm(survivor).take(fencing.ring, 0.5)
    )

    guest.run("dmsetup resume gate")
    if survivor == "nvme":
        host.queue.wait(fencing)
        assert fencing.status == Status.SUCCESS
    else:
        disk.vm(survivor).succeed(fencing)
    assert backends.holds(guest, ram, OLD)
