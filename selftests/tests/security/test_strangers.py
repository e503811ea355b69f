# SPDX-License-Identifier: GPL-2.0
"""What a host can do before it has authenticated, with messages that Linux never sends."""

import pytest

from selftests.lib import chap
from selftests.lib import rawcommands as nvme
from selftests.lib.chap import AUTHENTICATION_REQUIRED, MUST_AUTHENTICATE, Failure
from selftests.lib.keys import HOST, dhchap_key, secret, wait_for_log
from selftests.lib.rawcommands import Status
from selftests.lib.target import (
    HOST_NQN,
    link,
    make,
    namespace,
    port,
    subsystem,
    unlink,
    write,
)

SECRET, KEY = secret("host"), dhchap_key("host")
OTHER_HOST = "nqn.2026-12.lab:other-host"


@pytest.fixture
def pending(target, dial):
    """Makes queues that have been told to authenticate."""

    def make_queue(**fields):
        queue = dial()
        result = queue.run(nvme.connect(**fields)).result
        assert result & MUST_AUTHENTICATE
        queue.controller_id = result & 0xFFFF
        return queue

    target.configure(
        make(HOST, dhchap_key=KEY, dhchap_ctrl_key=dhchap_key("controller")),
        *(subsystem(hosts=[HOST_NQN, OTHER_HOST]), namespace("null:16M"), port(), link()),
    )
    return make_queue


def statuses(queue, *commands):
    return {queue.attempt(command).status for command in commands}


def test_nothing_runs_and_nobody_joins_without_the_key(guest, pending, dial):
    enable = nvme.set_property(nvme.CC, nvme.CC_ENABLE)
    admin = pending()
    join = {"queue_id": 1, "controller_id": admin.controller_id}
    early = (enable, nvme.get_property(nvme.CAP), nvme.identify(1), nvme.keep_alive())
    assert statuses(admin, *early, nvme.connect()) == {AUTHENTICATION_REQUIRED}
    assert dial().attempt(nvme.connect(**join)).status == Status.CONNECT_INVALID_PARAMETERS
    # Asked for our proof, we wait for the host to accept it.
    chap.answer(admin, chap.challenge(admin).reply(SECRET, own_challenge=b"c" * 32))
    assert statuses(admin, *early) == {AUTHENTICATION_REQUIRED}
    admin.run(chap.send(chap.success2(), in_capsule=False))
    admin.run(enable)

    # Strangers who know every name neither get in, nor take the queue, nor end the controller.
    waiting, leaving, guessing = (pending(**join) for _ in range(3))
    io = (nvme.read(0, 4096, block=4096), nvme.write(0, bytes(4096), block=4096), nvme.flush())
    assert statuses(waiting, *io) == {AUTHENTICATION_REQUIRED}
    leaving.close()
    assert chap.failure(guessing, chap.challenge(guessing).reply(secret("guess"))) == Failure.FAILED
    guessing.wait_until_closed()
    other = dial().attempt(nvme.connect(**join, host=OTHER_HOST))
    assert other.status == Status.CONNECT_INVALID_PARAMETERS
    wait_for_log(guest, "refused: the controller is another host's")
    wait_for_log(guest, "refused: the host has no key")

    rightful = pending(**join)
    chap.authenticate(rightful, SECRET)
    assert statuses(rightful, *io) == {Status.SUCCESS}
    waiting.run(chap.send(chap.challenge(waiting).reply(SECRET)))
    assert waiting.attempt(chap.receive()).status == Status.SEQUENCE_ERROR, "the queue exists"
    waiting.wait_until_closed()
    assert admin.run(nvme.get_property(nvme.CSTS)).result == nvme.CSTS_READY

    # Queues that are in may authenticate again, and start over. A failure ends the controller.
    chap.challenge(admin)
    for queue in (admin, rightful):
        chap.authenticate(queue, SECRET)
    rightful.run(io[0])
    assert chap.failure(rightful, chap.challenge(rightful).reply(secret("guess"))) == Failure.FAILED
    admin.wait_until_closed()


def test_bad_messages(target, pending):
    offer = chap.negotiate()
    for message, failure in (
        (offer[:4], Failure.INCORRECT_PAYLOAD),
        (offer[:-1], Failure.INCORRECT_PAYLOAD),
        (offer[:7] + b"\xff" + offer[8:], Failure.INCORRECT_PAYLOAD),
        (chap.negotiate(hashes=[1] * 31), Failure.INCORRECT_PAYLOAD),
        (chap.negotiate(protocol=2), Failure.PROTOCOL_UNUSABLE),
        (chap.negotiate(hashes=[0, 4, 255]), Failure.HASH_UNUSABLE),
        (chap.negotiate(groups=[6, 255]), Failure.GROUP_UNUSABLE),
        (chap.negotiate(channel=2), Failure.CONCATENATION_MISMATCH),
        (chap.success2(), Failure.INCORRECT_MESSAGE),
    ):
        assert chap.failure(pending(), message) == failure, message.hex()

    def patched(offset, byte):
        return lambda asked: (good := asked.reply(SECRET))[:offset] + byte + good[offset + 1 :]

    first = pending()
    recorded = chap.challenge(first).reply(SECRET)
    for answer, failure in (
        (lambda _: recorded, Failure.FAILED),
        (lambda asked: asked.reply(SECRET, own_challenge=asked.value), Failure.FAILED),
        (lambda asked: asked.reply(SECRET)[:-1], Failure.INCORRECT_PAYLOAD),
        (lambda asked: asked.reply(SECRET, dh_value=bytes(256)), Failure.INCORRECT_PAYLOAD),
        (patched(4, b"\0"), Failure.INCORRECT_PAYLOAD),  # the transaction
        (patched(6, b"\0"), Failure.INCORRECT_PAYLOAD),  # the hash's length
        (lambda _: chap.success2(), Failure.INCORRECT_MESSAGE),
        (lambda _: offer, Failure.INCORRECT_MESSAGE),
    ):
        queue = pending()
        assert chap.failure(queue, answer(chap.challenge(queue))) == failure
    queue.wait_until_closed()

    # Bad commands leave the transaction where it was.
    assert statuses(first, chap.receive()) == {Status.SEQUENCE_ERROR}
    first.run(chap.send(recorded))
    bad = (chap.receive(4), chap.receive(1 << 20), chap.send(offer, protocol=0), chap.send(b""))
    assert statuses(first, *bad) == {Status.INVALID_FIELD}
    first.run(chap.receive(16))
    first.run(nvme.get_property(nvme.CAP))

    # The settings are the least that will do.
    target.configure(write(HOST, dhchap_hash="hmac(sha384)", dhchap_dhgroup="ffdhe2048"))
    assert chap.failure(pending(), chap.negotiate(hashes=[1])) == Failure.HASH_UNUSABLE
    assert chap.failure(pending(), chap.negotiate(groups=[0])) == Failure.GROUP_UNUSABLE
    for unsafe in (bytes(255) + b"\1", b"\xff" * 256):
        queue = pending()
        asked = chap.challenge(queue, chap.negotiate(hashes=[1, 3]))
        assert (asked.hash, asked.group, len(asked.dh_value)) == (3, 1, 256)
        reply = asked.reply(SECRET, dh_value=unsafe)
        assert chap.failure(queue, reply) == Failure.INCORRECT_PAYLOAD


def test_changes_during_authentication_count(target, pending):
    for change, undo in (
        (write(HOST, dhchap_key=dhchap_key("new")), write(HOST, dhchap_key=KEY)),
        (f"rm subsystems/*/allowed_hosts/{HOST_NQN}", ":"),
    ):
        queue = pending()
        queue.run(chap.send(chap.challenge(queue).reply(SECRET)))
        target.configure(change)
        assert queue.attempt(chap.receive()).status
        queue.wait_until_closed()
        target.configure(undo)


def test_a_waiting_queue_holds_up_no_removal(target, pending):
    queue = pending()
    chap.challenge(queue)
    target.configure(unlink(), "rm subsystems/*/allowed_hosts/*")
    target.configure("rmdir subsystems/*/namespaces/1 subsystems/* hosts/*")
    queue.wait_until_closed()


@pytest.mark.slow
@pytest.mark.kernels("stable")
def test_the_deadline_frees_the_controller_id(guest, target, pending, dial):
    target.configure("for folder in subsystems/*; do echo 1 >$folder/attr_cntlid_max; done")
    idle = pending()
    chap.challenge(idle)
    assert dial().attempt(nvme.connect()).status == Status.CONNECT_BUSY
    idle.wait_until_closed()
    wait_for_log(guest, "refused: the host did not authenticate in time")
    chap.authenticate(pending(), SECRET)
