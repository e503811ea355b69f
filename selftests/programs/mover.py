# SPDX-License-Identifier: GPL-2.0
"""Keep moving queues to new pollers, until SIGTERM.

It then prints the number of moves of each transport, as the module has counted them.
"""

import contextlib
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nvmetctl.kernel import netlink
from nvmetctl.kernel.records import Connection
from nvmetctl.lib.errors import Error

PIN = Path("/sys/kernel/config/blkfast/pin")
WRITES_FOR_EACH_LISTING = 60
PAUSE_SECONDS = 0.001


class Tally:
    """It misses the moves that a queue makes between the last listing and its end."""

    def __init__(self) -> None:
        self.moves = Counter[str]()
        self._seen: dict[int, int] = {}

    def add(self, queues: Sequence[Connection]) -> None:
        for each in queues:
            self.moves[each.transport] += max(each.moves - self._seen.get(each.id, 0), 0)
        self._seen = {each.id: each.moves for each in queues}


def move_some(dice: random.Random, tally: Tally) -> None:
    """A write waits for the pollers, which is slow, so most moves are of all queues at once."""
    snapshot = netlink.snapshot()
    tally.add(snapshot.connections)
    cpus = [poller.cpu for poller in snapshot.pollers]
    busy = [each.id for each in snapshot.connections if each.in_flight]
    if len(cpus) < 2 or not snapshot.connections:
        time.sleep(0.2)
        return
    cpu = dice.choice(cpus)
    for _ in range(WRITES_FOR_EACH_LISTING):
        # A busy queue goes ahead now and then, so that two pollers have requests at once.
        which = dice.choice(busy) if busy and dice.random() < 0.25 else "all"
        to = dice.choice([each for each in cpus if each != cpu])
        with contextlib.suppress(FileNotFoundError):
            PIN.write_text(f"{which} {to}")
        if which == "all":
            cpu = to
        time.sleep(PAUSE_SECONDS)
    PIN.write_text("all none")  # the balancer gets a turn too


def main() -> None:
    dice, tally = random.Random(sys.argv[1]), Tally()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                move_some(dice, tally)
            except (OSError, Error):  # a CPU or the module has gone
                time.sleep(0.2)
    for transport, count in (+tally.moves).items():
        print("moved", transport, count)


main()
