# SPDX-License-Identifier: GPL-2.0
"""A removal or a revocation succeeds only when none of its writes can land any more."""

import time

import pytest

from selftests.lab import modules
from selftests.lab.host import PROGRAMS
from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.logs import active_namespaces
from selftests.lib.rawcommands import Status
from selftests.lib.rawhost import Queue
from selftests.lib.target import (
    HOST_NQN,
    NQN,
    allow,
    link,
    namespace,
    namespace_path,
    subsystem,
    unlink,
    write,
)
from selftests.lib.vhost import programs

OTHER_HOST, OTHER_NQN = "nqn.2026-12.lab:other", "nqn.2026-12.lab:neighbour"
SUBSYSTEM = f"subsystems/{NQN}"
DATA = b"A" * 4096
# A wait that is bounded at all is bounded below this.
LONGER_THAN_ANY_TIMEOUT = 7


@pytest.fixture
def disk(guest, target):
    """Two hosts share a disk that can be suspended. A second subsystem shares the port."""
    disk = backends.linear(guest, backends.ram(guest))
    target.configure(
        *(subsystem(hosts=[HOST_NQN, OTHER_HOST]), namespace(disk), namespace("null:1M", 2)),
        *(subsystem(OTHER_NQN), target.port(), link(), link(OTHER_NQN)),
    )
    return disk


def hold_a_write(guest, host):
    queue = host.io_queue()
    guest.run("dmsetup suspend linear")
    queue.submit(nvme.write(0, DATA))
    # Any later command's answer shows that the write has been started.
    queue.run(nvme.flush(2))
    return queue


def waits(guest, job, seconds):
    in_the_wait = f"grep -qs wait_file_release /proc/{job.pid}/stack"
    guest.wait_for(f"{in_the_wait} || ! kill -0 {job.pid}")
    time.sleep(seconds)
    return job.running()


REMOVALS = {
    "namespace": f"rmdir {namespace_path()}",
    "link": unlink(),
    "host": f"rm {SUBSYSTEM}/allowed_hosts/{HOST_NQN}",
    "mask": f'echo "masked:$(<{namespace_path()}/device_path)" >{namespace_path()}/device_path',
    "disconnect": write(SUBSYSTEM, disconnect=f"host {HOST_NQN}"),
    "tls": write(SUBSYSTEM, require_tls=f"+{HOST_NQN}"),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_success_means_that_the_write_has_landed(guest, target, raw_host, disk, removal):
    hold_a_write(guest, raw_host())
    job = target.start(REMOVALS[removal])
    assert waits(guest, job, LONGER_THAN_ANY_TIMEOUT if removal == "namespace" else 1)

    # The directories that it changed are not locked meanwhile.
    target.configure(unlink(OTHER_NQN), link(OTHER_NQN), allow("nqn.2026-12.lab:new"))
    target.configure(namespace("null:1M", 3), f"rmdir {namespace_path(3)}")
    raw_host(nqn=OTHER_NQN).admin.run(nvme.keep_alive())
    assert job.running()

    guest.run("dmsetup resume linear")
    job.finish()
    assert backends.holds(guest, disk, DATA)


@pytest.mark.kernels("debug")
def test_each_later_step_waits_after_one_was_killed(guest, target, raw_host, disk):
    hold_a_write(guest, raw_host())
    target.configure(unlink(OTHER_NQN), f"rmdir {namespace_path(2)}")
    denials = (f"rm {SUBSYSTEM}/allowed_hosts/{host}" for host in (OTHER_HOST, HOST_NQN))
    target.configure(next(denials))
    steps = (unlink(), "rmdir ports/1", next(denials), f"rmdir {namespace_path()}")
    for step in (*steps, f"rmdir hosts/{HOST_NQN}", f"rmdir {SUBSYSTEM}"):
        job = target.start(step)
        assert waits(guest, job, 0), step
        job.kill("KILL")
        assert job.wait().status == 128 + 9

    (volume,) = blkfast.dump(guest, "volumes")
    assert (volume["state"], volume["in_flight"]) == ("draining", 1)
    assert guest.attempt("rmmod nvmet-fast-tcp nvmet-fast").status
    guest.run("dmsetup resume linear")
    guest.wait_for("dmsetup remove --noudevsync linear")


@pytest.mark.parametrize("same_disk", [True, False])
def test_a_namespace_that_is_made_again_waits_for_its_disk(
    guest, target, raw_host, disk, same_disk
):
    hold_a_write(guest, raw_host())
    killed = target.start(REMOVALS["namespace"])
    assert waits(guest, killed, 0)
    killed.kill("KILL")
    killed.wait()

    target.configure(namespace(disk if same_disk else backends.ram(guest, 1)))
    removal = target.start(REMOVALS["namespace"])
    assert waits(guest, removal, 1) == same_disk
    guest.run("dmsetup resume linear")
    removal.finish()


def test_a_denial_through_io_uring_holds_up_nobody_else(guest, target, raw_host, disk):
    programs.upload(guest, modules.program(PROGRAMS / "uring_unlink.c"), "/var/tmp/unlink")
    first, second = raw_host(), raw_host()
    hold_a_write(guest, first)
    denial = target.start(f"/var/tmp/unlink {SUBSYSTEM}/allowed_hosts/{HOST_NQN}")
    second.admin.wait_until_closed()
    raw_host(nqn=OTHER_NQN).admin.run(nvme.keep_alive())
    assert denial.running()
    guest.run("dmsetup resume linear")
    denial.finish()


@pytest.mark.parametrize("change", ["mask", "any_host"])
def test_a_change_whose_wait_was_killed_waits_again(guest, target, raw_host, change):
    disk = backends.linear(guest, backends.ram(guest))
    target.export("null:1M", "null:1M")
    target.configure(write(namespace_path(), enable=0, device_path=f"masked:{disk}"))
    target.configure(write(namespace_path(), device_hosts=HOST_NQN, enable=1))
    hold_a_write(guest, raw_host())
    script = {
        "mask": write(namespace_path(), device_hosts=OTHER_HOST),
        "any_host": write(SUBSYSTEM, attr_allow_any_host=0),
    }
    for _ in range(2):
        job = target.start(script[change])
        assert waits(guest, job, 0)
        job.kill("KILL")
        job.wait()


def test_a_mask_does_not_wait_for_another_disk(guest, target, raw_host, disk):
    host = raw_host()
    hold_a_write(guest, host).close()
    host.wait_for_status(nvme.CSTS_READY | nvme.CSTS_FATAL)
    target.configure(write(namespace_path(2), device_path="masked:null:1M"))


def test_a_disabling_that_waits_does_not_lock_its_neighbours_out(guest, target, raw_host, disk):
    hold_a_write(guest, raw_host())
    disabling = target.start(write(namespace_path(), enable=0))
    guest.wait_for(f"grep -qx draining {target.root}/{namespace_path()}/state")
    removal = target.start(f"rmdir {namespace_path()}")
    assert waits(guest, removal, 0)
    target.configure(namespace("null:1M", 3))
    assert disabling.wait().status
    guest.run("dmsetup resume linear")
    removal.finish()


def test_removal_writes_out_what_was_cached(guest, target, raw_host):
    """Another machine takes the disk over next, and does not see this one's page cache."""
    ram = backends.ram(guest)
    disk = backends.linear(guest, ram)
    target.export(disk, buffered_io=1, device_block_size=512)
    # The last close of a block device would write it out in any case.
    reader = guest.start(f"exec 3<{disk}; sleep 600")
    raw_host().io_queue().run(nvme.write(0, DATA))
    assert not backends.holds(guest, ram, DATA)
    target.configure(f"rmdir {namespace_path()}")
    assert backends.holds(guest, ram, DATA)
    reader.kill()
    reader.wait()


@pytest.mark.kernels("debug")
def test_denying_a_host_ends_only_that_host(guest, target, raw_host, disk):
    denied, elsewhere = raw_host(), raw_host(nqn=OTHER_NQN)
    stays = raw_host(host=OTHER_HOST)
    queue = denied.io_queue()
    # Another host's stuck write is no reason to wait.
    stuck = hold_a_write(guest, stays)
    target.configure(REMOVALS["host"])
    queue.wait_until_closed()
    denied.admin.wait_until_closed()
    elsewhere.admin.run(nvme.keep_alive())
    guest.run("dmsetup resume linear")
    stuck.wait(*stuck.pending.values())
    assert stuck.run(nvme.read(0, 4096)).data == DATA


@pytest.mark.kernels("debug")
def test_a_mask_fails_the_write_that_still_awaits_its_data(guest, target, raw_host, disk):
    host = raw_host()
    queue = host.io_queue()
    (late,) = queue.submit(nvme.write(0, DATA, in_capsule=False))
    (data,) = queue.data_pdus(queue.receive())
    target.configure(REMOVALS["mask"])
    queue.send(data)
    queue.wait(late)
    assert late.status == Status.INVALID_NAMESPACE
    assert active_namespaces(host) == [2]
    assert backends.holds(guest, disk, bytes(4096))


def connect_status(guest, host):
    queue = Queue(guest)
    reply = queue.attempt(nvme.connect(host=host))
    queue.close()
    return reply.status, not reply.do_not_retry


def test_switching_between_any_host_and_a_list(guest, target, raw_host):
    target.export("null:1M")
    listed, unlisted = raw_host(), raw_host(host=OTHER_HOST)
    target.configure(write(SUBSYSTEM, defer_revocation=1, attr_allow_any_host=0))
    target.configure(allow("nqn.2026-12.lab:first"))
    assert connect_status(guest, HOST_NQN) == (Status.CONNECT_INVALID_HOST, True)
    target.configure(allow(HOST_NQN), write(SUBSYSTEM, defer_revocation=0))
    unlisted.admin.wait_until_closed()
    assert connect_status(guest, OTHER_HOST) == (Status.CONNECT_INVALID_HOST, False)

    target.configure(write(SUBSYSTEM, defer_revocation=1), f"rm {SUBSYSTEM}/allowed_hosts/*")
    target.configure(write(SUBSYSTEM, attr_allow_any_host=1, defer_revocation=0))
    listed.admin.run(nvme.keep_alive())

    target.configure(write(SUBSYSTEM, attr_allow_any_host=0))
    listed.admin.wait_until_closed()


@pytest.mark.slow
def test_a_deferral_that_nobody_ends_times_out(guest, target, raw_host):
    target.export("null:1M")
    host = raw_host()
    target.configure(write(SUBSYSTEM, defer_revocation=1, attr_allow_any_host=0))
    host.admin.run(nvme.keep_alive())
    guest.wait_for(f"grep -qx 0 {target.root}/{SUBSYSTEM}/defer_revocation", 60)
    host.admin.wait_until_closed()


def test_disconnecting_one_controller_or_host(target, raw_host):
    target.export("null:1M")
    first, second, third, other = raw_host(), raw_host(), raw_host(), raw_host(host=OTHER_HOST)
    target.configure(write(SUBSYSTEM, disconnect=f"controller {first.controller_id}"))
    first.admin.wait_until_closed()
    second.admin.run(nvme.keep_alive())
    target.configure(write(SUBSYSTEM, disconnect=f"host {HOST_NQN}"))
    second.admin.wait_until_closed()
    third.admin.wait_until_closed()

    for nobody in ("controller 999", "host nqn.2026-12.lab:absent"):
        assert target.refusal(write(SUBSYSTEM, disconnect=nobody)) == "No such file or directory"
    for junk in ("", "host", "host ", "controller 0", "controller 65536", "1", "host " + "n" * 224):
        assert target.refusal(write(SUBSYSTEM, disconnect=junk)) == "Invalid argument"
    other.admin.run(nvme.keep_alive())
    raw_host().admin.run(nvme.keep_alive())
