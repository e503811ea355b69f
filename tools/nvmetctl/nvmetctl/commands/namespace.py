# SPDX-License-Identifier: GPL-2.0
"""nvmetctl namespace"""

from typing import Any

import click

from .. import devices, model, output, resizing, status, target
from ..errors import Error
from ..model import Config, Namespace, namespace_name
from . import admission, common

_settings = common.options(
    common.setting(Namespace, "uuid", "uuid", "[default: computed from the device]"),
    common.setting(Namespace, "nguid", "uuid", "[default: none]"),
    common.setting(Namespace, "ana_group", "number", "The ANA group."),
    common.volume_options,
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
    # The columns that scripts know stay as they are until a mask or a group is in use.
    if any(record["qos"] for record in records):
        columns["QOS"] = "qos"
    if any(record["masked"] for record in records):
        columns |= {"MASKED": "masked", "HOSTS": "hosts"}
    columns["STATUS"] = columns.pop("STATUS")
    common.print_records(records, columns, as_json)


@namespace.command()
@common.subsystem_argument
@click.argument("device", type=common.DEVICE)
@click.option("--nsid", type=common.NSID, help="[default: the lowest that is free]")
@_settings
@click.option(
    "--host",
    "hosts",
    type=common.NQN,
    multiple=True,
    shell_complete=common.complete_host,
    help="Show it only to this host. May be repeated. [default: every admitted host]",
)
@click.option("--disabled", is_flag=True, help="Do not serve it yet.")
@common.force_option
@output.json_option
def create(
    nqn: str,
    device: str,
    nsid: int | None,
    hosts: tuple[str, ...],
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
        new = Namespace(device, masked=bool(hosts), hosts=tuple(sorted({*hosts})))
        namespaces[nsid] = common.update(new, settings)
        if not disabled:
            admission.admit(config, new, force)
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
        moves = path and devices.key(path) != devices.key(found.path)
        if moves and devices.origin(path) != devices.origin(found.path):
            found.uuid, found.nguid = "", model.ZERO_ID
        common.update(found, settings)
        if found.enable and moves:
            admission.admit(config, found, force)
        elif found.enable and settings["qos"]:
            admission.require_qos(config, found)


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
@common.force_option
def enable(nqn: str, nsid: int, force: bool) -> None:
    """Serve a namespace."""
    with target.edit(insist=[namespace_name(nqn, nsid)]) as config:
        found = _find(config, nqn, nsid)
        if not found.enable:
            admission.admit(config, found, force)


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
def disable(nqn: str, nsid: int) -> None:
    """Stop serving and release the device, but keep the settings."""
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


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
def resize(nqn: str, nsid: int) -> None:
    """Tell hosts the size that a namespace's device has now."""
    seen = target.read()
    resizing.announce(seen.tree, {namespace_name(nqn, nsid): _find(seen.live, nqn, nsid)})


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
@common.hosts_argument
@click.option("--any-host", is_flag=True, help="Show it to every host that the subsystem admits.")
@click.option("--only", is_flag=True, help="In place of whoever sees it now.")
def allow(nqn: str, nsid: int, hosts: tuple[str, ...], any_host: bool, only: bool) -> None:
    """Show a namespace to hosts. With --only, it is masked from all others."""
    common.require_hosts_or_any(hosts, any_host)
    with target.edit() as config:
        found = _find(config, nqn, nsid)
        if not only and found.masked == any_host:
            now = "a list of hosts" if any_host else "every admitted host"
            raise Error(f"{namespace_name(nqn, nsid)}: {now} sees it; give --only to replace that")
        found.masked = not any_host
        found.hosts = tuple(sorted({*hosts} if only or any_host else {*hosts, *found.hosts}))


@namespace.command()
@common.subsystem_argument
@common.nsid_argument
@common.hosts_argument
@click.option("--any-host", is_flag=True, help="Hide it from everyone.")
def deny(nqn: str, nsid: int, hosts: tuple[str, ...], any_host: bool) -> None:
    """Hide a namespace from hosts. Those that are connected lose it at once."""
    common.require_hosts_or_any(hosts, any_host)
    name = namespace_name(nqn, nsid)
    with target.edit() as config:
        found = _find(config, nqn, nsid)
        if hosts and not found.masked:
            raise Error(
                f"{name}: every admitted host sees it; "
                "list those that may go on with `nvmetctl namespace allow --only`"
            )
        for host in hosts:
            common.find(dict.fromkeys(found.hosts), host, f"{name}/hosts", "namespace")
        found.masked = True
        found.hosts = () if any_host else tuple(sorted({*found.hosts} - {*hosts}))
