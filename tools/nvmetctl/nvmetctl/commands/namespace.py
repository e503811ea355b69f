# SPDX-License-Identifier: GPL-2.0
"""nvmetctl namespace"""

from typing import Any

import click

from .. import devices, model, output, status, target
from ..model import Config, Namespace, namespace_name
from . import common

_settings = common.options(
    common.setting(Namespace, "uuid", "uuid", "[default: computed from the device]"),
    common.setting(Namespace, "nguid", "uuid", "[default: none]"),
    common.setting(Namespace, "block_size", "bytes", "The block size that hosts see."),
    common.setting(Namespace, "ana_group", "number", "The ANA group."),
    common.setting(Namespace, "qos", "name", "The QoS group."),
    common.switch("buffered_io", "Go through the page cache."),
    common.switch("reservations", "Offer persistent reservations."),
)


def _find(config: Config, nqn: str, nsid: int) -> Namespace:
    namespaces = common.find_subsystem(config, nqn).namespaces
    return common.find(namespaces, nsid, f"subsystems/{nqn}/namespaces", "namespace")


@click.group()
def namespace() -> None:
    """Namespaces: the disks that a subsystem offers."""


@namespace.command("list")
@click.argument("only", metavar="[NQN]", required=False, shell_complete=common.complete_subsystem)
@output.json_option
def list_namespaces(only: str | None, as_json: bool) -> None:
    """List the namespaces of one subsystem, or of all."""
    seen = target.read()
    if only is not None:
        common.find_subsystem(seen.live, only)
    records = [
        common.fields(each, nqn=nqn, nsid=nsid)
        | {"status": status.namespace(nqn, nsid, seen.live, seen.state)}
        for nqn, nsid, each in seen.live.namespaces()
        if only in (None, nqn)
    ]
    columns = {"NQN": "nqn", "NSID": "nsid", "DEVICE": "path", "UUID": "uuid", "STATUS": "status"}
    common.print_records(records, columns, as_json)


@namespace.command()
@common.subsystem_argument
@click.argument("device", type=common.DEVICE)
@click.option("--nsid", type=common.NSID, help="[default: the lowest that is free]")
@_settings
@click.option("--disabled", is_flag=True, help="Do not serve it yet.")
@common.force_option
@output.json_option
def create(
    nqn: str,
    device: str,
    nsid: int | None,
    disabled: bool,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Serve DEVICE in a subsystem, and print its NSID."""
    folder = f"subsystems/{nqn}/namespaces"
    with target.edit() as config:
        namespaces = common.find_subsystem(config, nqn).namespaces
        nsid = nsid or common.free_number(namespaces, model.MAX_NSID, folder)
        common.require_new(namespaces, nsid, folder, "namespace")
        if not disabled:
            common.require_unused(config, device, force)
        namespaces[nsid] = common.update(Namespace(device, enable=not disabled), settings)
    output.print_json({"nqn": nqn, "nsid": nsid} if as_json else nsid)


@namespace.command("set")
@common.subsystem_argument
@common.nsid_argument
@click.option("--device", "path", type=common.DEVICE, help="Another disk gets new identifiers.")
@_settings
@common.force_option
def set_namespace(nqn: str, nsid: int, force: bool, **settings: Any) -> None:
    """Change a namespace. Except for --ana-group, hosts see it go and come back."""
    common.require_some(settings)
    with target.edit() as config:
        found, path = _find(config, nqn, nsid), settings["path"]
        if path and devices.key(path) != devices.key(found.path):
            if found.enable:
                common.require_unused(config, path, force)
            found.uuid, found.nguid = "", model.ZERO_ID
        common.update(found, settings)


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
@common.force_option
def enable(nqn: str, nsid: int, force: bool) -> None:
    """Serve a namespace."""
    with target.edit(insist=[namespace_name(nqn, nsid)]) as config:
        found = _find(config, nqn, nsid)
        if found.path and not found.enable:
            common.require_unused(config, found.path, force)
        found.enable = True


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
def disable(nqn: str, nsid: int) -> None:
    """Stop serving a namespace and release its device, but keep its settings."""
    with target.edit() as config:
        _find(config, nqn, nsid).enable = False


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
def delete(nqn: str, nsid: int) -> None:
    """Delete a namespace. The data on its device stays."""
    with target.edit() as config:
        _find(config, nqn, nsid)
        del config.subsystems[nqn].namespaces[nsid]
