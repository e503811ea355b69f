# SPDX-License-Identifier: GPL-2.0
"""Abort ends a command that has not started. test_fencing.py has one that has."""

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.blkfast import group, limit
from selftests.lib.fabrics import over
from selftests.lib.rawcommands import Status, compare_and_write
from selftests.lib.target import SIW, TCP

ZEROES, ONES = bytes(512), b"\xff" * 512


def claims(host, queue_id, command_id):
    """Whether Abort says that the command has had no effect, and will have none."""
    return not host.admin.run(nvme.abort(queue_id, command_id)).result & 1


def aborts(host, queue_id, queue, reply):
    claimed = claims(host, queue_id, queue.id_of(reply))
    if claimed:
        queue.wait(reply)
        assert reply.status == Status.ABORTED
    return claimed


@over(TCP, SIW)
@pytest.mark.kernels("debug")
def test_commands_that_wait_for_qos(guest, target, raw_host):
    ram = backends.ram(guest)
    target.configure(group("gold", write_bps=1))
    target.export(ram, "null:1M")
    target.configure("cd subsystems/*/namespaces/1; echo gold >device_qos")
    host, stranger = raw_host(), raw_host(host="nqn.2026-12.lab:stranger")
    host.io_queue(), stranger.io_queue(), stranger.io_queue()
    queue = host.io_queue()
    queue.run(nvme.write(100, ONES * 8))  # which leaves a debt of an hour
    doomed = queue.submit(nvme.write(0, ONES), nvme.copy(1, (100, 1)))
    (kept,) = queue.submit(nvme.write(3, ONES))
    pair = queue.submit(*compare_and_write(2, ZEROES, ONES))
    queue.run(nvme.flush(2))  # after which the target has seen them
    assert queue.quiet(0.3)

    # An id means nothing on another queue or another controller.
    assert not claims(host, 1, queue.id_of(kept)) and not claims(stranger, 2, queue.id_of(kept))
    assert all(aborts(host, 2, queue, reply) for reply in (*doomed, pair[0]))
    queue.wait(pair[1])
    assert pair[1].status == Status.ABORTED

    finished = queue.id_of(kept)
    guest.run(limit("gold", write_bps=0))
    queue.wait(kept)
    assert kept.status == Status.SUCCESS and not claims(host, 2, finished)
    assert backends.holds(guest, ram, ZEROES * 3 + ONES)


@pytest.mark.kernels("debug")
def test_commands_that_wait_for_the_host(guest, target, raw_host):
    ram = backends.ram(guest)
    target.export(ram)
    host = raw_host()
    event = host.watch(nvme.Notice.NAMESPACES)
    assert aborts(host, 0, host.admin, event)

    queue = host.io_queue()
    compare, write = compare_and_write(0, ZEROES, ONES)
    (lone,) = queue.submit(compare)
    assert queue.quiet(0.3)
    assert aborts(host, 1, queue, lone)
    assert queue.statuses(write) == [Status.MISSING_FUSED]

    # The host still owes the data that it was asked for, so this ends only when that comes.
    (late,) = queue.submit(nvme.write(0, ONES, in_capsule=False))
    data = b"".join(queue.data_pdus(queue.receive()))
    claims(host, 1, queue.id_of(late))
    assert queue.quiet(0.2)
    queue.send(data)
    queue.wait(late)
    assert late.status == Status.ABORTED
    assert backends.holds(guest, ram, ZEROES)
