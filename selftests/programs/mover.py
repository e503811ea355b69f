# SPDX-License-Identifier: GPL-2.0
"""Move one random queue after another to a new poller, until SIGTERM.

It then prints the number of moves of each transport.
"""

import contextlib
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from nvmetctl.kernel import netlink
from nvmetctl.lib.errors import Error

PIN = Path("/sys/kernel/config/blkfast/pin")
MOVES_FOR_EACH_LISTING = 500
PAUSE_SECONDS = 0.001


def move_some(dice: random.Random, moves: Counter[str]) -> None:
    snapshot = netlink.snapshot()
    cpus = [poller.cpu for poller in snapshot.pollers]
    # Half of the moves are of queues that can have I/O, of which a VM may have few.
    queues = [*snapshot.connections, *(each for each in snapshot.connections if each.in_flight)]
    where = {each.id: each.poller for each in queues}
    if len(cpus) < 2 or not queues:
        time.sleep(0.2)
        return
    for queue in dice.choices(queues, k=MOVES_FOR_EACH_LISTING):
        if queue.id not in where:
            continue
        cpu = dice.choice([cpu for cpu in cpus if cpu != where[queue.id]])
        try:
            PIN.write_text(f"{queue.id} {cpu}")
        except FileNotFoundError:
            del where[queue.id]
            continue
        where[queue.id] = cpu
        moves[queue.transport] += 1
        time.sleep(PAUSE_SECONDS)
    PIN.write_text("all none")  # the balancer gets a turn too


def main() -> None:
    dice, moves = random.Random(sys.argv[1]), Counter[str]()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                move_some(dice, moves)
            except (OSError, Error):  # a CPU or the module has gone
                time.sleep(0.2)
    for transport, count in moves.items():
        print("moved", transport, count)


main()
