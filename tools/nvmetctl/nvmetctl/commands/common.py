# SPDX-License-Identifier: GPL-2.0
"""Parameter types, options and look-ups that several commands share."""

import ipaddress
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click

from .. import attributes, configfs, devices, model, output, values
from ..errors import Error
from ..model import Config, Host, Subsystem, namespace_name

T = TypeVar("T")
K = TypeVar("K")
F = TypeVar("F", bound=Callable[..., Any])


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
    if not text.startswith(("/", "null:", "slice:")):
        text = os.path.join(os.getcwd(), text.removeprefix("./"))  # links stay as they are
    return values.device_path(text)


def _ip_address(text: str) -> str:
    address = text.removeprefix("[").removesuffix("]")
    try:
        ipaddress.ip_address(address)
    except ValueError:
        raise ValueError("must be an IPv4 or IPv6 address") from None
    return values.word(255)(address)


NQN = parameter_type(values.name, "nqn")
DEVICE = parameter_type(device_path, "device")
IP_ADDRESS = parameter_type(_ip_address, "ip")
TCP_PORT = parameter_type(values.number(0, 0xFFFF), "number")
NSID = parameter_type(values.number(1, model.MAX_NSID), "nsid")
PORT_ID = parameter_type(values.number(0, model.MAX_PORT_ID), "id")

force_option = click.option("--force", is_flag=True, help="Even if the device is in use.")


def _completer(folder: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
        try:
            names = configfs.open_tree().children(folder.format_map(ctx.params))
        except (Error, OSError, KeyError):
            return []
        return [name for name in names if name.startswith(start)]

    return complete


complete_subsystem = _completer("subsystems")
complete_host = _completer("hosts")
subsystem_argument = click.argument("nqn", type=NQN, shell_complete=complete_subsystem)
port_argument = click.argument("portid", type=PORT_ID, shell_complete=_completer("ports"))
nsid_argument = click.argument(
    "nsid", type=NSID, shell_complete=_completer("subsystems/{nqn}/namespaces")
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


def update(owner: T, settings: Mapping[str, object]) -> T:
    for field, value in settings.items():
        if value is not None:
            setattr(owner, field, value)
    return owner


def require_some(settings: Mapping[str, object]) -> None:
    if all(value is None for value in settings.values()):
        raise click.UsageError("Give at least one option to set.")


def set_address(owner: model.Address, address: str | None, service: int | None) -> None:
    if address is not None:
        owner.traddr, owner.adrfam = address, "ipv6" if ":" in address else "ipv4"
    if service is not None:
        owner.trsvcid = str(service)


def find(objects: Mapping[K, T], key: K, folder: str, noun: str) -> T:
    if key not in objects:
        raise Error(f"{folder}/{key}: does not exist; `nvmetctl {noun} list` shows what does")
    return objects[key]


def find_subsystem(config: Config, nqn: str) -> Subsystem:
    return find(config.subsystems, nqn, "subsystems", "subsystem")


def find_port(config: Config, portid: int) -> model.Port:
    return find(config.ports, portid, "ports", "port")


def require_new(objects: Mapping[K, object], key: K, folder: str, noun: str) -> None:
    if key in objects:
        raise Error(f"{folder}/{key}: exists already; change it with `nvmetctl {noun} set`")


def free_number(taken: Mapping[int, object], highest: int, folder: str) -> int:
    for number in range(1, highest + 1):
        if number not in taken:
            return number
    raise Error(f"{folder}: all {highest} numbers are taken; delete one first")


def allow_hosts(config: Config, subsystem: Subsystem, hosts: Iterable[str]) -> None:
    for host in hosts:
        config.hosts.setdefault(host, Host())
        subsystem.allowed_hosts.add(host)


def exports_of(config: Config, path: str) -> list[tuple[str, int]]:
    """The namespaces on this device, under whichever name."""
    key = devices.key(path)
    return [(nqn, n) for nqn, n, each in config.namespaces() if devices.key(each.path) == key]


def require_unused(config: Config, path: str, force: bool) -> None:
    """Two writers that do not know of each other corrupt a disk."""
    if reason := devices.absence(path):
        raise Error(f"{reason}; name a block device, a file or null:SIZE")
    if force or path.startswith("null:"):
        return
    if use := devices.Machine().use(path):
        raise Error(f"{use}, and a host's writes would corrupt it; release it, or use --force")
    for nqn, nsid in exports_of(config, path):
        if config.subsystems[nqn].namespaces[nsid].enable:
            raise Error(
                f"{path} is exported already, as {namespace_name(nqn, nsid)}; "
                "allow more hosts there, or use --force"
            )


def fields(owner: object, **first: object) -> dict[str, Any]:
    """An object for --json, without its children. A secret shows only as being set."""
    record: dict[str, Any] = dict(first)
    for attribute in attributes.of(owner):
        value = getattr(owner, attribute.field)
        if attribute.secret:
            record[f"has_{attribute.field}"] = bool(value)
        else:
            record[attribute.field] = value
    return record


def print_records(records: list[dict[str, Any]], columns: Mapping[str, str], as_json: bool) -> None:
    """`columns` maps a table's headings to keys of the records."""
    if as_json:
        output.print_json(records)
    else:
        rows = [[_cell(record[key]) for key in columns.values()] for record in records]
        output.print_table(list(columns), rows)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
