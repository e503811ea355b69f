# SPDX-License-Identifier: GPL-2.0
"""Whether setting up many namespaces and subsystems costs in proportion to their number."""

from collections.abc import Callable, Iterator, Sequence

from selftests.lab import host
from selftests.lab.vm import Guest

from . import measure, rig
from .table import Row, Table, verdict
from .targets import OURS, Target

TREE = OURS.root
QUARTERS = 4
GROWTH_GOAL = 1.5  # the cost of one in the last quarter, over one in the first


def _namespaces(numbers: str) -> str:
    return f"""
        cd {TREE}/subsystems/{OURS.nqn}/namespaces
        mkdir -p {numbers}
        for n in {numbers}; do
            [ $n = 1 ] || echo /dev/nullb0 >$n/device_path
            echo 1 >$n/enable
        done
    """


def _subsystems(numbers: str) -> str:
    return f"""
        cd {TREE}/subsystems
        mkdir s{numbers} s{numbers}/namespaces/1
        for s in s{numbers}; do
            echo 1 >$s/attr_allow_any_host
            echo /dev/nullb0 >$s/namespaces/1/device_path
            echo 1 >$s/namespaces/1/enable
        done
        ln -s "$PWD"/s{numbers} ../ports/1/subsystems/
    """


def _quarters(guest: Guest, total: int, script: Callable[[str], str]) -> Iterator[list[float]]:
    """Instructions and KiB for each one that a quarter adds."""
    count = total // QUARTERS
    for first in range(1, total, count):
        memory, executed = measure.available_kib(guest), measure.executed(guest)
        guest.run(script(f"{{{first}..{first + count - 1}}}"), timeout=900)
        executed = measure.executed(guest) - executed
        yield [executed / count, (memory - measure.available_kib(guest)) / count]


def run(kernel: str, targets: Sequence[Target], mode: rig.Mode) -> list[Table]:
    if OURS not in targets:
        return []
    rows: list[Row] = []
    for what, total, script in (
        ("namespaces", 1024, _namespaces),
        ("subsystems", 1000, _subsystems),
    ):
        host.say(f"setting up {total} {what}")
        with rig.boot(kernel, [OURS], rig.Mode.COUNTING) as guest:
            costs = zip(*_quarters(guest, total, script), strict=True)
            for unit, each in zip(("instructions", "KiB"), costs, strict=True):
                row = {"Measure": f"{total:,} {what}, {unit}"}
                row |= {f"Quarter {n}": f"{cost:,.0f}" for n, cost in enumerate(each, 1)}
                rows.append(row | verdict(f"<= {GROWTH_GOAL}x", each[-1] <= GROWTH_GOAL * each[0]))
    columns = ("Measure", *(f"Quarter {n + 1}" for n in range(QUARTERS)))
    return [Table("Setting up one more", columns, rows)]
