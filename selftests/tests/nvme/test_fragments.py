# SPDX-License-Identifier: GPL-2.0
"""Large writes whose data stays in the packets that brought it."""

import pytest

from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.peers import eventually, limits
from selftests.lib.rawcommands import Status
from selftests.lib.rawhost import BOTH_DIGESTS
from selftests.lib.target import KIB, MIB, Load, namespace_path, verify, write

TRACING = "/sys/kernel/debug/tracing"
SIZE = 256 * KIB
TAIL = 8  # bytes that a host withholds
PROBES = {
    "kept": "nvmet_fast_tcp:nvf_tcp_end_fragments",
    "copied": "nvmet_fast:nvf_req_gather_vecs",
}

DISKS = {
    "nvme": lambda guest: backends.pci_nvme(guest, poll_queues=1),
    "null_blk": lambda guest: backends.null_blk(guest, blocksize=512, max_sectors=72),
    "null_blk-2k": lambda guest: backends.null_blk(guest, blocksize=2048),
    "scsi": backends.scsi,
    "ram": backends.ram,
    "dm": lambda guest: backends.linear(guest, backends.null_blk(guest)),
    "loop": lambda guest: backends.loop(guest, backends.file(guest)),
    "direct": backends.file,
    "buffered": backends.file,
}


def case(disk, digests=0, slow=True):
    name = disk + "-digests" * bool(digests)
    return pytest.param(disk, digests, id=name, marks=[pytest.mark.slow] * slow)


@pytest.fixture
def writes_with_packets(guest, target):
    """Tells how many writes have gone to their volume with packets."""
    guest.run("modprobe nvmet-fast-tcp")
    for name, function in PROBES.items():
        guest.run(f"echo 'p:{name} {function}' >>{TRACING}/kprobe_events")
    guest.run(f"echo 1 >{TRACING}/events/kprobes/enable")

    def count():
        lines = guest.run(f"cat {TRACING}/kprobe_profile").splitlines()
        hits = {name: int(hits) for name, hits, _ in map(str.split, lines)}
        return hits["kept"] - hits["copied"]

    yield count
    guest.run(f"echo 0 >{TRACING}/events/kprobes/enable; : >{TRACING}/kprobe_events")


def cut_anywhere(rng):
    def cut(stream):
        while stream:
            length = rng.choice([rng.randint(1, 1500), rng.randint(1500, 30000), 1448, 40000])
            yield stream[:length]
            stream = stream[length:]

    return cut


def export_buffered(guest, target):
    """A volume that takes packets on every kernel."""
    path = backends.file(guest)
    target.export(path, device_block_size=512, buffered_io=1)
    return path


def withhold(queue, command):
    """Send all but the end of a write. Returns its reply and its last PDU."""
    (reply,) = queue.submit(command)
    queue.max_data = len(command.data) - TAIL
    most, last = queue.data_pdus(queue.receive())
    queue.send(most)
    # The target has read all that once it has answered what follows.
    queue.run(nvme.flush())
    return reply, last


def memory(guest):
    return sum(each["buffer_bytes"] for each in blkfast.dump(guest, "connections") if each["queue"])


@pytest.mark.kernels("backports", "stable")
@pytest.mark.parametrize(
    ("disk", "digests"),
    [
        case("nvme", slow=False),
        case("null_blk", BOTH_DIGESTS, slow=False),
        case("ram", slow=False),
        case("nvme", BOTH_DIGESTS),
        case("buffered", BOTH_DIGESTS),
        *map(case, ["null_blk", "null_blk-2k", "scsi", "dm", "loop", "direct", "buffered"]),
    ],
)
def test_data(guest, target, raw_host, rng, writes_with_packets, disk, digests):
    path = DISKS[disk](guest)
    target.export(path, device_block_size=2048, buffered_io=int(disk == "buffered"))
    queue = raw_host(digests=digests).io_queue()
    data = b""
    # The last write is too large for any buffer, and is split.
    for cut, max_data, sizes in (
        (None, MIB, [32 * KIB, 130 * KIB, MIB]),
        (cut_anywhere(rng), MIB, [128 * KIB] * 4),
        (cut_anywhere(rng), 10002, [128 * KIB, MIB + 64 * KIB]),
    ):
        queue.cut, queue.max_data, commands = cut, max_data, []
        for size in sizes:
            commands.append(nvme.write(len(data) // 2048, rng.randbytes(size), block=2048))
            data += commands[-1].data
        queue.run_all(commands)
    assert backends.holds(guest, path, data)

    takes_them = {"buffered"}
    if guest.machine.kernel == "backports":
        takes_them |= {"nvme", "null_blk", "scsi"}
    assert bool(writes_with_packets()) == (disk in takes_them)


@pytest.mark.kernels("stable", "backports")
def test_only_a_remote_hosts_packets_are_kept(guest, target, writes_with_packets):
    export_buffered(guest, target)
    controller = target.connect(nr_io_queues=1)
    verify(guest, controller.disk(), [Load(128 * KIB, 8)])
    controller.disconnect()
    assert not writes_with_packets()


def test_a_damaged_fragment_is_not_written(guest, target, raw_host, rng):
    path = export_buffered(guest, target)
    queue = raw_host(digests=BOTH_DIGESTS).io_queue()
    (reply,) = queue.submit(nvme.write(0, rng.randbytes(SIZE)))
    pdu = bytearray(*queue.data_pdus(queue.receive()))
    pdu[SIZE // 2] ^= 1
    queue.send(pdu)
    queue.wait(reply)
    assert reply.status == Status.TRANSIENT_TRANSPORT_ERROR
    assert backends.holds(guest, path, bytes(SIZE))


def test_compare_sees_all_its_data(guest, target, raw_host, rng):
    export_buffered(guest, target)
    queue, data = raw_host().io_queue(), rng.randbytes(SIZE)
    queue.run(nvme.write(0, data))
    other = rng.randbytes(SIZE)
    assert queue.attempt(nvme.compare(0, other)).status == Status.COMPARE_FAILURE
    queue.run(nvme.compare(0, data))


def test_the_volume_changes_its_mode_while_data_comes(guest, target, raw_host, rng):
    path = export_buffered(guest, target)
    queue, data = raw_host().io_queue(), rng.randbytes(SIZE)
    reply, last = withhold(queue, nvme.write(0, data))
    assert memory(guest) > 1.5 * SIZE
    target.configure(write(namespace_path(), buffered_io=0))
    queue.send(last)
    queue.wait(reply)
    assert reply.status == Status.SUCCESS
    assert backends.holds(guest, path, data)


@pytest.mark.kernels("debug")
def test_an_aborted_write_gives_its_packets_back(guest, target, raw_host, rng):
    path = export_buffered(guest, target)
    host = raw_host()
    queue = host.io_queue()
    reply, last = withhold(queue, nvme.write(0, rng.randbytes(SIZE)))
    host.admin.run(nvme.abort(1, queue.id_of(reply)))
    queue.send(last)
    queue.wait(reply)
    assert reply.status == Status.ABORTED
    assert backends.holds(guest, path, bytes(SIZE))
    eventually(lambda: memory(guest) < SIZE / 2)


@pytest.mark.parametrize("ending", ["finish", pytest.param("disconnect", marks=pytest.mark.slow)])
def test_withheld_data_pins_half_of_the_hosts_limit(guest, target, raw_host, rng, ending):
    """The buffers take a quarter of the limit, and the packets would take more than another."""
    limit, count = 16 * SIZE, 4
    path = export_buffered(guest, target)
    target.configure(limits(host_buffer_bytes=limit))
    host, data = raw_host(), rng.randbytes(count * SIZE)
    queue = host.io_queue()
    replies = queue.submit(
        *(nvme.write(at // 512, data[at : at + SIZE]) for at in range(0, len(data), SIZE))
    )
    queue.max_data = SIZE - TAIL
    pdus = [queue.data_pdus(queue.receive()) for _ in replies]
    queue.send(b"".join(most for most, _ in pdus))
    queue.run(nvme.flush())
    spare = 16 * KIB
    assert limit * 3 / 8 < memory(guest) - spare <= limit / 2

    if ending == "finish":
        queue.send(b"".join(last for _, last in pdus))
        queue.wait(*replies)
        assert backends.holds(guest, path, data)
    else:
        # A connection that ends with memory still charged makes the kernel warn.
        host.close()
        eventually(lambda: not blkfast.dump(guest, "connections"))
        assert backends.holds(guest, path, bytes(len(data)))


@pytest.mark.slow
def test_a_host_goes_while_its_packets_are_throttled(guest, target, raw_host, rng):
    guest.run("modprobe blkfast\n" + blkfast.group("slow", write_bps=4096))
    target.export(backends.file(guest), device_block_size=512, buffered_io=1, device_qos="slow")
    host = raw_host()
    queue = host.io_queue()
    replies = queue.submit(*(nvme.write(0, rng.randbytes(SIZE)) for _ in range(4)))
    for _ in replies:
        queue.step()
    eventually(lambda: memory(guest) > 6 * SIZE)
    host.close()
    eventually(lambda: not blkfast.dump(guest, "connections"))
