# SPDX-License-Identifier: GPL-2.0
"""In a few words, whether an object serves, and if not, why."""

from ..config.model import Config, Port, Volume, discovery_name, namespace_name
from .state import ACTIVE, STANDBY, State


def port_obstacles(live: Config, state: State) -> dict[int, str]:
    """For each port, why it does not listen though it was asked to; or ""."""
    reasons: dict[int, str] = {}
    for portid, _, reason in state.waiting_links(live):
        reasons[portid] = min(reason, reasons.get(portid, reason))
    return {
        portid: "" if each.listens else reasons.get(portid, state.reason(discovery_name(portid)))
        for portid, each in live.ports.items()
    }


def port(found: Port, obstacle: str) -> str:
    return "listening" if found.listens else f"not listening: {obstacle or 'no subsystem'}"


def volume_state(name: str, found: Volume, state: State) -> str:
    if found.enable:
        return "enabled"
    if name in state.on_standby:
        return "standby"
    if state.reason(name):
        return "waiting"
    return "offline" if found.offline else "disabled"


def volume(name: str, found: Volume, state: State) -> str:
    word = volume_state(name, found, state)
    return f"{word}: {state.reason(name)}" if word == "waiting" else word


def role(nqn: str, live: Config, state: State) -> str:
    """A subsystem is standby only while none of its namespaces has a disk open."""
    serves = any(each.enable for each in live.subsystems[nqn].namespaces.values())
    return STANDBY if state.roles.get(nqn) == STANDBY and not serves else ACTIVE


def namespace(nqn: str, nsid: int, live: Config, state: State) -> str:
    return volume(namespace_name(nqn, nsid), live.subsystems[nqn].namespaces[nsid], state)
