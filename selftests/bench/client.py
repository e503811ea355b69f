# SPDX-License-Identifier: GPL-2.0
"""Run the initiator natively, in a guest's network."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from selftests.lab import host, modules
from selftests.lab.qemu import GUEST_ADDRESS
from selftests.lab.shell import Shell

from .loads import Load
from .targets import Target

SOURCES = host.PROGRAMS / "initiator"
HOST_NQN = "nqn.2026-12.lab:bench"
LIBRARIES = ("ssl", "crypto", "z", "zstd", "m")


def program() -> Path:
    main = SOURCES / "initiator.c"
    others = sorted(set(SOURCES.glob("*.[ch]")) - {main})
    return modules.program(main, *others, libraries=LIBRARIES)


class Client:
    """A running initiator. Once it has failed, every method raises LabError."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._ask(b"")

    def _ask(self, question: bytes) -> int:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):  # reported below
            self._process.stdin.write(question)
        if answer := self._process.stdout.readline():
            return int(answer)
        assert self._process.stderr
        reason = self._process.stderr.read().decode().strip()
        raise host.LabError(reason or f"the initiator ended with status {self._process.wait()}")

    def completed(self) -> int:
        return self._ask(b"c")

    def fill_queues(self) -> int:
        """Step from a rate to full queues; return the number of commands completed."""
        return self._ask(b"f")

    def median_latency_ns(self) -> int:
        """The median since a latency was last asked for."""
        return self._ask(b"m")

    def p99_latency_ns(self) -> int:
        """The 99th percentile, likewise."""
        return self._ask(b"n")

    def pause(self) -> int:
        """End the load but stay connected; return the number of commands completed."""
        return self._ask(b"p")


@contextlib.contextmanager
def running(guest: Shell, target: Target, load: Load, verify: bool = False) -> Iterator[Client]:
    """Keep a target under a load. The block fails unless every command succeeds."""
    arguments = [GUEST_ADDRESS, target.port, target.nqn]
    arguments += [load.connections, load.depth, load.size, load.read_percent]
    arguments += ["verify"] * verify + ["digests"] * load.digests
    arguments += [f"rate={load.rate}"] * bool(load.rate)
    arguments += [f"smallest={load.smallest}"] * bool(load.smallest)
    arguments += [f"psk={load.psk.hex()}"] * bool(load.psk)
    command = guest.beside(program(), *map(str, arguments))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            client = Client(process)
            yield client
            client.pause()
        except BaseException:
            process.kill()
            raise
