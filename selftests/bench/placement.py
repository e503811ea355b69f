# SPDX-License-Identifier: GPL-2.0
"""What balancing gains on eight CPUs below full load, and how soon it follows a step."""

import math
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
INSTRUCTIONS_PER_SECOND = 10**9 / 8  # of the guest's clock, by rig.ICOUNT
COST_GOAL, STEP_GOAL_MS = 0.7, 100
# The peaks of connecting are forgotten in this time, and the queues have gathered.
SETTLE_SECONDS = 12
WINDOW_SECONDS = 5
CALIBRATIONS = STEPS = 3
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

    load = replace(LOAD, rate=round(wanted / 2))
    for _ in range(CALIBRATIONS):
        # The root damps the step, because the guest's clock slows as the rate rises.
        load = replace(load, rate=round(load.rate * math.sqrt(wanted / seen(load))))
    return load, seen(load)


def _cost(guest: Guest, load: Load, balance: bool) -> tuple[float, int]:
    """The instructions for each read, and the number of pollers that have queues."""
    blkfast.configure(guest, balance=int(balance))
    with client.running(guest, OURS, load) as initiator:
        time.sleep(SETTLE_SECONDS)
        samples = []
        for _ in range(measure.WINDOWS):
            instructions, ios = measure.executed(guest), initiator.completed()
            time.sleep(WINDOW_SECONDS)
            samples.append((measure.executed(guest) - instructions) / (initiator.completed() - ios))
        host.say(f"balance {int(balance)}: {measure.Figure.of(samples)} instructions per I/O")
        return statistics.median(samples), len(_pollers_in_use(guest))


def _compare(guest: Guest, load: Load, share: float) -> Row:
    (fixed, _), (balanced, pollers) = (_cost(guest, load, each) for each in (False, True))
    return {
        "Load": f"{share:.1%}",
        "Fixed": f"{fixed:,.0f}",
        "Balanced": f"{balanced:,.0f}",
        "Pollers": str(pollers),
        "Ratio": f"{balanced / fixed:.2f}",
    } | verdict(f"{COST_GOAL}", balanced / fixed <= COST_GOAL)


def _step(guest: Guest, load: Load) -> Row:
    """From a mark just before the step, until the last poller has got its first queue."""
    with client.running(guest, OURS, load) as initiator:
        time.sleep(SETTLE_SECONDS)
        before = _pollers_in_use(guest)
        time.sleep(SETTLE_SECONDS)  # the listing has disturbed the guest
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
        blkfast.configure(guest, cpus=0)
        capacity = INSTRUCTIONS_PER_SECOND / measure.cost(guest, OURS, LOAD).instructions.median
        blkfast.configure(guest, cpus="", balance=0)
        tenth, rate = _at_rate(guest, capacity / 10)
        costs = [_compare(guest, tenth, rate / capacity)]
        guest.run(START_TRACING)
        steps = [_step(guest, tenth) for _ in range(STEPS)]
    return [
        Table(
            f"Instructions per read on {CPUS} CPUs, at a share of one poller's capacity",
            ("Load", "Fixed", "Balanced", "Pollers", "Ratio"),
            costs,
        ),
        Table("Pollers in use around a step to full load", ("Before", "After", "ms"), steps, 0),
    ]
