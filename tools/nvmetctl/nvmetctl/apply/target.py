# SPDX-License-Identifier: GPL-2.0
"""Getting at the target: for looking, or under the lock for changing it."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from ..config import flat, validate
from ..config.model import Config
from ..kernel import configfs
from ..lib import output
from ..lib.errors import Error, Incomplete, Invalid, itemize
from . import draining, journal, readiness, rebuilding, state
from .converge import Outcome, Prepared, Target

T = TypeVar("T")


def exists(is_loaded: Callable[[], bool] = configfs.is_loaded) -> bool:
    """A target that a reload has taken down will serve again, so it must not pass for stopped."""
    # The reload may end between the first two questions.
    return is_loaded() or rebuilding.is_unfinished() or is_loaded()


def finish_interrupted() -> None:
    """A change that is written down while nobody has the lock was interrupted."""
    if rebuilding.is_unfinished():
        # Half a target would look like a failure, to a cluster manager for one.
        with state.lock():
            rebuilding.recover()
    if journal.is_unfinished() and configfs.is_loaded():
        with state.lock_if_free() as free:
            if free:
                journal.recover(Target(configfs.open_tree()))


def read() -> Target:
    """The target, for looking at. It waits only for a reload, and not for a hung change."""
    finish_interrupted()
    return Target(configfs.open_tree())


def between_reloads(look: Callable[[], T]) -> T:
    """Look without the lock, and again if a reload has begun meanwhile."""
    while True:
        before = rebuilding.last_begun()
        finish_interrupted()
        try:
            found = look()
        except (Error, OSError):
            if rebuilding.last_begun() == before:
                raise
        else:
            if rebuilding.last_begun() == before:
                return found


@contextlib.contextmanager
def locked_tree(load: bool = True, needs_space: bool = True) -> Iterator[configfs.Tree]:
    with state.lock(needs_space):
        rebuilding.recover()
        tree = configfs.open_tree(load)
        if journal.is_unfinished():
            journal.recover(Target(tree, needs_space))
        yield tree


@contextlib.contextmanager
def locked(load: bool = True, needs_space: bool = True) -> Iterator[Target]:
    with locked_tree(load, needs_space) as tree:
        yield Target(tree, needs_space)


def newly_dead(wanted: Config, before: Config) -> dict[str, str]:
    known = validate.dead_links(before)
    return {name: why for name, why in validate.dead_links(wanted).items() if name not in known}


def require_valid(problems: list[str]) -> None:
    if problems:
        raise Invalid(itemize("nothing was changed, because:", problems))


def advise(target: Target, prepared: Prepared, before: Config) -> None:
    """Print what may keep hosts out later, though it harms nothing."""
    for name, volume in readiness.starting(prepared.goal, target.live).items():
        if name not in prepared.obstacles and (advice := target.survey[volume.path].advice):
            output.warn(f"{name}: {advice}")
    for warning in validate.warnings(prepared.goal, before):
        output.warn(warning)


def outstanding(target: Target, directories: Collection[str], outcome: Outcome | None) -> list[str]:
    """The writes that can still land in spite of a removal in these directories, now or earlier."""
    stuck = outcome.stuck if outcome else []
    directories = {*directories, *(failure.step.stops for failure in stuck)}
    revoked = {
        name: since
        for name, since in target.state.revoked.items()
        if any(flat.is_within(name, f) or flat.is_within(f, name) for f in directories)
    }
    # Denying a host does not wait for namespaces that the subsystem lost earlier.
    staying = set(map(flat.top, outcome.volumes)) if outcome else set()
    removed = [f for f in directories if f not in staying or not f.startswith("subsystems/")]
    if not directories:
        return []
    try:
        blocking = outcome is not None and not stuck
        lines = draining.wait(lambda: draining.outstanding(removed, revoked), blocking)
    except OSError as error:
        lines = [f"cannot ask the kernel which: {error.strerror}"] if revoked or stuck else []
    lines = lines or [f"{failure.step.name}: {failure.reason}" for failure in stuck]
    if revoked and outcome and not lines:
        target.state.revoked = {n: t for n, t in target.state.revoked.items() if n not in revoked}
        target.store()
    return lines


def not_stopped(lines: list[str]) -> Incomplete:
    return Incomplete(f"{itemize(draining.HEADING, lines)}\n{draining.REMEDY}")
