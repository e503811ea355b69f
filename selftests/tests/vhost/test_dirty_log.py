# SPDX-License-Identifier: GPL-2.0
"""Every page that the device changes gets its bit in the dirty log, after the change."""

import errno
import itertools
import mmap
import struct

import pytest

from selftests.lib import backends
from selftests.lib.target import KIB, MIB
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.dirty_log import BYTES_PER_LOG_BYTE, DirtyLog
from selftests.lib.vhost.vmm import (
    EVENT_IDX,
    HIGH,
    HIGH_BYTES,
    LOG_ALL,
    PAGE,
    Buffer,
    Memory,
    request_number,
)

SET_LOG_BASE, SET_LOG_FD = request_number(1, 0x04, 8), request_number(1, 0x07, 4)
SET_VRING_ADDR, SET_LOG = request_number(1, 0x11, 40), request_number(1, 0xE5, 16)
# The driver's load has the disk's start. Then come data for other reads, and blocks that fail.
LOAD_BYTES, DATA, BAD, END = MIB, MIB, 3 * MIB, 4 * MIB
# A used ring of this size lies in three pages, which it shares with no other.
RING_SIZE = 1024
SUSPEND, RESUME = "dmsetup suspend --nolockfs --noudevsync disk", "dmsetup resume --noudevsync disk"


@pytest.fixture
def vm(guest, hypervisor, kind):
    device = backends.mapped(
        guest,
        "disk",
        f"0 {BAD // 512} linear {backends.ram(guest)} 0",
        f"{BAD // 512} {(END - BAD) // 512} error",
    )
    hypervisor.configure(endpoints.disk(kind, device))
    vm = hypervisor.attach(kind, queues=2, size=RING_SIZE)
    assert vm.offered & LOG_ALL
    data = vm.allocate(BAD - DATA)
    vm.fill(data, 1)
    vm.succeed(vm.start_write(DATA, [data], queue=1))
    # Nothing is left for the log to watch.
    vm.call("advise", HIGH, vm.allocated().size, mmap.MADV_DONTNEED)
    vm.recycle()
    return vm


@pytest.fixture
def log(vm):
    return DirtyLog(vm)


def pages(buffers):
    return set().union(*(buffer.pages for buffer in buffers))


def present(vm, size, offset=0):
    """A buffer that the backend can read into directly."""
    buffer = vm.allocate(size, offset)
    vm.fill(buffer, 2)
    return buffer


class Requests:
    """Requests on the second queue, which the driver's load leaves alone."""

    def __init__(self, vm):
        self.vm = vm
        self.waiting = {}
        self.changed = []  # the buffers that the device must write
        self.writable = []  # those that it may

    def _add(self, request, ok=True):
        self.waiting[request.head] = request, ok
        self.changed.append(request.response)

    def read(self, *buffers, offset=DATA, ok=True):
        self._add(self.vm.start_read(offset, buffers, queue=1), ok)
        (self.changed if ok else self.writable).extend(buffers)

    def small_reads(self):
        vm = self.vm
        self.read(present(vm, PAGE))
        self.read(present(vm, 512, PAGE - 256))
        # These are bounced: one is misaligned, and the other's pages are missing.
        self.read(present(vm, 9 * KIB, 8))
        self.read(vm.allocate(3 * PAGE))
        self.read(*(present(vm, 512, 512 * n) for n in range(8)))
        self.read(present(vm, 2 * PAGE), offset=BAD, ok=False)

    def every_kind(self):
        vm = self.vm
        self.small_reads()
        # These go in pieces, because of their length and of their number of buffers.
        self.read(present(vm, MIB + 16 * KIB))
        self.read(*present(vm, 300 * KIB).cut(itertools.repeat(KIB))[::-1])
        # Their first pieces land, directly and through a buffer, before the last one fails.
        for buffer in (present(vm, MIB + PAGE), vm.allocate(MIB + PAGE, 8)):
            self.read(buffer, offset=BAD - MIB, ok=False)
            self.changed.append(Buffer(buffer.address, MIB))
        self.read(present(vm, PAGE), offset=END, ok=False)
        self._add(vm.start_write(LOAD_BYTES - PAGE, [present(vm, PAGE)], queue=1))

    def finish(self):
        while self.waiting:
            head, written = self.vm.take(self.vm.first_queue + 1)
            request, ok = self.waiting.pop(head)
            assert self.vm.parse(self.vm.fetch(request.response), written).ok == ok

    def management_and_event(self, guest):
        vm = self.vm
        management, offered = vm.start_management(vm.LUN_RESET), vm.offer_event()
        assert vm.outcome(management) == 0
        guest.run(endpoints.lun("null:1M", 1))
        assert vm.event(offered)[0]
        self.changed += [management.response, offered.response]

    def check(self, log):
        """Stop the device, as for a migration's last pass."""
        self.vm.stop()
        differing, logged = log.differing(), log.take()
        assert not sorted(differing - logged), "these pages have changed without a bit"
        assert pages(self.changed) <= differing
        assert differing & pages(log.used_rings())
        assert logged <= pages([*self.changed, *self.writable, *log.used_rings()])


def start_load(vm):
    vm.start_load(depth=8, size=16 * KIB, span=LOAD_BYTES // 2)


def progress(log, reads=8):
    """Wait until the load has found the bits of some more reads."""
    goal = log.checked_reads() + reads
    while log.checked_reads() < goal:
        log.vm.progress(1)


def test_every_kind_of_request(guest, vm, log):
    log.switch_on()
    log.copy()
    requests = Requests(vm)
    requests.every_kind()
    requests.finish()
    if vm.kind == "scsi":
        requests.management_and_event(guest)
    requests.check(log)


def test_reads_that_were_taken_before_logging_began(guest, vm, log):
    """The second time they were taken before the VMM cleared their bits."""
    for begin in (log.switch_on, lambda: None):
        guest.run(SUSPEND)
        requests = Requests(vm)
        requests.small_reads()
        # This needs no backend, so it ends once the others have been taken.
        assert not vm.finish(vm.start_read(END, [vm.allocate(512)], queue=1)).ok
        begin()
        log.copy()
        # The reads end while the device is being stopped.
        vm.tell("stop")
        assert not vm.answers_within(0.2)
        guest.run(RESUME)
        assert vm.answer() == [0]
        requests.finish()
        requests.check(log)
        vm.start()


def test_a_device_that_starts_while_logging_is_on(vm, log):
    """Without event indices, the device asks for kicks in another part of the used ring."""
    vm.stop()
    log.switch_on()
    for without in (0, EVENT_IDX):
        for index in vm.rings:
            vm.set_up_ring(index, RING_SIZE)
        log.replace()
        log.copy()
        requests = Requests(vm)
        requests.small_reads()
        vm.start(without)
        requests.finish()
        requests.check(log)


def test_the_log_changes_under_load(vm, log):
    """Each old log is unmapped at once, so a device that went on using it would break."""
    added = Buffer(2 * HIGH, 16 * PAGE)
    start_load(vm)
    log.switch_on()
    log.copy()
    requests = Requests(vm)
    for _ in range(4):
        requests.small_reads()
        for _ in range(4):
            log.replace()
        requests.finish()
        vm.tell("droplog")
        requests.small_reads()
        for _ in range(4):
            vm.tell("droplog")
            log.replace()
            vm.tell("droplog")
        requests.finish()
        progress(log)

    # The larger log comes before the table, and the smaller one after it.
    log.replace(added.address + MIB)
    vm.tell("plug", added.address, added.size, Memory.PRIVATE)
    vm.call("table")
    into_added = Requests(vm)
    into_added.read(added)
    into_added.finish()
    assert log.take(added) == added.pages
    requests.changed += into_added.changed[:1]
    requests.small_reads()
    vm.tell("unplug", added.address)
    vm.call("table")
    log.replace()
    requests.finish()
    progress(log)

    vm.finish_load()
    requests.check(log)
    assert not any(vm.signalled_error(ring, 0) for ring in vm.rings)


@pytest.mark.kernels("debug")
def test_a_read_into_memory_that_is_removed_meanwhile(guest, vm, log):
    """The smaller log has no room for its pages, and the VMM no longer needs them."""
    added = Buffer(2 * HIGH, PAGE)
    log.switch_on()
    log.replace(added.address + MIB)
    vm.tell("plug", added.address, added.size, Memory.PRIVATE)
    vm.fill(added, 2)
    vm.call("table")
    guest.run(SUSPEND)
    request = vm.start_read(DATA, [added])
    vm.ping()
    vm.tell("unplug", added.address)
    vm.call("table")
    log.replace()
    guest.run(RESUME)
    vm.succeed(request)
    vm.ping()
    assert not vm.signalled_error(vm.first_queue, 0)


@pytest.mark.kernels("debug")
def test_a_log_that_is_switched_off_is_left_alone(guest, vm, log):
    start_load(vm)
    for unmap in (False, True, False):
        log.switch_on()
        progress(log)
        guest.run(SUSPEND)
        requests = Requests(vm)
        requests.small_reads()
        log.switch_off()
        low = Buffer(0, 4 * MIB)
        log.take(low, vm.allocated())
        if unmap:
            vm.tell("unmaplog")
        vm.ask("checked")
        guest.run(RESUME)
        requests.finish()
        vm.progress(16)
        vm.stop()
        vm.start()
        vm.progress(16)
        assert not log.take(low, vm.allocated())
    vm.finish_load()


def test_a_log_that_cannot_take_a_bit_breaks_the_device(vm, log):
    """The read must not look complete to a guest whose migration would lose it."""
    whole = (HIGH + HIGH_BYTES) // BYTES_PER_LOG_BYTE
    end = HIGH + 16 * MIB + BYTES_PER_LOG_BYTE  # the log ends within a word
    beyond = Buffer(end, 4 * MIB)

    def breaks(buffer):
        vm.call("logging", 1)
        vm.start_read(DATA, [buffer])
        assert vm.signalled_error(vm.first_queue)
        vm.stop()
        assert not vm.take(vm.first_queue, 0)
        log.switch_off()
        vm.reset()
        vm.ping()

    breaks(present(vm, PAGE))  # there is none

    # The memory after its end is mapped, so nothing but the size keeps the device out.
    vm.call("log", whole, end // BYTES_PER_LOG_BYTE)
    vm.call("logging", 1)
    last = Buffer(end - PAGE, PAGE)
    vm.succeed(vm.start_read(DATA, [last]))
    assert log.take(last) == last.pages
    breaks(Buffer(last.address, 2 * PAGE))
    assert not log.take(beyond)

    # Without a size, the mapping's end stops it.
    vm.call("log", HIGH // BYTES_PER_LOG_BYTE + PAGE, 0)
    breaks(Buffer(HIGH + PAGE * BYTES_PER_LOG_BYTE, PAGE))


def test_calls_that_are_refused_change_nothing(hypervisor, vm, log):
    def refusal(vmm, request, form, *fields):
        with pytest.raises(OSError) as failure:
            vmm.ioctl(request, struct.pack(form, *fields))
        return failure.value.errno

    log.switch_on()
    log.copy()
    assert refusal(vm, SET_LOG_BASE, "<Q", PAGE + 4) == errno.EINVAL
    assert refusal(vm, SET_LOG, "<QQ", PAGE + 4, PAGE) == errno.EINVAL
    assert refusal(vm, SET_LOG, "<QQ", PAGE, 2**64 - 8) == errno.EFAULT
    moved = vm.first_queue + 1, 1, PAGE, PAGE, PAGE, 0
    assert refusal(vm, SET_VRING_ADDR, "<IIQQQQ", *moved) == errno.EBUSY
    ownerless = hypervisor.open(vm.kind)
    assert refusal(ownerless, SET_LOG_BASE, "<Q", PAGE) == errno.EPERM
    assert refusal(ownerless, SET_LOG, "<QQ", PAGE, PAGE) == errno.EPERM
    vm.ioctl(SET_LOG_FD, struct.pack("<i", -1))
    requests = Requests(vm)
    requests.small_reads()
    requests.finish()
    requests.check(log)
