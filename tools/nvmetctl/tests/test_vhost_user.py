# SPDX-License-Identifier: GPL-2.0
"""The vhost-user server, with real sockets and memory and a made-up kernel."""

import contextlib
import ctypes
import errno
import os
import random
import select
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from nvmetctl.cli import serve as command
from nvmetctl.lib import system
from nvmetctl.lib.errors import Error
from nvmetctl.vhost_user import (
    Endpoint,
    channel,
    connection,
    listener,
    memory,
    message,
    server,
    session,
    socket_path,
)
from tests import vhost_user_vmm as v
from tests.vhost_user_kernel import Kernel, guest_mappings, mappings
from tests.vhost_user_vmm import MIB, Log, Vmm, region, state, u64

DISK = Endpoint("blk", "disk")


@pytest.fixture
def kernel(monkeypatch):
    kernel = Kernel()
    monkeypatch.setattr(connection, "Device", kernel.open)
    return kernel


@pytest.fixture
def kind():
    return "blk"


@pytest.fixture
def vmm(kernel, kind, tmp_path_factory, monkeypatch):
    """Not connected yet. Afterwards the server must have let go of all that it was given."""
    path, failures, done = tmp_path_factory.mktemp("vu") / "socket", [], threading.Event()
    monkeypatch.setattr(threading, "excepthook", failures.append)

    def serve(listening):
        with contextlib.closing(server.Server(Endpoint(kind, "disk"))) as running:
            kernel.server = running
            while not done.is_set():
                running.accept(listening)

    def held():
        return len(os.listdir("/proc/self/fd")), sum(map(len, guest_mappings())), mappings("log")

    vmm = Vmm(path, rings=(0, 1, 255) if kind == "blk" else (0, 1, 2, 3), kind=kind)
    before = held()
    with listener.listen(path, listener.Owner()) as listening:
        thread = threading.Thread(target=serve, args=[listening], daemon=True)
        thread.start()
        yield vmm
        kernel.on_close = None
        done.set()
        with socket.socket(socket.AF_UNIX) as last:
            last.connect(str(path))
        # The VMM is still connected, perhaps in the middle of a message.
        thread.join(channel.STALL_SECONDS / 2 + 5)
        assert not thread.is_alive()
        vmm.close()
    assert not failures
    assert held() == before


@pytest.fixture
def second(vmm):
    with contextlib.closing(vmm.twin()) as second:
        yield second


@pytest.fixture
def log(vmm):
    with contextlib.closing(Log()) as log:
        yield log


def until(condition):
    deadline = time.monotonic() + v.TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_what_is_offered(vmm, kernel):
    vmm.connect()
    assert vmm.offered == kernel.features | v.PROTOCOL | v.ACCESS_PLATFORM
    assert (vmm.number(v.GET_QUEUE_NUM), vmm.number(v.GET_SLOTS)) == (256, 512)
    assert vmm.capacity() == 2048
    assert vmm.ask(v.GET_CONFIG, v.config_range(34, 2))[12:] == struct.pack("<H", 256)
    assert vmm.ask(v.GET_CONFIG, v.config_range(250, 7)) == b""
    assert vmm.number(v.SET_CONFIG, v.config_range(32, 1)) == 1
    assert vmm.capacity() == 2048


def test_rings_start_and_stop_independently(vmm, kernel):
    vmm.connect()
    vmm.start()
    first, second, _ = vmm.rings
    second.words[second.used // 2 + 1] = 40000
    assert vmm.stop_ring(second) == 40000
    assert set(kernel.rings) == {0, 255}
    # Enabling alone does not start a ring: QEMU enables those that firmware has not set up.
    for index in (1, 7):
        vmm.tell(v.ENABLE, state(index, 1))
    vmm.tell(v.BASE, state(7, 5))
    assert vmm.ask(v.GET_BASE, state(7, 0)) == state(7, 5)
    vmm.tell(v.CALL, u64(first.index | 256))
    assert set(kernel.rings) == {0, 255}
    vmm.start_ring(second, 40000)
    assert kernel.log == ["start 0", "start 1", "start 255", "stop 1", "start 1"]


def test_a_vmm_without_protocol_features(vmm, kernel):
    vmm.dial()
    ring = vmm.rings[0]
    vmm.send(v.SET_FEATURES, u64(1 << 32))
    table = struct.pack("=Q", 2) + region(0, MIB) + region(1 << 32, MIB, MIB + 100) + bytes(6 * 32)
    vmm.send(v.SET_MEM_TABLE, table, [vmm.file] * 2, flags=1 | 8)  # and gets no answer
    vmm.send(v.NUM, state(0, 16))
    vmm.send(v.ADDR, ring.address())
    vmm.send(v.KICK, u64(0), [ring.kick])
    vmm.number(v.GET_FEATURES)
    vmm.memory[MIB + 105] = 77
    assert (kernel.rings[0].size, kernel.read((1 << 32) + 5)) == (16, 77)


def test_no_address_is_missing_while_a_region_is_split(vmm, kernel):
    vmm.connect()
    vmm.start()
    for mib in range(8):
        vmm.memory[mib * MIB + 50000] = mib + 1

    def reachable():
        return [kernel.read(mib * MIB + 50000) for mib in range(8)]

    vmm.remove(0, 8 * MIB)
    assert reachable() == [1, 2, 3, 4, 5, 6, 7, 8]
    vmm.add(3 * MIB, MIB, offset=0)
    assert reachable() == [1, 2, 3, 1, 5, 6, 7, 8]
    assert len(kernel.log) == 3
    vmm.add(0, 2 * MIB)
    assert reachable() == [1, 2, 3, 1, 5, 6, 7, 8]
    assert kernel.log[3:] == ["stop 0", "stop 1", "stop 255", "start 0", "start 1", "start 255"]


def test_removed_memory_is_let_go_and_rings_in_it_wait(vmm, kernel, monkeypatch):
    monkeypatch.setattr(session, "LINGER_SECONDS", 0.01)
    vmm.connect()
    mapped = sum(map(len, guest_mappings()))
    vmm.start()
    vmm.add(8 * MIB, 2 * MIB)
    vmm.remove(8 * MIB, 2 * MIB)
    until(lambda: sum(map(len, guest_mappings())) == mapped + 8 * MIB)
    assert (kernel.read(8 * MIB), len(kernel.log)) == (None, 3)
    vmm.remove(0, 8 * MIB)
    until(lambda: sum(map(len, guest_mappings())) == mapped)
    assert not kernel.rings
    vmm.add(0, MIB)
    assert set(kernel.rings) == {0, 1, 255}


def test_regions_are_bounded(vmm, capsys, monkeypatch):
    monkeypatch.setattr(memory, "MAX_REGIONS", 20)
    vmm.connect()
    for page in range(20):
        vmm.add(page * 4096, 4096)
    with pytest.raises(ConnectionError):
        vmm.add(8 * MIB, 4096)
    assert "more than 20 regions" in capsys.readouterr().err


def test_what_lingers_is_bounded(vmm, kernel, monkeypatch):
    monkeypatch.setattr(memory, "MAX_SPANS", 6)
    vmm.connect()
    for page in range(20):
        vmm.add(page * 4096, 4096)
        vmm.remove(page * 4096, 4096)
    assert sorted(span.guest // 4096 for span in kernel.spans) == list(range(14, 20))


def test_a_resize_is_announced_while_the_device_runs(vmm, kernel):
    vmm.connect()
    vmm.capacity()
    vmm.start()
    assert not vmm.told_of_change(0)
    kernel.resize(4096)
    assert vmm.told_of_change()
    assert vmm.capacity() == 4096

    for ring in vmm.rings:
        vmm.stop_ring(ring)
    kernel.resize(8192)
    assert not vmm.told_of_change(0.05)
    vmm.start_ring(vmm.rings[0])
    assert vmm.told_of_change()

    # It may have been resized while nobody served it.
    vmm.connect()
    vmm.start()
    assert vmm.told_of_change()
    assert not vmm.told_of_change(0)


def test_a_change_before_attaching_is_announced(vmm, kernel):
    vmm.connect()
    vmm.capacity()
    kernel.capacity, kernel.features = 4096, kernel.features & ~v.MQ
    vmm.start()
    assert vmm.told_of_change()
    assert vmm.capacity() == 4096


def test_logging_is_switched_and_its_log_replaced_without_a_drain(vmm, kernel, log):
    vmm.connect()
    vmm.start()
    vmm.add(8 * MIB, MIB)
    vmm.remove(8 * MIB, MIB)
    vmm.switch_logging(log)
    vmm.tell(v.LOG_FD, descriptors=[vmm.rings[0].call])
    assert kernel.logging and kernel.log_addresses == {ring.index: ring.used for ring in vmm.rings}
    assert kernel.read(8 * MIB) is None

    with contextlib.closing(Log(size=257, offset=v.PAGE + 8)) as other:
        vmm.set_log(other)
        ctypes.memset(kernel.dirty_log.local + 256, 1, 1)
        assert (kernel.dirty_log.size, other.pages(), log.pages()) == (257, {2048}, set())
    assert len(mappings("log")) == 1

    vmm.switch_logging(None)
    assert not kernel.logging and set(kernel.log_addresses.values()) == {None}
    assert not mappings("log")
    assert kernel.log == ["start 0", "start 1", "start 255"]


def test_a_ring_that_starts_with_logging_on_waits_for_the_log(vmm, kernel, log):
    ring = vmm.rings[0]
    vmm.connect()
    vmm.add(0, MIB)
    vmm.send(v.SET_FEATURES, u64(v.FEATURES | v.LOG_ALL))
    vmm.set_up_ring(ring, logged=True)
    vmm.tell(v.ENABLE, state(0, 1))
    assert not kernel.rings
    vmm.set_log(log)
    assert kernel.log_addresses == {0: ring.used}


def is_refused(vmm, capsys, action):
    with pytest.raises(ConnectionError):
        action()
    assert vmm.ended()
    return f"another VMM has the disk: process {os.getpid()} of" in capsys.readouterr().err


@pytest.mark.parametrize("moment", ["running", "paused", "logging", "migration failed"])
def test_a_vm_that_has_not_migrated_keeps_its_disk(vmm, second, kernel, log, capsys, moment):
    vmm.connect()
    vmm.start()
    owner = kernel.attached
    if moment in ("logging", "migration failed"):
        vmm.switch_logging(log)
        vmm.stop_ring(vmm.rings[0])
    if moment == "migration failed":
        vmm.pause()
        vmm.resume()
    if moment in ("paused", "migration failed"):
        vmm.pause()
    second.connect()
    assert second.capacity() == 2048
    assert is_refused(second, capsys, second.start)
    assert kernel.attached is owner and vmm.capacity() == 2048


@pytest.mark.parametrize("kind", ["blk", "scsi"])
def test_the_disk_follows_a_migration_and_comes_back(vmm, second, kernel, log, capsys):
    def migrate():
        second.connect()
        vmm.switch_logging(log)
        vmm.pause()

    vmm.connect()
    vmm.send(v.ERR, u64(1), [vmm.rings[1].call])
    vmm.start()
    first, rings = kernel.attached, dict(kernel.rings)
    migrate()
    vmm.resume()
    assert kernel.attached is first

    for log_at_return in (None, log):
        migrate()
        second.start()
        assert kernel.rings.keys() == rings.keys() and kernel.rings != rings
        second.close()
        vmm.resume(log=log_at_return)
        assert (kernel.rings, kernel.eventfds) == (rings, first.eventfds)
        assert (kernel.read(0), kernel.logging) == (0, bool(log_at_return))

    migrate()
    second.start()
    second.pause()
    assert is_refused(vmm, capsys, vmm.resume)
    second.resume()


@pytest.mark.parametrize("kind", ["blk", "scsi"])
def test_a_new_vm_does_not_take_the_disk_of_one_that_is_paused_while_logging(
    vmm, second, kernel, log, capsys, kind
):
    vmm.connect()
    vmm.start()
    owner = kernel.attached
    ctypes.c_uint16.from_address(kernel.rings[2 if kind == "scsi" else 0].used + 2).value = 7
    vmm.switch_logging(log)
    vmm.pause()
    second.connect()
    assert is_refused(second, capsys, second.start)
    assert kernel.attached is owner
    second.connect()
    second.start(base=7)
    assert kernel.attached is not owner


def test_a_vmm_that_reconnects_waits_for_its_own_drain(vmm, kernel):
    vmm.connect()
    vmm.start()
    kernel.on_close = lambda: time.sleep(0.1)
    # The server sees the first connection's end only after it has read all of these.
    vmm.socket.sendall(struct.pack("=III", v.SET_OWNER, 1, 0) * 5000)
    vmm.connect()
    vmm.start()
    assert len(kernel.rings) == 3


def test_connections_are_bounded_and_do_not_block_each_other(vmm, second, log, capsys, monkeypatch):
    monkeypatch.setattr(server, "FULL_SECONDS", 0.01)
    monkeypatch.setattr(v, "TIMEOUT_SECONDS", channel.STALL_SECONDS / 2)
    vmm.connect()
    vmm.start()
    vmm.switch_logging(log)
    vmm.pause()
    vmm.socket.send(b"\1")
    with contextlib.ExitStack() as cleanup:
        deaf, idle, extra = (cleanup.enter_context(contextlib.closing(vmm.twin())) for _ in "123")
        deaf.dial()
        deaf.socket.sendall(struct.pack("=III", v.GET_FEATURES, 1, 0) * 5000)
        idle.dial()
        second.connect()
        extra.dial()
        assert extra.ended()
        assert "4 VMMs are connected" in capsys.readouterr().err
        second.start()
        monkeypatch.setattr(server, "FULL_SECONDS", 10)
        idle.close()
        extra.connect()


@pytest.mark.parametrize("kind", ["scsi"])
def test_the_scsi_control_ring_runs_only_with_the_request_rings(vmm, kernel):
    def since(action, *arguments):
        kernel.log.clear()
        action(*arguments)
        return ", ".join(kernel.log)

    vmm.connect()
    assert not vmm.number(v.GET_PROTOCOL) & session.PROTOCOL_CONFIG
    assert vmm.ask(v.GET_CONFIG, v.config_range(0, 8)) == b""
    assert since(vmm.start) == "start 1, start 2, start 3, start 0"
    assert since(vmm.tell, v.ENABLE, state(3, 0)) == "stop 0, stop 3"
    assert since(vmm.tell, v.ENABLE, state(3, 1)) == "start 3, start 0"
    vmm.remove(0, 8 * MIB)
    moved = "stop 0, stop 1, stop 2, stop 3, start 1, start 2, start 3, start 0"
    assert since(vmm.add, 0, 8 * MIB) == moved
    assert since(vmm.pause) == "stop 0, stop 1, stop 2, stop 3"
    assert since(vmm.start_ring, vmm.rings[0]) == ""
    assert since(vmm.start_ring, vmm.rings[2]) == "start 2, start 0"


@pytest.mark.parametrize("kind", ["scsi"])
def test_after_a_pause_the_kernel_learns_of_used_rings_before_any_starts(vmm, kernel):
    """They show the kernel that the guest was running, and must get its unit attentions."""
    vmm.connect()
    vmm.start()
    vmm.rings[3].words[vmm.rings[3].used // 2 + 1] = 7
    with kernel.server.paused() as close_devices:
        assert kernel.attached and not kernel.rings
        close_devices()
        assert not kernel.attached
        kernel.log.clear()
    assert kernel.log == ["base 3 7", "start 1", "start 2", "start 3", "start 0"]


def test_every_ring_runs_again_after_a_pause_that_fails(vmm, kernel):
    def stop_all_and_fail(_ring):
        kernel.rings.clear()
        raise OSError(errno.ENOMEM, "no memory")

    vmm.connect()
    vmm.start()
    kernel.attached.stop = stop_all_and_fail
    with pytest.raises(OSError, match="no memory"), kernel.server.paused():
        pass
    assert sorted(kernel.rings) == [0, 1, 255]


def test_a_vmm_is_not_served_until_a_reload_has_ended(vmm, kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("NVMETCTL_ROOT", str(tmp_path))
    (record := system.path(system.RELOAD_FILE)).parent.mkdir(parents=True)
    record.touch()
    vmm.dial()
    vmm.send(v.GET_FEATURES)
    assert not select.select([vmm.socket], [], [], 0.5)[0] and not kernel.newest
    record.unlink()
    assert vmm.socket.recv(20)


def test_large_blocks_need_a_guest_that_asks_for_their_size(vmm, kernel, capsys):
    kernel.block_size = 4096
    vmm.connect()
    vmm.start()
    vmm.connect()
    vmm.features &= ~v.BLK_SIZE
    with pytest.raises(ConnectionError):
        vmm.start()
    assert "blocks of 4096 bytes, but this VMM or guest assumes 512" in capsys.readouterr().err
    kernel.block_size = 512
    vmm.connect()
    vmm.start()


def test_the_device_drains_before_the_vmm_sees_the_end(vmm, kernel):
    ended_early = []
    vmm.connect()
    vmm.start()
    kernel.on_close = lambda: ended_early.append(vmm.ended(0))
    vmm.send(99)
    assert vmm.ended()
    assert ended_early == [False]


def test_a_disk_that_cannot_be_attached_is_tried_again(vmm, kernel, capsys):
    kernel.refusal = "blk/disk is not enabled"
    vmm.connect()
    with pytest.raises(ConnectionError):
        vmm.start()
    assert "is not enabled" in capsys.readouterr().err
    kernel.refusal = None
    vmm.connect()
    vmm.start()
    assert len(kernel.rings) == 3


def ring_at(used):
    return struct.pack("=IIQQQQ", 0, 0, v.VMM_BASE, v.VMM_BASE + used, v.VMM_BASE, 0)


# The complaint, and then the request, its payload, its descriptors and its flags.
BAD = [
    ("protocol version 2", v.GET_FEATURES, b"", "", 2),
    ("the flags 0x5", v.GET_FEATURES, b"", "", 5),
    ("request 22 is not offered", 22, b"", "", 1),
    ("a message of 1033 bytes", v.GET_CONFIG, v.config_range(0, 1021), "", 1),
    ("8 bytes instead of none", v.GET_FEATURES, u64(0), "", 1),
    ("4 bytes instead of 8", v.SET_FEATURES, bytes(4), "", 1),
    ("0x400000000 are not offered", v.SET_FEATURES, u64(v.FEATURES | 1 << 34), "", 1),
    ("0x100 are not offered", v.SET_PROTOCOL, u64(1 << 8), "", 1),
    ("a virtual IOMMU", v.SET_FEATURES, u64(v.FEATURES | v.ACCESS_PLATFORM), "", 1),
    ("logging needs a log", v.SET_FEATURES, u64(v.FEATURES | v.LOG_ALL), "", 1),
    ("SET_LOG_BASE: 0 file descriptors", v.LOG_BASE, u64(8) + u64(0), "", 1),
    ("the log is empty", v.LOG_BASE, u64(0) + u64(0), "memory", 1),
    ("the log is not aligned", v.LOG_BASE, u64(8) + u64(4), "memory", 1),
    ("the log reaches past the end", v.LOG_BASE, u64(9) + u64(16 * MIB - 8), "memory", 1),
    ("the log reaches past", v.LOG_BASE, u64(16) + u64(2**64 - 8), "memory", 1),
    ("the log's descriptor is not a file", v.LOG_BASE, u64(8) + u64(0), "pipe", 1),
    ("cannot map the log", v.LOG_BASE, u64(8) + u64(0), "read-only", 1),
    ("1 file descriptors instead of 0", v.GET_FEATURES, b"", "memory", 1),
    ("too many file descriptors", v.GET_FEATURES, b"", "memory " * 33, 1),
    ("0 file descriptors instead of 1", v.CALL, u64(0), "", 1),
    ("1 file descriptors instead of 0", v.CALL, u64(256), "event", 1),
    ("unknown flags", v.CALL, u64(512), "event", 1),
    ("SET_VRING_ERR: Invalid argument", v.ERR, u64(0), "memory", 1),
    ("needs an eventfd", v.KICK, u64(256), "", 1),
    ("no ring 256", v.NUM, state(256, 16), "", 1),
    ("cannot have 0 entries", v.NUM, state(0, 0), "", 1),
    ("cannot have 48 entries", v.NUM, state(0, 48), "", 1),
    ("cannot have 65536 entries", v.NUM, state(0, 65536), "", 1),
    ("not an index", v.BASE, state(0, 65536), "", 1),
    ("neither on nor off", v.ENABLE, state(0, 2), "", 1),
    ("unknown flags in 0x2", v.ADDR, state(0, 2) + bytes(32), "", 1),
    ("share=on", v.ADDR, ring_at(9 * MIB), "", 1),
    ("share=on", v.ADDR, ring_at(8 * MIB - 8 * v.RING_SIZE - 4), "", 1),
    ("is empty", v.ADD_REGION, u64(0) + region(9 * MIB, 0), "memory", 1),
    ("wraps around", v.ADD_REGION, u64(0) + region(9 * MIB, 2, 2**64 - 1), "memory", 1),
    ("past the end", v.ADD_REGION, u64(0) + region(9 * MIB, 8 * MIB), "memory", 1),
    ("overlaps", v.ADD_REGION, u64(0) + region(8 * MIB - 1, MIB), "memory", 1),
    ("not a file", v.ADD_REGION, u64(0) + region(9 * MIB, MIB), "pipe", 1),
    ("cannot map", v.ADD_REGION, u64(0) + region(9 * MIB, MIB), "read-only", 1),
    ("no such region", v.REMOVE_REGION, u64(0) + region(0, MIB), "", 1),
    ("33 regions", v.SET_MEM_TABLE, u64(33), "", 1),
    ("0 bytes instead of 32", v.SET_MEM_TABLE, u64(2) + region(0, MIB), "memory memory", 1),
    ("0 file descriptors instead of 1", v.SET_MEM_TABLE, u64(1) + region(0, MIB), "", 1),
    ("instead of 8", v.GET_CONFIG, v.config_range(0, 8)[:-1], "", 1),
    ("non-socket", v.BACKCHANNEL, b"", "memory", 1),
]


@pytest.mark.parametrize("case", BAD, ids=lambda case: case[0])
def test_a_bad_message_ends_only_its_connection(vmm, capsys, case):
    complaint, request, payload, names, flags = case
    vmm.connect()
    vmm.start()
    pipe, read_only = os.pipe(), os.open(f"/proc/self/fd/{vmm.file}", os.O_RDONLY)
    files = {"memory": vmm.file, "event": vmm.rings[0].call, "pipe": pipe[0]}
    files["read-only"] = read_only
    vmm.send(request, payload, [files[name] for name in names.split()], flags)
    for descriptor in (*pipe, read_only):
        os.close(descriptor)
    assert vmm.ended()
    assert complaint in capsys.readouterr().err
    vmm.connect()
    vmm.start()


def test_messages_may_come_in_pieces_but_not_stall(vmm, capsys, monkeypatch):
    vmm.connect()
    for byte in struct.pack("=IIIII", v.GET_BASE, 1, 8, 3, 0):
        vmm.socket.send(bytes([byte]))
    assert vmm.socket.recv(20)[12:] == state(3, 0)
    monkeypatch.setattr(channel, "STALL_SECONDS", 0.01)
    vmm.dial()
    vmm.socket.send(b"\1")
    assert vmm.ended()
    assert "stalled" in capsys.readouterr().err


def test_any_bytes_decode_or_are_refused():
    chance, decoded = random.Random(1), set()
    words = (0, 0, 0, 1, 1, 2, 8, 256, 2**32 - 1)
    for _ in range(20000):
        request = chance.choice(list(message.Request))
        count = chance.choice((0, 1, 2, 2, 3, 4, 5, 10, 18))
        payload = struct.pack(f"={count}I", *chance.choices(words, k=count))
        try:
            message.decode(request, payload, chance.randrange(3))
        except message.ProtocolError:
            continue
        decoded.add(request)
    assert decoded == set(message.Request) == set(session.HANDLERS)


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("vu") / "socket"


@pytest.mark.parametrize(("gid", "mode"), [(-1, 0o600), (os.getgid(), 0o660)])
def test_the_sockets_permissions(path, gid, mode):
    with listener.listen(path, listener.Owner(gid=gid)):
        assert stat.S_IMODE(path.stat().st_mode) == mode
    assert not path.exists()


def test_only_a_stale_socket_is_replaced(path):
    def listen():
        with listener.listen(path, listener.Owner()), socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))

    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(path))
        other.listen()
        with pytest.raises(Error, match="another program listens"):
            listen()
    listen()
    path.write_text("precious")
    with pytest.raises(Error, match="not a socket"):
        listen()
    assert path.read_text() == "precious"
    path = path.with_name("x" * 120)
    with pytest.raises(Error, match="too long"):
        listen()


def test_a_disk_has_one_server(path, monkeypatch):
    monkeypatch.setenv("NVMETCTL_ROOT", str(path.parent))
    assert listener.server_of("disk") is None
    script = """if True:
        from nvmetctl.vhost_user import Endpoint, listener
        with listener.claim(Endpoint("blk", "disk"), "/its/socket"):
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    source = Path(listener.__file__).parents[2]
    with subprocess.Popen([sys.executable, "-Bc", script], cwd=source, **pipes) as first:
        first.stdout.readline()
        complaint = f"already served by process {first.pid} on /its/socket"
        with pytest.raises(Error, match=complaint), listener.claim(DISK, path):
            pass
        assert listener.server_of("disk", kind="scsi") is None
        with listener.claim(Endpoint("scsi", "disk"), path):
            pass
        assert listener.server_of("disk") == (first.pid, "/its/socket")
        first.kill()
    assert listener.server_of("disk") is None
    with listener.claim(DISK, path):
        pass


def test_every_endpoint_has_a_socket_of_its_own(path):
    assert socket_path("scsi") == "/run/vhost-fast/scsi.sock"
    assert socket_path("a" * 81, kind="scsi") == f"/run/vhost-fast/scsi/{'a' * 81}.sock"
    paths = {socket_path("a" * length, kind="scsi") for length in range(81, 224)}
    assert (len(paths), set(map(len, paths))) == (224 - 81, {107})


def test_a_blk_device_comes_before_a_scsi_target_of_its_name(path, monkeypatch):
    def served(line):
        result = CliRunner().invoke(command.serve, line.split())
        return calls.pop() if calls else str(result.exception)

    root, calls = path.parent, []
    monkeypatch.setenv("NVMETCTL_ROOT", str(root))
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    monkeypatch.setattr(server, "run", lambda what, where, _: calls.append(f"{what} {where}"))
    for name in ("sys/module/vhost_fast/parameters/takeover", "dev/vhost-fast"):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text("N")
    for name in ("blk/both", "scsi/both", "scsi/iqn:1"):
        (root / "sys/kernel/config/vhost-fast" / name).mkdir(parents=True)
    assert served("both") == f"blk/both {root}/run/vhost-fast/both.sock"
    assert served("both --type scsi") == f"scsi/both {root}/run/vhost-fast/scsi/both.sock"
    assert served("iqn:1") == f"scsi/iqn:1 {root}/run/vhost-fast/scsi/iqn:1.sock"
    assert "blk/x or scsi/x does not exist" in served("x")
    assert served("x --type scsi").startswith("scsi/x does not exist")


@pytest.mark.parametrize(
    "line", ["../x", "a" * 65 + " --type blk", "x --owner no-such-user", "x --owner :4294967295"]
)
def test_a_wrong_command_line(line):
    assert CliRunner().invoke(command.serve, line.split()).exit_code == 2
