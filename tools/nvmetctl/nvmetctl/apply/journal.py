# SPDX-License-Identifier: GPL-2.0
"""A change is written down before it is made, so that the next command can finish it.

It is finished and not undone, since undoing a removal would let a host back in unasked.
"""

import contextlib
import json
import signal
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ..config import flat, plan
from ..config.flat import Flat
from ..config.model import Config
from ..lib import output, system
from ..lib.errors import Error, Incomplete, itemize
from . import learned, recording, reservations, state
from .converge import Outcome, Prepared, Target

NAME = "journal.json"


@dataclass
class Entry:
    instance: int
    before: Flat  # the objects that change, each whole
    after: Flat
    concerned: list[str]
    force: bool
    waiting: list[str] | None = None  # what was waiting before; None if no failure is undone
    must_serve: list[str] = field(default_factory=list)
    saved: recording.Rewrite | None = None
    deferring: list[str] = field(default_factory=list)


def entry(target: Target, prepared: Prepared, concerned: Collection[str], force: bool) -> Entry:
    before, after = flat.flatten(target.intended()), prepared.intention()
    tops = set(map(flat.top, flat.changed(before, after) | {s.owner for s in prepared.steps}))
    return Entry(
        target.state.instance,
        {name: fields for name, fields in before.items() if flat.top(name) in tops},
        {name: fields for name, fields in after.items() if flat.top(name) in tops},
        sorted(concerned),
        force,
        deferring=[s.owner for s in prepared.steps if s == plan.end_deferral(s.owner)],
    )


def is_unfinished() -> bool:
    try:
        return state.file(NAME).exists()
    except PermissionError:
        return False


def _replaced(target: Target, old: Flat, new: Flat) -> Config:
    """What other tools have changed meanwhile, in other objects, stays."""
    now = flat.flatten(target.intended())
    return flat.build({name: fields for name, fields in now.items() if name not in old} | new)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    ending = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _fatal_failures(outcome: Outcome, may_wait: Collection[str]) -> list[str]:
    return [str(f) for f in outcome.failures if not (f.can_wait and f.step.owner in may_wait)]


def _undo(target: Target, change: Entry, failures: list[str]) -> Error:
    again = Target(target.tree)
    prepared = again.prepare(_replaced(again, change.after, change.before), change.concerned, True)
    outcome = again.execute(prepared, again.begin(prepared))
    if left := _fatal_failures(outcome, change.waiting or ()):
        return Incomplete(itemize("the change failed, and so did undoing it:", failures + left))
    return Error(itemize("the change failed and was undone:", failures))


def _finish(target: Target, change: Entry, prepared: Prepared, begun: set[str]) -> Outcome:
    outcome = target.execute(prepared, begun)
    may_wait = {*(change.waiting or ())}.difference(change.must_serve)
    if change.waiting is not None and (failures := _fatal_failures(outcome, may_wait)):
        error = _undo(target, change, failures)
        state.file(NAME).unlink(missing_ok=True)
        raise error
    reservations.clear_turned_off(target, outcome)
    if change.saved:
        recording.commit(change.saved, outcome.volumes, target.state)
    learned.update(outcome.volumes)
    reservations.remove_originals(outcome)
    state.file(NAME).unlink(missing_ok=True)
    return outcome


def run(target: Target, change: Entry, prepared: Prepared) -> Outcome:
    with _signals_held():
        begun = target.begin(prepared)
        try:
            if prepared.steps or change.saved:
                content = json.dumps(vars(change)).encode()
                system.replace_file(state.file(NAME), content)
        except OSError as error:
            target.handle_no_space(error)
        return _finish(target, change, prepared, begun)


def _load() -> Entry | None:
    try:
        change = Entry(**json.loads(state.file(NAME).read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise Error(f"{state.file(NAME)} is damaged; remove it and run `nvmetctl apply`") from None
    change.saved = change.saved and recording.Rewrite(*change.saved)
    return change


def recover(target: Target) -> None:
    """Finish the change of a command that was killed, if there is one."""
    if not (change := _load()):
        return
    try:
        if change.instance == target.state.instance:
            with _signals_held():
                wanted = _replaced(target, change.before, change.after)
                prepared = target.prepare(wanted, change.concerned, change.force)
                prepared.steps.extend(map(plan.end_deferral, change.deferring))
                target.state.revoked = dict.fromkeys(target.state.revoked, time.monotonic())
                _finish(target, change, prepared, target.begin(prepared))
            output.note("finished the change of a command that was interrupted")
    except (Error, OSError) as error:
        output.note(f"could not finish the change of a command that was interrupted: {error}")
    state.file(NAME).unlink(missing_ok=True)
