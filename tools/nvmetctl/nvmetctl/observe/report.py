# SPDX-License-Identifier: GPL-2.0
"""What `show` knows. Field names are the keys of its JSON.

Fields are copied from the model one by one, so that a secret cannot come along.
"""

from dataclasses import dataclass

from .. import model, status
from ..state import State
from . import controllers
from .controllers import Controller
from .records import Poller, Snapshot, Volume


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
    status: str
    subsystems: list[str]
    ana_groups: dict[int, str]
    referrals: list[Referral]


@dataclass(frozen=True)
class Namespace:
    nsid: int
    path: str
    enabled: bool
    status: str
    ana_group: int


@dataclass(frozen=True)
class Subsystem:
    nqn: str
    reachable: bool
    status: str
    ports: list[int]
    allow_any_host: bool
    allowed_hosts: list[str]
    namespaces: list[Namespace]


@dataclass(frozen=True)
class Host:
    nqn: str
    has_key: bool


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


def _port(portid: int, live: model.Config, state: State) -> Port:
    port = live.ports[portid]
    return Port(
        id=portid,
        endpoint=port.endpoint,
        listening=bool(port.subsystems),
        status=status.port(portid, live, state),
        subsystems=sorted(port.subsystems),
        ana_groups={number: group.state for number, group in port.ana_groups.items()},
        referrals=[Referral(name, r.endpoint, r.enable) for name, r in port.referrals.items()],
    )


def _obstacle(nqn: str, ports: list[int], live: model.Config, state: State) -> str | None:
    """Why no host can connect to a subsystem."""
    subsystem = live.subsystems[nqn]
    if not ports:
        waiting = [portid for portid in live.ports if state.link_reasons(portid, {nqn})]
        return f"port {waiting[0]} cannot serve it" if waiting else "it is on no port"
    if not (subsystem.allow_any_host or subsystem.allowed_hosts):
        return "it admits no host"
    return None


def _subsystem(nqn: str, live: model.Config, state: State) -> Subsystem:
    subsystem = live.subsystems[nqn]
    ports = [portid for portid, port in live.ports.items() if nqn in port.subsystems]
    obstacle = _obstacle(nqn, ports, live, state)
    return Subsystem(
        nqn=nqn,
        reachable=not obstacle,
        status=f"not reachable: {obstacle}" if obstacle else "reachable",
        ports=ports,
        allow_any_host=subsystem.allow_any_host,
        allowed_hosts=sorted(subsystem.allowed_hosts),
        namespaces=[
            Namespace(nsid, n.path, n.enable, status.namespace(nqn, nsid, live, state), n.ana_group)
            for nsid, n in subsystem.namespaces.items()
        ],
    )


def build(live: model.Config, state: State, snapshot: Snapshot) -> Report:
    return Report(
        discovery_nqn=live.discovery_nqn,
        ports=[_port(portid, live, state) for portid in live.ports],
        subsystems=[_subsystem(nqn, live, state) for nqn in live.subsystems],
        hosts=[Host(nqn, bool(host.key)) for nqn, host in live.hosts.items()],
        controllers=controllers.group(snapshot.connections),
        volumes=snapshot.volumes,
        poller_settings=live.pollers or model.Pollers(),
        pollers=sorted(snapshot.pollers, key=lambda poller: poller.cpu),
    )
