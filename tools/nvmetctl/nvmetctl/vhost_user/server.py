# SPDX-License-Identifier: GPL-2.0
"""Accepts VMMs for one endpoint, for as long as the process lives."""

import contextlib
import os
import resource
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from ..lib import output
from . import Endpoint, control, listener
from .connection import Connection, Ownership
from .peer import Peer

# A migration needs two. The others leave room for VMMs that are about to quit.
MAX_CONNECTIONS = 4
# A connection that has just been closed frees its place in this time.
FULL_SECONDS = 1.0


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._ownership = endpoint, Ownership()
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._threads: list[threading.Thread] = []
        self._connections: set[Connection] = set()
        self._admission = threading.Lock()  # covers the set, and is held during a pause
        self._stop = os.eventfd(0)

    def close(self) -> None:
        """Returns when every connection has drained and ended."""
        os.eventfd_write(self._stop, 1)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        os.close(self._stop)

    def _start(self, work: Callable[[], None]) -> None:
        def run_without_signals() -> None:
            # A signal must wake the main thread, and must not interrupt an ioctl here.
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
            work()

        # From Python 3.14 on, the kernel's log gives this name for the device's owner.
        thread = threading.Thread(target=run_without_signals, name="nvmetctl")
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _serve(self, peer: Peer) -> None:
        # A reload pauses only the servers that ran when it began.
        control.wait_for_a_reload(self._stop)
        connection = Connection(self._endpoint, peer, self._ownership, self._stop)
        with self._admission:
            self._connections.add(connection)
        try:
            connection.run()
        finally:
            with self._admission:
                self._connections.remove(connection)
            self._places.release()

    def accept(self, listening: socket.socket) -> None:
        """Wait for a VMM, and start serving it."""
        peer = Peer(listening.accept()[0])
        if not self._places.acquire(timeout=FULL_SECONDS):
            output.note(f"{self._endpoint}: refused {peer}: {MAX_CONNECTIONS} VMMs are connected")
            peer.socket.close()
            return
        self._start(lambda: self._serve(peer))

    def _close_devices(self) -> None:
        for connection in self._connections:
            connection.close_device()

    @contextlib.contextmanager
    def paused(self) -> Iterator[Callable[[], None]]:
        """Meanwhile no ring runs, and VMMs wait. It gives a function that closes the devices."""
        with self._admission, contextlib.ExitStack() as pauses:
            for connection in self._connections:
                pauses.enter_context(connection.paused())
            yield self._close_devices

    def obey(self, listening: socket.socket) -> None:
        """Start serving the control socket."""
        self._start(lambda: control.serve(listening, self.paused, self._stop))


def _tell_systemd() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


def run(endpoint: Endpoint, path: Path, owner: listener.Owner) -> NoReturn:
    # Each connection keeps up to three eventfds for each ring.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with (
        listener.claim(endpoint, path),
        listener.listen(path, owner) as listening,
        control.listen(endpoint) as controlling,
    ):
        output.note(f"{endpoint}: listening on {path}")
        _tell_systemd()
        server = Server(endpoint)
        try:
            server.obey(controlling)
            while True:
                server.accept(listening)
        finally:
            server.close()
