# SPDX-License-Identifier: GPL-2.0
"""vhost-user messages, with real mappings and a made-up kernel.

Nothing but a ProtocolError may come of any message. The kernel is given only memory that is
mapped, and keeps none that has been unmapped; its regions never overlap, and a ring runs only
inside them, attached, and with a log if logging is on. In the end no mapping and no
descriptor is left.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import atheris  # type: ignore[import-untyped]

REPLAY = sys.argv[1:2] == ["--replay"]  # without atheris, under coverage.py

with contextlib.nullcontext() if REPLAY else atheris.instrument_imports(include=["nvmetctl"]):
    from nvmetctl.vhost_user import Endpoint, memory, message, session
    from nvmetctl.vhost_user.attachment import Attachment
    from nvmetctl.vhost_user.device import Device, Layout
    from nvmetctl.vhost_user.message import ProtocolError, Request

PAGE = 4096
FILE_BYTES = 16 * PAGE
FEATURES = 1 << 32 | 1 << 29 | session.F_LOG_ALL
VMM = 0x7F00_0000_0000
FIRST_REGION = struct.pack("=QQQQ", 0, 4 * PAGE, VMM, 0)
# The changes of memory are where the states are.
REQUESTS = (*Request, *(Request.ADD_MEM_REG, Request.REM_MEM_REG) * 4)

GUEST_MEMORY = os.memfd_create("guest")
os.ftruncate(GUEST_MEMORY, FILE_BYTES)
EVENTFD = os.eventfd(0)
SOCKETS = socket.socketpair()
DESCRIPTORS = (GUEST_MEMORY, EVENTFD, SOCKETS[0].fileno())


class Input:
    """When it has run out, values are zero."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(reversed(data))

    def byte(self) -> int:
        return self.data.pop() if self.data else 0

    def number(self, bits: int, unit: int = 1, base: int = 0) -> int:
        """Mostly a few units above the base, else near a power of two."""
        first = self.byte()
        value = base + first % 8 * unit if first < 224 else (1 << self.byte() % 65) + first % 4 - 2
        return value % (1 << bits)


class Library:
    """The C library, with a record of what is mapped."""

    def __init__(self) -> None:
        self._real = memory._libc
        self.madvise = self._real.madvise
        self.mapped: dict[int, int] = {}
        self.kernel = Kernel()

    def mmap(self, *arguments: int) -> int:
        address: int = self._real.mmap(*arguments)
        if address != -1:
            assert arguments[5] + arguments[1] <= FILE_BYTES
            self.mapped[address] = arguments[1]
        return address

    def munmap(self, address: int, size: int) -> None:
        assert self.mapped.pop(address) == size
        self._real.munmap(address, size)
        self.kernel.check()


def _inside(address: int, size: int, ranges: Sequence[tuple[int, int]]) -> bool:
    return any(start <= address and address + size <= start + n for start, n in ranges)


class Kernel:
    def __init__(self) -> None:
        self.spans: list[memory.Span] = []
        self.rings: dict[int, Layout] = {}
        self.log: memory.Log | None = None
        self.logging = self.attached = False

    def check(self) -> None:
        table = [(span.local, span.size) for span in self.spans]
        assert all(_inside(*span, list(LIBRARY.mapped.items())) for span in table)
        assert not self.log or _inside(self.log.local, self.log.size, list(LIBRARY.mapped.items()))
        assert self.log or not (self.logging and self.rings)
        for ring in self.rings.values():
            assert _inside(ring.descriptors, 16 * ring.size, table)
            assert _inside(ring.available, 6 + 2 * ring.size, table)
            assert _inside(ring.used, 6 + 8 * ring.size, table)

    def reopen(self) -> Device:
        return cast(Device, self)

    def attach(self, _config_call: int) -> None:
        self.attached = True

    def close(self) -> None:
        self.spans, self.rings, self.log = [], {}, None
        self.logging = self.attached = False

    def features(self) -> int:
        return FEATURES

    def set_features(self, features: int) -> None:
        assert not features & ~FEATURES
        if self.logging and not features & session.F_LOG_ALL:
            self.log = None
        self.logging = bool(features & session.F_LOG_ALL)
        self.check()

    def set_log(self, log: memory.Log) -> None:
        assert log.local % 8 == 0
        self.log = log
        self.check()

    def config(self) -> bytes:
        return bytes(256)

    def set_memory(self, spans: Sequence[memory.Span]) -> None:
        end = 0
        self.spans = sorted(spans)
        for span in self.spans:
            assert span.size > 0 and end <= span.guest and span.guest + span.size < 1 << 64
            end = span.guest + span.size
        self.check()

    def set_eventfd(self, _request: int, ring: int, descriptor: int) -> None:
        assert 0 <= ring < message.MAX_RINGS
        if descriptor not in (-1, EVENTFD):
            raise OSError(22, "Invalid argument")

    def set_addresses(self, ring: int, layout: Layout, _log_address: int | None) -> None:
        assert self.rings[ring] == layout

    def set_base(self, ring: int, base: int) -> None:
        assert ring not in self.rings and 0 <= base <= 0xFFFF

    def start(self, ring: int, layout: Layout, _log_address: int | None) -> None:
        assert self.attached and ring not in self.rings and layout.size.bit_count() == 1
        self.rings[ring] = layout
        self.check()

    def stop(self, ring: int) -> int:
        return self.rings.pop(ring).size


LIBRARY = Library()
vars(memory)["_libc"] = LIBRARY


def _region(data: Input) -> bytes:
    if data.byte() & 1:
        return FIRST_REGION
    guest, size = data.number(64, PAGE), data.number(64, PAGE, PAGE)
    vmm = data.number(64, PAGE, VMM + guest)
    return struct.pack("=QQQQ", guest, size, vmm, data.number(64, PAGE // 2))


def _body(request: Request, data: Input) -> tuple[bytes, list[int]]:
    """What a VMM would send with this request."""
    name = request.name
    if name == "SET_MEM_TABLE":
        count = data.byte() % 4
        regions = b"".join(_region(data) for _ in range(count))
        return struct.pack("=Q", count) + regions, [GUEST_MEMORY] * count
    if name.endswith("MEM_REG"):
        return bytes(8) + _region(data), [GUEST_MEMORY]
    if name == "SET_VRING_ADDR":
        addresses = [data.number(64, PAGE - 2, VMM) for _ in range(3)]
        return struct.pack("=IIQQQ8x", data.number(32), data.byte() & 1, *addresses), []
    if name == "SET_LOG_BASE":
        return struct.pack("=QQ", data.number(64, PAGE - 1), data.number(64, 8)), [GUEST_MEMORY]
    if name == "SET_LOG_FD":
        return b"", [EVENTFD]
    if name.endswith(("KICK", "CALL", "ERR")):
        word = data.number(64)
        return struct.pack("=Q", word), [EVENTFD] * (word < 256)
    if "VRING" in name:
        return struct.pack("=II", data.number(32), data.number(32)), []
    if name.endswith("CONFIG"):
        size = data.byte()
        return struct.pack("=III", data.number(32, 40), size, 0) + bytes(size), []
    if name == "SET_FEATURES":
        logging = session.F_LOG_ALL * (data.byte() & 1)
        return struct.pack("=Q", data.number(64, 1 << 29) | logging), []
    if name == "SET_PROTOCOL_FEATURES":
        return struct.pack("=Q", data.number(64, 2)), []
    return b"", [DESCRIPTORS[2]] * (name == "SET_BACKEND_REQ_FD")


def _message(data: Input) -> tuple[bytes, list[int]]:
    request, options = REQUESTS[data.byte() % len(REQUESTS)], data.byte()
    payload, descriptors = _body(request, data)
    wire = bytearray(struct.pack("=III", request, 1 | options & 8, len(payload)) + payload)
    if options > 192:
        wire[data.byte() % len(wire)] = data.byte()
    if options > 240:
        descriptors = [DESCRIPTORS[data.byte() % 3] for _ in range(data.byte() % 3)]
    return bytes(wire), descriptors


def _send(peer: session.Session, wire: bytes, descriptors: Sequence[int]) -> None:
    header = message.decode_header(wire[:12])
    answer = peer.handle(header, wire[12:].ljust(header.size, b"\0")[: header.size], descriptors)
    # A VMM waits for exactly these.
    answered = header.request.name.startswith(("GET_", "SET_LOG_BASE"))
    assert answer is not None or not answered
    assert answer is None or answered or header.need_reply


def _start_ring(peer: session.Session, kind: str, ring: int) -> None:
    addresses = struct.pack("=I4xQQQ8x", ring, VMM, VMM + PAGE, VMM + 3 * PAGE)
    for request, payload, descriptors in (
        (Request.SET_PROTOCOL_FEATURES, struct.pack("=Q", session.PROTOCOL_FEATURES[kind]), []),
        (Request.SET_MEM_TABLE, struct.pack("=Q", 1) + FIRST_REGION, [GUEST_MEMORY]),
        (Request.SET_VRING_NUM, struct.pack("=II", ring, 4), []),
        (Request.SET_VRING_ADDR, addresses, []),
        (Request.SET_VRING_KICK, struct.pack("=Q", ring), [EVENTFD]),
        (Request.SET_VRING_ENABLE, struct.pack("=II", ring, 1), []),
    ):
        _send(peer, message.encode(request, payload), descriptors)
    assert LIBRARY.kernel.rings


def _lowest_free_descriptor() -> int:
    os.close(descriptor := os.dup(EVENTFD))
    return descriptor


def try_input(content: bytes) -> None:
    data, guest, free = Input(content), memory.Memory(), _lowest_free_descriptor()
    kind, rings = ("scsi", (2, 0)) if data.byte() & 1 else ("blk", (0,))
    device = Attachment(LIBRARY.kernel.reopen, lambda _: None)
    peer = session.Session(Endpoint(kind, "disk"), device, guest)
    if data.byte() % 4:
        for ring in rings:
            _start_ring(peer, kind, ring)
    with contextlib.suppress(ProtocolError):
        while data.data:
            _send(peer, *_message(data))
            if peer.deadline and data.byte() & 1:
                peer.expire()
            peer.detach_if_migrated([])
    device.close()
    peer.close()
    guest.close()
    assert not LIBRARY.mapped and _lowest_free_descriptor() == free


if __name__ == "__main__":
    if REPLAY:
        for file in Path(sys.argv[2]).iterdir():
            try_input(file.read_bytes())
    else:
        atheris.Setup(sys.argv, try_input)
        atheris.Fuzz()
