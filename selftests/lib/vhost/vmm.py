# SPDX-License-Identifier: GPL-2.0
"""Steer the driver in a guest: one VM's memory, ioctls and rings. See the driver's script.c."""

import enum
import itertools
import os
import select
import socket
import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from selftests.lab.host import LabError
from selftests.lab.vm import Guest
from selftests.lib.target import KIB, MIB

PORT = 7000
TIMEOUT_SECONDS = 120
PAGE = 4096
# The driver keeps rings and its load in the low region. Tests' buffers are in the high one.
LOW_BYTES = 64 * MIB
HIGH, HIGH_BYTES = 1 << 32, 256 * MIB

LOG_ALL, INDIRECT_DESC, EVENT_IDX, VERSION_1 = 1 << 26, 1 << 28, 1 << 29, 1 << 32
NEXT, WRITE, INDIRECT = 1, 2, 4


def request_number(direction: int, number: int, size: int) -> int:
    """Of a vhost ioctl. The direction is 1 for in and 2 for out."""
    return direction << 30 | size << 16 | 0xAF << 8 | number


class Memory(enum.IntEnum):
    PRIVATE = 0
    SHARED = 1
    HUGE = 2
    FILE = 3


@dataclass(frozen=True)
class Buffer:
    address: int
    size: int

    @property
    def pages(self) -> set[int]:
        return set(range(self.address // PAGE, (self.address + self.size - 1) // PAGE + 1))

    def cut(self, sizes: Iterable[int]) -> list["Buffer"]:
        """Pieces of these sizes from the start, and the rest if there is any."""
        ends = sorted({*itertools.takewhile(self.size.__gt__, itertools.accumulate(sizes))})
        edges = itertools.pairwise([0, *ends, self.size])
        return [Buffer(self.address + start, end - start) for start, end in edges]


@dataclass
class Ring:
    size: int
    descriptors: int
    available: int
    used: int
    next_free: int = 0


def descriptor(buffer: Buffer, flags: int = 0, following: int = 0) -> bytes:
    return struct.pack("<QIHH", buffer.address, buffer.size, flags, following)


def pattern(size: int, seed: int) -> bytes:
    """What Vmm.fill() writes."""
    words = ((at + (seed << 32) + 1) * 0x9E3779B97F4A7C15 % 2**64 for at in range(0, size, 8))
    return struct.pack(f"<{size // 8}Q", *words)


class DriverDied(LabError):
    pass


class Vmm:
    """A process that has opened the device. A refused ioctl raises OSError."""

    def __init__(self, guest: Guest, node: str, memory: Memory = Memory.PRIVATE) -> None:
        self.guest, self._node = guest, node
        self._socket = guest.dial(PORT)
        self._socket.settimeout(TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._output = bytearray()
        self._next_free = HIGH
        self.rings: dict[int, Ring] = {}
        self.features = 0
        self.tell("plug", 0, LOW_BYTES, memory)
        self.tell("plug", HIGH, HIGH_BYTES, memory)
        self.open()

    def open(self) -> None:
        (self.pid,) = self.call("open", self._node)

    def close(self) -> None:
        """Give up the device, as a VM that ends does. After open() the process is a new VM."""
        self.call("close")
        self.rings.clear()

    def disconnect(self) -> None:
        self._input.close()
        self._socket.close()

    def tell(self, *words: object, data: bytes = b"") -> None:
        """Queue a command. It goes out when an answer is next awaited."""
        self._output += " ".join(map(str, words)).encode() + b"\n" + data

    def _flush(self) -> None:
        self._socket.sendall(self._output)
        self._output.clear()

    def answer(self) -> list[int]:
        self._flush()
        line = self._input.readline().decode()
        if not line.startswith("="):
            raise DriverDied(line or "the driver has ended")
        return list(map(int, line.split()[1:]))

    def answers_within(self, seconds: float) -> bool:
        self._flush()
        return bool(select.select([self._socket], [], [], seconds)[0])

    def ask(self, *words: object, data: bytes = b"") -> list[int]:
        self.tell(*words, data=data)
        return self.answer()

    def call(self, *words: object) -> list[int]:
        """For a command whose answer starts with an errno."""
        error, *rest = self.ask(*words)
        if error:
            raise OSError(error, f"{words[0]}: {os.strerror(error)}")
        return rest

    def ioctl(self, request: int, argument: bytes = b"") -> bytes:
        (error,) = self.ask("ioctl", request, len(argument), data=argument)
        result = self._input.read(len(argument))
        if error:
            raise OSError(error, os.strerror(error))
        return result

    def allocate(self, size: int, offset: int = 0) -> Buffer:
        """Untouched memory, at an offset into a page, that borders on no other buffer."""
        address = self._next_free + offset
        self._next_free += (offset + size) // PAGE * PAGE + 2 * PAGE
        return Buffer(address, size)

    def allocated(self) -> Buffer:
        """What holds all that allocate() has given out."""
        return Buffer(HIGH, self._next_free - HIGH)

    def recycle(self) -> None:
        """Let allocate() use all memory again, as it was left. No request may be in flight."""
        self._next_free = HIGH

    def store(self, buffers: Sequence[Buffer], data: bytes) -> None:
        starts = itertools.accumulate((buffer.size for buffer in buffers), initial=0)
        for buffer, at in zip(buffers, starts, strict=False):
            self.tell("poke", buffer.address, buffer.size, data=data[at : at + buffer.size])

    def holding(self, data: bytes, offset: int = 0) -> Buffer:
        buffer = self.allocate(len(data), offset)
        self.store([buffer], data)
        return buffer

    def fetch(self, *buffers: Buffer) -> bytes:
        for buffer in buffers:
            self.tell("peek", buffer.address, buffer.size)
        return b"".join(self._input.read(*self.answer()) for _ in buffers)

    def fill(self, buffer: Buffer, seed: int) -> None:
        self.tell("fill", buffer.address, buffer.size, seed)

    def matches(self, buffer: Buffer, seed: int) -> bool:
        return self.ask("match", buffer.address, buffer.size, seed) == [buffer.size]

    def set_up_ring(self, index: int, size: int) -> None:
        self.rings[index] = Ring(size, *self.ask("ring", index, size))

    def put_descriptor(self, ring: int, index: int, entry: bytes) -> None:
        self.store([Buffer(self.rings[ring].descriptors + 16 * index, 16)], entry)

    def offer(self, ring: int, head: int) -> None:
        self.tell("add", ring, head)
        self.tell("publish", ring)
        self._flush()

    def submit(self, ring: int, out: Sequence[Buffer], into: Sequence[Buffer]) -> int:
        """Offer a chain, indirectly if that was agreed, and return its head."""
        state = self.rings[ring]
        parts = [(buffer, 0) for buffer in out] + [(buffer, WRITE) for buffer in into]
        links = [NEXT] * (len(parts) - 1) + [0]
        if self.features & INDIRECT_DESC:
            table = b"".join(
                descriptor(buffer, flags | links[at], (at + 1) % len(parts))
                for at, (buffer, flags) in enumerate(parts)
            )
            parts, links = [(self.holding(table), INDIRECT)], [0]
        head = state.next_free
        for (buffer, flags), link in zip(parts, links, strict=True):
            index, state.next_free = state.next_free, (state.next_free + 1) % state.size
            self.put_descriptor(ring, index, descriptor(buffer, flags | link, state.next_free))
        self.offer(ring, head)
        return head

    def take(self, ring: int, seconds: float = TIMEOUT_SECONDS / 2) -> tuple[int, int] | None:
        """The head and length of the next completion."""
        found, head, length = self.ask("take", ring, int(seconds * 1000))
        return (head, length) if found else None

    def signalled_error(self, ring: int, seconds: float = TIMEOUT_SECONDS / 2) -> bool:
        return self.ask("error", ring, int(seconds * 1000)) == [1]

    def start_load(
        self,
        queues: int = 1,
        depth: int = 8,
        size: int = 32 * KIB,
        block: int = 512,
        span: int = 4 * MIB,
        balloon: bool = False,
    ) -> None:
        """Write the first span of the disk and read it back, until finish_load()."""
        self.tell("load", 3 if balloon else 2, queues, depth, size, block, span)
        self._flush()

    def completed(self) -> int:
        return self.ask("count")[0]

    def progress(self, count: int = 64, pause: float = 0.05) -> None:
        """Wait until the load has completed some more requests."""
        goal, deadline = self.completed() + count, time.monotonic() + TIMEOUT_SECONDS
        while self.completed() < goal:
            if time.monotonic() > deadline:
                raise LabError("the load has stalled")
            time.sleep(pause)

    def finish_load(self) -> int:
        """Every request must come back, once. Return how many there were."""
        return self.ask("finish")[0]
