# SPDX-License-Identifier: GPL-2.0
"""nvmetctl vhost serve. It imports the server only when it runs: --help loads this."""

import contextlib
import grp
import os
import pwd
import re
import signal
from collections.abc import Callable
from pathlib import Path

import click

from ..config import values
from ..lib import output, system
from ..vhost_user import socket_path
from . import common

MAX_ID = 2**32 - 2


def _id(kind: str, name: str, look_up: Callable[[str], int]) -> int:
    if not name:
        return -1
    with contextlib.suppress(KeyError):
        return look_up(name)
    if re.fullmatch(r"[0-9]{1,10}", name) and int(name) <= MAX_ID:
        return int(name)
    raise click.BadParameter(f"there is no {kind} {name!r}")


def parse_owner(_context: click.Context, _option: click.Parameter, value: str) -> tuple[int, int]:
    user, _, group = value.partition(":")
    return (
        _id("user", user, lambda name: pwd.getpwnam(name).pw_uid),
        _id("group", group, lambda name: grp.getgrnam(name).gr_gid),
    )


@click.command()
@click.argument("name", type=common.parameter_type(values.wwpn, "name"))
@click.option(
    "--type",
    "kind",
    type=click.Choice(["scsi", "blk"]),
    help="What NAME is. [default: blk if there is such a device, or else scsi]",
)
@click.option(
    "--socket",
    "path",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help=f"Listen here instead of on {socket_path('NAME')} or {socket_path('WWPN', kind='scsi')}.",
)
@click.option(
    "--owner",
    default="",
    callback=parse_owner,
    metavar="[USER][:GROUP]",
    help="Let this user or group connect, besides root. Whoever connects has the disk.",
)
def serve(name: str, kind: str | None, path: Path | None, owner: tuple[int, int]) -> None:
    """Offer a blk device or a SCSI target on a vhost-user socket.

    It runs until it is stopped, and the kernel does all I/O. The first VM that uses the disk
    keeps it until it disconnects or migrates, so a migration's destination may connect to the
    same socket. A VMM that reconnects loses nothing when this command is restarted.

    `vhost-fast-blk@NAME.service` and `vhost-fast-scsi@WWPN.service` run it.
    """
    from ..vhost_user import control, device, listener, server

    if kind == "blk":
        common.parameter_type(values.blk_name, "name")(name)
    if os.path.exists(system.path(system.RELOAD_FILE)):
        output.note("waiting for a reload of the modules to end")
        control.wait_for_a_reload()
    endpoint = device.find(name, [kind] if kind else ["blk", "scsi"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    path = path.absolute() if path else system.path(socket_path(name, kind=endpoint.kind))
    with contextlib.suppress(KeyboardInterrupt):
        server.run(endpoint, path, listener.Owner(*owner))
