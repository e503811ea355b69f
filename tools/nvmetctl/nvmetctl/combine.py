# SPDX-License-Identifier: GPL-2.0
"""A saved configuration beside the running one: what saving would lose, and their union."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from . import attributes, validate
from .model import Config

# Fields that hold objects, and fields that hold links. Each is also a folder's name.
_CHILDREN = ("hosts", "subsystems", "ports", "namespaces", "ana_groups", "referrals")
_LINKS = ("allowed_hosts", "subsystems")
_OPTIONAL = ("uuid", "serial", "firmware")


def _losses(prefix: str, saved: object, running: object) -> Iterator[str]:
    for attribute in attributes.differing(saved, running):
        if attribute.field not in _OPTIONAL or getattr(saved, attribute.field):
            yield prefix + attribute.file
    for folder in dict.fromkeys(_CHILDREN + _LINKS):
        members: Mapping[Any, object] | set[str] = vars(saved).get(folder, set())
        for name in sorted(members):
            others = getattr(running, folder)
            if name not in others:
                yield f"{prefix}{folder}/{name}"
            elif not isinstance(members, set):
                yield from _losses(f"{prefix}{folder}/{name}/", members[name], others[name])


def losses(saved: Config, running: Config) -> list[str]:
    """The objects, links and attributes of `saved` that `running` lacks or has otherwise."""
    found = list(_losses("", saved, running))
    if saved.pollers and running.pollers:
        found += _losses("pollers/", saved.pollers, running.pollers)
    return found


def merge(running: Config, saved: Config) -> Config:
    """`saved`, and all of `running` that it does not mention.

    Ports are matched by endpoint, since their numbers may have been handed out twice.
    """
    merged = copy.deepcopy(saved)
    merged.hosts = running.hosts | merged.hosts
    merged.subsystems = running.subsystems | merged.subsystems
    if merged.discovery_nqn == Config().discovery_nqn:
        merged.discovery_nqn = running.discovery_nqn

    saved_ports, merged.ports = merged.ports, dict(running.ports)
    by_endpoint = {validate.socket_key(port): portid for portid, port in running.ports.items()}
    free = (n for n in itertools.count(1) if n not in running.ports and n not in saved_ports)
    for portid, port in saved_ports.items():
        if (same := by_endpoint.pop(validate.socket_key(port), None)) is not None:
            old = running.ports[same]
            port.subsystems |= old.subsystems
            port.ana_groups = old.ana_groups | port.ana_groups
            port.referrals = old.referrals | port.referrals
            merged.ports[same] = port
        else:
            merged.ports[next(free) if portid in running.ports else portid] = port
    return merged
