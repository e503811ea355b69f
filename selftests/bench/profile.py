# SPDX-License-Identifier: GPL-2.0
"""Where the instructions go. A counting guest's clock ticks in instructions, and so does perf."""

import re
from dataclasses import dataclass

from selftests.lab import host
from selftests.lab.vm import Guest

from . import client, measure
from .loads import Load
from .targets import Target

PERIOD_NS = 499_979  # a prime, to stay out of step with the tick
GUEST_SECONDS = 8
RECORD = (
    f"perf record -q -a -e cpu-clock -c {PERIOD_NS} --no-buildid --no-buildid-cache "
    f"--no-bpf-event -o /tmp/perf.data sleep {GUEST_SECONDS}"
)
REPORT = "perf report -q -i /tmp/perf.data --kallsyms /proc/kallsyms -F sample,dso,sym -t ';'"
# The clock runs on while the vCPU is halted, but no instruction does.
HALTED = re.compile(r"(pv_)?native_safe_halt|default_idle")


@dataclass(frozen=True)
class Function:
    name: str
    module: str
    instructions: float  # per I/O, without those of the functions that it calls


def functions(guest: Guest, target: Target, load: Load) -> list[Function]:
    """Share out the cost of an I/O, measured without perf, by perf's samples. Dearest first."""
    total = measure.instructions_per_io(guest, target, load).median
    with client.running(guest, target, load):
        guest.run(RECORD, timeout=600)
    report = guest.run(REPORT, timeout=600)
    rows = re.findall(r"^ *(\d+) *; *(\S+) *;\[.\] (\S+)", report, re.M)
    rows = [row for row in rows if not HALTED.fullmatch(row[2])]
    if not rows:
        raise host.LabError(f"perf reported no samples:\n{report}")
    each = total / sum(int(samples) for samples, _, _ in rows)
    found = [Function(name, module.strip("[]"), int(n) * each) for n, module, name in rows]
    return sorted(found, key=lambda function: -function.instructions)
