# SPDX-License-Identifier: GPL-2.0
"""Commands on the configuration as a whole."""

from pathlib import Path

import click

from .. import (
    combine,
    configfs,
    devices,
    fileformat,
    jsonfile,
    output,
    plan,
    store,
    system,
    target,
    validate,
)
from ..errors import Error, Incomplete, Invalid, itemize
from ..model import Config, Pollers
from . import common

FILE = click.Path(path_type=Path, readable=False)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the plan; change nothing.")


def _report(steps: list[plan.Step], missed: list[str], as_json: bool, dry_run: bool) -> None:
    if as_json:
        records = [{"action": s.action, "name": s.name, "value": s.shown_value} for s in steps]
        output.print_json({"steps": records, "not_applied": missed})
    elif not steps:
        output.say("nothing to change")
    elif dry_run:
        output.say("\n".join(map(str, steps)))
    if missed:
        heading = "would not be applied" if dry_run else "not applied"
        raise Incomplete(itemize(f"{heading} (the rest is):", missed, limit=len(missed)))


def _preview(wanted: Config, live: Config) -> tuple[list[plan.Step], list[str]]:
    """The plan, and the part of its failures that shows without trying."""
    target.complete(wanted, live)
    obstacles = target.obstacles(wanted, live) | validate.dead_links(wanted)
    return plan.steps(live, wanted), validate.not_served(obstacles)


def _apply(file: Path | None, dry_run: bool, merge: bool, as_json: bool) -> None:
    file = file or system.path(system.CONFIG_FILE)
    content = jsonfile.read(file)
    wanted, unsupported = fileformat.parse(content, str(file))

    def resolve(running: Config, live: Config) -> Config:
        config = combine.merge(running, wanted) if merge else wanted
        if merge:
            target.require_valid(validate.problems(config))
        target.warn_about(config, live, check_use=True)
        return config

    if dry_run:
        running = live = Config(pollers=Pollers())  # what loading the module would give
        if configfs.is_loaded():
            seen = target.read()
            running, live = seen.intended(), seen.live
        steps, missed = _preview(resolve(running, live), live)
    else:
        with target.locked() as locked:
            locked.state.loaded.pop(str(file.resolve()), None)
            config = resolve(locked.intended(), locked.live)
            for warning in validate.not_served(target.newly_dead(config, locked.live)):
                output.warn(warning)
            steps, failures = locked.converge(config)
            # `save` may replace a file only if all of it is in effect, or pending.
            if not unsupported and all(failure.can_wait for failure in failures):
                locked.state.loaded[str(file.resolve())] = store.digest(content)
                locked.state.store()
        missed = list(map(str, failures))
    _report(steps, unsupported + missed, as_json, dry_run)


_apply_options = common.options(
    click.argument("file", type=FILE, required=False),
    dry_run_option,
    click.option(
        "--merge",
        is_flag=True,
        help="Keep objects that FILE lacks. A subsystem or SCSI target in FILE still replaces "
        "the running one whole, with its namespaces or LUNs.",
    ),
    output.json_option,
)


@click.command()
@_apply_options
def apply(file: Path | None, dry_run: bool, merge: bool, as_json: bool) -> None:
    """Make the target match FILE, changing only the difference.

    FILE is /etc/nvmet-fast/config.json unless given. If part of it cannot be served,
    the rest is, and the exit code is 3.
    """
    _apply(file, dry_run, merge, as_json)


@click.command()
@_apply_options
def restore(file: Path | None, dry_run: bool, merge: bool, as_json: bool) -> None:
    """The same as apply."""
    _apply(file, dry_run, merge, as_json)


@click.command()
@output.json_option
def retry(as_json: bool) -> None:
    """Try again what apply could not serve.

    udev runs this for each new disk.
    """
    with target.locked(load=False) as locked:
        wanted = locked.intended()
        target.warn_about(wanted, locked.live, check_use=True)
        steps, failures = locked.converge(wanted)
    _report(steps, list(map(str, failures)), as_json, dry_run=False)


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option("--force", is_flag=True, help="Drop entries of FILE that were never in effect.")
def save(file: Path | None, force: bool) -> None:
    """Write the configuration to FILE.

    FILE is /etc/nvmet-fast/config.json unless given, which is applied at boot. Its previous
    content is kept as FILE.bak.
    """
    if file == Path("-"):
        raise click.UsageError("A configuration can hold keys, so it is not printed; name a file.")
    file = (file or system.path(system.CONFIG_FILE)).resolve()
    with target.locked(load=False) as locked:
        config = locked.intended()
        content = fileformat.render(config)
        try:
            fileformat.parse(content, "the running configuration")
        except Invalid as error:
            raise Invalid(f"nothing was saved, as it could not be applied again: {error}") from None
        store.check_losses(file, config, locked.state.loaded.get(str(file)), force)
        store.write(file, content)
        locked.state.loaded[str(file)] = store.digest(content)
        locked.state.store()
    machine = devices.Machine()
    for name, volume in config.volumes():
        if risk := machine.naming_risk(volume.path):
            output.warn(f"{name}: {risk}")


@click.command()
@click.option("--yes", is_flag=True, help="Really do it.")
@dry_run_option
@output.json_option
def clear(yes: bool, dry_run: bool, as_json: bool) -> None:
    """Remove everything but the pollers' settings. Saved files stay."""
    if not (yes or dry_run):
        raise click.UsageError("Every host and VM loses its disks. Give --yes, or --dry-run.")
    steps: list[plan.Step] = []
    missed: list[str] = []
    if configfs.is_loaded() and dry_run:
        steps, missed = _preview(Config(), target.read().live)
    elif configfs.is_loaded():
        with target.locked(load=False) as locked:
            locked.state.loaded.clear()
            steps, failures = locked.converge(Config())
        missed = list(map(str, failures))
    _report(steps, missed, as_json, dry_run)


@click.command("import-spdk")
@click.argument("file", type=FILE)
@click.option("-o", "--output", "destination", type=FILE, help="Write here instead of printing.")
@click.option(
    "--device",
    "mappings",
    metavar="BDEV=PATH",
    multiple=True,
    help="The kernel's name for an SPDK block device. May be repeated.",
)
@output.json_option
def import_spdk(
    file: Path, destination: Path | None, mappings: tuple[str, ...], as_json: bool
) -> None:
    """Convert SPDK's NVMe-oF and vhost configuration, for apply.

    The target is not touched. What has no equivalent is named, and if hosts would
    notice its loss the exit code is 3. The result is JSON with or without --json.
    """
    from .. import spdk

    paths = {}
    for mapping in mappings:
        bdev, _, path = mapping.partition("=")
        try:
            paths[bdev] = common.device_path(path)
        except ValueError as error:
            raise click.BadParameter(
                f"{mapping}: the path {error}", param_hint="--device"
            ) from None
    result = spdk.convert(jsonfile.read(file), str(file), paths)
    content = fileformat.render(result.config)
    if destination is None:
        click.echo(content, nl=False)
    elif destination.exists():
        raise Error(f"{destination}: exists already; name a new file")
    else:
        store.write(destination.resolve(), content)
    if result.ignored:
        output.note(itemize("left out, as only SPDK needs it:", result.ignored))
    if result.lost:
        raise Incomplete(itemize("not converted (the rest is):", result.lost, len(result.lost)))
