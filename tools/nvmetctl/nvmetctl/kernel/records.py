# SPDX-License-Identifier: GPL-2.0
"""The blkfast family's messages as typed records; see Documentation/netlink/blkfast.yaml.

A field's name is its attribute's, and is also its key in JSON output. What a
newer kernel adds is tolerated: attributes are skipped, enum values become "unknown".
"""

import enum
import errno
import struct
import uuid as uuids
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

FAMILY = "blkfast"
VERSION = 1
EVENT_GROUP = "events"
BATCH_BUCKETS = 10
LATENCY_BUCKETS = 26

# Inclusive upper bounds of all buckets but the last, which has none.
BATCH_BOUNDS = tuple((2 << bucket) - 1 for bucket in range(BATCH_BUCKETS - 1))
LATENCY_BOUNDS_NS = tuple(1024 << bucket for bucket in range(LATENCY_BUCKETS - 1))


class Command(enum.IntEnum):
    POLLER_GET = 1
    CONNECTION_GET = 2
    VOLUME_GET = 3
    EVENT_NTF = 4
    QOS_GET = 5
    REGISTRANT_GET = 6
    TOTALS_GET = 7


def u32(data: bytes) -> int:
    return int(struct.unpack("=I", data)[0])


def u64(data: bytes) -> int:
    return int(struct.unpack("=Q", data)[0])


def u64_array(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"={len(data) // 8}Q", data)


def uuid(data: bytes) -> str:
    return str(uuids.UUID(bytes=struct.unpack("16s", data)[0]))


def flag(_: bytes) -> bool:
    return True


def string(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="backslashreplace")


@dataclass(frozen=True)
class Choice:
    """Decodes a C enum that counts from 0."""

    names: tuple[str, ...]

    def __call__(self, data: bytes) -> str:
        value = u32(data)
        return self.names[value] if value < len(self.names) else "unknown"


CONNECTION_STATE = Choice(("connecting", "live", "draining"))
SEND_MODE = Choice(("zero-copy", "splice", "copy"))
VOLUME_MODE = Choice(("polled", "interrupt", "worker", "file", "null"))
VOLUME_STATE = Choice(("offline", "serving", "paused", "draining"))
EVENT_TYPE = Choice(("connect", "disconnect", "refusal"))
RESV_TYPE = Choice(
    (
        "none",
        "write-exclusive",
        "exclusive-access",
        "write-exclusive-registrants-only",
        "exclusive-access-registrants-only",
        "write-exclusive-all-registrants",
        "exclusive-access-all-registrants",
        "volatile",
    )
)


def describe_reservation(kind: str, holder: str | None) -> str:
    if kind == "none":
        return "not reserved"
    return f"reserved {kind}" + (f" by {holder}" if holder else "")


def _attribute(number: int, decoder: Callable[[bytes], object], **options: Any) -> Any:
    return field(metadata={"number": number, "decoder": decoder}, **options)


@dataclass(frozen=True, kw_only=True)
class Poller:
    cpu: int = _attribute(2, u32)
    pid: int = _attribute(3, u32)
    sources: int = _attribute(5, u32)
    busy_ns: int = _attribute(6, u64)
    spin_ns: int = _attribute(7, u64)
    sleep_ns: int = _attribute(8, u64)
    sleeps: int = _attribute(9, u64)
    requests: int = _attribute(10, u64)
    batches: tuple[int, ...] = _attribute(11, u64_array)
    nic_polls: int = _attribute(12, u64)
    moves_in: int = _attribute(13, u64, default=0)
    moves_out: int = _attribute(14, u64, default=0)


@dataclass(frozen=True, kw_only=True)
class Connection:
    id: int = _attribute(2, u32)
    poller: int = _attribute(3, u32)
    transport: str = _attribute(4, string)
    state: str = _attribute(5, CONNECTION_STATE)
    address: str = _attribute(6, string)
    port: int = _attribute(7, u32)
    host: str | None = _attribute(8, string, default=None)
    target: str | None = _attribute(9, string, default=None)
    controller: int | None = _attribute(10, u32, default=None)
    queue: int | None = _attribute(11, u32, default=None)
    depth: int | None = _attribute(12, u32, default=None)
    in_flight: int = _attribute(13, u32)
    oldest_ns: int = _attribute(14, u64)
    buffer_bytes: int = _attribute(15, u64)
    tls: bool = _attribute(16, flag, default=False)
    authenticated: bool = _attribute(17, flag, default=False)
    send_mode: str | None = _attribute(18, SEND_MODE, default=None)
    reads: int | None = _attribute(19, u64, default=None)
    read_bytes: int | None = _attribute(20, u64, default=None)
    writes: int | None = _attribute(21, u64, default=None)
    write_bytes: int | None = _attribute(22, u64, default=None)
    pinned_cpu: int | None = _attribute(23, u32, default=None)
    moves: int = _attribute(24, u64, default=0)


@dataclass(frozen=True, kw_only=True)
class Volume:
    id: int = _attribute(2, u32)
    frontend: str = _attribute(3, string)
    target: str = _attribute(4, string)
    unit: int = _attribute(5, u32)
    path: str = _attribute(6, string)
    mode: str | None = _attribute(7, VOLUME_MODE, default=None)
    size: int = _attribute(8, u64)
    block_size: int = _attribute(9, u32)
    reads: int = _attribute(10, u64)
    read_bytes: int = _attribute(11, u64)
    writes: int = _attribute(12, u64)
    write_bytes: int = _attribute(13, u64)
    flushes: int = _attribute(14, u64)
    discards: int = _attribute(15, u64)
    zeroes: int = _attribute(16, u64)
    errors: int = _attribute(17, u64)
    in_flight: int = _attribute(18, u32)
    latency: tuple[int, ...] | None = _attribute(19, u64_array, default=None)
    latency_sum_ns: int | None = _attribute(20, u64, default=None)
    qos: str | None = _attribute(21, string, default=None)
    throttled: int = _attribute(22, u64, default=0)
    throttled_ns: int = _attribute(23, u64, default=0)
    state: str = _attribute(24, VOLUME_STATE, default="serving")
    backend: str | None = _attribute(25, string, default=None)
    offset: int = _attribute(26, u64, default=0)
    resv_type: str | None = _attribute(27, RESV_TYPE, default=None)
    resv_holder: str | None = _attribute(28, string, default=None)
    resv_registrants: int = _attribute(29, u32, default=0)
    resv_generation: int | None = _attribute(30, u32, default=None)
    resv_persistent: bool = _attribute(31, flag, default=False)
    deleted: bool = _attribute(32, flag, default=False)

    @property
    def reservation(self) -> str:
        """In words; empty unless there is a registrant or a reservation."""
        return describe_reservation(self.resv_type, self.resv_holder) if self.resv_type else ""


@dataclass(frozen=True, kw_only=True)
class Registrant:
    volume: int = _attribute(2, u32)
    frontend: str = _attribute(3, string)
    name: str = _attribute(4, string)
    id: str | None = _attribute(5, uuid, default=None)
    key: int = _attribute(6, u64)
    holder: bool = _attribute(7, flag, default=False)


@dataclass(frozen=True, kw_only=True)
class Qos:
    name: str = _attribute(2, string)
    iops: int = _attribute(3, u64)
    read_bps: int = _attribute(4, u64)
    write_bps: int = _attribute(5, u64)
    volumes: int = _attribute(6, u32)
    requests: int = _attribute(7, u64)
    throttled: int = _attribute(8, u64)
    throttled_ns: int = _attribute(9, u64)
    waiting: int = _attribute(10, u32)


@dataclass(frozen=True, kw_only=True)
class Event:
    type: str = _attribute(1, EVENT_TYPE)
    object: str = _attribute(2, string)
    reason: str = _attribute(3, string, default="")
    host: str | None = _attribute(4, string, default=None)
    address: str | None = _attribute(5, string, default=None)
    pid: int | None = _attribute(6, u32, default=None)


@dataclass(frozen=True, kw_only=True)
class Totals:
    connects: int = _attribute(2, u64)
    disconnects: int = _attribute(3, u64)
    refusals: int = _attribute(4, u64)


@dataclass(frozen=True)
class Snapshot:
    """Four dumps, taken one after the other."""

    seconds: float  # on the monotonic clock
    pollers: list[Poller]
    connections: list[Connection]
    volumes: list[Volume]
    qos: list[Qos]


Record = TypeVar("Record", Poller, Connection, Volume, Registrant, Qos, Event, Totals)

# Each field's name, attribute number and decoder.
LAYOUTS: dict[type, list[tuple[str, int, Callable[[bytes], object]]]] = {
    kind: [(f.name, f.metadata["number"], f.metadata["decoder"]) for f in fields(kind)]
    for kind in (Poller, Connection, Volume, Registrant, Qos, Event, Totals)
}


def decode(kind: type[Record], attributes: Mapping[int, bytes]) -> Record:
    try:
        values: dict[str, Any] = {
            name: decoder(attributes[number])
            for name, number, decoder in LAYOUTS[kind]
            if number in attributes
        }
        return kind(**values)
    except (struct.error, TypeError) as error:
        raise OSError(errno.EBADMSG, f"malformed {kind.__name__.lower()}: {error}") from None
