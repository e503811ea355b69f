# SPDX-License-Identifier: GPL-2.0
"""`show` for people: a tree in which what is usual stays unsaid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .controllers import STUCK_NS, Controller
from .records import Connection, Volume
from .report import Namespace, Port, Report, Subsystem
from .text import counted, duration, number, one_line, size

MODES = {
    "polled": "polled",
    "interrupt": "completes by interrupt",
    "worker": "served by a worker",
    "file": "a file",
    "null": "no storage",
}


class Node(NamedTuple):
    text: str
    children: Sequence["Node"] = ()


def _port(port: Port) -> Node:
    groups = [
        Node(f"ANA group {group}: {state}")
        for group, state in port.ana_groups.items()
        if port.ana_groups != {1: "optimized"}
    ]
    referrals = [
        Node(f"referral {each.name}  {each.endpoint}" + "  disabled" * (not each.enabled))
        for each in port.referrals
    ]
    return Node(f"port {port.id}  {port.endpoint}  {port.status}", groups + referrals)


def _volume(volume: Volume) -> Node:
    parts = [
        size(volume.size),
        f"{volume.block_size}-byte blocks",
        MODES.get(volume.mode, volume.mode),
    ]
    if volume.reads or volume.writes:
        parts += [f"{size(volume.read_bytes)} read", f"{size(volume.write_bytes)} written"]
    if volume.in_flight:
        parts.append(f"{volume.in_flight} in flight")
    if volume.errors:
        parts.append(counted(volume.errors, "error"))
    return Node(", ".join(parts))


def _namespace(namespace: Namespace, volumes: Sequence[Volume]) -> Node:
    status = "draining" if volumes and not namespace.enabled else namespace.status
    group = f"  ANA group {namespace.ana_group}" * (namespace.ana_group != 1)
    return Node(
        f"namespace {namespace.nsid}  {namespace.path or 'no device'}{group}  {status}",
        [_volume(volume) for volume in volumes],
    )


def _stuck(queue: Connection) -> Node:
    return Node(
        f"STUCK: queue {queue.queue or 0} has {counted(queue.in_flight, 'request')} in flight, "
        f"the oldest for {duration(queue.oldest_ns)}"
    )


def _controller(controller: Controller) -> Node:
    origin = f"from {controller.address} on port {controller.port}"
    if controller.id is None:
        return Node(f"connection {origin}  {controller.state}")
    parts = [origin, counted(len(controller.connections), "queue")]
    if controller.in_flight:
        parts.append(f"{controller.in_flight} in flight")
    stuck = [_stuck(queue) for queue in controller.connections if queue.oldest_ns >= STUCK_NS]
    return Node(
        f"controller {controller.id}  {controller.host}  {controller.state}",
        [Node(", ".join(parts)), *stuck],
    )


def _subsystem(subsystem: Subsystem, below: Iterable[Node]) -> Node:
    ports = ", ".join(map(str, subsystem.ports))
    where = f" on port{'s' * (len(subsystem.ports) > 1)} {ports}" * subsystem.reachable
    hosts = ["any host"] if subsystem.allow_any_host else subsystem.allowed_hosts
    return Node(
        f"subsystem {subsystem.nqn}  {subsystem.status}{where}",
        [*(Node(f"admits {host}") for host in hosts), *below],
    )


def _subsystems(report: Report) -> Iterator[Node]:
    volumes: dict[tuple[str, int], list[Volume]] = defaultdict(list)
    for volume in report.volumes:
        volumes[volume.target, volume.unit].append(volume)
    controllers: dict[str | None, list[Node]] = defaultdict(list)
    for controller in report.controllers:
        controllers[controller.target].append(_controller(controller))

    for subsystem in report.subsystems:
        namespaces = [
            _namespace(namespace, volumes.pop((subsystem.nqn, namespace.nsid), []))
            for namespace in subsystem.namespaces
        ]
        connected = controllers.pop(subsystem.nqn, [])
        yield _subsystem(subsystem, (namespaces or [Node("no namespace")]) + connected)

    # What configfs does not list: discovery, and whatever outlives its removal.
    for target, nodes in controllers.items():
        yield Node(f"connected to {target}" if target else "not admitted", nodes)
    for (target, unit), found in volumes.items():
        yield Node(f"volume {target}/{unit}  {found[0].path}", [_volume(each) for each in found])


def _pollers(report: Report) -> Node:
    settings = report.poller_settings
    cpus = f"CPUs {settings.cpus}" if settings.cpus else "all CPUs"
    spin = "never sleep" if settings.spin_us == "max" else f"spin for {settings.spin_us} us"
    histograms = "on" if settings.latency_histograms else "off"
    return Node(
        f"pollers  on {cpus}, {spin}, latency histograms {histograms}",
        [
            Node(
                f"cpu {poller.cpu}{' (retired)' * poller.retired}  "
                f"{counted(poller.sources, 'queue')}, {number(poller.requests)} requests, "
                f"busy for {duration(poller.busy_ns)}"
            )
            for poller in report.pollers
            if poller.sources
        ],
    )


def _lines(nodes: Iterable[Node], indent: str) -> Iterator[str]:
    for node in nodes:
        yield indent + one_line(node.text)
        yield from _lines(node.children, indent + "  ")


def render(report: Report) -> str:
    hosts = [
        Node(f"host {host.nqn}  refused: it has a key, and authentication is not supported")
        for host in report.hosts
        if host.has_key
    ]
    sections = [
        [_port(port) for port in report.ports] or [Node("no port")],
        *([node] for node in _subsystems(report)),
        [] if report.subsystems else [Node("no subsystem; `nvmetctl export` makes one")],
        hosts,
        [_pollers(report)],
    ]
    return "\n\n".join("\n".join(_lines(section, "")) for section in sections if section)
