# SPDX-License-Identifier: GPL-2.0
"""The socket through which `nvmetctl reload` has a server let go of the module, and go on.

Connecting stops the server's rings, sending a byte closes its devices, and hanging up resumes it.
It answers each with a line, which is empty or gives the reason for a failure.
"""

import contextlib
import hashlib
import os
import select
import socket
import time
from collections.abc import Callable
from pathlib import Path

from ..lib import output, system
from ..lib.errors import Error
from . import HASH_DIGITS, Endpoint, directory, listener

RECHECK_SECONDS = 0.2


def path(endpoint: Endpoint) -> Path:
    digest = hashlib.sha256(endpoint.name.encode()).hexdigest()[:HASH_DIGITS]
    return system.path(f"{directory(endpoint.kind)}/.{digest}.control")


def listen(endpoint: Endpoint) -> contextlib.AbstractContextManager[socket.socket]:
    return listener.listen(path(endpoint), listener.Owner())


def _answer(client: socket.socket, failure: object = "") -> None:
    with contextlib.suppress(OSError):
        client.sendall(f"{failure}\n".encode(errors="replace"), socket.MSG_NOSIGNAL)


def wait_for_a_reload(stop: int | None = None) -> None:
    """Wait while the disks are half set up, or until the descriptor `stop` is readable.

    After a reload that was killed, that lasts until the next command finishes it.
    """
    while os.path.exists(system.path(system.RELOAD_FILE)):
        if select.select([] if stop is None else [stop], [], [], RECHECK_SECONDS)[0]:
            return


def _is_told_to_close(client: socket.socket, stop: int) -> bool:
    if stop in select.select([client.fileno(), stop], [], [])[0]:
        return False
    try:
        return bool(client.recv(1))
    except ConnectionResetError:
        return False


def serve(
    listening: socket.socket,
    paused: Callable[[], contextlib.AbstractContextManager[Callable[[], None]]],
    stop: int,
) -> None:
    """Take one client after another, until the descriptor `stop` is readable."""
    while stop not in select.select([listening.fileno(), stop], [], [])[0]:
        with listening.accept()[0] as client:
            try:
                with paused() as close_devices:
                    _answer(client)
                    if _is_told_to_close(client, stop):
                        close_devices()
                        _answer(client)
                        select.select([client.fileno(), stop], [], [])
                        wait_for_a_reload(stop)
            except (Error, OSError) as error:
                output.note(str(error))
                _answer(client, error)
            else:
                _answer(client)


class Client:
    """Making one starts the pause."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._socket = endpoint, socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        try:
            self._socket.connect(os.fspath(path(endpoint)))
        except OSError:
            self._socket.close()
            raise
        self._answers = self._socket.makefile("rb", buffering=0)

    def close(self) -> None:
        self._answers.close()
        self._socket.close()

    def close_devices(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendall(b"\n", socket.MSG_NOSIGNAL)

    def resume(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def failure(self, deadline: float) -> str:
        """Wait for the answer to the latest step. The deadline is monotonic."""
        self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            line = self._answers.readline()
        except TimeoutError:
            return "its requests have not ended"
        except OSError as error:
            return f"its server does not answer: {error.strerror}"
        return line.decode().strip() if line else "its server has ended"
