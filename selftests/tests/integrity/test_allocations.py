# SPDX-License-Identifier: GPL-2.0
"""Every allocation in set-up fails once. The operation copes or fails cleanly, and then works.

What is left behind shows after the test, when the modules unload and kmemleak scans.
"""

import errno
import time

import pytest

from selftests.lib import backends, blkfast, chap, cluster, iwarp, rawhost, syscalls
from selftests.lib import rawcommands as nvme
from selftests.lib.fabrics import over
from selftests.lib.faults import DIRECT, fail_each, failing_pages
from selftests.lib.keys import HOST, START_OF_A_HELLO, dhchap_key, secret
from selftests.lib.rawcommands import Log, Status
from selftests.lib.syscalls import writes
from selftests.lib.target import (
    DISCOVERY_NQN,
    HOST_NQN,
    NQN,
    SIW,
    TCP,
    link,
    make,
    namespace_path,
    subsystem,
    write,
)
from selftests.lib.vhost import endpoints

pytestmark = pytest.mark.kernels("debug")

CORE = "nvmet_fast"
OWN = 4  # stack frames from the fault to the caller of kmalloc()


def fail_call(guest, within, call, *undo, most=None, frames=DIRECT):
    def attempt():
        try:
            syscalls.run(guest, call)
        except OSError as error:
            assert error.errno == errno.ENOMEM
            return False
        return True

    print(*call)
    tally = fail_each(guest, [within], attempt, lambda: syscalls.run(guest, *undo), most, frames)
    assert tally.refused


@pytest.mark.slow
def test_loading_the_modules(guest):
    """The TCP transport allocates nothing when it is loaded."""
    guest.run("modprobe -a nvmet-fast-rdma vhost-fast")
    modules = ("vhost_fast", "nvmet_fast_rdma", "nvmet_fast", "blkfast")
    paths = guest.run(f"modinfo -n {' '.join(modules)}").split()
    for module, path in zip(modules, paths, strict=True):
        load, unload = ("insmod", path), ("rmmod", module)
        syscalls.run(guest, unload)
        fail_call(guest, "do_one_initcall", load, unload, frames=9 if module == "blkfast" else 8)


@pytest.mark.slow
def test_making_folders_and_links_and_storing_attributes(guest, target):
    guest.run("modprobe vhost-fast")
    ours = (f"subsystems/{NQN}", namespace_path(), HOST, "ports/1")
    ours += ("ports/1/ana_groups/2", "ports/1/referrals/far")
    system, volume, host, *_ = ours = [f"{target.root}/{path}" for path in ours]
    scsi = f"{endpoints.ROOT}/scsi/{endpoints.name('scsi')}"
    folders = {
        CORE: ours,
        "blkfast": [f"{blkfast.ROOT}/qos/gold"],
        "vhost_fast": [scsi, *map(endpoints.folder, endpoints.TYPES)],
    }
    for module, paths in folders.items():
        for path in paths:
            steps = ("mkdir", path), ("remove", path)
            fail_call(guest, module, *steps)
            # configfs hands the new item back if it cannot make all of its files.
            fail_call(guest, "configfs_mkdir", *steps, most=1, frames=2 * DIRECT)
            syscalls.run(guest, steps[0])
    allowed = f"{system}/allowed_hosts/{HOST_NQN}"
    fail_call(guest, "configfs_symlink", ("symlink", host, allowed), ("remove", allowed))

    for module, path, value in (
        ("blkfast", f"{volume}/device_path", "null:1M"),
        ("blkfast", f"{volume}/device_qos", "gold"),
        ("blkfast", f"{volume}/resv_dir", "/var/tmp"),
        ("blkfast", f"{volume}/resv_id", "disk"),
        (CORE, f"{volume}/device_hosts", HOST_NQN),
        (CORE, f"{system}/passthru/device_path", "/dev/nvme0"),
    ):
        fail_call(guest, module, ("write", path, value))
        assert syscalls.run(guest, ("read", path)) == [value]
    fail_call(guest, "blkfast", *writes(blkfast.ROOT, cpus="0-1"), *writes(blkfast.ROOT, cpus=0))


@pytest.mark.slow
def test_enabling_volumes(guest, target, raw_host, rng):
    volumes = (
        ("null:1M", {"resv_enable": 1}),
        (f"slice:1M:1M:{backends.ram(guest)}", {"device_qos": "gold"}),
        (backends.file(guest), {}),
    )
    disks = (endpoints.disk(kind, "null:1M") for kind in endpoints.TYPES)
    target.configure("modprobe vhost-fast", blkfast.group("gold", iops=100_000), *disks)
    target.export()
    queue, data = raw_host().io_queue(), rng.randbytes(4096)
    folder = f"{target.root}/{namespace_path()}"
    enable, disable = (("write", f"{folder}/enable", state) for state in (1, 0))
    for path, options in volumes:
        settings = writes(folder, device_path=path, device_block_size=4096, **options)
        syscalls.run(guest, ("mkdir", folder), *settings)
        fail_call(guest, "blkfast", enable, disable)
        syscalls.run(guest, enable)
        queue.run(nvme.write(0, data, block=4096))
        expected = bytes(4096) if path.startswith("null:") else data
        assert queue.run(nvme.read(0, 4096, block=4096)).data == expected
        syscalls.run(guest, ("remove", folder))
    for folder in map(endpoints.folder, endpoints.TYPES):
        syscalls.run(guest, *writes(folder, enable=0))
        fail_call(guest, "vhost_fast", *writes(folder, enable=1), *writes(folder, enable=0))


def fail_opening_the_port(target, module):
    linked = f"{target.root}/ports/1/subsystems/{NQN}"
    opening, closing = ("symlink", f"{target.root}/subsystems/{NQN}", linked), ("remove", linked)
    syscalls.run(target.guest, closing)
    for within in (CORE, module):
        fail_call(target.guest, within, opening, closing)
    syscalls.run(target.guest, opening)


class TryAgain(Exception):
    """The target has refused a command, and allows the host to repeat it."""


class Session:
    """Runs a host's conversation. Short of memory, the target may only hang up or say "later"."""

    def __init__(self, target, talk):
        self.guest, self.fabric, self.talk = target.guest, target.fabric, talk
        self.module = f"nvmet_fast_{self.fabric.trtype}"
        self.queues = []

    def dial(self, queue_id=0, **options):
        if self.fabric == TCP:
            self.queues.append(rawhost.Queue(self.guest, **options))
        else:
            self.queues.append(iwarp.Queue(self.guest))
            # Each RDMA READ and each entry brings the same allocations again.
            self.queues[-1].handshake(iwarp.private_data(queue_id, 2), max_reads=1)
        return self.queues[-1]

    def run(self, queue, command):
        reply = queue.attempt(command)
        if reply.status:
            assert reply.status in (Status.CONNECT_BUSY, Status.INTERNAL_ERROR), hex(reply.status)
            assert not reply.do_not_retry
            raise TryAgain
        return reply

    def connect(self, queue_id=0, **fields):
        queue = self.dial(queue_id)
        return queue, self.run(queue, nvme.connect(queue_id, 2, **fields)).result & 0xFFFF

    def enable(self, admin):
        self.run(admin, nvme.set_property(nvme.CC, nvme.CC_ENABLE))

    def attempt(self):
        try:
            self.talk(self)
        except iwarp.Rejected as rejection:
            assert rejection.status == iwarp.Reject.NO_RESOURCES
        except (TryAgain, rawhost.Closed, ConnectionError):
            pass
        else:
            return True
        return False

    def end(self):
        """Each queue holds its transport's module until it is freed, and so does the port."""
        while self.queues:
            self.queues.pop().close()
        deadline = time.monotonic() + rawhost.TIMEOUT
        while syscalls.run(self.guest, ("read", f"/sys/module/{self.module}/refcnt")) != ["1"]:
            assert time.monotonic() < deadline, "a queue is never freed"
            time.sleep(0.02)

    def fail_each(self, *within, most=None, frames=DIRECT):
        return fail_each(self.guest, within, self.attempt, self.end, most, frames)


@pytest.mark.slow
@over(TCP, SIW)
def test_opening_a_port_and_connecting(target):
    def talk(session):
        admin, controller_id = session.connect()
        session.enable(admin)
        queue, _ = session.connect(1, controller_id=controller_id)
        assert session.run(queue, nvme.read(0, 4096, block=4096)).data == bytes(4096)

    target.export("null:1M")
    session = Session(target, talk)
    fail_opening_the_port(target, session.module)
    if target.fabric == TCP:
        assert session.fail_each(session.module, CORE, "blkfast").refused
    else:
        # A frame deeper, siw itself leaks: siw_alloc_mr() forgets its page list on failure.
        assert session.fail_each(session.module, frames=DIRECT - 1).refused


def test_a_pollers_first_connection(guest, target, raw_host):
    """It brings the poller's reserve, which needs many pages and has a way around each."""
    target.export("null:1M")
    session = Session(target, Session.dial)
    with failing_pages(guest, 100, DIRECT):
        assert not session.attempt()
    raw_host().io_queue().run(nvme.flush())


def test_discovering(target):
    def talk(session):
        admin, _ = session.connect(nqn=DISCOVERY_NQN)
        session.enable(admin)
        assert NQN.encode() in session.run(admin, nvme.get_log(Log.DISCOVERY, 4096)).data

    target.export()
    # The log is last, and the rest is as for any controller.
    assert Session(target, talk).fail_each(CORE, most=2, frames=OWN).refused


def test_reserving(guest, target, raw_host):
    def talk(session):
        session.run(queue, cluster.register(7))
        session.run(queue, cluster.acquire(7, cluster.Type.WRITE_EXCLUSIVE))

    target.export("null:1M", resv_enable=1)
    queue = raw_host().io_queue()
    attempt = Session(target, talk).attempt
    frames = OWN + 2  # with those of kvmalloc()
    assert fail_each(
        guest, ["blkfast"], attempt, lambda: queue.run(cluster.clear(7)), frames=frames
    ).refused

    # Loading the state must fail as a whole, or the disk would serve without its reservation.
    assert attempt()
    folder = f"{target.root}/{namespace_path()}"
    stranger = cluster.Node(raw_host, "stranger")

    def enable():
        try:
            syscalls.run(guest, *writes(folder, enable=1))
        except OSError as error:
            assert error.errno == errno.ENOMEM
            return False
        assert stranger.state() == (cluster.Type.WRITE_EXCLUSIVE, [7], [7])
        return True

    def disable():
        syscalls.run(guest, *writes(folder, enable=0))

    disable()
    assert fail_each(guest, ["blkfast"], enable, disable, frames=frames).refused


def test_authenticating(target):
    def say(session, queue, message):
        session.run(queue, chap.send(message))
        answer = bytes(session.run(queue, chap.receive()).data)
        # Linux takes AUTH_Failure1 for a wrong key, and never connects again.
        assert answer[0] == 1, "the target has reported a failure"
        return answer

    def talk(session):
        admin, _ = session.connect()
        asked = chap.parse_challenge(say(session, admin, chap.negotiate()))
        say(session, admin, asked.reply(secret("host"), own_challenge=b"c" * 32))
        session.run(admin, chap.send(chap.success2()))
        session.enable(admin)

    keys = {"dhchap_key": dhchap_key("host"), "dhchap_ctrl_key": dhchap_key("controller")}
    target.configure(make(HOST, **keys), subsystem(hosts=[HOST_NQN]), target.port(), link())
    assert Session(target, talk).fail_each(CORE, frames=DIRECT + 3).refused  # with the hashes'
    # A group's arithmetic is slow, so only the allocations that it adds, which come late.
    target.configure(write(HOST, dhchap_dhgroup="ffdhe2048"))
    assert Session(target, talk).fail_each(CORE, most=6, frames=OWN).refused


def test_handing_a_connection_to_tlshd(target):
    """It is not running, so the connection ends whether or not an allocation fails."""

    def talk(session):
        queue = session.dial(initialize=False)
        queue.send(START_OF_A_HELLO)
        assert queue.wait_until_closed() is None

    target.configure(subsystem(), target.port(addr_tsas="tls1.3"), link())
    session = Session(target, talk)
    session.fail_each(session.module)
