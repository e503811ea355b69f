# SPDX-License-Identifier: GPL-2.0
"""apply, retry and clear: they do as much as they can, and change no saved file."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from ..apply import converge, disruption, draining, journal, learned, state, store, target
from ..apply.converge import Outcome, Prepared, Target
from ..config import combine, faults, plan, validate
from ..config.model import Config, Pollers, Record, Volume
from ..formats import fileformat, jsonfile
from ..formats.fileformat import Partial
from ..kernel import configfs
from ..lib import output, system
from ..lib.errors import Incomplete, Invalid, itemize
from ..local import devices
from ..local.survey import Survey
from . import common
from .flags import json_option

POLL_SECONDS = (2, 30)  # at first, and at the longest

dry_run_option = click.option("--dry-run", is_flag=True, help="Print the plan; change nothing.")
_keep_option = click.option(
    "--keep-attached", is_flag=True, help="Leave as they are the disks that a VM would lose."
)


def _report(steps: list[plan.Step], missed: list[str], as_json: bool, dry_run: bool) -> None:
    if as_json:
        records = [{"action": s.action, "name": s.name, "value": s.shown_value} for s in steps]
        output.print_json({"steps": records, "not_applied": missed})
    elif steps:
        output.say("\n".join(map(str, steps)))
    elif not missed:
        output.say("nothing to change")
    if missed:
        heading = "would not be applied" if dry_run else "not applied"
        raise Incomplete(itemize(f"{heading} (the rest is):", missed, limit=len(missed)))


def _known_failures(prepared: Prepared) -> list[str]:
    """The part of a plan's failures that shows without trying."""
    return validate.not_served(prepared.reasons | validate.dead_links(prepared.goal))


def _run_plan(
    locked: Target, prepared: Prepared, concerned: Collection[str], force: bool = False
) -> Outcome:
    return journal.run(locked, journal.entry(locked, prepared, concerned, force), prepared)


def _missed(locked: Target, outcome: Outcome, ended: Collection[str]) -> list[str]:
    stuck = target.outstanding(locked, ended, outcome)
    return [*map(str, outcome.failures), *(f"{draining.STUCK}: {line}" for line in stuck)]


def _inherit(wanted: Config, live: Config) -> None:
    """Complete each volume's record and identifier from the running volume."""
    running = dict(live.volumes())
    for name, volume in wanted.volumes():
        old, mine = running.get(name), volume.record or Record()
        if not (old and old.record and old.path == volume.path):
            continue
        if volume.identifier in ("", old.identifier) and mine.id in ("", old.record.id):
            volume.record = old.record._replace(block_size=mine.block_size or old.record.block_size)
            if old.offline and mine.size:  # the other head of a pair may have resized it
                volume.record = volume.record._replace(size=mine.size)
            volume.identifier = volume.identifier or old.identifier * old.is_shown


@contextlib.contextmanager
def _watching(locked: Target) -> Iterator[None]:
    """From here on, a new disk makes udev queue a retry behind our lock."""
    state.watch_disks(True)
    try:
        yield
    finally:
        state.watch_disks(locked.state.waits_for_disks)


def _omissions(file: Partial, running: Collection[str] = ()) -> list[str]:
    def outcome(entry: str) -> str:
        match entry.split("/"):
            case ["psks", host, ""]:
                return f"{host} is refused in plain text everywhere"
            case ["limits"] | ["discovery"] | ["pollers"] | [*_, ""]:
                return "that is left out"
            case _ if entry in running:
                return f"{entry} stays as it is running"
            case ["hosts", host]:
                return f"{host} is locked out"
            case ["psks", host, nqn]:
                return f"{host} cannot reach {nqn}"
        return f"{entry} is not served"

    outcomes: dict[str, str] = {}
    for fault in file.faults:
        outcomes.setdefault(fault.message, outcome(fault.entry))
    return [*(f"{message} ({each})" for message, each in outcomes.items()), *file.unsupported]


def _around_faults(file: Partial, config: Config, running: Config) -> tuple[Config, set[str]]:
    try:
        config, kept = faults.keep_running(config, running, file.withheld)
        if problems := validate.problems(config):
            raise Invalid(itemize("with the faulty entries left as they are running:", problems))
    except Invalid as error:
        first = itemize("Correct these first:", [*dict.fromkeys(f.message for f in file.faults)])
        raise Invalid(f"nothing was changed, because {error}\n{first}") from None
    return config, kept


def _plan(
    seen: Target, file: Partial, merge: bool, keep_attached: bool, force: bool
) -> tuple[Prepared, set[str], list[str]]:
    """The plan, the volumes that it concerns, and what it leaves out of the file."""
    config, staying = file.config, set[str]()
    concerned, running = set(dict(config.volumes())), seen.intended()
    _inherit(config, seen.live)
    if merge:
        config = combine.merge(running, config)
        target.require_valid(validate.problems(config))
    if file.faults:
        config, staying = _around_faults(file, config, running)
    prepared, kept = seen.prepare(config, concerned, force), []
    if keep_attached and (kept := disruption.keep_attached_disks(seen, prepared.goal, config)):
        prepared = seen.prepare(config, concerned, force)
    if not force:
        losses = disruption.of_vms(seen.tree, seen.live, prepared.goal).values()
        remedy = "Stop those users first" + ", keep what the file lacks with --merge" * (not merge)
        disruption.refuse([*losses, *disruption.of_hosts(seen.live, prepared.goal)], remedy)
    target.advise(seen, prepared, seen.live)
    return prepared, concerned, _omissions(file, staying) + kept


def _buffered_on_stock(wanted: Config) -> dict[str, Volume]:
    """nvmetcli does not save buffered_io, with which stock gives a device 4096-byte blocks."""
    if configfs.find_root() == (stock := system.path(configfs.STOCK_TREE)):
        return {}
    return {
        name: each
        for name, each in wanted.volumes()
        if not (each.buffered_io or each.block_size or each.record) and devices.is_node(each.path)
        if system.read(stock / name / "buffered_io") == "1"
    }


def _dry_run(file: Partial, how: Mapping[str, bool]) -> tuple[list[plan.Step], list[str]]:
    """This is how a file is checked before a move, so stock's exports do not count."""
    missed = [
        f"{name}: stock nvmet serves it with buffered_io, so its hosts know 4096-byte "
        'blocks; add "buffered_io": 1 beside its "enable" in the file'
        for name in _buffered_on_stock(file.config)
    ]
    survey = Survey(with_stock=False)
    if configfs.is_loaded():
        seen = Target(configfs.open_tree())
        seen.survey = survey
        prepared, _, omitted = _plan(seen, file, **how)
    else:
        fresh = Config(pollers=Pollers())  # what loading the module would give
        prepared = converge.prepare(file.config, fresh, survey, (), how["force"])
        omitted = _omissions(file)
    return prepared.steps, omitted + missed + _known_failures(prepared)


def _parse(content: bytes, file: Path, settings_only: bool) -> Partial:
    parsed = fileformat.parse_partly(content, str(file))
    if not settings_only:
        return parsed
    config, kinds = parsed.config, ("qos", "limits", "pollers")
    found = [fault for fault in parsed.faults if fault.entry.partition("/")[0] in kinds]
    settings = Config(pollers=config.pollers, qos=config.qos, limits=config.limits)
    return Partial(settings, [], found, {fault.entry for fault in found}, settings)


def _apply(
    file: Path | None, dry_run: bool, as_json: bool, settings_only: bool, **how: bool
) -> None:
    how["merge"] |= settings_only
    saved = system.path(system.CONFIG_FILE)
    file = file or saved
    content = jsonfile.read(file)
    parsed = _parse(content, file, settings_only)
    name, is_saved = str(file.resolve()), file.resolve() == saved.resolve()
    if dry_run:
        learned.recall(parsed.config, is_saved)
        return _report(*_dry_run(parsed, how), as_json, dry_run)
    with target.locked() as locked, _watching(locked):
        # The file may have changed while we waited for the lock.
        if (latest := jsonfile.read(file) if file.is_file() else content) != content:
            content, parsed = latest, _parse(latest, file, settings_only)
        for volume in _buffered_on_stock(learned.recall(parsed.config, is_saved)).values():
            volume.block_size = 4096
        prepared, concerned, missed = _plan(locked, parsed, **how)
        locked.state.loaded.pop(name, None)
        outcome = _run_plan(locked, prepared, concerned, how["force"])
        # `save` may replace a file only if all of it is in effect, or pending.
        if not (missed or settings_only) and all(failure.can_wait for failure in outcome.failures):
            locked.state.loaded[name] = store.digest(content)
            locked.store()
        missed += _missed(locked, outcome, concerned if how["merge"] else [""])
    return _report(outcome.steps, missed, as_json, dry_run)


_apply_options = common.options(
    click.argument("file", type=common.FILE, required=False),
    dry_run_option,
    click.option(
        "--merge",
        is_flag=True,
        help="Keep the objects and limits that FILE lacks.",
    ),
    click.option(
        "--settings-only",
        is_flag=True,
        help="Merge only FILE's QoS groups, limits and pollers, which nvmetcli does not restore.",
    ),
    _keep_option,
    click.option("--force", is_flag=True, help="Go on even if connected hosts or VMs lose a disk."),
    json_option,
)


@click.command()
@_apply_options
def apply(**options: Any) -> None:
    """Make the target match FILE, changing only the difference.

    FILE is /etc/nvmet-fast/config.json unless given, and has nvmetcli's format. It is checked
    first, and never changed. The steps are printed. If part of FILE cannot be served, that part
    is named, the rest is served, and the exit code is 3. An entry with a fault is such a part;
    if it is running already, it stays as it is.

    Objects that FILE lacks are removed, VM disks included, and limits that it lacks go back to
    their defaults. With --merge they stay. Even then an object in FILE replaces the running one
    whole, so a subsystem or SCSI target loses the namespaces, hosts or LUNs that FILE does not
    list.

    In a merge a host that has no key in FILE keeps its keys, and a port keeps its other
    subsystems, ANA groups and referrals. The merge is refused if those subsystems would no
    longer require TLS.

    --dry-run assumes that stock nvmet will have released the disks that it exports.
    """
    _apply(**options)


@click.command()
@_apply_options
def restore(**options: Any) -> None:
    """The same as apply."""
    _apply(**options)


def _retry(names: Collection[str] | None, as_json: bool) -> None:
    with target.locked(load=False) as locked, _watching(locked):
        concerned = locked.state.pending.keys() & (names or locked.state.pending)
        outcome = _run_plan(locked, locked.prepare(locked.intended(), concerned), concerned)
    _report(outcome.steps, list(map(str, outcome.failures)), as_json, dry_run=False)


def _watch(as_json: bool) -> None:
    """Retry only disks that have changed, since opening one makes udev restart this command."""
    pause, polling = POLL_SECONDS[0], False
    while target.exists():
        with target.locked_tree(load=False) as tree:
            pending = state.load(tree).waiting_volumes
        # Without the lock, since a disk may hang.
        survey = Survey()
        survey.look_at(each.subject for each in pending.values())
        if due := [
            name
            for name, each in pending.items()
            if survey[each.subject].signature != each.seen or (each.transient and polling)
        ]:
            try:
                _retry(due, as_json)
            except Incomplete as error:
                output.note(str(error))
            pending = state.load(configfs.open_tree()).waiting_volumes
        if not any(each.polled for each in pending.values()):
            return
        time.sleep(pause)
        pause, polling = min(pause + 1, POLL_SECONDS[1]), True


@click.command()
@click.option(
    "--watch",
    is_flag=True,
    help="Try only disks that have changed, and keep watching files and busy devices.",
)
@json_option
def retry(watch: bool, as_json: bool) -> None:
    """Try again what apply could not serve.

    This covers namespaces, VM disks and ports. udev runs it with --watch for each new disk.
    """
    if watch:
        _watch(as_json)
    else:
        _retry(None, as_json)


def _clear_plan(seen: Target, force: bool) -> tuple[Prepared, list[str]]:
    wanted = Config()
    kept = [] if force else disruption.keep_attached_disks(seen, Config(), wanted)
    return seen.prepare(wanted, ()), [f"{line}; stop the VM, or use --force" for line in kept]


@click.command()
@click.option("--yes", is_flag=True, help="Really do it.")
@_keep_option
@click.option("--force", is_flag=True, help="Take running and paused VMs' disks too.")
@dry_run_option
@json_option
def clear(yes: bool, keep_attached: bool, force: bool, dry_run: bool, as_json: bool) -> None:
    """Remove everything but the pollers' settings. Saved files stay.

    This removes all ports, subsystems, hosts, TLS keys, VM disks and QoS groups, and puts the
    limits back to their defaults. Without --force the disks of running and paused VMs stay,
    which makes the exit code 3 unless --keep-attached is given.
    """
    if not (yes or dry_run):
        raise click.UsageError("Every host loses its disks. Give --yes, or --dry-run.")
    if force and keep_attached:
        raise click.UsageError("Give either --keep-attached or --force.")
    steps: list[plan.Step] = []
    missed: list[str] = []
    kept: list[str] = []
    if configfs.is_loaded() and dry_run:
        prepared, kept = _clear_plan(Target(configfs.open_tree()), force)
        steps = prepared.steps
    elif not dry_run and target.exists():
        with target.locked(load=False, needs_space=False) as locked:
            locked.state.loaded.clear()
            prepared, kept = _clear_plan(locked, force)
            outcome = _run_plan(locked, prepared, ())
            steps, missed = outcome.steps, _missed(locked, outcome, [""])
    missed += [] if keep_attached else kept
    if as_json or dry_run or missed or not steps:
        _report(steps if as_json or dry_run else [], missed, as_json, dry_run)
