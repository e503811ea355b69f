# SPDX-License-Identifier: GPL-2.0
"""`show` for people: a tree in which what is usual stays unsaid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..config import slices
from ..kernel.controllers import STUCK_NS, VHOST, Controller
from ..kernel.records import Connection, Qos, Volume
from ..lib import system
from ..lib.text import counted, duration, number, one_line, size, volume_name
from . import vms
from .report import Host, Namespace, Port, Report, Subsystem

MAX_DIFFERENCES = 20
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


# By front end, target and unit. Each is taken out when it is shown.
Volumes = dict[tuple[str, str, int], list[Volume]]


def _words(*words: str | None) -> str:
    return "  ".join(filter(None, words))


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
    tls = f"TLS {port.tls}" * (port.tls != "off")
    devices = f"on {', '.join(port.rdma_devices)}" if port.rdma_devices else ""
    discovery = "discovery for all ports" * port.serves_discovery
    line = _words(f"port {port.id}", port.endpoint, devices, tls, discovery, port.status)
    return Node(line, groups + referrals)


def _volume(volume: Volume) -> Node:
    parts = [
        size(volume.size),
        f"{volume.block_size}-byte blocks",
        MODES.get(volume.mode, volume.mode) if volume.mode else "offline, so I/O waits",
    ]
    if volume.reads or volume.writes:
        parts += [f"{size(volume.read_bytes)} read", f"{size(volume.write_bytes)} written"]
    if volume.in_flight:
        parts.append(f"{volume.in_flight} in flight")
    if volume.throttled:
        parts.append(f"throttled for {duration(volume.throttled_ns)}")
    if volume.errors:
        parts.append(counted(volume.errors, "error"))
    below = [Node("DELETED: its file or device is gone from its path")] * volume.deleted
    if volume.reservation:
        registrants = counted(volume.resv_registrants, "registrant")
        below.append(Node(f"{volume.reservation}, {registrants}"))
    return Node(", ".join(parts), below)


def _backend(path: str) -> str:
    if part := slices.parse(path):
        return f"{size(part.size)} at {size(part.offset)} of {part.path}"
    return path or "no device"


def _served(
    title: str, unit: Namespace | vms.Disk, traits: Iterable[str], volumes: Sequence[Volume]
) -> Node:
    open_ones = [volume for volume in volumes if volume.state != "offline"]
    status = "draining" if open_ones and not unit.enabled else unit.status
    return Node(
        _words(
            title,
            _backend(unit.path),
            *traits,
            "shared" * unit.shared,
            unit.qos and f"QoS {unit.qos}",
            status,
        ),
        [_volume(volume) for volume in volumes],
    )


def _namespace(namespace: Namespace, volumes: Sequence[Volume]) -> Node:
    group = f"ANA group {namespace.ana_group}" * (namespace.ana_group != 1)
    traits = (group, "read-only" * namespace.read_only, "reservations" * namespace.reservations)
    node = _served(f"namespace {namespace.nsid}", namespace, traits, volumes)
    if namespace.visible_to is None:
        return node
    mask = [Node(f"visible only to {host}") for host in namespace.visible_to]
    return Node(node.text, [*(mask or [Node("visible to no host")]), *node.children])


def _stuck(queue: Connection) -> Node:
    return Node(
        f"STUCK: queue {queue.queue or 0} has {counted(queue.in_flight, 'request')} in flight, "
        f"the oldest for {duration(queue.oldest_ns)}"
    )


def _send_modes(controller: Controller) -> list[Node]:
    queues: dict[str, list[str]] = {}
    for each in controller.connections:
        if each.send_mode:
            queues.setdefault(each.send_mode, []).append(str(each.queue))
    if len(queues) < 2:
        return [Node(f"sends by {mode}") for mode in queues]
    return [
        Node(f"sends by {mode} on queue{'s' * (len(ids) > 1)} {', '.join(ids)}")
        for mode, ids in queues.items()
    ]


def _queues(controller: Controller, *parts: str) -> list[Node]:
    busy = f"{controller.in_flight} in flight" * bool(controller.in_flight)
    line = ", ".join(filter(None, [*parts, counted(len(controller.connections), "queue"), busy]))
    stuck = [_stuck(queue) for queue in controller.connections if queue.oldest_ns >= STUCK_NS]
    return [Node(line), *_send_modes(controller), *stuck]


def _controller(controller: Controller) -> Node:
    origin = f"from {controller.address} on port {controller.port}"
    if controller.id is None:
        return Node(f"connection {origin}  {controller.state}")
    traits = (
        "RDMA" * (controller.transport == "rdma"),
        "TLS" * controller.tls,
        "authenticated" * controller.authenticated,
    )
    return Node(
        f"controller {controller.id}  {controller.host}  {controller.state}",
        _queues(controller, origin, *traits),
    )


def _subsystem(subsystem: Subsystem, listening: set[int], below: Iterable[Node]) -> Node:
    ports = [str(port) for port in subsystem.ports if port in listening]
    where = f" on port{'s' * (len(ports) > 1)} {', '.join(ports)}" * subsystem.reachable
    head = subsystem.role and f"{subsystem.role} head"
    hosts = ["any host"] if subsystem.allow_any_host else subsystem.allowed_hosts
    return Node(
        _words(f"subsystem {subsystem.nqn}", f"{subsystem.status}{where}", head),
        [
            *(Node(f"admits {host}") for host in hosts),
            *(Node(f"has a TLS key for {host}") for host in subsystem.tls_hosts),
            *(Node(f"refuses {host} without TLS") for host in subsystem.tls_only_hosts),
            *below,
        ],
    )


def _subsystems(report: Report, volumes: Volumes) -> Iterator[Node]:
    listening = {port.id for port in report.ports if port.listening}
    controllers: dict[str | None, list[Node]] = defaultdict(list)
    for controller in report.controllers:
        controllers[controller.target].append(_controller(controller))

    for subsystem in report.subsystems:
        namespaces = [
            _namespace(namespace, volumes.pop(("nvme", subsystem.nqn, namespace.nsid), []))
            for namespace in subsystem.namespaces
        ]
        connected = controllers.pop(subsystem.nqn, [])
        yield _subsystem(subsystem, listening, (namespaces or [Node("no namespace")]) + connected)

    # What configfs does not list: discovery, and whatever outlives its removal.
    for target, nodes in controllers.items():
        yield Node(f"connected to {target}" if target else "not admitted", nodes)


def _vhost_device(device: vms.Device, volumes: Volumes, attached: list[Node]) -> Node:
    def is_plain(disk: vms.Disk) -> bool:
        return device.type == "scsi" and not (disk.reservations or disk.read_only)

    disks = [
        _served(
            f"LUN {disk.unit}" if device.type == "scsi" else "disk",
            disk,
            ["read-only" * disk.read_only, "no reservations" * is_plain(disk)],
            volumes.pop((device.type, device.name, disk.unit), []),
        )
        for disk in device.disks
    ]
    server = device.socket and f"listening on {device.socket}"
    if device.type == "blk" and not (server or attached):
        server = f"not listening: `nvmetctl vhost serve {device.name}` is not running"
    title = _words(f"vhost {device.type} {device.name}", server)
    return Node(title, (disks or [Node("no LUN")]) + attached)


def _vhost(report: Report, volumes: Volumes) -> Iterator[Node]:
    attached: dict[tuple[str, str | None], list[Node]] = defaultdict(list)
    for vmm in report.vmms:
        node = Node(f"attached to {vmm.host}, {vmm.address}  {vmm.state}", _queues(vmm))
        attached[vmm.transport.removeprefix(VHOST), vmm.target].append(node)
    for device in report.vhost:
        yield _vhost_device(device, volumes, attached.pop((device.type, device.name), []))
    for (kind, name), nodes in attached.items():
        yield Node(f"vhost {kind} {name}  removed", nodes)


def _host(host: Host) -> Node:
    if host.refused:
        return Node(f"host {host.nqn}  refused: {host.refused}")
    ways = "both ways" if host.has_controller_key else "one way"
    group = "no DH group" if host.dhgroup == "null" else host.dhgroup
    return Node(f"host {host.nqn}  authenticates {ways}, {host.hash}, {group}")


def _qos(group: Qos) -> Node:
    limits = [
        f"{number(group.iops)} IOPS" * bool(group.iops),
        f"reads {size(group.read_bps)}/s" * bool(group.read_bps),
        f"writes {size(group.write_bps)}/s" * bool(group.write_bps),
    ]
    use = [counted(group.volumes, "volume"), f"{number(group.requests)} requests"]
    if group.throttled:
        use.append(f"{number(group.throttled)} throttled for {duration(group.throttled_ns)}")
    if group.waiting:
        use.append(f"{group.waiting} waiting")
    limit = ", ".join(filter(None, limits)) or "no limit"
    return Node(f"QoS group {group.name}  {limit}", [Node(", ".join(use))])


def _pollers(report: Report) -> Node:
    settings = report.poller_settings
    cpus = f"CPUs {settings.cpus}" if settings.cpus else "all non-isolated CPUs"
    spin = "never sleep" if settings.spin_us == "max" else f"spin for {settings.spin_us} us"
    spin += "" if settings.nic_polling else " without polling NICs"
    cpus += "" if settings.balance else " without balancing"
    histograms = "on" if settings.latency_histograms else "off"
    return Node(
        f"pollers  on {cpus}, {spin}, latency histograms {histograms}",
        [
            Node(
                f"cpu {poller.cpu}  "
                f"{counted(poller.sources, 'queue')}, {number(poller.requests)} requests, "
                f"busy for {duration(poller.busy_ns)}"
            )
            for poller in report.pollers
            if poller.sources
        ],
    )


def _differences(lines: list[str]) -> list[Node]:
    more = [f"and {len(lines) - MAX_DIFFERENCES} more"] * (len(lines) > MAX_DIFFERENCES)
    title = f"differs from {system.CONFIG_FILE}, which the next boot applies"
    return [Node(title, [*map(Node, lines[:MAX_DIFFERENCES] + more)])] if lines else []


def _lines(nodes: Iterable[Node], indent: str) -> Iterator[str]:
    for node in nodes:
        yield indent + one_line(node.text)
        yield from _lines(node.children, indent + "  ")


def render(report: Report) -> str:
    volumes: Volumes = defaultdict(list)
    for volume in report.volumes:
        volumes[volume.frontend, volume.target, volume.unit].append(volume)
    served = [*_subsystems(report, volumes), *_vhost(report, volumes)]
    served += [
        Node(f"volume {volume_name(*key)}  {found[0].path}", [_volume(each) for each in found])
        for key, found in volumes.items()
    ]
    only_vms = report.vhost and not report.subsystems
    hint = Node("no subsystem; `nvmetctl export` makes one")
    sections = [
        [_port(port) for port in report.ports] or ([] if only_vms else [Node("no port")]),
        *([node] for node in served),
        [] if report.subsystems or only_vms else [hint],
        [_host(host) for host in report.hosts if host.has_key or host.refused],
        [_qos(group) for group in report.qos],
        [_pollers(report)],
        _differences(report.differences),
    ]
    return "\n\n".join("\n".join(_lines(section, "")) for section in sections if section)
