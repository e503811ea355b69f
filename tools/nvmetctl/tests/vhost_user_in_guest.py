# SPDX-License-Identifier: GPL-2.0
"""Scenarios that run in a lab guest, against its endpoint `vm`. The arguments name one."""

import collections
import contextlib
import json
import os
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner
from nvmetctl.cli import cli
from nvmetctl.kernel import netlink
from tests.vhost_user_other_vmms import CloudHypervisor, Firecracker
from tests.vhost_user_vmm import (
    ACCESS_PLATFORM,
    CALL,
    ERR,
    GET_PROTOCOL,
    MIB,
    PAGE,
    READ,
    SET_PROTOCOL,
    SLOTS,
    TIMEOUT_SECONDS,
    WRITE,
    Log,
    Vmm,
    u64,
)

DISK = Path("/sys/kernel/config/vhost-fast/blk/vm")
SOCKET = "/run/vhost-fast/vm.sock"
SCSI_SOCKET = "/run/vhost-fast/scsi/vm.sock"
NOBODY = 65534


@contextlib.contextmanager
def server(*options, wrapper=()):
    command = [*wrapper, "nvmetctl", "vhost", "serve", "vm", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert "listening on" in line, line + process.stderr.read()
            yield process
        finally:
            process.terminate()
            print(process.stderr.read(), file=sys.stderr)


@contextlib.contextmanager
def suspended(device):
    """Resumed on failure too, or the server could never end."""
    subprocess.check_call(["dmsetup", "suspend", "--noudevsync", device])
    try:
        yield
    finally:
        subprocess.check_call(["dmsetup", "resume", "--noudevsync", device])


def wait_for_note(process, text):
    while text not in (line := process.stderr.readline()):
        assert line and "dropped" not in line, line


def set_while_disabled(disk, attribute, value):
    for name, text in (("enable", 0), (attribute, value), ("enable", 1)):
        (disk / name).write_text(str(text))


def qemu(kind):
    if kind == "scsi":
        return Vmm(SCSI_SOCKET, rings=range(4), kind=kind)
    return Vmm(SOCKET, rings=(0, 1))


def nvmetctl(line, status=0):
    result = CliRunner().invoke(cli, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def volume():
    return netlink.snapshot().volumes[0]


def until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Load:
    """Each slot of each ring writes its own block again and again, with a new content."""

    def __init__(self, vmm):
        self.vmm, self.busy, self.written = vmm, set(), collections.Counter()
        self.earlier_writes = volume().writes
        self.slots = [(ring, slot) for ring in vmm.request_rings for slot in range(SLOTS)]

    def _submit(self, number, kind, content):
        ring, slot = self.slots[number]
        self.vmm.memory[4 * MIB + number * 4096 : 4 * MIB + (number + 1) * 4096] = content
        self.busy.add((ring, slot))
        ring.submit(slot, kind, number * 8, 4 * MIB + number * 4096)

    def _content(self, number):
        return bytes([number, self.written[number] % 256]) * 2048

    def submit(self):
        for number, each in enumerate(self.slots):
            if each not in self.busy:
                self.written[number] += 1
                self._submit(number, WRITE, self._content(number))

    def finish(self):
        while self.busy:
            ring, _ = next(iter(self.busy))
            for slot in ring.wait():
                self.busy.remove((ring, slot))  # fails for a second completion

    def read(self):
        for number in self.written:
            self._submit(number, READ, bytes(4096))

    def pages(self):
        """Those that the device writes to complete a read in each slot."""
        data = {4 * MIB // PAGE + number for number in self.written}
        rings = self.vmm.request_rings
        return data | {address // PAGE for ring in rings for address in (ring.used, ring.headers)}

    def compare(self):
        self.finish()
        self.read()
        self.finish()
        expected = b"".join(self._content(number) for number in range(len(self.slots)))
        assert self.vmm.memory[4 * MIB : 4 * MIB + len(expected)] == expected

    def verify(self):
        self.compare()
        assert volume().writes == self.earlier_writes + self.written.total()


def restarts():
    """The disk is the dm device `slow`."""
    vmm = Vmm(SOCKET, rings=(0, 3))
    load = Load(vmm)

    def reconnect():
        vmm.connect()
        vmm.start(base=0)  # as stale as an index can be

    for ending in (signal.SIGKILL, signal.SIGTERM):
        with server() as process:
            reconnect()
            load.finish()
            with suspended("slow"):
                load.submit()
                until(lambda: volume().in_flight == len(load.slots))
                process.send_signal(ending)
                assert not vmm.ended(0.5), "the VMM could reuse memory that is still being used"
            assert vmm.ended()
            assert all(ring.used_index() == ring.submitted for ring in vmm.rings)
            assert process.wait() == (0 if ending == signal.SIGTERM else -ending)
        # QEMU drops its eventfds when it loses the back end, and the guest carries on.
        for ring in vmm.rings:
            os.eventfd_read(ring.call)

    with server() as process:
        reconnect()
        load.finish()
        load.submit()
        process.kill()
        assert vmm.ended()
    with server():
        reconnect()
        load.verify()


def changes():
    """The disk is a file of 64 MiB."""
    vmm = Vmm(SOCKET, rings=(0, 255), memfd_flags=os.MFD_HUGETLB)
    load = Load(vmm)
    with server("--owner", "nobody"):
        status = os.stat(SOCKET)
        assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (NOBODY, 0o600)
        os.seteuid(NOBODY - 1)
        with socket.socket(socket.AF_UNIX) as stranger:
            assert stranger.connect_ex(SOCKET)
        os.seteuid(0)
        os.seteuid(NOBODY)
        vmm.connect()
        os.seteuid(0)
        assert "is already served by process" in nvmetctl("vhost serve vm", 1)
        assert "blk/other or scsi/other does not exist" in nvmetctl("vhost serve other", 1)

        assert vmm.capacity() == 64 * MIB // 512
        vmm.start()
        os.truncate((DISK / "device_path").read_text().strip(), 96 * MIB)
        (DISK / "revalidate_size").write_text("1")
        assert vmm.told_of_change()
        assert vmm.capacity() == 96 * MIB // 512

        # The rings and the data lie in the region that is split and joined.
        whole, halves = [(0, 8 * MIB)], [(0, 3 * MIB), (3 * MIB, 5 * MIB)]
        for old, new in [(whole, halves), (halves, whole)] * 5:
            for region in old:
                load.submit()
                vmm.remove(*region)
            for region in new:
                load.finish()
                load.submit()
                vmm.add(*region)
        load.finish()

        stopped, running = vmm.rings
        assert vmm.stop_ring(stopped) == stopped.submitted
        load.submit()
        until(lambda: running.used_index() == running.submitted)
        assert stopped.used_index() == stopped.submitted - SLOTS
        vmm.start_ring(stopped, stopped.used_index())
        load.verify()

        (DISK / "enable").write_text("0")
        vmm.dial()
        assert vmm.ended()
        (DISK / "enable").write_text("1")
        vmm.connect()
    assert not os.path.exists(SOCKET)


def _log_under_load(vmm, load):
    first, log = Log(), Log(offset=PAGE + 8)
    # A drain would not end while the disk holds these reads.
    with suspended("slow"):
        load.read()
        until(lambda: volume().in_flight == len(load.slots))
        vmm.switch_logging(first)
        vmm.set_log(log)
    load.finish()
    # This replacement waits for the bits that follow the last completion.
    vmm.set_log(Log())
    used = {ring.used // PAGE for ring in vmm.rings}
    assert first.pages() <= used and log.pages() | used == load.pages() | used

    logs = [Log() for _ in range(4)]
    vmm.set_log(logs[0])
    load.read()
    for log in logs[1:]:
        vmm.set_log(log)
    load.finish()
    vmm.switch_logging(None)
    assert set().union(*(log.pages() for log in logs)) >= load.pages()


def _complete_before_the_eventfds_arrive(vmm, load):
    """QEMU starts a SCSI device's rings with eventfds that it never reads."""
    unread = os.eventfd(0)
    vmm.pause()
    for ring in vmm.request_rings:
        vmm.tell(CALL, u64(ring.index), [unread])
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(ring.call)
    load.submit()
    vmm.resume()
    until(lambda: all(ring.used_index() == ring.submitted for ring in vmm.request_rings))
    for ring in vmm.request_rings:
        vmm.tell(CALL, u64(ring.index), [ring.call])
    load.finish()


def migration(kind):
    """The disk is the dm device `slow`."""
    source = qemu(kind)
    destination, load, log = source.twin(), Load(source), Log()
    # When these leave, the server has free descriptors below the source's socket.
    idle = [source.twin(), source.twin()]
    with server() as process:
        for vmm in (*idle, source, destination):
            vmm.connect()
        source.start()
        _complete_before_the_eventfds_arrive(source, load)
        _log_under_load(source, load)

        source.pause()
        with contextlib.suppress(ConnectionError):
            destination.start()
        wait_for_note(process, "another VMM has the disk")
        source.resume()

        destination.connect()
        source.switch_logging(log)
        load.submit()
        source.pause()
        destination.start(base=1)
        wait_for_note(process, "has migrated")
        load.verify()
        for vmm in (*idle, destination):
            vmm.close()
            wait_for_note(process, "disconnected")

        load.submit()
        source.resume(log=log)
        load.verify()
        source.switch_logging(None)
        assert log.pages() >= load.pages()
        with suspended("slow"):
            load.submit()
            until(lambda: volume().in_flight == len(load.slots))
            process.kill()
            assert not source.ended(0.5), "the VMM could reuse memory that is still being used"
        assert source.ended()


def _bad_logs():
    """Each breaks only its own device, which signals that."""
    short, shrunk = Log(size=8), Log()
    os.ftruncate(short.file, PAGE)
    for log in (short, shrunk):
        vmm, error = Vmm(SOCKET), os.eventfd(0)
        vmm.connect()
        vmm.tell(ERR, u64(0), [error])
        vmm.start(log=log)
        if log is shrunk:
            os.ftruncate(log.file, 0)
        vmm.rings[0].submit(0, READ, 0, 4 * MIB)
        assert select.select([error], [], [], TIMEOUT_SECONDS)[0]
        assert max(log.pages(), default=0) < 8 * 8
        vmm.close()


def other_vmms():
    """The disk has 4 MiB, in blocks of 512 bytes."""
    with server() as process:
        vmm = CloudHypervisor(SOCKET, rings=(0, 1))
        load = Load(vmm)
        vmm.connect()
        assert vmm.capacity() == 4 * MIB // 512 and vmm.features & ACCESS_PLATFORM
        load.submit()
        vmm.start()
        load.finish()
        log = vmm.start_logging()
        load.verify()
        vmm.enable(False)
        vmm.new_log()
        assert log.pages() == load.pages()
        load.submit()
        vmm.stop_logging()
        vmm.enable(True)
        load.verify()
        vmm.close()

        _bad_logs()

        vmm = Firecracker(SOCKET)
        load = Load(vmm)
        vmm.connect()
        assert vmm.capacity() == 4 * MIB // 512
        vmm.start()
        load.submit()
        load.verify()

        vmm.close()
        set_while_disabled(DISK, "device_block_size", 4096)
        vmm.connect()
        vmm.start()
        assert vmm.ended()
        wait_for_note(process, "blocks of 4096 bytes, but this VMM or guest assumes 512")


def one_round(kind):
    """Something else runs the server."""
    vmm = qemu(kind)
    vmm.connect()
    vmm.start()
    load = Load(vmm)
    load.submit()
    load.verify()
    vmm.close()


def charging(kind, group):
    """This process moves to the cgroup, and the servers do not."""
    disk = DISK if kind == "blk" else Path("/sys/kernel/config/vhost-fast/scsi/vm/luns/0")
    members, vmm = Path(group, "cgroup.procs"), qemu(kind)

    def refused(process, reason):
        with contextlib.suppress(ConnectionError):
            vmm.start()
        wait_for_note(process, f"cannot charge the VM's cgroup: {reason}")

    with server(wrapper=["setpriv", "--bounding-set=-sys_resource"]) as process:
        one_round(kind)
        set_while_disabled(disk, "charge_cgroup", 1)
        vmm.connect()
        refused(process, "the server lacks CAP_SYS_RESOURCE")

    with server() as process:
        vmm.socket = socket.socket(socket.AF_UNIX)
        if not (child := os.fork()):
            os._exit(vmm.socket.connect_ex(vmm.path))
        # It keeps its number until it is reaped.
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        vmm.send(SET_PROTOCOL, u64(vmm.number(GET_PROTOCOL)))
        refused(process, "the process that connected has exited")

        members.write_text("0")
        one_round(kind)
    assert f" wbytes={2 * SLOTS * 4096} " in Path(group, "io.stat").read_text()


def until_stopped(kind):
    """Verify data for as long as /var/tmp/stop is absent. Each round adds a byte to a file."""
    vmm = qemu(kind)
    load = Load(vmm)
    with server("--type", kind):
        vmm.connect()
        vmm.start()
        while not Path("/var/tmp/stop").exists():
            began = time.monotonic()
            load.submit()
            load.compare()
            with open(f"/var/tmp/rounds-{kind}", "a") as rounds:
                rounds.write(".")
            time.sleep(min(time.monotonic() - began, 2))  # leaves a slow guest time for the rest
        assert not vmm.ended(0)


def _step(vmm, ring, name):
    """Return the sense key and codes, which are zero after a success."""
    opcodes = {"test": 0x00, "reserve": 0x16, "release": 0x17}
    if name == "reset":
        ring, request, size = vmm.rings[0], struct.pack("<IIBB14x", 0, 5, 1, 1), 1
    else:
        request, size = struct.pack("BB17xB31x", 1, 1, opcodes[name]), 108
    header, response = ring.header(0), ring.header(0) + 64
    vmm.memory[header : response + size] = request.ljust(64 + size, b"\0")
    ring.offer(0, (header, len(request), False), (response, size, True))
    until(lambda: ring.used_index() == ring.submitted)
    return bytes(vmm.memory[response + 12 + at] for at in (2, 12, 13))


def steps(*names):
    """A SCSI guest takes one step for each SIGUSR1, and adds its sense data to /var/tmp/senses."""
    vmm = qemu("scsi")
    with contextlib.ExitStack() as serving:
        serving.enter_context(server("--type", "scsi"))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        vmm.connect()
        vmm.start()
        ring = vmm.rings[3]
        with open("/var/tmp/senses", "w", buffering=1) as senses:
            for name in names:
                signal.sigwait([signal.SIGUSR1])
                if name == "restart":
                    serving.close()
                    serving.enter_context(server("--type", "scsi"))
                    ring = vmm.rings[2]  # it has never been used, and QEMU enables it earlier
                    vmm.reconnect_up_to(ring)
                print("" if name == "restart" else _step(vmm, ring, name).hex(), file=senses)


def observed():
    """Store what the observing commands say in /var/tmp/seen. The disk is in a slow QoS group."""
    seen = {"doctor before": json.loads(nvmetctl("doctor --json", 1).rpartition("]")[0] + "]")}
    vmm = Vmm(SOCKET, rings=(0, 1))
    load = Load(vmm)
    with server() as process, netlink.Events() as events:
        vmm.connect()
        vmm.start()
        while not volume().throttled:
            load.submit()
            load.finish()
        for line in ("show --json", "top --json --count 1 --interval 0.1", "doctor --json"):
            seen[line.split()[0]] = json.loads(nvmetctl(line))
        seen |= {"tree": nvmetctl("show"), "metrics": nvmetctl("metrics"), "pid": process.pid}
        process.terminate()
        process.wait()
        seen["events"] = [(each.type, each.object) for each in events.read(wait=False)]
    Path("/var/tmp/seen").write_text(json.dumps(seen | {"writes": load.written.total()}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
