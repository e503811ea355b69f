# SPDX-License-Identifier: GPL-2.0
"""A device of the vhost-fast module: the ioctls of Documentation/ABI/testing/dev-vhost-fast."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..lib import ioctl, system
from ..lib.errors import Error, Unavailable
from ..lib.ioctl import NONE, READ, WRITE
from . import Endpoint
from .memory import Log, Span
from .message import RING_F_LOG
from .peer import Peer

CONFIGFS = "/sys/kernel/config/vhost-fast"
CONFIG_BYTES = 256

INT = struct.Struct("=i")
U64 = struct.Struct("=Q")
ENDPOINT = struct.Struct("=I4x224s")
MEMORY = struct.Struct("=I4x")
REGION = struct.Struct("=QQQ8x")
RING_STATE = struct.Struct("=II")
RING_FILE = struct.Struct("=Ii")
RING_ADDRESS = struct.Struct("=IIQQQQ")
LOG = struct.Struct("=QQ")


def _ioctl(direction: int, number: int, size: int = 0) -> int:
    return ioctl.number(direction, 0xAF, number, size)


GET_FEATURES = _ioctl(READ, 0x00, U64.size)
SET_FEATURES = _ioctl(WRITE, 0x00, U64.size)
SET_OWNER = _ioctl(NONE, 0x01)
SET_MEM_TABLE = _ioctl(WRITE, 0x03, MEMORY.size)
SET_VRING_NUM = _ioctl(WRITE, 0x10, RING_STATE.size)
SET_VRING_ADDR = _ioctl(WRITE, 0x11, RING_ADDRESS.size)
SET_VRING_BASE = _ioctl(WRITE, 0x12, RING_STATE.size)
GET_VRING_BASE = _ioctl(READ | WRITE, 0x12, RING_STATE.size)
SET_VRING_KICK = _ioctl(WRITE, 0x20, RING_FILE.size)
SET_VRING_CALL = _ioctl(WRITE, 0x21, RING_FILE.size)
SET_VRING_ERR = _ioctl(WRITE, 0x22, RING_FILE.size)
BIND = _ioctl(WRITE, 0xE0, ENDPOINT.size)
BLK_ATTACH = _ioctl(NONE, 0xE1)
BLK_GET_CONFIG = _ioctl(READ, 0xE2, CONFIG_BYTES)
BLK_SET_CONFIG_CALL = _ioctl(WRITE, 0xE3, INT.size)
BLK_SET_RUNNING = _ioctl(WRITE, 0xE4, RING_STATE.size)
SET_LOG = _ioctl(WRITE, 0xE5, LOG.size)
SCSI_ATTACH = _ioctl(NONE, 0xE6)
SCSI_SET_RUNNING = _ioctl(WRITE, 0xE7, RING_STATE.size)
SET_VMM_PID = _ioctl(WRITE, 0xE8, INT.size)

# Python's own ioctl stops all other threads for as long as a call with a large argument takes.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]


class Type(NamedTuple):
    """What differs between the kinds of endpoint."""

    number: int
    attach: int
    set_running: int
    disks: str  # a pattern for their directories, in the endpoint's


TYPES = {
    "scsi": Type(1, SCSI_ATTACH, SCSI_SET_RUNNING, "luns/*/"),
    "blk": Type(2, BLK_ATTACH, BLK_SET_RUNNING, ""),
}

REFUSALS = {
    errno.ENODEV: "does not exist; `nvmetctl show` lists the disks",
    errno.ENXIO: "is not enabled; `nvmetctl show` tells why",
    errno.EBUSY: "is attached to another process; `nvmetctl show` names it",
}


class Layout(NamedTuple):
    """A ring's entries, and its parts' addresses in this process."""

    size: int
    descriptors: int
    used: int
    available: int


def _node() -> Path:
    takeover = system.read(system.path("/sys/module/vhost_fast/parameters/takeover"))
    if not takeover:
        raise Unavailable("the vhost-fast module is not loaded; run `modprobe vhost-fast`")
    return system.path("/dev/vhost-scsi" if takeover in ("Y", "1") else "/dev/vhost-fast")


def _open(above: int) -> int:
    descriptor = os.open(_node(), os.O_RDWR)
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, above + 1)
    finally:
        os.close(descriptor)


def open_exclusively() -> int:
    """While the descriptor is open no other can be. It fails with EBUSY if another is."""
    return os.open(_node(), os.O_RDWR | os.O_EXCL)


def _directory(endpoint: Endpoint) -> Path:
    return system.path(f"{CONFIGFS}/{endpoint}")


def find(name: str, kinds: Sequence[str]) -> Endpoint:
    """The first endpoint of that name. What would fail for every VMM fails here already."""
    os.close(_open(0))
    candidates = [Endpoint(kind, name) for kind in kinds]
    for endpoint in candidates:
        if _directory(endpoint).is_dir():
            return endpoint
    raise Error(f"{' or '.join(map(str, candidates))} {REFUSALS[errno.ENODEV]}")


class Device:
    """While one is open the module cannot be unloaded."""

    def __init__(self, endpoint: Endpoint, peer: Peer) -> None:
        self._endpoint, self._type, self._peer = endpoint, TYPES[endpoint.kind], peer
        with contextlib.ExitStack() as cleanup:
            # The kernel releases a killed process's files from the highest number down, and
            # the device must drain before the VMM sees its socket close.
            self._descriptor = _open(above=peer.socket.fileno())
            cleanup.callback(self.close)
            self._explained(BIND, ENDPOINT.pack(self._type.number, endpoint.name.encode()))
            self._call(SET_OWNER)
            if endpoint.kind == "blk":
                self.config()  # fails for a disk that is not enabled, whose features are unknown
            cleanup.pop_all()

    def close(self) -> None:
        """Returns when every request that was taken has been completed."""
        os.close(self._descriptor)

    def _call(self, request: int, argument: bytes = b"") -> bytes:
        buffer = ctypes.create_string_buffer(argument, len(argument))
        if _libc.ioctl(self._descriptor, request, buffer) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return buffer.raw

    def _explained(self, request: int, argument: bytes = b"") -> bytes:
        try:
            return self._call(request, argument)
        except OSError as error:
            if error.errno not in REFUSALS:
                raise
            raise Error(f"{self._endpoint} {REFUSALS[error.errno]}") from None

    def _charge_peer(self) -> str | None:
        """Have the VMM's cgroups charged instead of ours, or return why that cannot be."""
        gone = "the process that connected has exited, or is in another PID namespace"
        try:
            self._call(SET_VMM_PID, INT.pack(self._peer.pid))
        except PermissionError:
            return "the server lacks CAP_SYS_RESOURCE"
        except ProcessLookupError:
            return gone
        if self._peer.has_exited():
            self._call(SET_VMM_PID, INT.pack(os.getpid()))
            return gone
        return None

    def _asks_for_charging(self) -> bool:
        settings = _directory(self._endpoint).glob(f"{self._type.disks}charge_cgroup")
        return any(system.read(setting) == "1" for setting in settings)

    def attach(self, config_call: int) -> None:
        """Waits while the previous owner's requests drain."""
        if (reason := self._charge_peer()) and self._asks_for_charging():
            raise Error(f"cannot charge the VM's cgroup: {reason}")
        self._explained(self._type.attach)
        if self._endpoint.kind == "blk":
            self._call(BLK_SET_CONFIG_CALL, INT.pack(config_call))

    def features(self) -> int:
        return int(U64.unpack(self._call(GET_FEATURES, bytes(U64.size)))[0])

    def set_features(self, features: int) -> None:
        self._call(SET_FEATURES, U64.pack(features))

    def config(self) -> bytes:
        return self._explained(BLK_GET_CONFIG, bytes(CONFIG_BYTES))

    def set_memory(self, spans: Sequence[Span]) -> None:
        """Afterwards no request uses what has left the table."""
        regions = (REGION.pack(span.guest, span.size, span.local) for span in spans)
        self._call(SET_MEM_TABLE, MEMORY.pack(len(spans)) + b"".join(regions))

    def set_log(self, log: Log) -> None:
        """Afterwards the previous log is not used, and nothing is written past this one's end."""
        self._call(SET_LOG, LOG.pack(log.local, log.size))

    def set_eventfd(self, request: int, ring: int, descriptor: int) -> None:
        self._call(request, RING_FILE.pack(ring, descriptor))

    def set_addresses(self, ring: int, layout: Layout, log_address: int | None) -> None:
        """While a ring runs, only its address in the log may change."""
        flags = 0 if log_address is None else RING_F_LOG
        self._call(SET_VRING_ADDR, RING_ADDRESS.pack(ring, flags, *layout[1:], log_address or 0))

    def set_base(self, ring: int, base: int) -> None:
        self._call(SET_VRING_BASE, RING_STATE.pack(ring, base))

    def start(self, ring: int, layout: Layout, log_address: int | None) -> None:
        """It resumes at the index in its used ring."""
        self._call(SET_VRING_NUM, RING_STATE.pack(ring, layout.size))
        self.set_addresses(ring, layout, log_address)
        self._call(self._type.set_running, RING_STATE.pack(ring, 1))

    def stop(self, ring: int) -> int:
        """Drain a ring, and return the index of the first request that was not taken."""
        return int(RING_STATE.unpack(self._call(GET_VRING_BASE, RING_STATE.pack(ring, 0)))[1])
