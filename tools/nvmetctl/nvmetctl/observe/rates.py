# SPDX-License-Identifier: GPL-2.0
"""What happened between two snapshots. Field names are the keys of `top --json`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from . import controllers
from .controllers import Controller
from .records import LATENCY_BOUNDS_NS, Poller, Snapshot, Volume

VOLUME_COUNTERS = ("reads", "read_bytes", "writes", "write_bytes", "flushes", "discards", "zeroes")


@dataclass(frozen=True)
class PollerRates:
    cpu: int
    retired: bool
    sources: int
    busy: float  # a share of the interval, as is spin
    spin: float
    sleeps_per_second: float
    requests_per_second: float
    mean_batch: float | None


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


@dataclass(frozen=True)
class Rates:
    """Each list has what most deserves attention first."""

    seconds: float
    pollers: list[PollerRates]
    volumes: list[VolumeRates]
    controllers: list[Controller]


def _growth(old: int, new: int) -> int:
    """A counter that fell has started again."""
    return new - old if new >= old else new


def _poller(old: Poller | None, new: Poller, seconds: float) -> PollerRates:
    def grown(name: str) -> int:
        return _growth(getattr(old, name, 0), getattr(new, name))

    passes = _growth(sum(old.batches) if old else 0, sum(new.batches))
    return PollerRates(
        cpu=new.cpu,
        retired=new.retired,
        sources=new.sources,
        busy=min(grown("busy_ns") / 1e9 / seconds, 1.0),
        spin=min(grown("spin_ns") / 1e9 / seconds, 1.0),
        sleeps_per_second=grown("sleeps") / seconds,
        requests_per_second=grown("requests") / seconds,
        mean_batch=grown("requests") / passes if passes else None,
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
    per_second = {
        name: _growth(getattr(old, name, 0), getattr(new, name)) / seconds
        for name in VOLUME_COUNTERS
    }
    identity = (new.frontend, new.target, new.unit)
    return VolumeRates(*identity, per_second, new.errors, new.in_flight, *_latency(old, new))


def _volume_rank(volume: VolumeRates) -> tuple[float, int, int, str, int]:
    rate = volume.per_second["reads"] + volume.per_second["writes"]
    return (-rate, -volume.in_flight, -volume.errors, volume.target, volume.unit)


def between(old: Snapshot, new: Snapshot) -> Rates:
    seconds = new.seconds - old.seconds
    old_pollers = {each.pid: each for each in old.pollers}
    old_volumes = {(each.id, each.target, each.unit): each for each in old.volumes}
    pollers = [_poller(old_pollers.get(each.pid), each, seconds) for each in new.pollers]
    volumes = [
        _volume(old_volumes.get((each.id, each.target, each.unit)), each, seconds)
        for each in new.volumes
    ]
    return Rates(
        seconds,
        # Rounded, or idle pollers would trade places at every refresh.
        sorted(pollers, key=lambda each: (-round(each.busy, 1), each.cpu)),
        sorted(volumes, key=_volume_rank),
        sorted(
            controllers.group(new.connections), key=lambda each: (not each.stuck, -each.in_flight)
        ),
    )
