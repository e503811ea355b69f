# SPDX-License-Identifier: GPL-2.0
"""How the two halves of Compare and Write find each other, or fail to."""

import itertools
from dataclasses import replace

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.fabrics import over
from selftests.lib.rawcommands import Status, compare_and_write, first, second
from selftests.lib.rawhost import BOTH_DIGESTS
from selftests.lib.target import SIW, TCP, namespace

OLD, NEW, WRONG = (bytes([n]) * 512 for n in (1, 2, 3))
DONE, FAILED, MISSING = Status.SUCCESS, Status.FAILED_FUSED, Status.MISSING_FUSED
INVALID = Status.INVALID_FIELD
COMPARE, WRITE = compare_and_write(0, OLD, NEW)


@pytest.fixture
def queue(guest, target, raw_host):
    target.export(backends.ram(guest), backends.ram(guest, 1))
    queue = raw_host().io_queue()
    queue.run_all(nvme.write(0, OLD * 2, nsid) for nsid in (1, 2))
    return queue


def block(queue, nsid=1):
    return queue.run(nvme.read(0, 512, nsid)).data


@pytest.mark.all_kernels
@over(TCP, SIW)
def test_it_writes_only_what_matched(guest, target, raw_host, rng):
    target.export(backends.ram(guest), backends.file(guest))
    target.configure(namespace(backends.file(guest, "cached"), 3, buffered_io=1))
    queue = raw_host().io_queue()
    for nsid, size in ((1, 512), (2, 4096), (3, 4096)):
        held = bytes(size)
        for inline in itertools.product((True, False), repeat=2):
            for matches in (False, True):
                new = rng.randbytes(size)
                old = held if matches else held[:-1] + bytes([held[-1] ^ 1])
                pair = zip(compare_and_write(5, old, new, nsid, size), inline, strict=True)
                seen = queue.statuses(*(replace(half, in_capsule=way) for half, way in pair))
                assert seen == ([DONE, DONE] if matches else [Status.COMPARE_FAILURE, FAILED])
                held = new if matches else held
                around = queue.run(nvme.read(4, 3 * size, nsid, size)).data
                assert around == bytes(size) + held + bytes(size)


@over(TCP, SIW)
@pytest.mark.kernels("debug")
def test_wrong_orders_and_lone_halves(queue):
    read, beyond = nvme.read(0, 512), 1 << 40
    large = compare_and_write(0, OLD * 2, NEW * 2)
    cases = {
        "second alone": ([WRITE], [MISSING]),
        "first, then a plain command": ([COMPARE, read], [MISSING, DONE]),
        "a command between": ([COMPARE, read, WRITE], [MISSING, DONE, MISSING]),
        "an unknown command between": (
            [COMPARE, nvme.Command(0x7E, 1), WRITE],
            [MISSING, Status.INVALID_OPCODE, MISSING],
        ),
        "second before first": ([WRITE, COMPARE, read], [MISSING, MISSING, DONE]),
        "write before compare": ([first(WRITE), second(COMPARE)], [INVALID, INVALID]),
        "read and write": ([first(read), WRITE], [INVALID, INVALID]),
        "compare and zeroes": ([COMPARE, second(nvme.write_zeroes(0, 1))], [INVALID, INVALID]),
        "another block": ([COMPARE, second(nvme.write(1, NEW))], [INVALID, INVALID]),
        "another length": ([COMPARE, large[1]], [INVALID, INVALID]),
        "another namespace": ([COMPARE, replace(WRITE, nsid=2)], [INVALID, INVALID]),
        "two blocks": (large, [Status.ATOMIC_UNIT_EXCEEDED] * 2),
        "past the end": (compare_and_write(beyond, OLD, NEW), [Status.LBA_OUT_OF_RANGE, FAILED]),
        "no namespace": (compare_and_write(0, OLD, NEW, 3), [Status.INVALID_NAMESPACE, FAILED]),
        "short first": (
            [replace(COMPARE, data=OLD[:256]), WRITE],
            [Status.SGL_LENGTH_INVALID, FAILED],
        ),
        "short second": (
            [COMPARE, replace(WRITE, data=NEW[:256])],
            [Status.SGL_LENGTH_INVALID] * 2,
        ),
    }
    for inline in (True, False):
        seen = {
            name: queue.statuses(*(replace(command, in_capsule=inline) for command in commands))
            for name, (commands, _) in cases.items()
        }
        assert seen == {name: expected for name, (_, expected) in cases.items()}
        assert [queue.run(nvme.read(0, 1024, nsid)).data for nsid in (1, 2)] == [OLD * 2] * 2

    # Of two first halves the later counts, and of two second halves the earlier.
    stale, late = first(nvme.compare(0, WRONG)), second(nvme.write(0, WRONG))
    assert queue.statuses(stale, COMPARE, WRITE, late) == [MISSING, DONE, DONE, MISSING]
    assert block(queue) == NEW


def test_halves_pair_by_their_capsules_on_one_queue(raw_host, queue):
    host = raw_host(digests=BOTH_DIGESTS)
    one, other = host.io_queue(), host.io_queue()
    (waiting,) = one.submit(COMPARE)
    assert other.statuses(WRITE) == [MISSING]
    assert host.admin.statuses(first(nvme.keep_alive()), second(nvme.keep_alive())) == [INVALID] * 2
    assert one.statuses(second(nvme.write(0, OLD))) == [DONE]
    one.wait(waiting)
    assert waiting.status == DONE

    # Unlike its capsule, the data of another command may come between them.
    commands = (nvme.write(8, WRONG), COMPARE, WRITE)
    replies = one.submit(*(replace(command, in_capsule=False) for command in commands))
    (between,) = one.data_pdus(one.receive())
    one.step()
    one.send(between)
    one.wait(*replies)
    assert [reply.status for reply in replies] == [DONE] * 3
    assert block(one) == NEW

    # Damaged data in either half keeps the other from running.
    for damaged in (0, 1):
        replies, pdus = zip(*map(one.capsule, compare_and_write(0, NEW, WRONG)), strict=True)
        one.send(
            b"".join(pdu[:-1] + bytes([pdu[-1] ^ (n == damaged)]) for n, pdu in enumerate(pdus))
        )
        one.wait(*replies)
        error = Status.TRANSIENT_TRANSPORT_ERROR
        assert [reply.status for reply in replies] == [error, error if damaged else FAILED]
        assert not any(reply.do_not_retry for reply in replies)
    assert block(one) == NEW

    # A queue may end while a half waits.
    other.submit(first(nvme.compare(0, NEW)))
    host.close()
    assert block(queue) == NEW


@pytest.mark.slow
def test_a_first_half_does_not_wait_for_ever(queue):
    assert queue.statuses(COMPARE) == [MISSING]
    assert queue.statuses(WRITE) == [MISSING]
    assert block(queue) == OLD
