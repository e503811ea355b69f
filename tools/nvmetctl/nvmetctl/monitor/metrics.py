# SPDX-License-Identifier: GPL-2.0
"""Snapshots as Prometheus metrics. Documentation/reference/metrics.rst lists them."""

import errno
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from ..kernel.controllers import STUCK_NS
from ..kernel.records import (
    BATCH_BOUNDS,
    LATENCY_BOUNDS_NS,
    Connection,
    Poller,
    Qos,
    Snapshot,
    Totals,
    Volume,
)
from . import service_metrics
from .report import Report

NS = 1e9

# Name, the record's field, what it is divided by, and help. Counters end in _total.
POLLER_METRICS = (
    ("busy_seconds_total", "busy_ns", NS, "Time spent working"),
    ("spin_seconds_total", "spin_ns", NS, "Time spent awake, looking for work"),
    ("sleep_seconds_total", "sleep_ns", NS, "Time spent asleep"),
    ("sleeps_total", "sleeps", 1, "Times that the poller went to sleep"),
    ("requests_total", "requests", 1, "Requests finished"),
    ("nic_polls_total", "nic_polls", 1, "Times that it polled a NIC queue"),
    ("sources", "sources", 1, "Queues that the poller serves"),
    ("moves_in_total", "moves_in", 1, "Queues that have moved to the poller"),
    ("moves_out_total", "moves_out", 1, "Queues that have moved from it to another"),
)
TRAFFIC_METRICS = (
    ("reads_total", "reads", 1, "Reads"),
    ("read_bytes_total", "read_bytes", 1, "Bytes read"),
    ("writes_total", "writes", 1, "Writes"),
    ("write_bytes_total", "write_bytes", 1, "Bytes written"),
)
VOLUME_METRICS = (
    *TRAFFIC_METRICS,
    ("flushes_total", "flushes", 1, "Flushes"),
    ("discards_total", "discards", 1, "Discards"),
    ("zeroes_total", "zeroes", 1, "Requests to write zeroes"),
    ("errors_total", "errors", 1, "Requests that failed"),
    ("in_flight", "in_flight", 1, "Requests started and not finished"),
    ("size_bytes", "size", 1, "Size of the volume"),
    ("registrants", "resv_registrants", 1, "Hosts and VMs that are registered on its disk"),
    ("deleted", "deleted", 1, "1 if its file or device node has been deleted"),
)
EVENT_METRICS = (
    ("connects_total", "connects", 1, "Controllers created and vhost devices attached"),
    ("disconnects_total", "disconnects", 1, "Controllers ended and vhost devices detached"),
    ("refusals_total", "refusals", 1, "Times that a host or VM was refused"),
)
THROTTLE_METRICS = (
    ("throttled_total", "throttled", 1, "Requests that waited for a QoS limit"),
    ("throttled_seconds_total", "throttled_ns", NS, "Time that they waited, summed"),
)
QOS_METRICS = (
    ("limit_iops", "iops", 1, "Limit on requests a second, or 0"),
    ("limit_read_bytes_per_second", "read_bps", 1, "Limit on reading, or 0"),
    ("limit_write_bytes_per_second", "write_bps", 1, "Limit on writing, or 0"),
    ("volumes", "volumes", 1, "Enabled volumes in the group"),
    ("requests_total", "requests", 1, "Requests let through"),
    ("waiting", "waiting", 1, "Requests that wait now"),
    *THROTTLE_METRICS,
)
POLLER_LABELS = ("cpu", "pid")
VOLUME_LABELS = ("frontend", "target", "unit")
CONNECTION_LABELS = ("transport", "port", "target", "host", "state")
# A sum over a host's controllers would fall when one ends, which Prometheus takes for a reset.
HOST_LABELS = ("transport", "port", "target", "host", "controller")


class Scrape(NamedTuple):
    snapshot: Snapshot
    totals: Totals | None
    report: Report | None  # None if the configuration cannot be read


def _labels(record: object, names: Sequence[str]) -> list[str]:
    values = (getattr(record, name) for name in names)
    return ["" if value is None else str(value) for value in values]


def _plain(
    prefix: str,
    table: Iterable[tuple[str, str, float, str]],
    labels: Sequence[str],
    records: Iterable[object],
) -> Iterator[Metric]:
    labelled = [(_labels(record, labels), record) for record in records]
    for name, field, divisor, help_text in table:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"{prefix}_{name}", help_text, labels=labels)
        for values, record in labelled:
            family.add_metric(values, getattr(record, field) / divisor)
        yield family


def _buckets(bounds: Iterable[float], counts: Iterable[int]) -> list[tuple[str, float]]:
    names = [*(str(float(bound)) for bound in bounds), "+Inf"]
    return list(zip(names, itertools.accumulate(counts), strict=True))


def _pollers(pollers: Sequence[Poller]) -> Iterator[Metric]:
    yield from _plain("blkfast_poller", POLLER_METRICS, POLLER_LABELS, pollers)
    batches = HistogramMetricFamily(
        "blkfast_poller_batch_size", "Requests finished in one pass", labels=POLLER_LABELS
    )
    for poller in pollers:
        buckets = _buckets(BATCH_BOUNDS, poller.batches)
        batches.add_metric(_labels(poller, POLLER_LABELS), buckets, poller.requests)
    yield batches


def _volumes(listed: Sequence[Volume]) -> Iterator[Metric]:
    # A namespace that is enabled anew can be listed twice, and a series must not be.
    volumes = {(each.frontend, each.target, each.unit): each for each in listed}.values()
    yield from _plain("blkfast_volume", VOLUME_METRICS, VOLUME_LABELS, volumes)
    limited = [volume for volume in volumes if volume.qos]
    yield from _plain("blkfast_volume", THROTTLE_METRICS, (*VOLUME_LABELS, "qos"), limited)
    described = (*VOLUME_LABELS, "path", "mode", "block_size")
    info = GaugeMetricFamily("blkfast_volume_info", "What backs the volume", labels=described)
    latency = HistogramMetricFamily(
        "blkfast_volume_latency_seconds", "Time that requests took", labels=VOLUME_LABELS
    )
    for volume in volumes:
        info.add_metric(_labels(volume, described), 1)
        if volume.latency is not None:
            buckets = _buckets((bound / NS for bound in LATENCY_BOUNDS_NS), volume.latency)
            total = (volume.latency_sum_ns or 0) / NS
            latency.add_metric(_labels(volume, VOLUME_LABELS), buckets, total)
    yield from (info, latency, _reservations(volumes))


def _reservations(volumes: Iterable[Volume]) -> Metric:
    family = GaugeMetricFamily(
        "blkfast_volume_reservation_info",
        "The reservation on the volume's disk, while there is one",
        labels=(*VOLUME_LABELS, "type", "holder"),
    )
    for volume in volumes:
        if volume.resv_type not in (None, "none"):
            family.add_metric(_labels(volume, (*VOLUME_LABELS, "resv_type", "resv_holder")), 1)
    return family


def _connections(connections: Iterable[Connection]) -> Iterator[Metric]:
    """Summed per host, since every reconnect would otherwise start new series."""
    groups: dict[tuple[str, ...], list[Connection]] = defaultdict(list)
    for connection in connections:
        groups[tuple(_labels(connection, CONNECTION_LABELS))].append(connection)

    def gauge(name: str, help_text: str, measure: Callable[[list[Connection]], float]) -> Metric:
        family = GaugeMetricFamily(f"blkfast_{name}", help_text, labels=CONNECTION_LABELS)
        for labels, group in groups.items():
            family.add_metric(labels, measure(group))
        return family

    yield gauge("connections", "Connections, one for each queue", len)
    yield gauge(
        "connections_encrypted",
        "Those that use TLS",
        lambda group: sum(each.tls for each in group),
    )
    yield gauge(
        "connections_stuck",
        "Those with a command that is at least 5 s old",
        lambda group: sum(each.oldest_ns >= STUCK_NS for each in group),
    )
    yield gauge(
        "connection_in_flight",
        "Commands received and not answered",
        lambda group: sum(each.in_flight for each in group),
    )
    yield gauge(
        "connection_oldest_request_seconds",
        "Age of the oldest command in flight",
        lambda group: max(each.oldest_ns for each in group) / NS,
    )
    yield gauge(
        "connection_buffer_bytes",
        "Memory held for data",
        lambda group: sum(each.buffer_bytes for each in group),
    )


def _hosts(connections: Iterable[Connection]) -> Iterator[Metric]:
    """Controllers without I/O are left out, as each discovery would start new series."""
    busy = (each for each in connections if each.state == "live" and (each.reads or each.writes))
    # A subsystem that is made anew gives out the same ids, so one can be listed twice.
    latest = {tuple(_labels(each, HOST_LABELS)): each for each in busy}
    yield from _plain("blkfast_host", TRAFFIC_METRICS, HOST_LABELS, latest.values())


def _qos(groups: Sequence[Qos]) -> Iterator[Metric]:
    # Like a namespace, a group that is made anew can be listed twice.
    named = {group.name: SimpleNamespace(qos=group.name, **vars(group)) for group in groups}
    yield from _plain("blkfast_qos", QOS_METRICS, ("qos",), named.values())


def _everything(scrape: Scrape) -> Iterator[Metric]:
    snapshot, totals, report = scrape
    yield from _pollers(snapshot.pollers)
    yield from _volumes(snapshot.volumes)
    yield from _connections(snapshot.connections)
    yield from _hosts(snapshot.connections)
    yield from _qos(snapshot.qos)
    yield from _plain("blkfast", EVENT_METRICS, (), [totals] if totals else [])
    yield GaugeMetricFamily(
        "blkfast_configuration_up", "1 if the configuration could be read", int(bool(report))
    )
    if report:
        yield from service_metrics.collect(report)


class _Collector(Collector):
    def __init__(self, take: Callable[[], Scrape]) -> None:
        self._take = take
        # Each request has a thread, and a large target takes much memory to read.
        self._one_at_a_time = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        try:
            with self._one_at_a_time:
                scrape = self._take()
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
            scrape = None
        yield GaugeMetricFamily("blkfast_up", "1 if blkfast is loaded", int(bool(scrape)))
        if scrape:
            yield from _everything(scrape)


def _registry(take: Callable[[], Scrape]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Collector(take))
    return registry


def exposition(take: Callable[[], Scrape]) -> bytes:
    return generate_latest(_registry(take))


def start_server(take: Callable[[], Scrape], address: str, port: int) -> None:
    """Serve from a background thread, and look at the target anew for every scrape."""
    start_http_server(port, address, _registry(take))
