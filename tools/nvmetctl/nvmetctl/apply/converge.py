# SPDX-License-Identifier: GPL-2.0
"""Bringing the kernel to a configuration: look at its disks, plan the difference, carry it out."""

import copy
import errno
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..config import flat, identity, plan, slices, validate
from ..config.model import Config, Record, Volume, namespace_name, scsi_name
from ..kernel import configfs, kmod, libvirt_folders
from ..lib import output, system
from ..local import devices
from ..local import survey as surveys
from . import draining, execute, readiness, reservation_ids, state
from .execute import Failure
from .readiness import Obstacle
from .state import Pending


class Prepared(NamedTuple):
    goal: Config
    steps: list[plan.Step]
    obstacles: dict[str, Obstacle]
    unnamed: set[str]  # volumes whose identifier has to wait for their disk
    left: dict[str, Volume]  # volumes that wait, and that this change does not concern
    roles: dict[str, str]
    on_standby: set[str]  # namespaces that were asked to serve, and stay offline instead

    @property
    def reasons(self) -> dict[str, str]:
        return {name: obstacle.reason for name, obstacle in self.obstacles.items()}

    def intention(self) -> flat.Flat:
        """What was asked for, with what has been chosen for it."""
        found = flat.flatten(self.goal)
        for name, volume in self.goal.volumes():
            found[name]["resv_id"] = reservation_ids.abbreviated(name, volume)
        for name in self.on_standby:
            found[name] |= {"enable": True, "offline": False}
        for name, volume in self.left.items():
            found[name] |= {field: getattr(volume, field) for field in found[name]}
        for name in self.unnamed:
            found[name]["serial" if name.startswith("vhost/") else "uuid"] = ""
        return found


class Outcome(NamedTuple):
    steps: list[plan.Step]  # those that took effect
    failures: list[Failure]
    stuck: list[Failure]
    volumes: dict[str, Volume]  # of the goal, each with its record as it is now


def _keep_block_size(old: Volume, new: Volume) -> None:
    """The kernel sets device_block_size by itself where the size in use would change."""
    if not new.block_size and new.record and new.record.block_size == old.block_size:
        new.block_size = old.block_size


class Target:
    def __init__(
        self,
        tree: configfs.Tree,
        needs_space: bool = True,
        part: configfs.Part | None = None,
        survey: surveys.Survey | None = None,
    ) -> None:
        """What lies outside `part` is neither read nor changed; see scope.py."""
        self.tree, self.needs_space, self.part = tree, needs_space, part
        self.state = state.load(tree)
        self.live = self.state.annotated(configfs.read(tree, part))
        self.survey = survey or surveys.Survey()

    def intended(self) -> Config:
        return self.state.intended(self.live)

    def identify(self, names: Collection[str]) -> None:
        """Learn the disks of those of these volumes that another tool has enabled."""
        served = self.live.served()
        records = {name: served[name].record or Record() for name in names if name in served}
        unknown = {name: served[name] for name, record in records.items() if not record.id}
        for name, found in surveys.identify(unknown).items():
            served[name].record = records[name]._replace(id=found)

    def prepare(self, wanted: Config, concerned: Collection[str], force: bool = False) -> Prepared:
        """Only the disks of the `concerned` volumes are looked at."""
        self.identify([name for name in wanted.served() if name in concerned])
        return prepare(wanted, self.live, self.survey, concerned, force, self.state.roles)

    def store(self) -> None:
        try:
            self.state.store()
        except OSError as error:
            self.handle_no_space(error)
            state.forget()

    def handle_no_space(self, error: OSError) -> None:
        """Raise the error, unless the command must work on a full file system."""
        if self.needs_space:
            raise error
        output.note_once(f"{error.filename}: {error.strerror}; going on without it")

    def _pending(self, failure: Failure, prepared: Prepared) -> Pending:
        name, subject = failure.step.owner, failure.step.subject
        if not execute.is_enable(failure.step):
            return Pending(failure.reason, subject)
        found, obstacle = self.survey[subject], prepared.obstacles.get(name, Obstacle(""))
        base = slices.base(subject)
        # udev tells of neither a file that appears nor a device that is released.
        unannounced = base.startswith("/") and not devices.is_node(base)
        in_use = bool(found.use or found.loops or found.hangs)
        transient = failure.code in (errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ENOMEM)
        transient |= obstacle.transient
        polled = (unannounced or in_use or transient) and not obstacle.blocker
        unnamed = name in prepared.unnamed
        return Pending(
            failure.reason, subject, unnamed, found.signature, obstacle.blocker, polled, transient
        )

    def _results(self, prepared: Prepared) -> dict[str, Volume]:
        running, touched = dict(self.live.volumes()), {step.owner for step in prepared.steps}
        results = {}
        for name, goal in prepared.goal.volumes():
            try:
                now = configfs.read_volume(self.tree, name) if name in touched else running[name]
            except FileNotFoundError:
                continue
            now, old = copy.copy(now), running.get(name)
            not_reopened = old and old.enable and now.enable and plan.must_stop(old, goal)
            if old and not_reopened and now.backend != goal.backend:
                now.record = old.record
            elif now.path == goal.path:
                now.record = goal.record
            if now.enable and now.geometry:
                now.record = Record((now.record or Record()).id, *now.geometry)
            results[name] = now
        return results

    def _follow_with_folders(self, steps: list[plan.Step]) -> None:
        """Only libvirt needs them, so no change fails for their sake."""
        in_use = kmod.has_takeover("vhost-fast") and self.tree.has("vhost")
        wwpns = self.tree.children("vhost/scsi") if in_use else []
        try:
            missing = libvirt_folders.follow(wwpns)
        except OSError as error:
            return output.warn(f"cannot clear {libvirt_folders.FABRIC}: {error.strerror}")
        created = {step.name for step in steps if step.action == "create"}
        for wwpn in filter(libvirt_folders.LIBVIRT_NAME.fullmatch, wwpns):
            if scsi_name(wwpn) not in created:
                continue
            if wwpn in missing and libvirt_folders.has_libvirt():
                output.warn(f"{scsi_name(wwpn)}: libvirt cannot use it: {missing[wwpn]}")
            elif wwpn not in missing and libvirt_folders.upsets_targetcli(wwpn):
                output.warn(
                    f"{scsi_name(wwpn)}: targetcli will not run while it exists; if you need that, "
                    f"{libvirt_folders.RENAME}"
                )
        return None

    def begin(self, prepared: Prepared) -> set[str]:
        """Record the revocations in case we are killed, and return those that are new."""
        revoked = {step.stops for step in prepared.steps if step.stops.count("/") == 1}
        new = revoked - self.state.revoked.keys()
        self.state.revoked |= dict.fromkeys(revoked, time.monotonic())
        self.store()
        return new

    def execute(self, prepared: Prepared, begun: Collection[str] = ()) -> Outcome:
        """Go as far as the kernel allows, and remember what must wait."""
        refused = prepared.reasons | validate.dead_links(prepared.goal)
        everything = execute.run(self.tree, prepared.steps, refused, draining.blocker(self.survey))
        self._follow_with_folders(prepared.steps)
        failures = [failure for failure in everything if not failure.stuck]
        stuck = [failure for failure in everything if failure.stuck]
        for name in begun:
            del self.state.revoked[name]
        # A stuck request is at least as old as the shortest timeout.
        since = time.monotonic() - min(execute.TIMEOUT_SECONDS, execute.SHORT_TIMEOUT_SECONDS)
        self.state.revoked |= {failure.step.stops: since for failure in stuck}

        pending = {name: each for name, each in self.state.pending.items() if name in prepared.left}
        pending |= {f.step.owner: self._pending(f, prepared) for f in failures if f.can_wait}
        volumes, earlier = self._results(prepared), copy.copy(self.state)
        self.state.pending = pending
        self.state.roles, self.state.on_standby = dict(prepared.roles), set(prepared.on_standby)
        self.state.remember(prepared.goal, volumes)
        if self.part:
            self.state.keep_others(earlier, self.part.nqn)
        self.store()
        failed = {id(failure.step) for failure in failures}
        return Outcome([s for s in prepared.steps if id(s) not in failed], failures, stuck, volumes)


def complete(wanted: Config, live: Config, survey: surveys.Survey) -> set[str]:
    survey.look_at(
        volume.path
        for name, volume in wanted.volumes()
        if not volume.identifier and not volume.enable
    )
    reservation_ids.complete(wanted, live)
    return identity.complete(wanted, live, system.machine_id(), survey.fingerprint)


def _roles(wanted: Config, live: Config, known: Mapping[str, str]) -> dict[str, str]:
    """A new pair is active only if it serves already. No configuration ends a standby."""
    roles = {}
    for nqn, subsystem in wanted.subsystems.items():
        old = live.subsystems.get(nqn)
        role = known.get(nqn) if old else None
        if subsystem.is_paired or role == state.STANDBY:
            serves = old and any(each.enable for each in old.namespaces.values())
            roles[nqn] = role or (state.ACTIVE if serves else state.STANDBY)
    return roles


def _keep_offline(goal: Config, roles: Mapping[str, str]) -> set[str]:
    """Show a standby's namespaces by their records, without a look at their disks."""
    names = set()
    for nqn, nsid, namespace in goal.namespaces():
        if roles.get(nqn) == state.STANDBY and namespace.enable:
            names.add(namespace_name(nqn, nsid))
            namespace.geometry = readiness.known_geometry(namespace)
            namespace.enable, namespace.offline = False, bool(namespace.geometry)
    return names


def prepare(
    wanted: Config,
    live: Config,
    survey: surveys.Survey,
    concerned: Collection[str],
    force: bool = False,
    known_roles: Mapping[str, str] | None = None,
) -> Prepared:
    goal, running, left = copy.deepcopy(wanted), dict(live.volumes()), {}
    for _, volume in goal.volumes():
        volume.backend, volume.geometry = "", None
    roles = _roles(goal, live, known_roles or {})
    on_standby = _keep_offline(goal, roles)
    for name, volume in goal.volumes():
        if not (old := running.get(name)):
            continue
        if name not in concerned and volume.enable and not old.enable:
            left[name] = copy.copy(volume)
            vars(volume).update(vars(old))
        elif old.is_shown:
            _keep_block_size(old, volume)
            if old.enable and old.record and old.path == volume.path:
                mine = volume.record or old.record
                volume.record = mine._replace(id=mine.id or old.record.id)
    obstacles = readiness.check(goal, live, survey, force)
    computed = complete(goal, live, survey)
    obstacles = readiness.missing_directories(goal, live) | obstacles
    # A standby's stored reservations are the active head's to move.
    steps = [s for s in plan.steps(live, goal) if s.action != "copy" or s.owner not in on_standby]
    return Prepared(goal, steps, obstacles, computed & obstacles.keys(), left, roles, on_standby)
