# SPDX-License-Identifier: GPL-2.0
"""A network outside the guest, between its initiator and its target, that can be disturbed.

The guest steers it, with one line on a connection to CONTROL_PORT: `cut PORT` resets the
connections to that port, wherever their streams are; `hold PORT` and `release PORT` stop and
restart them.
"""

import asyncio
import contextlib
import functools
import socket
import struct
import threading
from collections.abc import Iterable

from selftests.lab.qemu import GUEST_ADDRESS, HOST_ADDRESS
from selftests.lab.vm import Guest

CONTROL_PORT = 4400
CHUNK = 1 << 16


def command(verb: str, port: int) -> str:
    """Script that steers the relay."""
    return f"echo {verb} {port} >/dev/tcp/{HOST_ADDRESS}/{CONTROL_PORT}"


def _reset(writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):  # closed already
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


class Relay:
    def __init__(self, guest: Guest, ports: Iterable[int]) -> None:
        self._flowing = {port: asyncio.Event() for port in ports}
        self._writers: dict[asyncio.StreamWriter, int] = {}
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        guest.qemu.in_network(self._thread.start)  # a thread inherits its network
        self._listening.wait()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(self) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        try:
            servers = [await asyncio.start_server(self._obey, HOST_ADDRESS, CONTROL_PORT)]
            for port, flowing in self._flowing.items():
                flowing.set()
                join = functools.partial(self._join, port)
                servers.append(await asyncio.start_server(join, HOST_ADDRESS, port))
        finally:
            self._listening.set()
        await self._closing.wait()
        for server in servers:
            server.close()

    async def _obey(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        verb, word = (await reader.readline()).decode().split()
        writer.close()
        port = int(word)
        if verb == "cut":
            for victim in [each for each, its in self._writers.items() if its == port]:
                _reset(victim)
        elif verb == "hold":
            self._flowing[port].clear()
        else:
            self._flowing[port].set()

    async def _pump(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(CHUNK):
                await self._flowing[port].wait()
                writer.write(data)
                await writer.drain()

    async def _join(
        self, port: int, from_host: asyncio.StreamReader, to_host: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(to_host), contextlib.suppress(OSError, asyncio.CancelledError):
            from_target, to_target = await asyncio.open_connection(GUEST_ADDRESS, port)
            # Small, so that the target soon has to wait when the stream is held.
            to_target.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_RCVBUF, CHUNK
            )
            self._writers.update({to_target: port, to_host: port})
            pumps = [
                asyncio.create_task(self._pump(port, from_host, to_target)),
                asyncio.create_task(self._pump(port, from_target, to_host)),
            ]
            try:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for pump in pumps:
                    pump.cancel()
                _reset(to_target)
                del self._writers[to_target], self._writers[to_host]
