# SPDX-License-Identifier: GPL-2.0
"""What a controller has when it is saved, it has when it is restored."""

import pytest

from selftests.lib import backends, blkfast, cluster
from selftests.lib import rawcommands as nvme
from selftests.lib.cluster import Node, Type
from selftests.lib.rawcommands import Feature, Log, Notice, Status
from selftests.lib.rawhost import BOTH_DIGESTS
from selftests.lib.reloading import HANDOVER, Held, flush_until_one_is_held, reload
from selftests.lib.target import (
    DISCOVERY_NQN,
    KIB,
    NQN,
    link,
    make,
    namespace,
    namespace_path,
    subsystem,
    write,
)

LEAST_BUFFER_BYTES = 1024 * KIB


@pytest.mark.kernels("stable")
def test_ids_events_reservations_and_settings_carry_over(guest, target, raw_host):
    def everything():
        return guest.run("nvmetctl save /var/tmp/config.json >&2; cat /var/tmp/config.json", 300)

    blkfast.configure(guest, spin_us=7, balance=0)
    target.configure(blkfast.group("gold", iops=100_000))
    target.export(backends.ram(guest), resv_enable=1, device_qos="gold")
    raw_host().close()  # so that the ids do not start at the first
    winner, loser = Node(raw_host, "winner"), Node(raw_host, "loser")
    loser.run(cluster.register(2), cluster.acquire(2, Type.WRITE_EXCLUSIVE))
    winner.run(cluster.register(1), cluster.preempt(1, 2, Type.WRITE_EXCLUSIVE))
    winner.host.admin.run(nvme.set_feature(Feature.RESERVATION_MASK, 0b0110, nsid=1))
    assert loser.status(nvme.write(0, bytes(512))) == Status.RESERVATION_CONFLICT
    errors = loser.host.admin.run(nvme.get_log(Log.ERRORS, 128)).data
    target.configure(namespace("null:1G", 7))
    watcher = raw_host(nqn=DISCOVERY_NQN)
    discovery_event = watcher.watch(Notice.DISCOVERY)
    blkfast.pin(guest, "all", 1)
    before, generation = everything(), winner.generation()

    assert reload(guest)["controllers"] == 3

    assert everything() == before
    assert {each["pinned_cpu"] for each in blkfast.dump(guest, "connections")} == {1}
    assert winner.state() == (Type.WRITE_EXCLUSIVE, [1], [1]) and winner.generation() == generation
    assert loser.host.admin.run(nvme.get_log(Log.ERRORS, 128)).data == errors
    assert loser.status(nvme.write(0, bytes(512))) == Status.RESERVATION_CONFLICT
    assert loser.notices() == [cluster.REGISTRATION_PREEMPTED]
    mask = winner.host.admin.run(nvme.get_feature(Feature.RESERVATION_MASK, nsid=1))
    assert mask.result == 0b0110
    # The event was pending, and the host had not asked for it yet.
    event = winner.host.watch(Notice.NAMESPACES)
    winner.host.admin.wait(event)
    changed = winner.host.admin.run(nvme.get_log(Log.CHANGED_NAMESPACES, 8)).data
    assert (event.result, changed) == (Notice.NAMESPACES, bytes([7, 0, 0, 0, 0, 0, 0, 0]))
    winner.host.io_queue().run(nvme.read(0, 512))
    assert raw_host().controller_id > loser.host.controller_id
    assert watcher.admin.quiet()
    target.configure(subsystem(f"{NQN}2"), link(f"{NQN}2"))
    watcher.admin.wait(discovery_event)
    assert discovery_event.result == Notice.DISCOVERY


@pytest.mark.kernels("debug")
def test_commands_that_came_before_a_started_writes_data(guest, target, raw_host, rng):
    """The host is at its limit for buffers, so the held commands have to exceed that."""
    target.export(backends.ram(guest))
    target.configure(write("limits", host_buffer_bytes=LEAST_BUFFER_BYTES))
    queue = raw_host(digests=BOTH_DIGESTS).io_queue(depth=128, alignment=64)
    large, small, new = (rng.randbytes(size) for size in (64 * KIB, 16 * KIB, 512))
    head = queue.run(nvme.write(0, bytes(512))).head
    replies = queue.submit(nvme.write(1000, large))
    r2t = queue.receive()
    handing_over = guest.start(f"{HANDOVER} 1 0")
    replies += flush_until_one_is_held(queue)
    held = [nvme.write(4000 + 32 * n, small) for n in range(LEAST_BUFFER_BYTES // len(small) + 4)]
    held += [*nvme.compare_and_write(0, bytes(512), new), nvme.write(2000, large)]
    replies += queue.submit(*held, nvme.read(4000, len(small)), nvme.Command(0x7F, 1))
    assert queue.quiet() and handing_over.running()
    queue.send(b"".join(queue.data_pdus(r2t)))
    handing_over.finish()

    queue.wait(*replies)
    assert [reply.status for reply in replies] == [0] * (len(replies) - 1) + [Status.INVALID_OPCODE]
    assert replies[-2].data == small
    last = queue.run(nvme.read(0, 512))
    assert (last.data, last.head) == (new, (head + len(replies) + 1) % 128)
    assert queue.run(nvme.read(1000, len(large))).data == large
    assert queue.run(nvme.read(2000, len(large))).data == large


@pytest.mark.kernels("stable")
def test_commands_that_wait_for_an_offline_disk(guest, target, raw_host, rng):
    device, data = backends.ram(guest), rng.randbytes(8 * KIB)
    folder = make(namespace_path(), device_path=device, offline=f"{backends.SIZE} 512")
    target.configure(subsystem(), folder, target.port(), link())
    queue = raw_host().io_queue()
    replies = queue.submit(nvme.write(0, data), nvme.read(0, len(data)))
    assert queue.quiet()
    assert reload(guest)["controllers"] == 1
    assert queue.quiet()
    target.configure(write(namespace_path(), enable=1))
    queue.wait(*replies)
    assert [reply.status for reply in replies] == [0, 0] and replies[1].data == data


@pytest.mark.kernels("stable")
def test_a_preemption_waits_until_its_victim_is_restored(guest, target, raw_host):
    target.export(backends.ram(guest), resv_enable=1)
    winner, loser = Node(raw_host, "first"), Node(raw_host, "second")
    loser.run(cluster.register(2))
    winner.run(cluster.register(1))
    held = Held(guest, "handover.Device.restore")
    replies = winner.queue.submit(cluster.preempt(1, 2, Type.WRITE_EXCLUSIVE, abort=True))
    held.go_on()
    held.wait()
    winner.host.admin.run(nvme.keep_alive())
    assert winner.queue.quiet()
    assert not held.end().status
    winner.queue.wait(*replies)
    assert not replies[0].status and loser.notices() == [cluster.REGISTRATION_PREEMPTED]


@pytest.mark.kernels("stable")
def test_a_block_devices_cache_is_dropped_while_keep_alive_is_answered(guest, target, raw_host):
    disk = backends.linear(guest, backends.ram(guest))
    target.export(disk, buffered_io=1, device_block_size=512)
    queue = raw_host().io_queue()
    queue.run(nvme.write(0, bytes(64 * KIB)))
    held = Held(guest, "rebuilding.record")
    before = backends.counter(guest, disk, backends.SECTORS_READ)
    guest.run(f"head -c 4K {disk} >/dev/null")
    after = backends.counter(guest, disk, backends.SECTORS_READ)
    assert not held.end().status and after > before


@pytest.mark.kernels("debug")
def test_damaged_state_harms_nothing(guest, target, raw_host):
    folder = make(namespace_path(), device_path="null:1G", offline=f"{1 << 30} 512")
    target.configure(subsystem(), folder, target.port(), link())
    host = raw_host()
    host.watch(Notice.ANA)
    queue = host.io_queue()
    queue.submit(nvme.write(0, bytes(512)), nvme.read(0, 512))
    assert queue.quiet()
    assert {"EINVAL"} <= set(guest.run(f"{HANDOVER} 5 300", 600).split())
    raw_host(host="nqn.2026-12.lab:next").io_queue()
