# SPDX-License-Identifier: GPL-2.0
"""python3 -m selftests.torture [--seconds N | --steps N] [--seed S]"""

import argparse
import contextlib
import itertools
import math
import random
import sys
import time

from selftests.lab import host, kernels
from selftests.lab.vm import Guest, Machine

from . import schedule
from .disturbances import KINDS, Kind, kinds_for
from .session import Session

NAMES = {schedule.kind_name(kind): kind for kind in KINDS}


def _say(text: str) -> None:
    print(f"torture: {text}", flush=True)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m selftests.torture")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=int, default=1800, help="start steps for so long")
    length.add_argument("--steps", type=int, help="take so many steps, however long they last")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--kernel", choices=kernels.NAMES, default="debug")
    parser.add_argument("--cpus", type=int, default=2)
    parser.add_argument(
        "--only", nargs="+", choices=NAMES, default=[], metavar="KIND", help=", ".join(NAMES)
    )
    options = parser.parse_args()
    if options.cpus < 2:
        parser.error("--cpus must be at least 2")
    if options.seed < 0:
        parser.error("--seed must not be negative")
    if not _kinds(options):
        parser.error("only the debug kernel can inject faults")
    return options


def _kinds(options: argparse.Namespace) -> list[Kind]:
    wanted = options.only or NAMES
    return [kind for kind in kinds_for(options.kernel) if schedule.kind_name(kind) in wanted]


def _replay(options: argparse.Namespace, steps: int) -> str:
    words = f"--seed {options.seed} --steps {steps} --kernel {options.kernel} --cpus {options.cpus}"
    return " ".join([words, *["--only"] * bool(options.only), *options.only])


def _torture(guest: Guest, session: Session, options: argparse.Namespace) -> bool:
    taken = 0
    try:
        session.start()
        start = time.monotonic()
        seconds = options.seconds if options.steps is None else math.inf
        for step in itertools.islice(schedule.steps(options.seed, _kinds(options)), options.steps):
            if (elapsed := time.monotonic() - start) >= seconds:
                break
            taken += 1
            reads = sum(report.reads for report in session.view.reports.values())
            _say(f"{elapsed:4.0f} s, {reads:,} reads verified; step {taken}: {step}")
            session.take(step)
        elapsed = time.monotonic() - start
        _say("reading everything back, unloading, and looking for leaks")
        session.finish()
        guest.run(". /src/selftests/lab/guest/reset")
        guest.check_log()
        guest.check_leaks()
    except host.LabError as error:
        print(session.recent_log(), error, sep="\n")
        _say(f'FAILED; repeat the schedule with ARGS="{_replay(options, taken)}"')
        return False
    print(session.summary())
    _say(f"passed {taken} steps in {elapsed:.0f} s with seed {options.seed}")
    return True


def main() -> int:
    options = _parse()
    _say(f"seed {options.seed}")
    with (
        Guest(Machine(options.kernel, options.cpus)) as guest,
        contextlib.closing(Session(guest, options.seed)) as session,
    ):
        return 0 if _torture(guest, session, options) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except host.LabError as error:
        sys.exit(f"torture: {error}")
