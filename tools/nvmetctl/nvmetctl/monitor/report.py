# SPDX-License-Identifier: GPL-2.0
"""What `show` knows. Field names are the keys of its JSON.

Fields are copied from the model one by one, so that a secret cannot come along.
"""

from collections import defaultdict
from dataclasses import dataclass

from ..apply import status
from ..apply.state import State
from ..config import keys, model
from ..kernel import controllers
from ..kernel.controllers import Controller
from ..kernel.records import Poller, Qos, Snapshot, Volume
from ..local import rdma
from ..local.machine import Machine
from . import vms

NO_DEVICE = "not listening: no RDMA device has this address"


@dataclass(frozen=True)
class Referral:
    name: str
    endpoint: str
    enabled: bool


@dataclass(frozen=True)
class Port:
    id: int
    endpoint: str
    listening: bool
    state: str  # "listening", "waiting" or "unused"
    status: str
    subsystems: list[str]
    serves_discovery: bool
    ana_groups: dict[int, str]
    referrals: list[Referral]
    tls: str  # "off", "optional" or "required"
    rdma_devices: list[str] | None  # that have its address; None unless it is an RDMA port


@dataclass(frozen=True)
class Namespace:
    nsid: int
    path: str
    enabled: bool
    state: str
    status: str
    ana_group: int
    qos: str | None
    read_only: bool
    reservations: bool
    shared: bool
    visible_to: list[str] | None  # None unless it is masked


@dataclass(frozen=True)
class Subsystem:
    nqn: str
    reachable: bool
    status: str
    ports: list[int]
    allow_any_host: bool
    allowed_hosts: list[str]
    namespaces: list[Namespace]
    tls_hosts: list[str]  # that have a pre-shared key for it
    tls_only_hosts: list[str]  # that are refused in plain text
    role: str | None  # "active" or "standby"; None unless it has another head


@dataclass(frozen=True)
class Host:
    nqn: str
    has_key: bool
    has_controller_key: bool
    hash: str
    dhgroup: str
    refused: str | None  # why its keys keep it out


@dataclass(frozen=True)
class Report:
    discovery_nqn: str
    ports: list[Port]
    subsystems: list[Subsystem]
    hosts: list[Host]
    controllers: list[Controller]
    volumes: list[Volume]
    poller_settings: model.Pollers
    pollers: list[Poller]
    vhost: list[vms.Device]
    vmms: list[Controller]
    qos: list[Qos]
    differences: list[str]  # between the running target and the saved file


def _tls(port: model.Port) -> str:
    if not port.tls:
        return "off"
    return "required" if port.requires_tls else "optional"


def _port(portid: int, port: model.Port, obstacle: str, machine: Machine) -> Port:
    devices = None
    if port.trtype == "rdma":
        devices = [device.name for device in rdma.serving(machine, port.traddr)]
    waits = port.listens and devices == []
    word = "listening" if port.listens else "unused"
    if waits or obstacle:
        word = "waiting"
    return Port(
        id=portid,
        endpoint=port.endpoint,
        listening=word == "listening",
        state=word,
        status=NO_DEVICE if waits else status.port(port, obstacle),
        subsystems=sorted(port.subsystems),
        serves_discovery=port.serve_discovery,
        ana_groups={number: group.state for number, group in port.ana_groups.items()},
        referrals=[Referral(name, r.endpoint, r.enable) for name, r in port.referrals.items()],
        tls=_tls(port),
        rdma_devices=devices,
    )


def _obstacle(
    subsystem: model.Subsystem, ports: list[Port], awaited: list[int], tls_hosts: list[str]
) -> str | None:
    """Why no host can connect to a subsystem. Its links to the `awaited` ports are not made."""
    listening = [port for port in ports if port.listening]
    if not listening:
        waiting = [port.id for port in ports] + sorted(awaited)
        return f"port {waiting[0]} cannot serve it" if waiting else "it is on no port"
    if not (subsystem.allow_any_host or subsystem.allowed_hosts):
        return "it admits no host"
    if not tls_hosts and all(port.tls == "required" for port in listening):
        return "TLS is required, and no host has a key for it"
    return None


def _namespace(nqn: str, nsid: int, live: model.Config, state: State) -> Namespace:
    namespace = live.subsystems[nqn].namespaces[nsid]
    return Namespace(
        nsid=nsid,
        path=namespace.path,
        enabled=namespace.enable,
        state=status.volume_state(model.namespace_name(nqn, nsid), namespace, state),
        status=status.namespace(nqn, nsid, live, state),
        ana_group=namespace.ana_group,
        qos=namespace.qos or None,
        read_only=namespace.read_only,
        reservations=namespace.reservations,
        shared=namespace.shared,
        visible_to=list(namespace.hosts) if namespace.masked else None,
    )


def _subsystem(
    nqn: str,
    ports: list[Port],
    awaited: list[int],
    tls_hosts: list[str],
    live: model.Config,
    state: State,
) -> Subsystem:
    subsystem = live.subsystems[nqn]
    obstacle = _obstacle(subsystem, ports, awaited, tls_hosts)
    return Subsystem(
        nqn=nqn,
        reachable=not obstacle,
        status=f"not reachable: {obstacle}" if obstacle else "reachable",
        ports=[port.id for port in ports],
        allow_any_host=subsystem.allow_any_host,
        allowed_hosts=sorted(subsystem.allowed_hosts),
        namespaces=[_namespace(nqn, nsid, live, state) for nsid in subsystem.namespaces],
        tls_hosts=tls_hosts,
        tls_only_hosts=sorted(subsystem.tls_hosts),
        role=status.role(nqn, live, state) if nqn in state.roles else None,
    )


def _host(nqn: str, host: model.Host) -> Host:
    refused = None
    if keys.LOCKED_OUT in (host.key, host.ctrl_key):
        refused = "a malformed key was written"
    elif host.ctrl_key and not host.key:
        refused = "it has a controller key alone"
    return Host(nqn, bool(host.key), bool(host.ctrl_key), host.hash, host.dhgroup, refused)


def build(
    live: model.Config, state: State, snapshot: Snapshot, machine: Machine, differences: list[str]
) -> Report:
    obstacles = status.port_obstacles(live, state)
    ports = [_port(portid, port, obstacles[portid], machine) for portid, port in live.ports.items()]
    linked, awaited, tls_hosts = defaultdict(list), defaultdict(list), defaultdict(list)
    for port in ports:
        for nqn in port.subsystems:
            linked[nqn].append(port)
    for portid, nqn, _ in state.waiting_links(live):
        awaited[nqn].append(portid)
    for host, nqn in sorted(machine.psks()):
        tls_hosts[nqn].append(host)
    subsystems = [
        _subsystem(nqn, linked[nqn], awaited[nqn], tls_hosts[nqn], live, state)
        for nqn in live.subsystems
    ]
    return Report(
        discovery_nqn=live.discovery_nqn,
        ports=ports,
        subsystems=subsystems,
        hosts=[_host(nqn, host) for nqn, host in live.hosts.items()],
        controllers=controllers.group(snapshot.connections),
        volumes=snapshot.volumes,
        poller_settings=live.pollers or model.Pollers(),
        pollers=sorted(snapshot.pollers, key=lambda poller: poller.cpu),
        vhost=vms.devices(live, state),
        vmms=controllers.vmms(snapshot.connections),
        qos=sorted(snapshot.qos, key=lambda group: group.name),
        differences=differences,
    )
