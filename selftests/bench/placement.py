# SPDX-License-Identifier: GPL-2.0
"""What balancing gains on eight CPUs below full load, and how soon it follows a step."""

import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

from selftests.lab import host
from selftests.lab.vm import Guest
from selftests.lib import blkfast
from selftests.lib.tracing import TRACING

from . import client, measure, rig
from .loads import LOADS, Load
from .table import Row, Table, verdict
from .targets import OURS, Target

CPUS = 8
LOAD = LOADS["wide-read"]
INSTRUCTIONS_PER_SECOND = 10**9 >> rig.SHIFT  # of the guest's clock
COST_GOAL, STEP_GOAL_MS = 0.7, 100
# The peaks of connecting are forgotten in this time, and the queues have gathered.
SETTLE_SECONDS = 12
WINDOW_SECONDS = 5
CALIBRATIONS, STEPS = 2, 3
RATE_BEFORE_STEP = 200
START_TRACING = f"""
cd {TRACING}
echo p:arrival blkfast:blkfast_move_claim >kprobe_events
echo 1 >events/kprobes/arrival/enable
"""


def _pollers_in_use(guest: Guest) -> set[int]:
    return {each["poller"] for each in blkfast.dump(guest, "connections") if each["queue"]}


def _at_rate(guest: Guest, wanted: float) -> tuple[Load, float]:
    """The load that gives about so many reads in a second of the guest's clock, and how many.

    That clock runs slower than ours while the guest works.
    """

    def seen(load: Load) -> float:
        marks = []
        with client.running(guest, OURS, load) as initiator:
            for seconds in (measure.WARM_UP_SECONDS, WINDOW_SECONDS):
                time.sleep(seconds)
                now = guest.exchange("read -r now _ </proc/uptime; echo $now").output
                marks.append((float(now), initiator.completed()))
        (began, first), (ended, last) = marks
        return (last - first) / (ended - began)

    load = replace(LOAD, rate=round(wanted / 3))
    for _ in range(CALIBRATIONS):
        # Each read makes the guest's clock fall behind ours by about the same time.
        load = replace(load, rate=round(1 / (1 / load.rate + 1 / wanted - 1 / seen(load))))
    return load, seen(load)


def _cost(guest: Guest, capacity: float, balance: bool) -> tuple[float, Row]:
    """The instructions for each read, at a tenth of so many reads a second."""
    blkfast.configure(guest, balance=int(balance))
    load, rate = _at_rate(guest, capacity / 10)
    with client.running(guest, OURS, load) as initiator:
        guest.run(f"sleep {SETTLE_SECONDS}")
        samples = []
        for _ in range(measure.WINDOWS):
            instructions, ios = measure.executed(guest), initiator.completed()
            time.sleep(WINDOW_SECONDS)
            samples.append((measure.executed(guest) - instructions) / (initiator.completed() - ios))
        host.say(f"balance {int(balance)}: {measure.Figure.of(samples)} instructions per I/O")
        cost = statistics.median(samples)
        return cost, {
            "Placement": "Balanced" if balance else "Fixed",
            "Load": f"{rate / capacity:.1%}",
            "Instructions": f"{cost:,.0f}",
        }


def _costs(guest: Guest) -> list[Row]:
    blkfast.configure(guest, cpus=0)
    capacity = INSTRUCTIONS_PER_SECOND / measure.cost(guest, OURS, LOAD).instructions.median
    blkfast.configure(guest, cpus="")
    (fixed, first), (balanced, second) = (_cost(guest, capacity, each) for each in (False, True))
    ratio = balanced / fixed
    return [first, second | {"Ratio": f"{ratio:.2f}"} | verdict(f"{COST_GOAL}", ratio <= COST_GOAL)]


def _step(guest: Guest, load: Load) -> Row:
    """From a mark just before the step, until the last poller has got its first queue."""
    with client.running(guest, OURS, load) as initiator:
        guest.run(f"sleep {SETTLE_SECONDS}")
        before = _pollers_in_use(guest)
        guest.exchange(f": >{TRACING}/trace; echo step >{TRACING}/trace_marker")
        initiator.fill_queues()
        time.sleep(measure.WINDOW_SECONDS)
    trace = guest.run(f"cat {TRACING}/trace")
    (began,) = map(float, re.findall(r" ([\d.]+): tracing_mark_write", trace))
    arrivals = dict.fromkeys(before, began)
    for cpu, seconds in re.findall(r"\[(\d+)\].* ([\d.]+): arrival", trace):
        arrivals.setdefault(int(cpu), float(seconds))
    ms = 1000 * (max(arrivals.values()) - began)
    row = {"Before": str(len(before)), "After": str(len(arrivals)), "ms": f"{ms:.0f}"}
    met = len(before) < len(arrivals) == CPUS and ms <= STEP_GOAL_MS
    return row | verdict(f"{CPUS}; {STEP_GOAL_MS}", met)


def run(kernel: str, targets: Sequence[Target], mode: rig.Mode) -> list[Table]:
    if OURS not in targets:
        return []
    with rig.boot(kernel, [OURS], mode, cpus=CPUS) as guest:
        costs = _costs(guest)
    # The CPUs take turns on one clock. At this rate each of eight is as fast as the usual one.
    with rig.boot(kernel, [OURS], mode, cpus=CPUS, shift=0) as guest:
        guest.run(START_TRACING)
        steps = [_step(guest, replace(LOAD, rate=RATE_BEFORE_STEP)) for _ in range(STEPS)]
    return [
        Table(
            f"Instructions per read on {CPUS} CPUs, at a share of one poller's capacity",
            ("Placement", "Load", "Instructions", "Ratio"),
            costs,
        ),
        Table("Pollers in use around a step to full load", ("Before", "After", "ms"), steps, 0),
    ]
