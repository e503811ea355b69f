# SPDX-License-Identifier: GPL-2.0
"""One command's change: checked, then made wholly or not at all, in the kernel and the file."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from ..config import access, flat, model, patching, validate
from ..lib import output
from ..lib.errors import Error, itemize
from ..local.survey import Survey
from . import (
    block_sizes,
    disruption,
    journal,
    learned,
    recording,
    reservations,
    scope,
    sharing,
    state,
    target,
)
from .converge import Prepared, Target

T = TypeVar("T")
HEADING = "nothing was changed, because:"


class Edit:
    """A command changes `config`, and declares its intent in the other fields."""

    def __init__(self, locked: Target, force: bool, file: recording.SavedFile | None) -> None:
        """Without a file the edit is temporary."""
        self.config, self.survey, self.force = locked.intended(), locked.survey, force
        self.file, self.temporary, self.state = file, file is None, locked.state
        self.saved = self.file.config if self.file else model.Config()
        self.named = patching.Named()
        self.must_serve: set[str] = set()  # volumes and links that may not go on waiting
        self.exempt_hosts: set[str] = set()  # hosts that the command frees from a key or from TLS
        self.ended: set[str] = set()  # directories whose earlier writes must have ended
        self.unsized: list[model.Disk] = []  # new VM disks whose block size is to be chosen
        self.deliberate = False
        self.afterwards: list[Callable[[], None]] = []

    def update(self, name: str, owner: T, settings: Mapping[str, object]) -> T:
        """Set those that are given. The file gets them even if the kernel has them already."""
        for field, value in settings.items():
            if value is not None:
                setattr(owner, field, value)
                self.named.add(name, field)
        return owner

    def revokes(self, name: str) -> None:
        """Declare that the command exists to remove this object, so that it needs no --force."""
        self.ended.add(name)
        self.deliberate = True


def _concerned(locked: Target, edit: Edit, before: model.Config) -> set[str]:
    changed = flat.changed(flat.flatten(before), flat.flatten(edit.config))
    freed = {name for name, each in locked.state.pending.items() if each.blocker in changed}
    masks = {name.rsplit("/", 2)[0] for name in changed if "/hosts/" in name}
    return (changed | masks | freed | edit.must_serve) & dict(edit.config.volumes()).keys()


def _check(locked: Target, edit: Edit, prepared: Prepared, before: model.Config) -> None:
    may_wait = locked.state.pending.keys() - edit.must_serve
    refused = {name: why for name, why in prepared.reasons.items() if name not in may_wait}
    # Trying a port that cannot listen, and undoing that, would disconnect its hosts.
    if refused := refused | target.newly_dead(edit.config, before):
        raise Error(itemize(HEADING, validate.not_served(refused)))
    if edit.force:
        return
    lowered = [
        str(o) for o in access.lowered(before, edit.config) if o.host not in edit.exempt_hosts
    ]
    disruption.refuse(lowered, "Keep those hosts out first")
    if not edit.deliberate:
        losses = disruption.of_vms(locked.tree, locked.live, prepared.goal).values()
        disruption.refuse([*losses, *disruption.of_hosts(locked.live, prepared.goal)])


def _check_standby(edit: Edit, before: model.Config) -> None:
    """A standby has to follow the active head, or hosts would not find their disks on it."""
    old = dict(before.volumes())
    for name, volume in edit.config.volumes():
        diverges = name not in old or old[name].resv_dir != volume.resv_dir
        if diverges and edit.state.is_standby(name) and name.split("/")[1] in before.subsystems:
            raise Error(
                f"{flat.top(name)}: is standby here; make this change on the active head, "
                "and bring it here with `nvmetctl pair config`"
            )


def _check_temporary(edit: Edit, before: model.Config) -> None:
    old = dict(before.volumes())
    for name, volume in edit.config.volumes() if edit.temporary and not edit.force else ():
        moves = name in old and old[name].resv_dir != volume.resv_dir
        if moves and name in dict((learned.saved_config() or model.Config()).volumes()):
            raise Error(
                f"{name}: the next boot would look for its reservations in the old directory; "
                "leave out --temporary"
            )


def _pair_notes(prepared: Prepared, edit: Edit, before: model.Config) -> list[str]:
    changed = flat.changed(flat.flatten(before), prepared.intention())
    notes = [
        f"subsystems/{nqn}: has another head; `nvmetctl pair config` brings it up to date"
        for nqn, role in prepared.roles.items()
        if role == state.ACTIVE and f"subsystems/{nqn}" in map(flat.top, changed)
    ]
    return notes + [
        f"{name}: is on standby, and will be served after `nvmetctl pair activate`"
        for name in sorted(edit.must_serve & prepared.on_standby)
    ]


def _make(locked: Target, edit: Edit) -> None:
    before = locked.intended()
    new = sharing.settle(edit.config, before, edit.survey)
    notes = block_sizes.choose(edit.config, edit.unsized, edit.survey)
    _check_standby(edit, before)
    _check_temporary(edit, before)
    known = set(validate.problems(before))
    target.require_valid([each for each in validate.problems(edit.config) if each not in known])
    concerned = _concerned(locked, edit, before)
    prepared = locked.prepare(edit.config, concerned, edit.force)
    _check(locked, edit, prepared, before)

    change = journal.entry(locked, prepared, concerned, edit.force)
    change.waiting = sorted(locked.state.pending)
    change.must_serve = sorted(edit.must_serve)
    if edit.file:
        change.saved, of_file = edit.file.rewrite(before, prepared.intention(), edit.named)
        notes += of_file
    target.advise(locked, prepared, before)
    outcome = journal.run(locked, change, prepared)
    for action in edit.afterwards:
        action()
    for note in notes + (_pair_notes(prepared, edit, before) if prepared.roles else []):
        output.note(note)
    reservations.announce(outcome, new)
    if lines := target.outstanding(locked, edit.ended, outcome):
        raise target.not_stopped(lines)


@contextlib.contextmanager
def edit(
    force: bool = False, temporary: bool = False, export: scope.Export | None = None
) -> Iterator[Edit]:
    """A command that does nothing but `export` may be given only a part of the target."""
    with target.locked_tree() as tree:
        file, survey = None if temporary else recording.SavedFile(), Survey()
        saved = file.config if file else model.Config()
        part = scope.part(export, tree, saved, survey) if export else None
        locked = Target(tree, part=part, survey=survey)
        change = Edit(locked, force, file)
        try:
            yield change
            _make(locked, change)
        except Error as error:
            # A removal that is repeated finds nothing to remove, and may still be unfinished.
            if type(error) is Error and (lines := target.outstanding(locked, change.ended, None)):
                raise Error(
                    f"{error}\n{itemize('Earlier writes can still land:', lines)}"
                ) from None
            raise
