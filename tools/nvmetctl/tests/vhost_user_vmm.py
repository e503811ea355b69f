# SPDX-License-Identifier: GPL-2.0
"""A VMM and its guest's driver, sending what QEMU does. It shares no code with ours."""

import copy
import mmap
import os
import select
import socket
import struct

GET_FEATURES, SET_FEATURES, SET_OWNER, SET_MEM_TABLE, LOG_BASE, LOG_FD = 1, 2, 3, 5, 6, 7
NUM, ADDR, BASE, GET_BASE, KICK, CALL, ERR = range(8, 15)
GET_PROTOCOL, SET_PROTOCOL, GET_QUEUE_NUM, ENABLE = range(15, 19)
BACKCHANNEL, GET_CONFIG, SET_CONFIG, GET_SLOTS, ADD_REGION, REMOVE_REGION = 21, 24, 25, 36, 37, 38
BLK_SIZE, FLUSH, MQ, LOG_ALL = 1 << 6, 1 << 9, 1 << 12, 1 << 26
PROTOCOL, VERSION_1, ACCESS_PLATFORM = 1 << 30, 1 << 32, 1 << 33
FEATURES = VERSION_1 | PROTOCOL | MQ | FLUSH | BLK_SIZE
SCSI_FEATURES = VERSION_1 | PROTOCOL | 1 << 1 | 1 << 2  # with hot-plug and change events
READ, WRITE = 0, 1

MIB = 1 << 20
PAGE = 4096
MEMORY_BYTES = 16 * MIB
LOG_BYTES = MEMORY_BYTES // PAGE // 8
VMM_BASE = 0x7F00_0000_0000
RING_SIZE = 64
SLOTS = RING_SIZE // 4
TIMEOUT_SECONDS = 120


def u64(value):
    return struct.pack("=Q", value)


def state(ring, value):
    return struct.pack("=II", ring, value)


def region(guest, size, offset=None):
    return struct.pack("=QQQQ", guest, size, VMM_BASE + guest, guest if offset is None else offset)


def config_range(offset, size):
    return struct.pack("=III", offset, size, 0) + bytes(size)


class Log:
    """A dirty log, which is the whole of its file unless it has an offset."""

    def __init__(self, size=LOG_BYTES, offset=0):
        self.area, self.offset = struct.pack("=QQ", size, offset), offset
        self.file = os.memfd_create("log")
        os.ftruncate(self.file, offset + size)

    def pages(self):
        bits = int.from_bytes(os.pread(self.file, MIB, self.offset), "little")
        return {page for page in range(bits.bit_length()) if bits >> page & 1}

    def close(self):
        os.close(self.file)


class Ring:
    """Its parts, and each slot's header and status, lie in 64 KiB of the first MiB."""

    def __init__(self, memory, index):
        self.memory, self.index = memory, index
        self.descriptors = index % 16 << 16
        self.available, self.used, self.headers = (self.descriptors + (n << 12) for n in (1, 2, 3))
        self.kick, self.call = os.eventfd(0), os.eventfd(0, os.EFD_NONBLOCK)
        self.submitted = self.reaped = 0
        # Unlike struct's, these accesses are single loads and stores.
        self.words = memoryview(memory).cast("H")

    def address(self, logged=False):
        parts = (VMM_BASE + each for each in (self.descriptors, self.used, self.available))
        return struct.pack("=IIQQQQ", self.index, logged, *parts, self.used)

    def used_index(self):
        return self.words[self.used // 2 + 1]

    def offer(self, slot, *buffers):
        """Each buffer is an address, a length and whether the device writes it."""
        head = slot * 3
        for number, (address, size, writable) in enumerate(buffers, head):
            flags = (number < head + len(buffers) - 1) | 2 * writable
            place = self.descriptors + 16 * number
            struct.pack_into("<QIHH", self.memory, place, address, size, flags, number + 1)
        self.words[self.available // 2 + 2 + self.submitted % RING_SIZE] = head
        self.submitted += 1
        self.words[self.available // 2 + 1] = self.submitted & 0xFFFF
        os.eventfd_write(self.kick, 1)

    def header(self, slot):
        return self.headers + slot * 256

    def submit(self, slot, kind, sector, data, size=4096):
        header = self.header(slot)
        struct.pack_into("<IIQB", self.memory, header, kind, 0, sector, 0xFF)
        self.offer(slot, (header, 16, False), (data, size, kind == READ), (header + 16, 1, True))

    def succeeded(self, slot):
        return self.memory[self.header(slot) + 16] == 0

    def reap(self):
        """The slots that have finished. Each must have succeeded."""
        slots = []
        while self.reaped & 0xFFFF != self.used_index():
            slots.append(self.words[self.used // 2 + 2 + 4 * (self.reaped % RING_SIZE)] // 3)
            assert self.succeeded(slots[-1])
            self.reaped += 1
            # With EVENT_IDX, this asks for an interrupt at the next completion.
            self.words[self.available // 2 + 2 + RING_SIZE] = self.reaped & 0xFFFF
        return slots

    def wait(self):
        """Like a guest, it looks only after an interrupt."""
        while True:
            assert select.select([self.call], [], [], TIMEOUT_SECONDS)[0], "no interrupt"
            os.eventfd_read(self.call)
            if slots := self.reap():
                return slots


class ScsiRing(Ring):
    """Its requests go to LUN 0, which has blocks of 512 bytes."""

    def submit(self, slot, kind, sector, data, size=4096):
        header, opcode = self.header(slot), 0x28 if kind == READ else 0x2A
        request = struct.pack(">BB6xQ3xBxIxH23x", 1, 1, slot, opcode, sector, size // 512)
        self.memory[header : header + 64 + 12] = request.ljust(64 + 12, b"\xff")
        buffers = [(header, len(request), False), (header + 64, 108, True)]
        buffers.insert(2 if kind == READ else 1, (data, size, kind == READ))
        self.offer(slot, *buffers)

    def succeeded(self, slot):
        """Its status and its response are zero."""
        return self.words[(self.header(slot) + 64 + 10) // 2] == 0


class Vmm:
    def __init__(self, path, rings=(0,), memfd_flags=0, kind="blk"):
        self.path, self.file = str(path), os.memfd_create("guest", os.MFD_CLOEXEC | memfd_flags)
        os.ftruncate(self.file, MEMORY_BYTES)
        self.memory = mmap.mmap(self.file, 0)
        self.features, ring = (FEATURES, Ring) if kind == "blk" else (SCSI_FEATURES, ScsiRing)
        self.rings = [ring(self.memory, index) for index in rings]
        self.request_rings = [ring for ring in self.rings if kind == "blk" or ring.index >= 2]
        self.socket = self.backchannel = None

    def close(self):
        for each in filter(None, (self.socket, self.backchannel)):
            each.close()

    def twin(self):
        """Another VMM with the same guest, as a migration's destination is."""
        twin = copy.copy(self)
        twin.socket = twin.backchannel = None
        return twin

    def dial(self):
        self.close()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT_SECONDS)
        self.socket.connect(self.path)

    def send(self, request, payload=b"", descriptors=(), flags=1):
        data = struct.pack("=III", request, flags, len(payload)) + payload
        socket.send_fds(self.socket, [data], descriptors)

    def ask(self, request, payload=b"", descriptors=()):
        self.send(request, payload, descriptors, flags=1 | 8)
        if not (header := self.socket.recv(12)):
            raise ConnectionResetError
        answered, flags, size = struct.unpack("=III", header)
        assert (answered, flags) == (request, 1 | 4)
        return self.socket.recv(size) if size else b""

    def number(self, request, payload=b"", descriptors=()):
        return struct.unpack("=Q", self.ask(request, payload, descriptors))[0]

    def tell(self, request, payload=b"", descriptors=()):
        assert self.number(request, payload, descriptors) == 0

    def ended(self, seconds=TIMEOUT_SECONDS):
        try:
            return bool(select.select([self.socket], [], [], seconds)[0]) and not self.socket.recv(
                1
            )
        except ConnectionResetError:
            return True

    def connect(self):
        self.dial()
        self.offered = self.number(GET_FEATURES)
        self.send(SET_PROTOCOL, u64(self.number(GET_PROTOCOL)))
        self.backchannel, theirs = socket.socketpair()
        with theirs:
            self.tell(BACKCHANNEL, descriptors=[theirs.fileno()])
        self.send(SET_OWNER)

    def capacity(self):
        return struct.unpack_from("<Q", self.ask(GET_CONFIG, config_range(0, 57)), 12)[0]

    def told_of_change(self, seconds=TIMEOUT_SECONDS):
        if not select.select([self.backchannel], [], [], seconds)[0]:
            return False
        return self.backchannel.recv(12) == struct.pack("=III", 2, 1, 0)

    def add(self, guest, size, offset=None):
        self.tell(ADD_REGION, u64(0) + region(guest, size, offset), [self.file])

    def remove(self, guest, size):
        self.tell(REMOVE_REGION, u64(0) + region(guest, size, 0))

    def set_up_ring(self, ring, base=0, logged=False):
        self.send(NUM, state(ring.index, RING_SIZE))
        self.send(BASE, state(ring.index, base))
        self.send(ADDR, ring.address(logged))
        self.send(KICK, u64(ring.index), [ring.kick])

    def start_ring(self, ring, base=0):
        self.send(CALL, u64(ring.index), [ring.call])
        self.set_up_ring(ring, base)
        self.tell(ENABLE, state(ring.index, 1))

    def stop_ring(self, ring):
        self.tell(ENABLE, state(ring.index, 0))
        index, base = struct.unpack("=II", self.ask(GET_BASE, state(ring.index, 0)))
        assert index == ring.index
        return base

    def start(self, base=0, log=None):
        self.add(0, 8 * MIB)
        for ring in self.rings:
            self.send(CALL, u64(ring.index), [ring.call])
        self.resume(base, log)

    def resume(self, base=0, log=None):
        """The memory table and the interrupts' eventfds are not sent again."""
        self.send(SET_FEATURES, u64(self.features | LOG_ALL * bool(log)))
        for ring in self.rings:
            self.set_up_ring(ring, base, logged=bool(log))
        if log:
            self.set_log(log)
        for ring in self.rings:
            self.tell(ENABLE, state(ring.index, 1))

    def reconnect_up_to(self, last):
        """Do as QEMU does for a new server, but stop before the rings after `last` are enabled."""
        self.connect()
        self.add(0, 8 * MIB)
        self.send(SET_FEATURES, u64(self.features))
        for ring in self.rings:
            self.set_up_ring(ring, ring.used_index())
        for ring in self.rings[: self.rings.index(last) + 1]:
            self.tell(ENABLE, state(ring.index, 1))

    def pause(self):
        for ring in self.rings:
            self.tell(ENABLE, state(ring.index, 0))
        for ring in self.rings:
            self.ask(GET_BASE, state(ring.index, 0))

    def set_log(self, log):
        """It is answered although it does not ask for that."""
        self.send(LOG_BASE, log.area, [log.file])
        assert self.socket.recv(100) == struct.pack("=III", LOG_BASE, 1 | 4, 16) + log.area

    def switch_logging(self, log):
        """Off if there is no log."""
        if log:
            self.set_log(log)
        self.tell(SET_FEATURES, u64(self.features | LOG_ALL * bool(log)))
        for ring in self.rings:
            self.tell(ADDR, ring.address(logged=bool(log)))
