# SPDX-License-Identifier: GPL-2.0
"""What happened between two snapshots. Field names are the keys of `top --json`."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..kernel import controllers
from ..kernel.controllers import Controller
from ..kernel.records import LATENCY_BOUNDS_NS, Poller, Qos, Snapshot, Volume

VOLUME_COUNTERS = ("reads", "read_bytes", "writes", "write_bytes", "flushes", "discards", "zeroes")


@dataclass(frozen=True)
class PollerRates:
    cpu: int
    sources: int
    busy: float  # a share of the interval, as is spin
    spin: float
    sleeps_per_second: float
    requests_per_second: float
    mean_batch: float | None
    moves_in: int  # queues, in the interval
    moves_out: int


@dataclass(frozen=True)
class VolumeRates:
    frontend: str
    target: str
    unit: int
    per_second: dict[str, float]  # of VOLUME_COUNTERS
    errors: int  # since it was enabled, so that a glance away misses none
    in_flight: int
    mean_latency_ns: float | None
    p99_latency_ns: int | None  # a bucket's upper bound; the last bucket's lower one
    qos: str | None
    throttled_per_second: float
    waited: float  # seconds that requests waited for the group, in each second


@dataclass(frozen=True)
class QosRates:
    name: str
    limits: dict[str, int]  # iops, read_bps and write_bps; 0 for none
    per_second: dict[str, float]  # requests, throttled, read_bytes and write_bytes
    waiting: int
    mean_wait_ns: float | None  # over all its requests


@dataclass(frozen=True)
class Rates:
    """Each list has what most deserves attention first."""

    seconds: float
    pollers: list[PollerRates]
    volumes: list[VolumeRates]
    controllers: list[Controller]
    vmms: list[Controller]
    qos: list[QosRates]


def _growth(old: int, new: int) -> int:
    """A counter that fell has started again."""
    return new - old if new >= old else new


def _grown(old: object, new: object, name: str) -> int:
    return _growth(getattr(old, name, 0), getattr(new, name))


def _poller(old: Poller, new: Poller, seconds: float) -> PollerRates:
    grown = functools.partial(_grown, old, new)
    passes = _growth(sum(old.batches), sum(new.batches))
    return PollerRates(
        cpu=new.cpu,
        sources=new.sources,
        busy=min(grown("busy_ns") / 1e9 / seconds, 1.0),
        spin=min(grown("spin_ns") / 1e9 / seconds, 1.0),
        sleeps_per_second=grown("sleeps") / seconds,
        requests_per_second=grown("requests") / seconds,
        mean_batch=grown("requests") / passes if passes else None,
        moves_in=grown("moves_in"),
        moves_out=grown("moves_out"),
    )


def _p99(buckets: Sequence[int]) -> int:
    total = sum(buckets)
    for bound, below in zip(LATENCY_BOUNDS_NS, itertools.accumulate(buckets), strict=False):
        if below * 100 >= total * 99:
            return bound
    return LATENCY_BOUNDS_NS[-1]


def _latency(old: Volume | None, new: Volume) -> tuple[float | None, int | None]:
    if not (old and old.latency and new.latency):
        return None, None
    buckets = [now - before for before, now in zip(old.latency, new.latency, strict=True)]
    if min(buckets) < 0 or not any(buckets):
        return None, None
    total_ns = _growth(old.latency_sum_ns or 0, new.latency_sum_ns or 0)
    return total_ns / sum(buckets), _p99(buckets)


def _volume(old: Volume | None, new: Volume, seconds: float) -> VolumeRates:
    per_second = {name: _grown(old, new, name) / seconds for name in VOLUME_COUNTERS}
    identity = (new.frontend, new.target, new.unit)
    return VolumeRates(
        *identity,
        per_second,
        new.errors,
        new.in_flight,
        *_latency(old, new),
        qos=new.qos,
        throttled_per_second=_grown(old, new, "throttled") / seconds,
        waited=_grown(old, new, "throttled_ns") / 1e9 / seconds,
    )


def _qos(old: Qos | None, new: Qos, members: Sequence[VolumeRates], seconds: float) -> QosRates:
    per_second = {name: _grown(old, new, name) / seconds for name in ("requests", "throttled")}
    for name in ("read_bytes", "write_bytes"):
        per_second[name] = sum(volume.per_second[name] for volume in members)
    requests = _grown(old, new, "requests")
    return QosRates(
        name=new.name,
        limits={"iops": new.iops, "read_bps": new.read_bps, "write_bps": new.write_bps},
        per_second=per_second,
        waiting=new.waiting,
        mean_wait_ns=_grown(old, new, "throttled_ns") / requests if requests else None,
    )


def _ranked(found: list[Controller]) -> list[Controller]:
    return sorted(found, key=lambda each: (not each.stuck, -each.in_flight))


def _volume_rank(volume: VolumeRates) -> tuple[float, int, int, str, int]:
    rate = volume.per_second["reads"] + volume.per_second["writes"]
    return (-rate, -volume.in_flight, -volume.errors, volume.target, volume.unit)


def between(old: Snapshot, new: Snapshot) -> Rates:
    seconds = new.seconds - old.seconds
    old_pollers = {each.cpu: each for each in old.pollers}
    old_volumes = {(each.id, each.target, each.unit): each for each in old.volumes}
    # A poller that has just started has the counts of the earlier ones on its CPU.
    pollers = [_poller(old_pollers.get(each.cpu, each), each, seconds) for each in new.pollers]
    volumes = [
        _volume(old_volumes.get((each.id, each.target, each.unit)), each, seconds)
        for each in new.volumes
    ]
    old_groups, members = {each.name: each for each in old.qos}, defaultdict(list)
    for volume in volumes:
        members[volume.qos].append(volume)
    groups = [
        _qos(old_groups.get(each.name), each, members[each.name], seconds) for each in new.qos
    ]
    return Rates(
        seconds,
        # Rounded, or idle pollers would trade places at every refresh.
        sorted(pollers, key=lambda each: (-round(each.busy, 1), each.cpu)),
        sorted(volumes, key=_volume_rank),
        _ranked(controllers.group(new.connections)),
        _ranked(controllers.vmms(new.connections)),
        sorted(groups, key=lambda each: (not each.per_second["throttled"], each.name)),
    )
