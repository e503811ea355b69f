# SPDX-License-Identifier: GPL-2.0
"""In a few words, whether an object serves, and if not, why."""

from .model import Config, namespace_name
from .state import State


def port(portid: int, live: Config, state: State) -> str:
    if live.ports[portid].subsystems:
        return "listening"
    reasons = state.link_reasons(portid, set(live.subsystems))
    return f"not listening: {reasons[0] if reasons else 'no subsystem'}"


def namespace(nqn: str, nsid: int, live: Config, state: State) -> str:
    if live.subsystems[nqn].namespaces[nsid].enable:
        return "enabled"
    reason = state.reason(namespace_name(nqn, nsid))
    return f"waiting: {reason}" if reason else "disabled"
