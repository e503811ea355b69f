# SPDX-License-Identifier: GPL-2.0
"""One VMM's connection, and which of the connections has the endpoint.

Each has a thread of its own, because a VMM can make a read, a mapping or a drain take any time.
A connection that has the endpoint never waits for one that has not.
"""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from ..lib import output
from ..lib.errors import Error
from . import Endpoint
from .attachment import Attachment
from .channel import Channel, Stopping
from .device import Device
from .memory import Memory
from .message import ProtocolError
from .peer import Peer
from .session import Session

# Another connection may be waiting for this one's lock while it has its own.
PAUSE_LOCK_SECONDS = 5.0


class Ownership:
    """The endpoint belongs to the first VM that starts a ring, until it leaves or migrates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owner: Connection | None = None

    def claim(self, claimant: "Connection", unused_rings: Sequence[int]) -> None:
        with self._lock:
            if self._owner and not self._owner.release_endpoint(unused_rings):
                raise Error(f"another VMM has the disk: {self._owner.peer}")
            self._owner = claimant


class Connection:
    def __init__(self, endpoint: Endpoint, peer: Peer, ownership: Ownership, stop: int) -> None:
        """The connection ends when the descriptor `stop` becomes readable."""
        self._endpoint, self.peer, self._ownership, self._stop = endpoint, peer, ownership, stop
        self._lock = threading.Condition()  # covers the session, but no wait for the socket
        self._session: Session | None = None

    def _note(self, text: str) -> None:
        output.note(f"{self._endpoint}: {text}")

    def release_endpoint(self, unused_rings: Sequence[int]) -> bool:
        """Let go of the endpoint if the VM has left. Another connection's thread calls this."""
        with self._lock:
            # A VMM's next connection must not be refused for its previous one.
            if self._session and self.peer.has_hung_up():
                self._lock.wait_for(lambda: not self._session)
            if not self._session:
                return True
            if not self._session.detach_if_migrated(unused_rings):
                return False
        self._note(f"{self.peer} has migrated, and hands the disk over")
        return True

    def _resume(self, session: Session) -> None:
        try:
            session.resume()
        except (ProtocolError, Error, OSError) as error:
            with contextlib.suppress(OSError):
                session.close_device()  # the socket must not end while a ring runs
                self.peer.socket.shutdown(socket.SHUT_RDWR)
            raise Error(f"{self._endpoint}: dropped {self.peer}: {error}") from None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the rings for a while. The control socket's thread calls this."""
        if not self._lock.acquire(timeout=PAUSE_LOCK_SECONDS):
            raise Error(f"{self._endpoint}: a message of {self.peer} is taking long")
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self._lock.release)
            if self._session:
                afterwards.callback(self._resume, self._session)
                self._session.pause()
            yield

    def close_device(self) -> None:
        """Only within paused(), whose end opens the device again."""
        if self._session:
            self._session.close_device()

    def _converse(self, session: Session, config_call: int) -> NoReturn:
        channel, events = Channel(self.peer.socket, self._stop), select.poll()
        for source in (self.peer.socket, config_call, self._stop):
            events.register(source, select.POLLIN)
        while True:
            wait = None if session.deadline is None else max(session.deadline - time.monotonic(), 0)
            ready = dict(events.poll(None if wait is None else wait * 1000))
            if self._stop in ready:
                raise Stopping
            if self.peer.socket.fileno() in ready:
                with channel.receive() as (header, payload, descriptors), self._lock:
                    answer = session.handle(header, payload, descriptors)
                if answer is not None:
                    channel.reply(header, answer)
            elif config_call in ready:
                os.eventfd_read(config_call)
                with self._lock:
                    session.announce_config()
            else:
                with self._lock:
                    session.expire()

    def _end_session(self, device: Attachment) -> None:
        with self._lock:
            try:
                device.close()
            finally:
                self._session = None
                self._lock.notify_all()

    def _serve(self) -> NoReturn:
        with contextlib.ExitStack() as cleanup:
            memory = cleanup.enter_context(contextlib.closing(Memory()))
            device = Attachment(
                lambda: Device(self._endpoint, self.peer),
                lambda rings: self._ownership.claim(self, rings),
            )
            cleanup.callback(self._end_session, device)
            with self._lock:
                self._session = session = Session(self._endpoint, device, memory)
            cleanup.callback(session.close)
            self._converse(session, device.config_call)

    def run(self) -> None:
        """Serve the VMM until it leaves or must be dropped.

        A VMM takes the socket's end to mean that nothing writes its guest's memory any more,
        so the device drains before the socket is closed.
        """
        with self.peer.socket, contextlib.suppress(Stopping):
            self._note(f"{self.peer} connected")
            try:
                self._serve()
            except (EOFError, ConnectionError):
                self._note(f"{self.peer} disconnected")
            except (ProtocolError, Error, OSError) as error:
                self._note(f"dropped {self.peer}: {error}")
