# SPDX-License-Identifier: GPL-2.0
"""One benchmark: find out what the machines have, then set up and measure each point."""

import contextlib
import datetime
import itertools
import os
import re
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from .. import __version__
from ..apply import state
from ..config.model import Address
from ..kernel import configfs
from ..lib import system
from . import cases, cpu, fio, guards, hosts
from .cases import CASES, OURS, STOCK, WORKLOADS, Point, Profile
from .journal import Journal
from .results import LATE, Machine, Result, Results, guest_of
from .stage import Stage

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
LEAST_CORES = 0.01  # below this, the steps of /proc/stat decide the figure
CHECK_SECONDS = 5
MOST_UNLOADED = 0.1  # of the time in which cores are counted


@dataclass(frozen=True)
class Request:
    profile: Profile
    cases: Sequence[str]
    targets: Sequence[str]
    address: Address
    initiators: Sequence[str]  # none: this machine
    devices: Sequence[str]  # none: a null disk
    guests: dict[str, Sequence[tuple[str, str]]]  # by target: a destination and its disk
    ssh_config: str | None


def _combine(point: Point, runs: Sequence[tuple[list[fio.Figures], float, float]]) -> Result:
    """Each run has every host's figures, the target's cores and the hosts' cores."""
    iops_of_runs = [sum(each.iops for each in figures) for figures, _, _ in runs]
    everything = [each for figures, _, _ in runs for each in figures]
    iops, cores = fmean(iops_of_runs), fmean(run[1] for run in runs)
    # Hosts' percentiles cannot be added up, so each run has those of its slowest host.
    percentiles = {
        rank: fmean(max(each.percentiles[rank] for each in figures) for figures, _, _ in runs)
        for rank in everything[0].percentiles
        if all(rank in each.percentiles for each in everything)
    }
    return Result(
        case=point.case,
        target=point.target,
        workload=point.workload,
        step=point.step,
        polled=point.polled,
        iops=iops,
        mib_per_s=iops * WORKLOADS[point.workload].block_kib / 1024,
        cores=cores,
        iops_per_core=iops / cores if cores >= LEAST_CORES else None,
        initiator_cores=fmean(run[2] for run in runs),
        latency_us=fmean([e.latency_us for e in everything], [e.iops for e in everything]),
        percentiles=percentiles,
        iops_of_runs=iops_of_runs,
    )


class Session:
    def __init__(self, request: Request, stage: Stage, opened: list[hosts.Host]) -> None:
        """Reach the hosts and plan; change nothing. Every host is added to `opened`."""
        self._request, self._stage = request, stage
        self._delay = 0.0
        self._initiators: list[hosts.Initiator] = []
        self._guests: dict[str, list[hosts.Guest]] = {}
        guards.require_spare(request.devices)
        self._require_idle()
        machines = self._reach_hosts(opened)

        self._disks = len(request.devices) or max(request.profile.subsystems, len(self._initiators))
        means = cases.Means(
            poller_cpus=len(stage.poller_cpus),
            initiator_cpus=min((len(each.cpus) for each in self._initiators), default=0),
            initiator_disks=self._disks // max(len(self._initiators), 1),
            guests={target: len(guests) for target, guests in self._guests.items()},
        )
        self.points = list(cases.points(request.cases, request.targets, request.profile, means))
        started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self.results = Results(started, __version__, self._settings(), machines, len(self.points))

    def _reach_hosts(self, opened: list[hosts.Host]) -> list[Machine]:
        request, boot_id = self._request, system.read(system.path(hosts.BOOT_ID))
        uname, cpus = os.uname(), len(self._stage.online)
        machines = [Machine(uname.nodename, "target", uname.release, cpus, is_target=True)]
        if not all(CASES[name].in_guests for name in request.cases):
            for number, destination in enumerate(request.initiators or [""]):
                nqn = f"{self._stage.nqn}:host{number}"
                opened.append(initiator := hosts.Initiator(destination, request.ssh_config, nqn))
                machines.append(initiator.probe("initiator", boot_id))
                self._initiators.append(initiator)
        for target in request.targets:
            for destination, disk in request.guests[target]:
                opened.append(guest := hosts.Guest(destination, request.ssh_config))
                machines.append(guest.probe(f"{guest_of(target)} with {disk}", boot_id))
                guest.use_disk(disk)
                self._guests.setdefault(target, []).append(guest)
        return machines

    def _settings(self) -> dict[str, str]:
        request, profile, tree = self._request, self._request.profile, self._stage.trees[OURS]
        cpuinfo = system.read(system.path("/proc/cpuinfo"))
        model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
        settings = {
            "processor": model[1] if model else os.uname().machine,
            "runs": f"{profile.repeats} of {profile.runtime:g} s, each after {profile.ramp:g} s",
            "spin_us": tree.read("pollers/spin_us"),
            "poller CPUs": tree.read("pollers/cpus") or "all",
        }
        if self._initiators:
            settings["transport"] = request.address.endpoint
            settings["subsystems"] = str(self._disks)
            settings["disks"] = ", ".join(request.devices) or "null_blk"
        return settings

    def _require_idle(self) -> None:
        guests = len(self._request.guests[OURS])
        guards.require_idle(self._stage.trees[OURS], self._stage.portid, guests)

    def _wait(self, seconds: float) -> None:
        """A host that connects in the meantime ends the benchmark."""
        deadline = time.monotonic() + seconds
        while deadline - time.monotonic() > 2 * CHECK_SECONDS:
            time.sleep(CHECK_SECONDS)
            self._require_idle()
        time.sleep(max(0.0, deadline - time.monotonic()))

    def _note_delay(self, seconds: float) -> None:
        """Cores are counted by our clock, so the ramp has to cover the time fio takes to start."""
        profile, self._delay = self._request.profile, max(self._delay, seconds)
        if self._delay > profile.ramp + MOST_UNLOADED * profile.runtime:
            self.results.settings[LATE] = f"{self._delay:.1f} s"

    def _measure(self, point: Point, loaders: Sequence[hosts.Host]) -> Result:
        profile, runs = self._request.profile, []
        for _ in range(profile.repeats):
            for host in loaders:
                host.start(point, profile)
            self._wait(profile.ramp)
            before = cpu.read()
            self._wait(profile.runtime)
            cores = cpu.cores(before, cpu.read())
            due = time.monotonic()
            reports = [host.finish() for host in loaders]
            self._note_delay(time.monotonic() - due)
            self._require_idle()
            runs.append(([report[0] for report in reports], cores, sum(r[1] for r in reports)))
        return _combine(point, runs)

    def _prepare(self) -> dict[str, Sequence[str]]:
        """Load what NVMe needs, and deal the disks out to the initiators."""
        request, count = self._request, len(self._initiators)
        if not count:
            return {}
        for initiator in self._initiators:
            initiator.prepare(request.address.trtype)
        if STOCK in request.targets:
            self._stage.load_stock(request.address.trtype)
        paths = request.devices or [self._stage.null_disk()] * self._disks
        return {each.nqn: paths[number::count] for number, each in enumerate(self._initiators)}

    @contextlib.contextmanager
    def _set_up(
        self, point: Point, disks: dict[str, Sequence[str]]
    ) -> Iterator[Sequence[hosts.Host]]:
        with self._stage.journal.section():
            if point.pollers:
                self._stage.confine_pollers(point.pollers)
            if CASES[point.case].in_guests:
                yield self._guests[point.target]
                return
            guards.require_spare(self._request.devices)
            given = self._stage.export(point.target, self._request.address, disks)
            for initiator in self._initiators:
                initiator.connect(self._request.address, given[initiator.nqn], point.polled)
            yield self._initiators
            for initiator in self._initiators:
                initiator.disconnect()

    def run(self) -> Iterator[Result]:
        """Measure the points in their order."""

        def set_up_of(point: Point) -> object:
            return CASES[point.case].in_guests, point.target, point.pollers, point.polled

        disks = self._prepare()
        for _, group in itertools.groupby(self.points, set_up_of):
            points = list(group)
            with self._set_up(points[0], disks) as loaders:
                for point in points:
                    self.results.results.append(self._measure(point, loaders[: point.hosts]))
                    yield self.results.results[-1]


def _ignore_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


@contextlib.contextmanager
def session(request: Request) -> Iterator[Session]:
    """However the body ends, stop the hosts and put this machine back as it was.

    The lock is held throughout, so that no `nvmetctl save` records the benchmark's set-up.
    """
    opened: list[hosts.Host] = []
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    with state.lock(), contextlib.ExitStack() as cleanup:
        for number, handler in handlers.items():
            cleanup.callback(signal.signal, number, handler)
        journal = Journal()
        cleanup.callback(journal.unwind)
        cleanup.callback(hosts.close, opened)
        try:
            # Only the first signal counts, so none can cut the cleaning up short.
            for number, handler in handlers.items():
                if handler != signal.SIG_IGN:  # as nohup leaves it
                    signal.signal(number, _interrupt)
            journal.unwind()  # of a run that was killed
            yield Session(request, Stage(configfs.open_tree(load=True), journal), opened)
        finally:
            _ignore_signals()
