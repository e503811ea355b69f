# SPDX-License-Identifier: GPL-2.0
"""A queue takes its requests along to another poller, whatever they are waiting for."""

import json

import pytest

from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.target import KIB, RXE, TCP, Traffic, namespace_path, write

pytestmark = pytest.mark.kernels("debug")
KEEP_MOVING = f"""
until [ -e /var/tmp/stop ]; do
    for cpu in 0 1; do echo all $cpu >{blkfast.ROOT}/pin; sleep 0.01; done
done
"""


def placement(guest):
    return [(each["poller"], each["pinned_cpu"]) for each in blkfast.dump(guest, "connections")]


def move_to_and_fro(guest):
    """Each move stops the old poller, which must then have nothing of the queue's."""
    for cpu in (1, 0, 1):
        blkfast.configure(guest, cpus=cpu)
    assert guest.run("ps -eo comm | grep ^blkfast/") == "blkfast/1\n"


@pytest.mark.parametrize("fabric", [TCP, RXE], ids=lambda fabric: fabric.name)
def test_data_is_right_while_queues_keep_moving(guest, target):
    target.export(backends.pci_nvme(guest, poll_queues=1))
    traffic = Traffic(guest, target.connect().disk())
    mover = guest.start(KEEP_MOVING)
    traffic.progress(200)
    traffic.finish()
    guest.run(": >/var/tmp/stop")
    mover.finish()
    assert min(each["moves"] for each in blkfast.dump(guest, "connections")) >= 4
    pollers = blkfast.dump(guest, "pollers")
    assert sum(each["moves_in"] for each in pollers) == sum(each["moves_out"] for each in pollers)


def test_a_move_waits_for_no_disk_and_a_pause_counts_what_has_moved(guest, target, raw_host, rng):
    blkfast.configure(guest, cpus=0)
    target.configure(blkfast.group("gold"))
    target.export(backends.linear(guest, backends.ram(guest)))
    queue, data = raw_host().io_queue(), rng.randbytes(4 * KIB)
    guest.run("dmsetup suspend --noudevsync linear")
    replies = queue.submit(nvme.write(0, data))
    assert queue.quiet()
    move_to_and_fro(guest)

    # The write was counted on a poller that has stopped, and the pause must still wait for it.
    regrouping = target.start(write(namespace_path(), device_qos="gold"))
    guest.run("sleep 1")
    replies += queue.submit(nvme.read(0, len(data)))
    assert queue.quiet() and regrouping.running()
    blkfast.configure(guest, cpus=0)  # the read is held now
    guest.run("dmsetup resume --noudevsync linear")
    regrouping.finish()
    queue.wait(*replies)
    assert [reply.status for reply in replies] == [0, 0] and replies[1].data == data
    assert blkfast.dump(guest, "volumes")[0]["in_flight"] == 0


def test_throttled_requests_keep_their_order_and_their_limit(guest, target, raw_host):
    blkfast.configure(guest, cpus=0)
    target.configure(blkfast.group("gold", write_bps=1))
    target.export(backends.ram(guest), device_qos="gold")
    queue = raw_host().io_queue()
    queue.run(nvme.write(0, bytes(4 * KIB)))  # leaves the group in debt for an hour
    replies = queue.submit(*(nvme.write(0, bytes([n]) * 512) for n in range(1, 9)))
    assert queue.quiet()
    move_to_and_fro(guest)
    assert queue.quiet() and blkfast.dump(guest, "qos")[0]["waiting"] == len(replies)
    target.configure(blkfast.limit("gold", write_bps=0))
    queue.wait(*replies)
    assert queue.run(nvme.read(0, 512)).data == bytes([8]) * 512


def test_unsent_zeroes_outlast_their_poller(guest, target, raw_host):
    blkfast.configure(guest, cpus=0)
    target.export("null:1G", device_block_size=512)
    queue = raw_host().io_queue()
    replies = queue.submit(*[nvme.read(0, 1024 * KIB)] * 24)  # more than the sockets hold
    queue.wait(replies[0])
    move_to_and_fro(guest)
    queue.wait(*replies)
    assert not any(reply.status or any(reply.data) for reply in replies)


def test_a_virtqueue_moves_and_leaves_no_poller_in_its_address_space(guest, hypervisor, kind, rng):
    vm, data = hypervisor.serve(kind, backends.ram(guest)), rng.randbytes(8 * KIB)
    for cpu in (0, 1, 0):
        blkfast.pin(guest, "all", cpu)
        vm.write(cpu * 16, data)
        assert vm.read(cpu * 16, len(data)) == data
    # Only a task that has an address space has this line.
    assert "VmSize" not in guest.run("cat /proc/$(pgrep -x blkfast/1)/status")


def test_pins_and_fixed_placement_outlast_a_cpu_that_is_away(guest, target, raw_host):
    target.export("null:1G")
    blkfast.configure(guest, cpus=1, balance=0)
    raw_host().io_queue()
    blkfast.configure(guest, cpus="0-1")
    blkfast.pin_newest(guest, 1)
    for online, expected in ((0, [(0, None), (0, 1)]), (1, [(1, None), (1, 1)])):
        guest.run(f"echo {online} >/sys/devices/system/cpu/cpu1/online")
        assert placement(guest) == expected


def test_bad_pins_are_refused(guest, target, raw_host):
    target.export("null:1G")
    raw_host()
    blkfast.configure(guest, cpus=0)
    for text in ("", "all", "0 0", "1 -1", "x 0", "all 1", "all 4294967296", "all " + "0" * 40):
        assert target.refusal(write(blkfast.ROOT, pin=text)) == "Invalid argument", text
    assert target.refusal(write(blkfast.ROOT, pin="77 0")) == "No such file or directory"
    assert placement(guest) == [(0, None)]


@pytest.mark.kernels("stable")
def test_the_commands(guest, target, raw_host):
    def queues():
        return json.loads(guest.run("nvmetctl poller queues --json"))

    target.export("null:1G")
    raw_host()
    (admin,) = queues()
    other = 1 - admin["poller"]
    guest.run(f"nvmetctl poller pin {admin['id']} {other}")
    assert queues() == [admin | {"poller": other, "pinned_cpu": other, "moves": 1}]
    assert f'blkfast_poller_moves_in_total{{cpu="{other}"' in guest.run("nvmetctl metrics")
    assert "there is no queue 99" in guest.attempt("nvmetctl poller pin 99 0").output
    assert "CPU 7 has no poller" in guest.attempt("nvmetctl poller pin all 7").output
    guest.run("nvmetctl poller unpin all; nvmetctl poller set --no-balance")
    assert placement(guest) == [(other, None)]
    assert guest.run(f"cat {blkfast.ROOT}/balance") == "0\n"
