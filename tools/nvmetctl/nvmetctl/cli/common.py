# SPDX-License-Identifier: GPL-2.0
"""Parameter types, options and look-ups that several commands share."""

import ipaddress
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import click

from ..apply import editing, scope
from ..apply.editing import Edit
from ..config import attributes, model, slices, values
from ..config.model import Config, Host, Subsystem
from ..kernel import configfs
from ..lib import output, system
from ..lib.errors import Error
from ..local import devices

T = TypeVar("T")
K = TypeVar("K")
F = TypeVar("F", bound=Callable[..., Any])

MAX_KEY_FILE_BYTES = 4096
NOT_OFFERED = {"fc": "Fibre Channel", "loop": "the loop transport", "pci": "PCI endpoints"}


def parameter_type(parse: Callable[[str], T], metavar: str) -> Callable[[str], T]:
    """A click type that checks an argument as the same value is checked in a file."""

    def convert(text: str) -> T:
        try:
            return parse(str(text))
        except ValueError as error:
            raise click.BadParameter(values.complaint(text, error)) from None

    convert.__name__ = metavar
    return convert


def device_path(text: str) -> str:
    if not text:
        raise ValueError("must not be empty")
    if text.startswith(slices.PREFIX):
        part = slices.parse(text)
        if not part or not part.size or part.path.startswith(slices.PREFIX):
            raise ValueError("must be slice:OFFSET:SIZE:PATH, such as slice:1G:512M:/dev/sdb")
        text = text.removesuffix(part.path) + device_path(part.path)
    elif not text.startswith(("/", "null:")):
        text = os.path.join(os.getcwd(), text.removeprefix("./"))  # links stay as they are
    return values.device_path(text)


def _ip_address(text: str) -> str:
    address = values.without_brackets(text)
    try:
        ipaddress.ip_address(address)
    except ValueError:
        raise ValueError("must be an IPv4 or IPv6 address") from None
    return values.word(255)(address)


class _Transport(click.Choice):  # type: ignore[type-arg]
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in NOT_OFFERED:
            self.fail(f"this target does not offer {NOT_OFFERED[value]}; use tcp or rdma", param)
        return super().convert(value, param, ctx)


TRANSPORT = _Transport(["tcp", "rdma"])
SIZE = parameter_type(values.size, "size")
NQN = parameter_type(values.name, "nqn")
DEVICE = parameter_type(device_path, "device")
IP_ADDRESS = parameter_type(_ip_address, "ip")
TCP_PORT = parameter_type(values.number(0, 0xFFFF), "number")
NSID = parameter_type(values.number(1, model.MAX_NSID), "nsid")
PORT_ID = parameter_type(values.number(0, model.MAX_PORT_ID), "id")

FILE = click.Path(path_type=Path, readable=False)


def _edit_option(name: str, text: str) -> Callable[[F], F]:
    def keep(context: click.Context, _option: click.Parameter, given: bool) -> None:
        context.meta[name] = given

    return click.option(f"--{name}", is_flag=True, expose_value=False, callback=keep, help=text)


force_option = _edit_option("force", "Do it even if it is refused as unsafe.")
temporary_option = _edit_option("temporary", "Leave the saved file as it is.")


def is_forced() -> bool:
    return bool(click.get_current_context().meta.get("force"))


def edit(export: scope.Export | None = None) -> AbstractContextManager[Edit]:
    """Begin an edit that follows --force and --temporary."""
    return editing.edit(is_forced(), click.get_current_context().meta["temporary"], export)


def completer(*directories: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        try:
            tree = configfs.open_tree()
            names = [
                n
                for directory in directories
                for n in tree.children(directory.format_map(ctx.params))
            ]
        except (Error, OSError, KeyError):
            return []
        return [name for name in names if name.startswith(start)]

    return complete


complete_subsystem = completer("subsystems")
complete_host = completer("hosts")
subsystem_argument = click.argument("nqn", type=NQN, shell_complete=complete_subsystem)
port_argument = click.argument("portid", type=PORT_ID, shell_complete=completer("ports"))
nsid_argument = click.argument(
    "nsid", type=NSID, shell_complete=completer("subsystems/{nqn}/namespaces")
)
hosts_argument = click.argument(
    "hosts", metavar="[HOST]...", type=NQN, nargs=-1, shell_complete=complete_host
)

hosts_option = click.option(
    "--host",
    "hosts",
    type=NQN,
    multiple=True,
    shell_complete=complete_host,
    help="Admit this host; its NQN is in its /etc/nvme/hostnqn. May be repeated.",
)


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def setting(kind: type, field: str, metavar: str, text: str) -> Callable[[F], F]:
    """An option for one field of the model. It is None when not given."""
    convert = parameter_type(attributes.find(kind, field).parse, metavar)
    return click.option(f"--{field.replace('_', '-')}", field, type=convert, help=text)


def switch(field: str, text: str) -> Callable[[F], F]:
    flag = field.replace("_", "-")
    return click.option(f"--{flag}/--no-{flag}", field, default=None, help=text)


qos_option = click.option(
    "--qos",
    type=parameter_type(attributes.find(model.Namespace, "qos").parse, "name"),
    shell_complete=completer("qos"),
    help="The QoS group; '' for none.",
)


def _reservations_dir(
    context: click.Context, _option: click.Parameter, path: str | None
) -> str | None:
    """A mount point is there even while nothing is mounted, and would then show no reservations."""
    if not path:
        return path
    path, real = os.path.normpath(path), os.path.normpath(system.path(path))
    if devices.mount_of(real).directory == real:
        raise click.BadParameter(
            f"{path} is a mount point, so that while nothing is mounted the disk would be served "
            "without its reservations; name a directory inside it",
            context,
        )
    return path


reservations_dir_option = click.option(
    "--reservations-dir",
    "resv_dir",
    type=parameter_type(values.directory, "directory"),
    callback=_reservations_dir,
    help="Store the disk's reservations here, for all its exports; '' for the default. "
    f"[default: {model.RESERVATIONS_DIRECTORY}]",
)
volume_options = options(
    setting(model.Namespace, "block_size", "bytes", "The block size that its users see."),
    qos_option,
    switch("buffered_io", "Go through the page cache."),
    switch("shared", "Do not claim the device: others use it too, and coordinate their writes."),
    reservations_dir_option,
)


def key_option(field: str, parse: Callable[[str], str], text: str, **rest: Any) -> Callable[[F], F]:
    """Keys come from files, since every user can read a command line."""

    def read(_ctx: click.Context, _option: click.Parameter, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            with click.open_file(name, "rb") as file:
                content = file.read(MAX_KEY_FILE_BYTES).decode("ascii", "replace").strip()
            # An empty file is more likely a failed key generator than a wish for no key.
            return parse(content or "empty")
        except OSError as error:
            cause = ValueError(f"must name a file that holds the key: {error.strerror}")
            raise click.BadParameter(values.complaint(name, cause)) from None
        except ValueError as error:
            raise click.BadParameter(f"the file's content {error}") from None

    flag, file_name = f"--{field.replace('_', '-')}-file", click.Path(readable=False)
    return click.option(flag, field, type=file_name, callback=read, help=text, **rest)


def mapping(
    texts: Iterable[str], option: str, parse: Callable[[str], str], form: str = "OURS=THEIRS"
) -> dict[str, str]:
    found = {}
    for text in texts:
        ours, separator, theirs = text.partition("=")
        if not separator:
            raise click.BadParameter(f"{text!r} must be {form}", param_hint=option)
        found[parse(ours)] = parse(theirs)
    return found


def update(owner: T, settings: Mapping[str, object]) -> T:
    for field, value in settings.items():
        if value is not None:
            setattr(owner, field, value)
    return owner


def require_some(settings: Mapping[str, object]) -> None:
    if all(value is None for value in settings.values()):
        raise click.UsageError("Give at least one option to set.")


def require_hosts_or_any(hosts: tuple[str, ...], any_host: bool) -> None:
    if bool(hosts) == any_host:
        raise click.UsageError("Give either hosts' NQNs or --any-host.")


def set_address(owner: model.Address, address: str | None, service: int | None) -> None:
    if address is not None:
        owner.traddr, owner.adrfam = address, "ipv6" if ":" in address else "ipv4"
    if service is not None:
        owner.trsvcid = str(service)


def find(objects: Mapping[K, T], key: K, directory: str, noun: str) -> T:
    if key not in objects:
        raise Error(f"{directory}/{key}: does not exist; `nvmetctl {noun} list` shows what does")
    return objects[key]


def find_subsystem(config: Config, nqn: str) -> Subsystem:
    return find(config.subsystems, nqn, "subsystems", "subsystem")


def find_port(config: Config, portid: int) -> model.Port:
    return find(config.ports, portid, "ports", "port")


def require_new(objects: Mapping[K, object], key: K, directory: str, noun: str) -> None:
    if key in objects:
        raise Error(f"{directory}/{key}: exists already; change it with `nvmetctl {noun} set`")


def free_number(taken: Mapping[int, object], highest: int, directory: str) -> int:
    for number in range(1, highest + 1):
        if number not in taken:
            return number
    raise Error(f"{directory}: all {highest} numbers are taken; delete one first")


def free_nsid(change: Edit, nqn: str) -> int:
    """Also free in the saved file, unless the subsystem is new and so replaces the one there."""
    running = change.config.subsystems.get(nqn)
    saved = change.saved.subsystems.get(nqn, Subsystem())
    taken = running.namespaces | saved.namespaces if running else {}
    return free_number(taken, model.MAX_NSID, f"subsystems/{nqn}/namespaces")


def allow_hosts(change: Edit, nqn: str, hosts: Collection[str]) -> None:
    for host in hosts:
        change.config.hosts.setdefault(host, Host())
        change.config.subsystems[nqn].allowed_hosts.add(host)
        change.named.add(f"subsystems/{nqn}/allowed_hosts/{host}")
    # The keyring outlasts a subsystem, and another tool may have removed that.
    for host in {host for host, name in change.config.psks if name == nqn} & {*hosts}:
        if not change.config.psks[host, nqn].allow_plain_text:
            change.config.subsystems[nqn].tls_hosts.add(host)


def drop_psks(config: Config, host: str = "", nqn: str = "") -> None:
    """Delete TLS keys, which would admit a host again if the name were reused."""
    config.psks = {k: psk for k, psk in config.psks.items() if k[0] != host and k[1] != nqn}


def fields(owner: object, **first: object) -> dict[str, Any]:
    """An object for --json, without its children. A secret shows only as being set."""
    record: dict[str, Any] = dict(first)
    for attribute in attributes.of(owner):
        for field in attribute.parts or (attribute.field,):
            if attribute.secret:
                record[f"has_{field}"] = bool(getattr(owner, field))
            else:
                record[field] = getattr(owner, field)
    return record


def print_records(records: list[dict[str, Any]], columns: Mapping[str, str], as_json: bool) -> None:
    """`columns` maps a table's headings to keys of the records."""
    if as_json:
        output.print_json(records)
    else:
        rows = [[_cell(record[key]) for key in columns.values()] for record in records]
        output.print_table(list(columns), rows)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
