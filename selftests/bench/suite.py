# SPDX-License-Identifier: GPL-2.0
"""One kernel's run: which measurements are made, in which boot, and what they gave."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from selftests.lab import host, kernels
from selftests.lab.vm import Guest

from . import (
    backend_suite,
    connections,
    low_load,
    measure,
    native,
    placement,
    qos,
    rdma,
    rdma_cost,
    rig,
    scale,
    secure,
    spdk_suite,
    vhost_suite,
)
from .choice import Choice
from .loads import LOADS
from .measure import Cost, Figure
from .table import Table
from .targets import OURS, Target

# These boot their own guests.
SUBJECTS: dict[str, Callable[[str, Sequence[Target], rig.Mode], list[Table]]] = {
    "connections": connections.active,
    "idle-connections": connections.idle,
    "fairness": connections.fairness,
    "low-load": low_load.run,
    "placement": placement.run,
    "qos": qos.run,
    "rdma": rdma.run,
    "rdma-cost": rdma_cost.run,
    "scale": scale.run,
    "secure": secure.run,
    "vhost": vhost_suite.section,
}
# So do these, whose rows can be chosen.
COMPARISONS: dict[str, Callable[[str, Sequence[Target], rig.Mode, Choice], list[Table]]] = {
    "backends": backend_suite.tcp,
    "vhost-backends": backend_suite.vhost,
    "native": native.run,
    "spdk": spdk_suite.tcp,
    "vhost-spdk": spdk_suite.vhost,
}
WITH_SPDK = ("spdk", "vhost-spdk")
SECTIONS = ("cost", "histograms", "latency", "idle", *SUBJECTS, *COMPARISONS)
WITH_HISTOGRAMS = "ours_with_histograms"


@dataclass
class Results:
    """The inner keys are targets' names. What was not measured is absent."""

    kernel: str
    lockstep: bool = False
    cost_per_io: dict[str, dict[str, Cost]] = field(default_factory=dict)  # by load
    latency_us: dict[str, Figure] = field(default_factory=dict)
    idle_queue_kib: dict[str, float] = field(default_factory=dict)
    idle_cpu_percent: dict[str, float] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)  # of SUBJECTS and COMPARISONS


def _cost(guest: Guest, target: Target, load: str, label: str) -> Cost:
    cost = measure.cost(guest, target, LOADS[load])
    host.say(f"{LOADS[load].title}, {label}: {cost.instructions} instructions per I/O")
    return cost


def _costs(guest: Guest, targets: Sequence[Target], load: str, histograms: bool) -> dict[str, Cost]:
    costs = {target.name: _cost(guest, target, load, target.name) for target in targets}
    if histograms:
        with measure.histograms(guest):
            costs[WITH_HISTOGRAMS] = _cost(guest, OURS, load, "ours with histograms")
    return costs


def _idle(guest: Guest, targets: Sequence[Target], results: Results) -> None:
    # All stay connected to the end, or one's teardown would count in the next one's favour.
    with contextlib.ExitStack() as connected:
        for target in targets:
            host.say(f"idle queues, {target.name}")
            held = connected.enter_context(measure.idle_queues(guest, target))
            results.idle_queue_kib[target.name] = held
        if OURS in targets:
            results.idle_cpu_percent[OURS.name] = measure.poller_cpu_percent(guest)


def run(
    kernel: str,
    targets: Sequence[Target],
    choice: Choice,
    sections: Collection[str],
    mode: rig.Mode = rig.Mode.COUNTING,
) -> Results:
    results = Results(kernels.get(kernel).release, lockstep=mode is rig.Mode.LOCKSTEP)
    histograms = "histograms" in sections and OURS in targets
    if "cost" in sections or histograms:
        host.say(f"booting {results.kernel} to count instructions")
        compared = targets if "cost" in sections else [OURS]
        with rig.boot(kernel, compared, mode) as guest:
            for load in choice.loads or LOADS:
                results.cost_per_io[load] = _costs(guest, compared, load, histograms)
    if "idle" in sections or "latency" in sections:
        host.say(f"booting {results.kernel} in real time")
        with rig.boot(kernel, targets, rig.Mode.REAL_TIME) as guest:
            if "idle" in sections:
                _idle(guest, targets, results)
            if "latency" in sections:
                host.say("latency at depth 1")
                results.latency_us = measure.latency_us(guest, targets)
    for name, subject in SUBJECTS.items():
        if name in sections:
            results.tables += subject(kernel, targets, mode)
    for name, comparison in COMPARISONS.items():
        if name in sections:
            results.tables += comparison(kernel, targets, mode, choice)
    return results
