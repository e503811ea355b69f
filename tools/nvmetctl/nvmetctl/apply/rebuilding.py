# SPDX-License-Identifier: GPL-2.0
"""Taking the whole target down for a reload, and setting it up again as it was.

What it was is written down first, so that the next command can finish a reload that was killed.
"""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from ..config import flat, plan
from ..config.flat import Flat
from ..config.model import Config
from ..kernel import builds, configfs
from ..lib import output, system, worker
from ..lib.errors import Error, itemize
from . import execute, state
from .converge import Target

INSTANCE = "pollers/reservations_instance"
BEGUN = "reload-begun"
MAX_CLOSING = 64  # disks at a time, each of which waits for a few grace periods


@dataclass
class Blueprint:
    config: Flat  # without the TLS keys, which stay in their keyring
    disks: dict[str, list[Any]]  # by volume: its backend and its geometry
    state: dict[str, Any]
    modules: builds.Modules
    build: str
    reservations_instance: str
    # What hosts and VMs have yet to be told of: a volume, its attribute, and a value to write.
    unreported: list[tuple[str, str, str]] = field(default_factory=list)

    def wanted(self) -> Config:
        config = flat.build(self.config)
        for name, volume in config.volumes():
            volume.backend, geometry = self.disks[name]
            volume.geometry = geometry and tuple(geometry)
        return config


def blueprint(target: Target) -> Blueprint:
    target.store()
    return Blueprint(
        flat.flatten(replace(target.live, psks={})),
        {name: [each.backend, each.geometry] for name, each in target.live.volumes()},
        json.loads(state.file("state.json").read_bytes()),
        builds.loaded(),
        builds.loaded_build(),
        target.tree.read(INSTANCE) if target.tree.has(INSTANCE) else "",
    )


def record(before: Blueprint) -> None:
    system.replace_file(system.path(system.RELOAD_FILE), json.dumps(vars(before)).encode())
    state.file(BEGUN).touch()


def last_begun() -> int:
    """A number that changes before a reload takes the target down."""
    try:
        return state.file(BEGUN).stat().st_mtime_ns
    except OSError:
        return 0


def is_unfinished() -> bool:
    try:
        return system.path(system.RELOAD_FILE).exists()
    except PermissionError:
        return False


def forget() -> None:
    system.path(system.RELOAD_FILE).unlink(missing_ok=True)


def _disable_all(root: configfs.Tree, steps: list[plan.Step]) -> None:
    def disable(step: plan.Step) -> None:
        with contextlib.suppress(OSError):  # the step is taken again, and reported then
            configfs.Tree(root.root).write(step.name, step.value)

    with ThreadPoolExecutor(MAX_CLOSING) as threads:
        threads.map(disable, steps)


def take_down(tree: configfs.Tree, live: Config) -> None:
    """Hosts lose their ports first, so none of them sees a namespace go."""
    steps = plan.steps(live, Config(psks=live.psks, limits=live.limits))
    ports = [step for step in steps if step.name.startswith("ports/")]
    rest = [step for step in steps if not step.name.startswith("ports/")]
    failures = execute.run(tree, ports, {})
    if not failures:
        disabling = [s for s in rest if s.stops and s.attribute and s.attribute.field == "enable"]
        worker.each(lambda _: _disable_all(tree, disabling), [None], execute.TIMEOUT_SECONDS)
        failures = execute.run(tree, rest, {})
    if failures:
        raise Error(itemize("the target cannot be taken down:", list(map(str, failures))))


def set_up(before: Blueprint) -> list[str]:
    """Bring the loaded modules to the blueprint, and return what could not be."""
    tree, wanted = configfs.open_tree(), before.wanted()
    if before.reservations_instance and tree.has(INSTANCE):
        tree.write(INSTANCE, before.reservations_instance)
    live = configfs.read(tree)
    wanted.psks = live.psks
    steps = plan.steps(live, wanted)
    news = [
        plan.Step("write", name, f"{name}/{attribute}", value)
        for name, attribute, value in before.unreported
    ]
    # No host can flush before a port serves it.
    links = next((n for n, step in enumerate(steps) if execute.is_port_link(step)), len(steps))
    failures = execute.run(tree, [*steps[:links], *news, *steps[links:]], {})

    stored = before.state | {"instance": tree.instance()}
    system.replace_file(state.file("state.json"), json.dumps(stored).encode())
    if waiting := [failure for failure in failures if failure.can_wait]:
        now = state.load(tree)
        for each in waiting:
            now.pending[each.step.owner] = state.Pending(
                each.reason, each.step.subject, polled=True, transient=True
            )
        now.store()
    forget()
    return list(map(str, failures))


def _is_whole(before: Blueprint) -> bool:
    return builds.loaded().keys() >= before.modules.keys()


def load_previous(before: Blueprint) -> None:
    """Load the modules that there were, from their copies."""
    if builds.loaded() and builds.loaded_build() != before.build:
        builds.unload()
    builds.load_copies(before.modules, before.build)


def recover() -> None:
    """Under the lock: finish a reload that was killed. Its hosts reconnect."""
    if not is_unfinished():
        return
    file = system.path(system.RELOAD_FILE)
    try:
        before = Blueprint(**json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise Error(f"{file} is damaged; remove it and run `nvmetctl apply`") from None
    if not _is_whole(before):
        try:
            builds.unload()
            builds.load_installed(before.modules)
        except Error as error:
            output.note(str(error))
            load_previous(before)
    missed = set_up(before)
    output.note(itemize("finished a reload that was interrupted" + ", but:" * bool(missed), missed))
