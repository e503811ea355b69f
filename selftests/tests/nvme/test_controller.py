# SPDX-License-Identifier: GPL-2.0
"""A controller's life: Connect, who may connect, reset, shutdown and keep-alive."""

import time

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.fabrics import over
from selftests.lib.rawcommands import Status
from selftests.lib.rawhost import Queue
from selftests.lib.target import (
    HOST_NQN,
    NQN,
    RXE,
    SIW,
    TCP,
    Traffic,
    allow,
    link,
    namespace,
    port,
    subsystem,
    write,
)

STRANGER = "nqn.2026-12.lab:stranger"
OTHER_NQN = "nqn.2026-12.lab:other"


def try_connect(guest, port_id=1, **fields):
    queue = Queue(guest, port_id)
    reply = queue.attempt(nvme.connect(**fields))
    queue.close()
    return reply


def test_invalid_connects(guest, target, raw_host):
    target.configure(subsystem(attr_qid_max=2), port(), link())
    host = raw_host()
    host.io_queue()
    disabled = Queue(guest)
    disabled_id = disabled.run(nvme.connect()).result
    io = {"controller_id": host.controller_id}
    cases = {
        "unknown subsystem": {"nqn": OTHER_NQN},
        "unterminated subsystem": {"nqn": "n" * 256},
        "unterminated host": {"host": "n" * 256},
        "a chosen controller": {"controller_id": 7},
        "queue of one entry": {"depth": 1},
        "admin queue too deep": {"depth": 257},
        "queue too deep": {"queue_id": 2, "depth": 1025, **io},
        "queue id too high": {"queue_id": 3, **io},
        "unknown controller": {"queue_id": 2, "controller_id": 999},
    }
    seen = {name: try_connect(guest, **fields).status for name, fields in cases.items()}
    assert seen == dict.fromkeys(cases, Status.CONNECT_INVALID_PARAMETERS)
    assert try_connect(guest, record_format=1).status == Status.CONNECT_FORMAT
    assert try_connect(guest, queue_id=1, **io).status == Status.SEQUENCE_ERROR  # taken
    assert try_connect(guest, queue_id=1, controller_id=disabled_id).status

    # None of that has hurt the controller that they named.
    host.io_queue()
    host.admin.run(nvme.keep_alive())


def test_a_subsystem_that_is_not_linked_yet_is_worth_retrying(guest, target):
    target.configure(subsystem(), port(), link(), subsystem(OTHER_NQN, hosts=[HOST_NQN]))
    reply = try_connect(guest, nqn=OTHER_NQN)
    assert (reply.status, reply.do_not_retry) == (Status.CONNECT_BUSY, False)
    assert try_connect(guest, nqn=OTHER_NQN, host=STRANGER).do_not_retry
    target.configure(link(OTHER_NQN))
    assert try_connect(guest, nqn=OTHER_NQN).status == Status.SUCCESS


def test_controller_ids_run_out_and_come_back(guest, target, raw_host):
    target.configure(subsystem(attr_cntlid_min=5, attr_cntlid_max=6), port(), link())
    hosts = [raw_host(), raw_host()]
    assert {host.controller_id for host in hosts} == {5, 6}
    reply = try_connect(guest)
    assert (reply.status, reply.do_not_retry) == (Status.CONNECT_BUSY, False)

    # A host that gives up half-way through its queues leaves nothing behind.
    hosts[0].io_queue()
    hosts[0].close()
    guest.wait_for(f"modprobe nvme-tcp; nvme connect -t tcp -a 127.0.0.1 -s 4420 -n {NQN} -k 60")
    assert int(guest.run("cat /sys/class/nvme/nvme*/cntlid")) == hosts[0].controller_id


@pytest.mark.all_kernels
def test_allow_lists(guest, target, raw_host):
    target.configure(subsystem(hosts=[]), namespace("null:1M"), port(), link())
    assert try_connect(guest).status == Status.CONNECT_INVALID_HOST
    target.configure(allow(HOST_NQN))
    for host in (STRANGER, HOST_NQN[:-1], HOST_NQN + "x", HOST_NQN.upper()):
        reply = try_connect(guest, host=host)
        assert (reply.status, reply.do_not_retry) == (Status.CONNECT_INVALID_HOST, True)
    queue = raw_host().io_queue()

    target.configure(f"rm subsystems/{NQN}/allowed_hosts/{HOST_NQN}")
    assert try_connect(guest).status == Status.CONNECT_INVALID_HOST
    queue.wait_until_closed()


def test_a_host_without_a_name_gets_in_only_where_any_host_does(guest, target, raw_host):
    target.export("null:1M", "masked:null:1M")
    target.configure(subsystem(OTHER_NQN, hosts=[HOST_NQN]), link(OTHER_NQN))
    nameless = raw_host(host="")
    reads = [nvme.read(0, 4096, nsid, 4096) for nsid in (1, 2)]
    assert nameless.io_queue().statuses(*reads) == [Status.SUCCESS, Status.INVALID_NAMESPACE]
    assert try_connect(guest, nqn=OTHER_NQN, host="").status == Status.CONNECT_INVALID_HOST
    assert try_connect(guest, queue_id=1, host="", controller_id=raw_host().controller_id).status

    target.configure(write(f"subsystems/{NQN}", attr_allow_any_host=0))
    nameless.admin.wait_until_closed()


def test_an_io_queue_joins_only_its_own_controller(guest, target, raw_host):
    target.configure(
        *(subsystem(), subsystem(OTHER_NQN), port(1), port(2)),
        *(link(NQN, 1), link(NQN, 2), link(OTHER_NQN, 1)),
    )
    host = raw_host()
    join = {"queue_id": 1, "controller_id": host.controller_id}
    for difference in ({"host": STRANGER}, {"nqn": OTHER_NQN}, {"port_id": 2}):
        assert try_connect(guest, **join, **difference).status, difference
    host.io_queue()


@over(TCP, SIW)
def test_reset_and_shutdown(guest, target, raw_host, rng):
    target.export(backends.ram(guest))
    host = raw_host()
    queue, data = host.io_queue(), rng.randbytes(4096)
    queue.run(nvme.write(0, data))
    host.configure(nvme.CC_ENABLE | nvme.CC_SHUTDOWN, nvme.CSTS_READY | nvme.CSTS_SHUT_DOWN)

    host = raw_host()
    queue = host.io_queue()
    assert queue.run(nvme.read(0, 4096)).data == data
    host.configure(0, 0)
    queue.wait_until_closed()


@pytest.mark.all_kernels
@over(TCP, RXE)
def test_resets_back_to_back_under_load(guest, target):
    target.export(backends.pci_nvme(guest, poll_queues=1))
    controller = target.connect(ctrl_loss_tmo=600)
    traffic = Traffic(guest, controller.disk())
    for _ in range(3):
        guest.run(f"for _ in 1 2; do echo 1 >{controller.sysfs}/reset_controller; done")
        traffic.progress()
    traffic.finish()


@pytest.fixture
def slow_link(guest):
    """To the raw host, and to the guest's own initiator."""
    delays = {"eth0": "100ms", "lo": "10ms"}
    for interface, delay in delays.items():
        guest.run(f"modprobe sch_netem; tc qdisc add dev {interface} root netem delay {delay}")
    yield
    for interface in delays if guest.alive else ():
        guest.run(f"tc qdisc delete dev {interface} root")


@pytest.mark.slow
@pytest.mark.kernels("stable")
def test_many_queues_over_a_slow_link(guest, target, raw_host, slow_link):
    """Connecting them takes longer than the keep-alive timeout, and nothing else is sent."""
    target.export("null:1M")
    stock = target.connect(keep_alive_tmo=5, nr_write_queues=2, ctrl_loss_tmo=600)
    stock.disk()  # Linux 6.12 warns if a reset crosses the adding of a disk
    resets = guest.start(f"for _ in 1 2 3 4; do echo 1 >{stock.sysfs}/reset_controller; done")
    host, started = raw_host(keep_alive_ms=5000), time.monotonic()
    queues = [host.admin]
    while time.monotonic() < started + 7:
        queues.append(host.io_queue())
    host.admin.run(nvme.keep_alive())

    # Nothing of the controller lingers once its time is up.
    host.admin.wait_until_closed()
    expired = time.monotonic()
    for queue in queues[1:]:
        queue.wait_until_closed()
    assert time.monotonic() < expired + 5
    resets.finish()


@pytest.mark.kernels("stable")
def test_a_host_that_wants_more_queues_gets_fewer(guest, target):
    target.configure(subsystem(attr_qid_max=1), namespace(backends.ram(guest)), port(), link())
    controller = target.connect(nr_io_queues=2, nr_write_queues=2)
    assert controller.read("queue_count") == "2"  # with the admin queue
    guest.run(f"dd if={controller.disk()} of=/dev/null count=1 iflag=direct status=none")


def test_hosts_that_fall_silent_are_dropped(guest, target, raw_host):
    """Three kinds at once, because each takes a while."""
    target.export("null:1M", backends.linear(guest, backends.ram(guest)))
    guest.run("dmsetup suspend linear")
    never_connected = Queue(guest)
    lost_a_queue = raw_host()
    lost = lost_a_queue.io_queue()
    lost.submit(nvme.write(0, bytes(512), nsid=2))
    lost.run(nvme.flush())
    lost.close()
    # These timers would run out first, if keep-alives and I/O did not restart them.
    keeping, working = raw_host(keep_alive_ms=15_000), raw_host(keep_alive_ms=15_000)
    busy = working.io_queue()
    silent = raw_host(keep_alive_ms=18_000)
    idle = silent.io_queue()
    for _ in range(120):
        keeping.admin.run(nvme.keep_alive())
        busy.run(nvme.flush())
        if not silent.admin.quiet():
            break
    else:
        pytest.fail("the silent controller lives on")
    for host in (keeping, working):
        host.admin.run(nvme.keep_alive())
    for queue in (silent.admin, idle, lost_a_queue.admin, never_connected):
        queue.wait_until_closed()
