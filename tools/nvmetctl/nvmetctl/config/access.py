# SPDX-License-Identifier: GPL-2.0
"""What a host must prove in order to reach a subsystem, and changes that lower that."""

from collections import defaultdict
from typing import NamedTuple

from .model import Config, Port, Subsystem

ANYONE = "any host"


class Exposure(NamedTuple):
    nqn: str
    host: str
    lacks: str  # "TLS", "authenticating", or "" to say only that the host gets in

    def __str__(self) -> str:
        return f"{self.host} could reach subsystems/{self.nqn} without {self.lacks}"


def admits(subsystem: Subsystem, host: str) -> bool:
    return subsystem.allow_any_host or host in subsystem.allowed_hosts


def _hosts(subsystem: Subsystem) -> set[str]:
    """The hosts whose access can differ. Under any-host, those are the ones in a mask."""
    if not subsystem.allow_any_host:
        return subsystem.allowed_hosts
    return {ANYONE}.union(*(namespace.hosts for namespace in subsystem.namespaces.values()))


def ports_by_subsystem(config: Config) -> dict[str, list[Port]]:
    """Of the subsystems that are on a port."""
    ports: dict[str, list[Port]] = defaultdict(list)
    for port in config.ports.values():
        for nqn in port.subsystems & config.subsystems.keys():
            ports[nqn].append(port)
    return dict(ports)


def exposures(config: Config) -> set[Exposure]:
    found = set()
    for nqn, linked in ports_by_subsystem(config).items():
        subsystem = config.subsystems[nqn]
        plain = any(port.treq != "required" for port in linked)
        for host in _hosts(subsystem):
            found.add(Exposure(nqn, host, ""))
            if plain and host not in subsystem.tls_hosts:
                found.add(Exposure(nqn, host, "TLS"))
            if not (host in config.hosts and config.hosts[host].key):
                found.add(Exposure(nqn, host, "authenticating"))
    return found


def lowered(before: Config, after: Config) -> list[Exposure]:
    """The protections that `after` drops for hosts that could connect already."""
    old = exposures(before)
    found = {each for each in exposures(after) - old if each._replace(lacks="") in old}
    # Dropping TLS at a port counts even if another takes plain text: its network may be safer.
    for portid, port in after.ports.items():
        was = before.ports.get(portid)
        if was and was.requires_tls and port.treq != "required":
            for nqn in port.subsystems & was.subsystems:
                hosts = _hosts(after.subsystems[nqn]) - after.subsystems[nqn].tls_hosts
                found.update(Exposure(nqn, host, "TLS") for host in hosts)
    return sorted(found)


def beyond(before: Config, after: Config, limit: Config) -> list[Exposure]:
    """The unprotected access in `after` that neither `before` nor `limit` allows."""
    known = exposures(before) | exposures(limit)
    return sorted(
        each
        for each in exposures(after) - known
        if each.lacks and each._replace(host=ANYONE) not in known
    )
