# SPDX-License-Identifier: GPL-2.0
"""Save the only controller and restore it into the same modules, perhaps after damaging it.

Arguments: the subsystem's NQN, a seed, and a number of damaged states to offer in place of the
true one. It prints how those have ended.
"""

import contextlib
import errno
import os
import random
import sys
import time
from collections import Counter

from nvmetctl.kernel import handover, netlink


def damaged(state: bytes, dice: random.Random) -> bytes:
    if dice.random() < 0.2:
        return state[: dice.randrange(len(state))]
    # The counts and limits are in the first 640 bytes, and the queues follow the controller.
    place = dice.choice([dice.randrange(640), dice.randrange(2680, min(len(state), 2900))])
    return state[:place] + bytes([dice.choice((0, 1, 0x7F, 0xFF))]) + state[place + 1 :]


def wait_until_no_connection_is_left() -> None:
    while netlink.snapshot().connections:
        time.sleep(0.02)
    time.sleep(0.02)  # the controller's id is released just after its last queue has gone


def main() -> None:
    nqn, dice, rounds = sys.argv[1], random.Random(sys.argv[2]), int(sys.argv[3])
    (controller,) = {each.controller for each in netlink.snapshot().connections}
    assert controller is not None
    with contextlib.closing(handover.Device()) as device:
        assert not device.pause(admin=True, seconds=60)
        saved = device.save(nqn, controller)
        wait_until_no_connection_is_left()
        outcomes = Counter[str]()
        for _ in range(rounds):
            try:
                device.restore(saved._replace(state=damaged(saved.state, dice)))
            except OSError as error:
                outcomes[errno.errorcode[error.errno or 0]] += 1
            else:
                outcomes["accepted"] += 1
        with open(os.devnull) as file, contextlib.suppress(OSError):
            device.restore(saved._replace(sockets=(file.fileno(),) * len(saved.sockets)))
            sys.exit("a file that is no socket was accepted")
        if not rounds:
            device.restore(saved)
        print(*sorted(outcomes))


main()
