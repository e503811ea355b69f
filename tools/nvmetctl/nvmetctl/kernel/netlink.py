# SPDX-License-Identifier: GPL-2.0
"""The blkfast generic netlink family: dumps and events. Failures are OSErrors."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from typing import Self

from ..lib import worker
from . import libnl, records
from .records import (
    Command,
    Connection,
    Event,
    Poller,
    Qos,
    Record,
    Registrant,
    Snapshot,
    Totals,
    Volume,
)

EVENT_QUEUE_BYTES = 4 << 20

GENL_ID_CTRL = 16
CTRL_CMD_DELFAMILY = 2
CTRL_ATTR_FAMILY_NAME = 2

# Not a kernel event. It comes ahead of those that were already queued when some were dropped.
OVERRUN = Event(type="overrun", object="", reason="events were lost: they were read too slowly")


def _dump(socket: libnl.Socket, family: int, command: Command, kind: type[Record]) -> list[Record]:
    messages = socket.dump(family, command, records.VERSION)
    return [records.decode(kind, message.attributes) for message in messages]


def snapshot() -> Snapshot:
    """Every poller, connection, volume and QoS group. ENOENT if blkfast is not loaded."""
    with libnl.Socket() as socket:
        family = socket.family(records.FAMILY)
        return Snapshot(
            time.monotonic(),
            _dump(socket, family, Command.POLLER_GET, Poller),
            _dump(socket, family, Command.CONNECTION_GET, Connection),
            _dump(socket, family, Command.VOLUME_GET, Volume),
            _dump(socket, family, Command.QOS_GET, Qos),
        )


def volumes() -> list[Volume]:
    with libnl.Socket() as socket:
        return _dump(socket, socket.family(records.FAMILY), Command.VOLUME_GET, Volume)


def registrants() -> list[Registrant]:
    with libnl.Socket() as socket:
        return _dump(socket, socket.family(records.FAMILY), Command.REGISTRANT_GET, Registrant)


def totals() -> Totals | None:
    """None while modules that are older than nvmetctl stay loaded after an upgrade."""
    with libnl.Socket() as socket:
        try:
            return _dump(socket, socket.family(records.FAMILY), Command.TOTALS_GET, Totals)[0]
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            return None


class Events:
    """A subscription to the kernel's events."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as cleanup:
            self._socket = socket = cleanup.enter_context(libnl.Socket())
            self._family = socket.family(records.FAMILY)
            # Unloading ends a subscription silently; only the controller tells of it.
            groups = [
                socket.group("nlctrl", "notify"),
                socket.group(records.FAMILY, records.EVENT_GROUP),
            ]
            socket.set_queue_bytes(EVENT_QUEUE_BYTES)
            for group in groups:
                socket.join(group)
            cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def _decode(self, messages: list[libnl.Message]) -> Iterator[Event]:
        for family, command, attributes in messages:
            if (family, command) == (self._family, Command.EVENT_NTF):
                yield records.decode(Event, attributes)
            elif (family, command) == (GENL_ID_CTRL, CTRL_CMD_DELFAMILY):
                name = records.string(attributes[CTRL_ATTR_FAMILY_NAME])
                if name == records.FAMILY:
                    raise OSError(errno.ENOENT, f"{name} was unloaded")

    def read(self, wait: bool = True) -> Iterator[Event]:
        """The events so far and, with wait, those to come. ENOENT once blkfast is unloaded."""
        while True:
            try:
                messages = self._socket.notifications(wait)
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield OVERRUN
                continue
            if messages is None:
                return
            yield from self._decode(messages)


class RefusalListener:
    """Learns why the kernel refuses this process's configfs changes.

    Enter it after blkfast is loaded and before the change. It never fails:
    without it the caller still has the errno.
    """

    def __init__(self) -> None:
        self._events: Events | None = None

    def __enter__(self) -> Self:
        with contextlib.suppress(OSError):
            self._events = Events()
        return self

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def reason(self) -> str | None:
        """The cause of the latest refusal since the previous call, if there was one."""
        if not self._events:
            return None
        latest, complete = None, True
        with contextlib.suppress(OSError):
            for event in self._events.read(wait=False):
                if event is OVERRUN:
                    complete = False  # the newest are the ones dropped
                elif event.type == "refusal" and event.pid in (os.getpid(), *worker.pids):
                    latest = event.reason
        return latest if complete else None
