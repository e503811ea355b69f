# SPDX-License-Identifier: GPL-2.0
"""Reads and writes beyond MDTS, which a host that comes from stock nvmet still has queued."""

from dataclasses import replace

import pytest

from selftests.lib import backends, cluster
from selftests.lib import rawcommands as nvme
from selftests.lib.blkfast import group, limit
from selftests.lib.fabrics import over
from selftests.lib.faults import DIRECT, failing_pages
from selftests.lib.keys import add_psk, identity
from selftests.lib.rawcommands import Status
from selftests.lib.rawhost import BOTH_DIGESTS, Fatal
from selftests.lib.target import (
    KIB,
    MIB,
    NQN,
    SIW,
    TCP,
    Target,
    link,
    namespace,
    namespace_path,
    port,
    subsystem,
    unlink,
)

DATA = b"x" * (3 * MIB)
UUID = "6c616200-0000-4000-8000-0000000000d2"
FENCE = cluster.preempt(2, 1, cluster.Type.WRITE_EXCLUSIVE, abort=True)


def start_writing(queue):
    """Have the first piece written. Returns the reply, and the data that is asked for next."""
    (reply,) = queue.submit(nvme.write(0, DATA))
    queue.step()
    return reply, b"".join(queue.data_pdus(queue.receive()))


def has_one_piece(guest, device):
    return backends.holds(guest, device, DATA[:MIB] + bytes(2 * MIB))


@pytest.mark.parametrize("options", [{}, {"digests": BOTH_DIGESTS, "flow_control": False}])
def test_data(guest, target, raw_host, rng, options):
    device = backends.ram(guest)
    target.export(device, "null:64M")
    queue = raw_host(**options).io_queue()
    sizes = [MIB + 512, 4 * KIB, 2 * MIB] + [4 * MIB + 8 * KIB] * (not options)
    data = rng.randbytes(sum(sizes))
    spans = [(sum(sizes[:n]), size) for n, size in enumerate(sizes)]
    queue.run_all(nvme.write(at // 512, data[at : at + size], fua=not at) for at, size in spans)
    assert backends.holds(guest, device, data)
    reads = [nvme.read(at // 512, size) for at, size in spans]
    reads[0] = replace(reads[0], dwords=nvme.write(0, data[: sizes[0]], fua=True).dwords)
    assert b"".join(reply.data for reply in queue.run_all(reads)) == data
    assert queue.run(nvme.read(0, MIB + 4096, 2, 4096)).data == bytes(MIB + 4096)


@over(TCP, SIW)
def test_a_lower_mdts_refuses_nothing(target, raw_host, guest, rng):
    target.configure(subsystem(), namespace(backends.ram(guest)), target.port(param_mdts=1), link())
    queue, data = raw_host().io_queue(), rng.randbytes(256 * KIB)
    queue.run(nvme.write(0, data))
    assert queue.run(nvme.read(0, len(data))).data == data


@pytest.mark.kernels("debug")
def test_it_needs_no_new_page(guest, target, raw_host, rng):
    target.export(backends.pci_nvme(guest))
    queue, data = raw_host().io_queue(), rng.randbytes(2 * MIB + 512)
    with failing_pages(guest, 100, DIRECT):
        queue.run(nvme.write(0, data))
        assert queue.run(nvme.read(0, len(data))).data == data


def test_a_failure_ends_the_command(guest, target, raw_host):
    ram = backends.ram(guest)
    table = (f"0 2048 linear {ram} 0", "2048 8 error", f"2056 8184 linear {ram} 2056")
    target.export(backends.mapped(guest, "holed", *table))
    queue = raw_host().io_queue()
    written, read = queue.attempt(nvme.write(0, DATA)), queue.attempt(nvme.read(0, 3 * MIB))
    assert written.status and written.requested == 2 * MIB
    assert read.status and read.data == DATA[:MIB]
    beyond = queue.attempt(nvme.write(3 * MIB // 512, DATA))
    assert (beyond.status, beyond.requested) == (Status.LBA_OUT_OF_RANGE, 0)


def test_data_for_an_earlier_piece_is_refused(guest, target, raw_host):
    device = backends.ram(guest)
    target.export(device)
    queue = raw_host().io_queue()
    queue.submit(nvme.write(0, DATA))
    first = b"".join(queue.data_pdus(queue.receive()))
    queue.send(first)
    queue.receive()
    queue.send(first[:4096])
    assert queue.wait_until_closed().status == Fatal.SEQUENCE_ERROR
    assert has_one_piece(guest, device)


def test_a_removal_does_not_wait_for_the_next_piece(guest, target, raw_host):
    device, other = backends.ram(guest), backends.ram(guest, 1)
    target.export(device)
    queue = raw_host().io_queue()
    reply, data = start_writing(queue)
    target.configure(f"rmdir {namespace_path()}", namespace(other))
    queue.send(data)
    queue.wait(reply)
    assert reply.status == Status.INVALID_NAMESPACE
    assert has_one_piece(guest, device) and backends.holds(guest, other, bytes(3 * MIB))


@pytest.mark.parametrize("moment", ["between pieces", "at the disk"])
def test_preempt_and_abort_stops_it(guest, target, raw_host, moment):
    ram = backends.ram(guest)
    top = backends.linear(guest, backends.linear(guest, ram, "gate"), "top")
    target.export(top, resv_enable=1)
    victim, survivor = cluster.Node(raw_host, "victim"), cluster.Node(raw_host, "survivor")
    victim.run(cluster.register(1), cluster.acquire(1, cluster.Type.WRITE_EXCLUSIVE))
    survivor.run(cluster.register(2))
    if moment == "between pieces":
        reply, data = start_writing(victim.queue)
        survivor.run(FENCE, cluster.clear(2))
        victim.queue.send(data)
    else:
        guest.run("dmsetup suspend gate")
        (reply,) = victim.queue.submit(nvme.write(0, DATA))
        victim.queue.step()
        guest.wait_for(f"read -r _ writes </sys/block/{top[5:]}/inflight; ((writes))")
        (fencing,) = survivor.queue.submit(FENCE)
        while survivor.state()[1] != [2]:
            pass
        assert survivor.queue.quiet() and fencing.status is None
        guest.run("dmsetup resume gate")
        survivor.queue.wait(fencing)
    victim.queue.wait(reply)
    assert reply.status == Status.PREEMPTED
    assert has_one_piece(guest, ram)


def test_a_lost_queues_piece_is_fenced_and_is_its_last(guest, target, raw_host):
    ram = backends.ram(guest)
    gate = backends.linear(guest, ram, "gate")
    top = backends.mapped(guest, "top", f"0 2048 linear {gate} 0", f"2048 16384 linear {ram} 2048")
    target.export(top)
    lost = raw_host()
    queue = lost.io_queue()
    guest.run("dmsetup suspend gate")
    queue.submit(nvme.write(0, DATA))
    queue.step()
    guest.wait_for(f"read -r _ writes </sys/block/{top[5:]}/inflight; ((writes))")
    lost.admin.close()
    queue.wait_until_closed()

    queue = raw_host().io_queue()
    (reply,) = queue.submit(nvme.write(4 * MIB // 512, DATA))
    assert queue.quiet()
    guest.run("dmsetup resume gate")
    queue.wait(reply)
    assert not reply.status and has_one_piece(guest, ram)


def test_each_piece_is_throttled(guest, target, raw_host):
    device = backends.ram(guest)
    target.configure(group("slow", write_bps=1))
    target.export(device, device_qos="slow")
    queue = raw_host().io_queue()
    reply, data = start_writing(queue)
    queue.send(data)
    assert queue.quiet(1) and has_one_piece(guest, device)
    target.configure(limit("slow", write_bps=0))
    queue.wait(reply)
    assert not reply.status and backends.holds(guest, device, DATA)


@pytest.mark.slow
@pytest.mark.kernels("stable", "backports")
@pytest.mark.machine(kernel_arguments="nvme_core.multipath=N")
def test_linux_without_multipath_moves_from_stock(guest, tlshd):
    """One subsystem and one RAM disk for each way to connect."""
    ways = [{}, {"hdr_digest": True, "data_digest": True}, {"port_id": 2, "tls": True}]
    names = [f"{NQN}{number}" for number in range(len(ways))]
    devices = [backends.ram(guest, number) for number in range(len(ways))]
    links = [(name, way.get("port_id", 1)) for name, way in zip(names, ways, strict=True)]
    add_psk(guest, "host", identity(nqn=names[2]))
    guest.run(f"head -c 4M /dev/urandom | tee {' '.join(devices)} >/var/tmp/data; sync")

    def serve(target):
        for number, (name, device) in enumerate(zip(names, devices, strict=True)):
            ids = dict.fromkeys(("device_uuid", "device_nguid"), f"{UUID[:-1]}{number}")
            target.configure(subsystem(name, attr_serial="1"), namespace(device, 1, name, **ids))
        target.configure(port(1), port(2, addr_tsas="tls1.3"), *(link(*each) for each in links))

    stock = Target(guest, stock=True)
    serve(stock)
    disks = []
    for name, way in zip(names, ways, strict=True):
        controller = stock.connect(nqn=name, ctrl_loss_tmo=-1, nr_io_queues=1, **way)
        disks.append(f"{controller.name}n1")
        guest.wait_for(f"echo 4096 >/sys/block/{disks[-1]}/queue/max_sectors_kb")

    stock.configure(*(unlink(*each) for each in links), "rmdir subsystems/*/namespaces/1")
    guest.wait_for("! grep -vx connecting /sys/class/nvme/*/state")
    jobs, once = [], "bs=4M count=1 status=none"
    for disk in disks:
        jobs += [
            guest.start(f"dd if=/var/tmp/data of=/dev/{disk} seek=1 oflag=direct {once}"),
            guest.start(f"dd if=/dev/{disk} iflag=direct {once} | cmp - /var/tmp/data"),
        ]
    waiting = "grep -ls blkdev_direct_IO /proc/[0-9]*/stack | wc -l"
    guest.wait_for(f"(($({waiting}) == {len(jobs)}))")
    serve(Target(guest))
    for job in jobs:
        job.finish()
    for device in devices:
        guest.run(f"dd if={device} skip=1 iflag=direct {once} | cmp - /var/tmp/data")
