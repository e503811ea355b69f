# SPDX-License-Identifier: GPL-2.0
"""What a guest or its VMM can make the kernel hold, and that nobody else pays for it."""

import errno
import time

import pytest

from selftests.lib import backends, blkfast
from selftests.lib.faults import fail_each
from selftests.lib.target import KIB, MIB, write
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.disks import cdb
from selftests.lib.vhost.vmm import PAGE, TIMEOUT_SECONDS, Buffer, DriverDied
from selftests.tests.vhost.test_scsi import LUN_RESET, QUERY_TASK_SET, SUCCEEDED


def limit(size):
    return write(endpoints.LIMITS, vm_buffer_bytes=size)


def rings_once(guest, condition):
    """Wait for something about the running rings."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition(rings := blkfast.dump(guest, "connections")):
        assert time.monotonic() < deadline, rings
    return rings


def in_flight(rings):
    return sum(ring["in_flight"] for ring in rings)


def held(rings):
    return sum(ring["buffer_bytes"] for ring in rings)


def finish_all(vm, requests):
    used = [(request.ring, vm.take(request.ring)[0]) for request in requests]
    assert sorted(used) == sorted((request.ring, request.head) for request in requests)
    assert all(vm.parse(vm.fetch(request.response), 0).ok for request in requests)


@pytest.mark.kernels("stable")
def test_past_its_memory_a_vm_waits_and_no_other_does(guest, hypervisor):
    size, room, queues, depth = 64 * KIB, MIB, 3, 32
    hypervisor.configure(endpoints.disk("blk", backends.linear(guest, backends.ram(guest))))
    for bad in (0, -1, "1M", 2**63):
        assert hypervisor.refusal(limit(bad)) == "Invalid argument"
    setting, default = guest.run(f"cat {endpoints.LIMITS}/vm_buffer_bytes{{,_default}}").split()
    assert setting == default
    guest.run(f"{limit(room)}\ndmsetup suspend --nolockfs linear")
    vm = hypervisor.attach("blk", queues=queues)
    # Untouched, so that each needs a buffer.
    requests = [vm.start_read(0, [vm.allocate(size)], n % queues) for n in range(queues * depth)]
    assert not vm.take(0, 0)
    rings = rings_once(
        guest, lambda rings: held(rings) >= room and all(r["in_flight"] for r in rings)
    )
    assert in_flight(rings) <= room // size + queues
    assert held(rings) <= room + queues * (size + PAGE)
    assert guest.run("dmesg").count("wait for vm_buffer_bytes") == 1

    other = hypervisor.serve("scsi", backends.ram(guest, 1))
    other.start_load()
    other.progress()
    other.finish_load()
    other.call("close")

    guest.run(limit(64 * MIB))
    rings_once(guest, lambda rings: in_flight(rings) == len(requests))
    guest.run(f"{limit(1)}\ndmsetup resume linear")
    finish_all(vm, requests)
    rings_once(guest, lambda rings: not held(rings))


def test_every_ring_progresses_under_any_limit(guest, hypervisor, kind):
    hypervisor.configure(endpoints.disk(kind, backends.ram(guest)))
    vm = hypervisor.attach(kind, queues=3)
    vm.start_load(queues=2, size=16 * KIB, balloon=True)
    for size in (1, 40 * KIB, 512 * MIB, 1):
        guest.run(limit(size))
        vm.progress(32)
        vm.write(backends.SIZE - 512, bytes(512), queue=2)
    vm.finish_load()


@pytest.mark.kernels("stable")
def test_a_ring_takes_no_more_than_it_can_drain_soon(guest, hypervisor):
    """512 MiB. A chain may name the same memory again and again."""
    sink = backends.null_blk(guest, memory_backed=0)
    vm = hypervisor.serve("blk", backends.linear(guest, sink))
    buffer = vm.allocate(MIB)
    vm.fill(buffer, 0)
    guest.run("dmsetup suspend --nolockfs linear")
    requests = [vm.start_write(0, [buffer] * 64) for _ in range(12)]
    assert not vm.take(0, 0)
    assert in_flight(rings_once(guest, lambda rings: in_flight(rings) >= 8)) == 8
    guest.run("dmsetup resume linear")
    finish_all(vm, requests)


@pytest.mark.kernels("stable")
def test_scattered_sectors_count_as_the_pages_that_they_hold(guest, hypervisor):
    vm = hypervisor.serve("blk", backends.linear(guest, backends.ram(guest)))
    guest.run("dmsetup suspend --nolockfs linear")
    request = vm.start_write(0, [vm.holding(bytes(512)) for _ in range(126)])
    vm.ping()
    assert held(blkfast.dump(guest, "connections")) >= 126 * PAGE
    guest.run("dmsetup resume linear")
    vm.succeed(request)


@pytest.mark.kernels("stable")
def test_idle_control_rings_do_not_crowd_requests_onto_one_poller(guest, hypervisor):
    hypervisor.configure(*(endpoints.disk("scsi", "null:1M", index) for index in range(2)))
    for index in range(2):
        vm = hypervisor.open("scsi")
        vm.realize(index)
        for ring in (vm.CONTROL, vm.first_queue):
            vm.set_up_ring(ring, 16)
        vm.start()
    rings = blkfast.dump(guest, "connections")
    assert sorted(ring["poller"] for ring in rings if ring["queue"] == vm.first_queue) == [0, 1]


def faulting_requests(vm, page):
    """Each way in which a worker touches guest memory, as a function that starts it."""
    block = Buffer(page.address, 512)
    yield lambda: vm.start_write(0, [block])
    yield lambda: vm.start_read(0, [block])
    if vm.kind == "blk":
        yield lambda: vm.send(vm.GET_ID, into=[block])
    else:
        yield lambda: vm.send(cdb("B2xHx", 0x12, 36), into=[block])
        yield lambda: vm.send(cdb("BxQI2x", 0x93, 0, 1), [block])
        yield lambda: vm.send(cdb("B6xHx", 0x42, 24), [block])


@pytest.mark.kernels("stable", "backports")
def test_page_faults_that_never_end_hold_no_disk(guest, hypervisor, kind):
    hypervisor.configure("echo 0 >/sys/kernel/config/blkfast/cpus")
    device, folder = backends.loop(guest, backends.file(guest)), endpoints.folder(kind)
    hypervisor.configure(endpoints.disk(kind, device))
    vm = hypervisor.attach(kind, queues=2)
    page = vm.allocate(PAGE)
    vm.tell("withhold", page.address, page.size)
    stuck = [start() for start in faulting_requests(vm, page)]
    # More than the disk has workers, so that some have not even begun.
    stuck += [vm.start_write(0, [page]) for _ in range(80)]
    assert vm.ask("faulted", 60000) == [1]
    vm.write(0, b"1" * PAGE)  # so all of those have been taken

    # The disk goes to another tenant, on the same poller.
    guest.run(f"{write(folder, enable=0)}\nrmdir {folder}", timeout=60)
    other = hypervisor.serve(kind, device, 1)
    other.write(0, b"2" * PAGE)
    assert not vm.take(vm.first_queue, 0)
    vm.tell("supply")
    assert {vm.take(vm.first_queue)[0] for _ in stuck} == {request.head for request in stuck}
    assert not vm.parse(vm.fetch(stuck[0].response), 0).ok
    assert other.read(0, PAGE) == b"2" * PAGE


@pytest.mark.kernels("stable", "backports")
def test_a_vmm_that_withholds_its_own_pages_can_be_killed(guest, hypervisor, kind):
    hypervisor.configure(endpoints.disk(kind, backends.ram(guest)))
    for missing, doing in (("header", None), ("data", None), ("data", "stop"), ("data", "close")):
        vm = hypervisor.attach(kind)
        assert vm.read(0, 512) == bytes(512)
        page = vm.allocate(PAGE)
        vm.tell("withhold", page.address, page.size)
        if missing == "data":
            vm.start_read(0, [page])
        else:
            vm.submit(vm.first_queue, [Buffer(page.address, 51)], [vm.allocate(108)])
        assert vm.ask("faulted", 60000) == [1]
        if doing:
            vm.tell(doing)
            vm.answers_within(0)
            guest.wait_for(f"grep -q vhf_vring /proc/{vm.pid}/stack")
        hypervisor.end(vm)
    guest.wait_for(f"[ $(<{endpoints.ROOT}/{kind}/{endpoints.name(kind)}/attached) = 0 ]")


@pytest.mark.slow
@pytest.mark.kernels("stable", "backports")
@pytest.mark.parametrize("scattered", [False, True], ids=["whole", "scattered"])
def test_a_killed_vmms_socket_outlasts_slow_page_faults(guest, hypervisor, scattered):
    """Together they take far longer than a drain waits for one."""
    vm, pages = hypervisor.serve("blk", backends.ram(guest)), 16
    buffer = vm.allocate(pages * PAGE)
    sectors = [Buffer(buffer.address + n * PAGE, 512) for n in range(pages)]
    vm.tell("withhold", buffer.address, buffer.size)
    vm.start_read(0, sectors if scattered else [buffer])
    assert vm.ask("faulted", 60000) == [1]
    vm.ask("trickle", pages, 600)
    guest.run(f"kill -KILL {vm.pid}")
    with pytest.raises(DriverDied):
        vm.answer()
    assert not in_flight(blkfast.dump(guest, "connections"))


@pytest.mark.kernels("stable", "backports")
@pytest.mark.parametrize("bounced", [False, True], ids=["direct", "bounced"])
def test_a_killed_vmm_waits_for_its_backend_but_not_for_its_pager(guest, hypervisor, bounced):
    vm = hypervisor.serve("blk", backends.linear(guest, backends.ram(guest)))
    page = vm.allocate(PAGE)
    vm.tell("withhold", page.address, page.size)
    vm.start_read(0, [page])
    assert vm.ask("faulted", 60000) == [1]
    (pager,) = vm.ask("trickle", 1, 3_600_000)
    try:
        guest.run("dmsetup suspend --nolockfs linear")
        vm.start_read(0, [vm.allocate(PAGE) if bounced else vm.holding(bytes(PAGE))])
        rings_once(guest, lambda rings: in_flight(rings) == 2)
        guest.run(f"kill -KILL {vm.pid}")
        assert not vm.answers_within(7)
        guest.run("dmsetup resume linear")
        guest.wait_for(f"[ ! -e /proc/{vm.pid} ]")
        assert in_flight(blkfast.dump(guest, "connections")) == 1
    finally:
        guest.run(f"kill -KILL {pager}")
    assert hypervisor.attach("blk").read(0, 512) == bytes(512)


@pytest.mark.kernels("stable", "backports")
def test_a_drain_does_not_keep_kernel_threads_from_closing_files(guest, hypervisor):
    vm = hypervisor.serve("blk", backends.ram(guest))
    page = vm.allocate(PAGE)
    vm.tell("withhold", page.address, page.size)
    vm.start_read(0, [page])
    assert vm.ask("faulted", 60000) == [1]
    vm.tell("abandon")
    assert vm.ask("collected", 60000) == [1]
    guest.wait_for("grep -qs vhf_vring /proc/[0-9]*/stack")
    assert vm.ask("collected", 60000) == [1]
    vm.tell("supply")
    vm.answers_within(0)
    assert hypervisor.attach("blk").read(0, 512) == bytes(512)


def test_task_management_passes_a_ring_that_a_stuck_lun_has_filled(guest, hypervisor):
    stuck = backends.linear(guest, backends.ram(guest))
    hypervisor.configure(endpoints.disk("scsi", stuck), endpoints.lun("null:1M", 1), limit(1))
    vm = hypervisor.attach("scsi")
    guest.run("dmsetup suspend --nolockfs linear")
    request = vm.start_write(0, [vm.holding(bytes(512))])
    assert vm.outcome(vm.start_management(QUERY_TASK_SET)) == SUCCEEDED
    vm.lun = 1
    assert vm.outcome(vm.start_management(LUN_RESET)) == 0
    guest.run("dmsetup resume linear")
    vm.succeed(request)


@pytest.mark.kernels("debug")
def test_each_allocation_from_open_to_the_first_requests_fails_once(guest, hypervisor, kind):
    """selftests/tests/integrity has the same for loading the module and for configfs."""
    hypervisor.configure(endpoints.disk(kind, "null:1M", device_block_size=512))
    vm = hypervisor.open(kind)
    vm.call("close")
    # The rings to come. A page fault that fails is another matter.
    vm.store([Buffer(0, 256 * KIB)], bytes(256 * KIB))
    scattered = [vm.holding(bytes(512)) for _ in range(9)]

    def attempt():
        try:
            vm.call("open", endpoints.NODE)
            vm.attach(size=4)
        except OSError as error:
            assert error.errno == errno.ENOMEM
            vm.ask("close")
            return False
        requests = [vm.start_read(0, scattered)]
        if kind == "scsi":
            requests.append(vm.send(cdb("B2xHx", 0x12, 36), into=scattered[:1]))
        for _ in requests:
            assert vm.take(vm.first_queue)
        statuses = {vm.parse(vm.fetch(request.response), 0).status for request in requests}
        assert statuses <= ({0, 8} if kind == "scsi" else {0})  # BUSY
        vm.call("close")
        return statuses == {0}

    assert fail_each(guest, ["vhost_fast"], attempt, lambda: None).refused
