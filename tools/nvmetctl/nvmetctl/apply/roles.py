# SPDX-License-Identifier: GPL-2.0
"""Making a subsystem active or standby on this head.

Neither change is written to the journal. If one were finished by a later command, that could
activate a head after the other has taken over. An interrupted change counts as standby instead.
"""

import os

from ..config import flat, model, plan
from ..config.model import Config
from ..lib import system
from ..lib.errors import Error, Incomplete, itemize
from ..local import devices
from . import draining, execute, learned, state, target
from .converge import Target


def _namespaces(config: Config, nqn: str) -> dict[str, model.Namespace]:
    namespaces = config.subsystems.get(nqn, model.Subsystem()).namespaces
    return {model.namespace_name(nqn, nsid): each for nsid, each in namespaces.items()}


def hazards(config: Config, nqn: str) -> list[str]:
    """What would make a move to the other head unsafe, beyond the rules in config/pairs.py."""
    found = []
    for name, namespace in _namespaces(config, nqn).items():
        if namespace.enable and namespace.resv_dir:
            real = os.path.normpath(system.path(namespace.resv_dir))
            if devices.mount_of(real).directory == "/":
                found.append(
                    f"{name}: {namespace.resv_dir} is on this head's root file system; "
                    "mount the shared storage"
                )
    return found


def _unpaired(locked: Target, nqn: str) -> list[str]:
    saved = (learned.saved_config() or Config()).subsystems.get(nqn)
    remedy = "run `nvmetctl pair create`"
    if not locked.live.subsystems[nqn].is_paired:
        return [f"subsystems/{nqn}: is not paired; {remedy}"]
    if saved and not saved.is_paired:
        return [f"{system.CONFIG_FILE} would serve it at boot, as it is not paired there; {remedy}"]
    return []


def activate(locked: Target, nqn: str, force: bool) -> None:
    """Serve as much as can be served. The rest waits, as after `apply`."""
    wanted = locked.intended()
    if not force and (found := _unpaired(locked, nqn) + hazards(wanted, nqn)):
        raise Error(
            f"{itemize('nothing was changed, because:', found)}\nMend that, or use --force."
        )
    locked.state.roles[nqn] = state.ACTIVE
    names = _namespaces(wanted, nqn)
    outcome = locked.execute(locked.prepare(wanted, names))
    learned.update(outcome.volumes)
    if missed := [
        str(f) for f in outcome.failures if flat.top(f.step.owner) == f"subsystems/{nqn}"
    ]:
        raise Incomplete(itemize("it is active, but not all of it is served:", missed))


def stand_by(locked: Target, nqn: str, force: bool) -> None:
    """Return only when no write can land any more. This touches no disk, and no other object."""
    if not (force or nqn in locked.state.roles):
        raise Error(
            f"subsystems/{nqn}: is not paired, so its hosts' I/O would stop; "
            "run `nvmetctl pair create`, or use --force"
        )
    wanted = {name for name, each in _namespaces(locked.intended(), nqn).items() if each.enable}
    if nqn in locked.live.subsystems:
        locked.state.roles[nqn] = state.STANDBY
    locked.state.on_standby |= wanted
    locked.state.pending = {n: p for n, p in locked.state.pending.items() if n not in wanted}
    locked.store()

    # One that is offline already may still be waiting for its disk after an earlier attempt.
    shown = [name for name, each in _namespaces(locked.live, nqn).items() if each.is_shown]
    failures = execute.run(locked.tree, [plan.stand_by(name) for name in shown], {})
    if refused := [str(failure) for failure in failures if not failure.stuck]:
        raise Incomplete(itemize("it is not standby yet:", refused))
    lines = draining.wait(lambda: draining.outstanding([f"subsystems/{nqn}"], {}), not failures)
    if lines := lines or [f"{failure.step.owner}: {failure.reason}" for failure in failures]:
        raise target.not_stopped(lines)
