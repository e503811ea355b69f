# SPDX-License-Identifier: GPL-2.0
"""Devices start, pause, reset and die, and guest memory changes, with requests in flight."""

import errno
import mmap

import pytest

from selftests.lib import backends
from selftests.lib.target import KIB, MIB, write
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.vmm import (
    EVENT_IDX,
    INDIRECT_DESC,
    PAGE,
    Buffer,
    DriverDied,
    Memory,
    pattern,
)

MADV_PAGEOUT = 21
DELAY_MS = 10000
ABORTED = (0x0B, 0, 0)
JOB_AT_BACKEND = "grep -qs vhf_job_io /proc/[0-9]*/stack"


def test_firmware_starts_some_small_queues_at_every_boot(guest, hypervisor, kind, rng):
    hypervisor.configure(endpoints.disk(kind, backends.ram(guest)))
    vm = hypervisor.open(kind)
    vm.realize(queues=8)
    last = bytes(512)
    for boot in range(20):
        firmware = boot % 2 == 0
        queues = rng.sample(range(8), 1 + boot % 3) if firmware else range(8)
        for queue in range(8):
            size = 16 if firmware else 256
            vm.set_up_ring(vm.first_queue + queue, size * (queue in queues))
        vm.start(without=(INDIRECT_DESC | EVENT_IDX) * firmware)
        for queue in queues if firmware else (boot % 8,):
            assert vm.read(0, 512, queue) == last
            vm.write(0, last := rng.randbytes(512), queue)
        vm.stop()


@pytest.mark.kernels("debug")
def test_pausing_under_load_loses_nothing(guest, hypervisor, kind):
    hypervisor.configure(endpoints.disk(kind, backends.null_blk(guest)))
    vm = hypervisor.attach(kind, queues=2)
    vm.start_load(queues=2, size=8 * KIB)
    for _ in range(10):
        vm.progress(32)
        vm.stop()
        vm.start()
    vm.finish_load()


@pytest.mark.parametrize("memory", [Memory.PRIVATE, Memory.SHARED], ids=["private", "shared"])
@pytest.mark.kernels("debug")
def test_memory_comes_and_goes_under_load(guest, hypervisor, memory, rng):
    for index, kind in enumerate(endpoints.TYPES):
        hypervisor.configure(endpoints.disk(kind, backends.ram(guest, index)))
        vm = hypervisor.attach(kind, memory=memory, queues=2)
        vm.start_load(balloon=True)
        module = Buffer(1 << 36, 16 * PAGE)
        for _ in range(6):
            # At the same guest address each time, but never at the same address of the VMM.
            vm.tell("plug", module.address, module.size, memory)
            vm.call("table")
            data = rng.randbytes(module.size)
            vm.write(backends.SIZE - module.size, data, queue=1)
            vm.succeed(vm.start_read(backends.SIZE - module.size, [module], queue=1))
            assert vm.fetch(module) == data
            vm.tell("unplug", module.address)
            vm.call("table")
            vm.progress(16)
        vm.finish_load()


def test_reads_survive_the_eviction_of_guest_pages(guest, hypervisor, kind, rng):
    """The pages are a file's, so a read that does not dirty them is lost."""
    hypervisor.configure(endpoints.disk(kind, backends.ram(guest)))
    vm = hypervisor.attach(kind, memory=Memory.FILE)
    data, buffer = rng.randbytes(64 * KIB), vm.allocate(64 * KIB)
    vm.write(0, data)
    vm.store([buffer], bytes(buffer.size))

    def evict():
        vm.call("advise", 0, PAGE * 16, mmap.MADV_DONTNEED)  # the rings
        vm.call("advise", buffer.address, buffer.size, mmap.MADV_DONTNEED)
        guest.run("sync -f /var/tmp")
        vm.call("advise", buffer.address, buffer.size, MADV_PAGEOUT)

    evict()
    vm.succeed(vm.start_read(0, [buffer]))
    evict()
    vm.succeed(vm.start_write(len(data), [buffer]))
    assert vm.read(len(data), len(data)) == data


@pytest.mark.kernels("debug")
def test_a_slow_backend_is_drained_by_reset_pause_and_kill(guest, hypervisor):
    device = backends.ram(guest)
    guest.run(f"printf %4096s | dd of={device} oflag=direct bs=4K iflag=fullblock")
    slow = backends.mapped(guest, "slow", f"0 2048 delay {device} 0 {DELAY_MS}")
    neighbour = hypervisor.serve("scsi", backends.ram(guest, 1), 9)
    fates = [(kind, fate) for kind in endpoints.TYPES for fate in ("reset", "pause", "kill")]
    vms = [hypervisor.serve(kind, slow, index) for index, (kind, _) in enumerate(fates)]
    buffers = [vm.allocate(PAGE) for vm in vms]
    requests = []
    for vm, buffer, (_, fate) in zip(vms, buffers, fates, strict=True):
        requests.append(vm.start_read(0, [buffer]))
        vm.ping()
        if fate == "kill":
            guest.run(f"kill -KILL {vm.pid}")
        else:
            vm.tell("stop")
            vm.answers_within(0)

    neighbour.start_load(size=4 * KIB)
    neighbour.progress()
    neighbour.finish_load()

    for index, (kind, fate) in enumerate(fates):
        vm, buffer, request = vms[index], buffers[index], requests[index]
        if fate == "kill":
            hypervisor.end(vm)
            assert hypervisor.attach(kind, index).capacity() == 2048 * 512
            continue
        assert vm.answer() == [0]
        assert vm.ask("base", request.ring) == [2]
        assert vm.fetch(buffer) == b" " * PAGE
        if fate == "pause":
            vm.start()
            vm.succeed(request)
        else:
            vm.reset()
        vm.fill(buffer, 7)
    assert guest.run("dmsetup status slow").split()[3] == "0", "a read is still delayed"
    for vm, buffer, (_, fate) in zip(vms, buffers, fates, strict=True):
        if fate != "kill":
            assert not vm.take(vm.first_queue, 0.1)
            assert vm.matches(buffer, 7)


def test_a_frozen_backend_delays_nobody_else(guest, hypervisor, kind):
    hypervisor.configure("echo 0 >/sys/kernel/config/blkfast/cpus")
    frozen = hypervisor.serve(kind, backends.linear(guest, backends.ram(guest)))
    frozen.start_load()
    frozen.progress()
    guest.run("dmsetup suspend --nolockfs linear")
    frozen.tell("stop")
    frozen.answers_within(0)

    # Neither configuration nor I/O on the same poller waits for that drain.
    other = hypervisor.serve(kind, backends.ram(guest, 1), 1)
    other.start_load()
    other.progress()
    other.finish_load()
    other.reset()
    guest.run("dmsetup resume linear")
    assert frozen.answer() == [0]
    frozen.start()
    frozen.progress()
    frozen.finish_load()


def test_a_ring_that_dropped_a_reply_is_not_resumed(guest, hypervisor):
    """Its used index would name a request that has already run."""
    vm = hypervisor.serve("blk", backends.linear(guest, backends.ram(guest)))
    module = Buffer(1 << 36, PAGE)
    vm.tell("plug", module.address, module.size, Memory.PRIVATE)
    vm.call("table")
    guest.run("dmsetup suspend --nolockfs linear")
    header, data = vm.holding(vm.header(vm.OUT)), vm.holding(b"w" * 512)
    vm.submit(0, [header, data], [Buffer(module.address, 1)])
    vm.ping()
    vm.tell("unplug", module.address)
    vm.call("table")
    guest.run("dmsetup resume linear")
    assert vm.signalled_error(0)
    vm.stop()
    assert not vm.take(0, 0)
    with pytest.raises(OSError) as refusal:
        vm.start()
    assert refusal.value.errno == errno.EIO
    vm.reset()
    assert vm.read(0, 512) == b"w" * 512


@pytest.mark.kernels("debug")
def test_disabling_is_interruptible_and_cuts_a_job_short(guest, hypervisor, kind):
    """A misaligned write is copied, a piece at a time. Only the first is at the backend."""
    device, folder = backends.ram(guest), endpoints.folder(kind)
    vm = hypervisor.serve(kind, backends.linear(guest, device))
    source = vm.allocate(2 * MIB, 1)
    vm.fill(source, 1)
    guest.run("dmsetup suspend --nolockfs linear")
    request = vm.start_write(0, [source])
    vm.ping()
    guest.wait_for(JOB_AT_BACKEND)
    disabling = guest.start(f"exec tee {folder}/enable <<<0")
    guest.wait_for(f"[ $(<{folder}/enable) = 0 ]")
    assert disabling.running()
    disabling.kill()
    assert disabling.wait().status
    guest.run(f"dmsetup resume linear\n{write(folder, enable=0)}")
    reply = vm.finish(request)
    assert not reply.ok and reply.code == (ABORTED if kind == "scsi" else None)
    assert backends.holds(guest, device, pattern(MIB, 1) + bytes(MIB))


@pytest.mark.kernels("debug")
def test_removing_a_disk_under_load_and_unloading(guest, hypervisor, kind):
    device = backends.null_blk(guest)
    for index, removal in enumerate((write(".", enable=0), 'cd ..; rmdir "$OLDPWD"')):
        vm = hypervisor.serve(kind, device, index)
        vm.start_load()
        vm.progress()
        assert "in use" in guest.attempt("rmmod vhost_fast").output
        guest.run(f"cd {endpoints.folder(kind, index)}\n{removal}")
        with pytest.raises(DriverDied, match="I/O at"):
            vm.progress(10**9)
    hypervisor.end(*hypervisor.vms)
    guest.run(f"""
        shopt -s nullglob
        rmdir {endpoints.ROOT}/{{scsi/*/luns,scsi,blk}}/*/
        rmmod vhost_fast
        [ ! -e {endpoints.NODE} ]
    """)
    assert hypervisor.serve(kind, device).capacity() == backends.SIZE
