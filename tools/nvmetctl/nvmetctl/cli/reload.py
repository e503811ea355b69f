# SPDX-License-Identifier: GPL-2.0
"""nvmetctl reload and keep-modules"""

from dataclasses import asdict

import click

from ..apply import target
from ..kernel import builds
from ..lib import output
from ..lib.errors import Error, Incomplete, itemize
from ..lib.text import counted
from ..reload import procedure
from .flags import json_option


def _summary(outcome: procedure.Outcome) -> str:
    kept = [counted(outcome.controllers, "controller")]
    kept += [counted(outcome.vm_endpoints, "VM endpoint")] * bool(outcome.vm_endpoints)
    return (
        f"loaded build {outcome.build}; {' and '.join(kept)} stayed connected, "
        f"and I/O paused for {outcome.pause_seconds:.2f} s"
    )


@click.command()
@click.option("--dry-run", is_flag=True, help="Only check whether it would be refused.")
@click.option("--force", is_flag=True, help="Go on even if the loaded modules could not come back.")
@json_option
def reload(dry_run: bool, force: bool, as_json: bool) -> None:
    """Replace the loaded modules with the installed ones.

    The running configuration and the reservations stay as they are. TCP hosts and vhost-user VMs
    stay connected, and notice only a pause. RDMA hosts reconnect. If the new modules do not load,
    the previous ones come back.

    The command refuses, before anything changes, if it would lose something, and names the cause.
    Examples are a VM that holds a vhost device itself or has sent SCSI's RESERVE, a disk that
    hangs, and a disk that could not be opened again by its path.
    """
    with target.locked(load=False) as locked:
        if dry_run:
            procedure.check(locked, force)
            return output.print_json({}) if as_json else output.say("nothing stands in the way")
        outcome = procedure.run(locked, force)
    if as_json:
        output.print_json(asdict(outcome))
    elif not outcome.failure:
        output.say(_summary(outcome))
    if outcome.reconnecting:
        output.note(itemize("these hosts have to reconnect:", outcome.reconnecting))
    failure = f"the previous modules are loaded again, because {outcome.failure}"
    if outcome.not_applied:
        heading = f"{failure}\n" * bool(outcome.failure) + "not as it was before:"
        raise Incomplete(itemize(heading, outcome.not_applied))
    if outcome.failure:
        raise Error(failure)
    return None


@click.command("keep-modules")
def keep_modules() -> None:
    """Copy the loaded modules' files to /run.

    An upgrade deletes them, and `reload` needs them if the new ones fail. udev runs this command
    when the modules load.
    """
    if not builds.keep_copies():
        raise Error("the installed modules are not the loaded ones")
