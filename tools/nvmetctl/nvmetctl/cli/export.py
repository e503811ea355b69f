# SPDX-License-Identifier: GPL-2.0
"""export and unexport: a disk on the network, and off it, in one command."""

import shlex
from typing import Any, NamedTuple

import click

from ..apply import admission, scope
from ..apply.editing import Edit
from ..config import model, slices, validate, values
from ..config.model import Config, Host, Namespace, Port, Subsystem
from ..lib import output
from ..lib.errors import Error
from ..local import network, rdma
from ..local.machine import Machine
from . import common, secrets
from .flags import json_option


class _PortOptions(NamedTuple):
    """The options that say where to listen; each None if it was not given."""

    transport: str | None
    address: str | None
    service: int | None


def _exports_of(edit: Edit, path: str) -> list[tuple[str, int]]:
    """The namespaces on this device, under whichever name."""
    found = edit.survey[path]
    everything = edit.config.namespaces()
    return [(nqn, n) for nqn, n, each in everything if admission.is_exactly(each, path, found)]


def _subsystem(edit: Edit, nqn: str, hosts: set[str], any_host: bool) -> Subsystem:
    config = edit.config
    if nqn not in config.subsystems:
        config.subsystems[nqn] = Subsystem(allow_any_host=any_host)
        common.allow_hosts(edit, nqn, hosts)
    subsystem = config.subsystems[nqn]
    if (subsystem.allow_any_host, subsystem.allowed_hosts) != (any_host, hosts):
        raise Error(
            f"subsystems/{nqn}: exists, and admits other hosts than these; change that with "
            "`nvmetctl subsystem allow`, or choose another --nqn"
        )
    return subsystem


def _own_port(config: Config, nqn: str, listen: _PortOptions, tls: bool) -> int | None:
    """One that serves the subsystem already, and has all that was asked for."""
    for portid, port in sorted(config.ports.items()):
        asked = Port(listen.transport or port.trtype, port.adrfam, port.traddr, port.trsvcid)
        common.set_address(asked, listen.address, listen.service)
        if listen.address and not listen.service:
            asked.trsvcid = "4420"
        if (listen.address or listen.service) and not listen.transport:
            asked.trtype = "tcp"
        fits = validate.socket_key(asked) == validate.socket_key(port) and (port.tls or not tls)
        if nqn in port.subsystems and fits and validate.ip_address(port):
            return portid
    return None


def _port(config: Config, listen: _PortOptions, tls: bool) -> int:
    wanted = Port(trtype=listen.transport or "tcp")
    if tls:
        wanted.tls, wanted.treq = True, "required"
    common.set_address(wanted, listen.address or "0.0.0.0", listen.service or 4420)
    # Without an address, a port that listens already is the only kind that can work.
    for portid, port in sorted(config.ports.items(), key=lambda item: not item[1].listens):
        same_service = (port.trtype, port.trsvcid) == (wanted.trtype, wanted.trsvcid)
        if validate.socket_key(port) == validate.socket_key(wanted) or (
            listen.address is None and same_service and port.listens
        ):
            if tls and not port.requires_tls:
                raise Error(
                    f"ports/{portid}: {port.endpoint} does not require TLS; choose another "
                    f"--port, or run `nvmetctl port set {portid} --tls`"
                )
            return portid
    portid = common.free_number(config.ports, model.MAX_PORT_ID, "ports")
    config.ports[portid] = wanted
    return portid


def _link(edit: Edit, nqn: str, listen: _PortOptions, tls: bool, joins_others: bool) -> int:
    if (portid := _own_port(edit.config, nqn, listen, tls)) is not None:
        return portid
    portid = _port(edit.config, listen, tls)
    port = edit.config.ports[portid]
    if joins_others and not edit.force:
        raise Error(
            f"subsystems/{nqn}: is not served at {port.endpoint}, and that would be a new way to "
            "its other disks; keep to its ports, add one with `nvmetctl port link`, or use --force"
        )
    port.subsystems.add(nqn)
    return portid


def _connect_line(config: Config, nqn: str, port: Port, address: str, hosts: set[str]) -> str:
    words = ["nvme", "connect", "-t", port.trtype, "-a", address, "-s", port.trsvcid, "-n", nqn]
    if len(hosts) == 1:
        words += ["-q", *hosts]
    if port.requires_tls or (port.tls and hosts & config.subsystems[nqn].tls_hosts):
        words.append("--tls")
    return shlex.join(words)


def _describe(edit: Edit, nqn: str, nsid: int, portid: int) -> None:
    """Repeated without --temporary, the command saves what it names, but no other disk."""
    subsystem, name = edit.config.subsystems[nqn], f"subsystems/{nqn}"
    edit.named.whole.add(model.namespace_name(nqn, nsid))
    edit.named.add(model.namespace_name(nqn, nsid), "enable")
    if nqn not in edit.saved.subsystems and list(subsystem.namespaces) == [nsid]:
        edit.named.whole |= {name, *(f"{name}/allowed_hosts/{h}" for h in subsystem.allowed_hosts)}
    if list(subsystem.namespaces) == [nsid]:
        edit.named.add(model.link_name(portid, nqn))


@click.command()
@click.argument("device", type=common.DEVICE)
@common.hosts_option
@click.option("--any-host", is_flag=True, help="Admit everyone who can reach the port.")
@click.option("--transport", type=common.TRANSPORT, help="The transport. [default: tcp]")
@click.option("--address", type=common.IP_ADDRESS, help="Listen here. [default: 0.0.0.0]")
@click.option(
    "--port",
    "service",
    type=click.IntRange(1, 0xFFFF),
    metavar="NUMBER",
    help="The port number. [default: 4420]",
)
@click.option("--nqn", type=common.NQN, help="The subsystem. [default: named after the device]")
@common.key_option("psk", values.tls_key, "Require TLS, with this key for the one --host.")
@common.volume_options
@common.switch("reservations", "Offer persistent reservations.")
@common.switch("read_only", "Refuse hosts' writes.")
@common.force_option
@common.temporary_option
@json_option
def export(
    device: str,
    hosts: tuple[str, ...],
    any_host: bool,
    transport: str | None,
    address: str | None,
    service: int | None,
    nqn: str | None,
    psk: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Serve a disk or file over NVMe, and print how to connect.

    The subsystem's NQN is computed from the machine and the disk. If --nqn names a subsystem
    that exists and admits the same hosts, DEVICE is added to it, and the subsystem keeps its
    ports.

    Without --address, a port that already listens on that port number is used, or else 0.0.0.0.
    To add a path, repeat the command with another transport or address. --psk-file makes a port
    that requires TLS, and gives the host that key as `nvmetctl psk set` does.
    """
    if bool(hosts) == any_host:
        raise click.UsageError("Say who may connect: give either --host NQN or --any-host.")
    if psk and (len(hosts) != 1 or transport == "rdma"):
        raise click.UsageError("--psk-file is for one --host over TCP; add more with `psk set`.")
    asked = scope.Export(device, nqn, hosts)
    with common.edit(asked) as edit:
        config, exports = edit.config, _exports_of(edit, device)
        if nqn is None and exports and not slices.base(device).startswith("null:"):
            nqn = exports[0][0]
        nqn = nqn or asked.subsystem(edit.survey)
        nsid = next((nsid for owner, nsid in exports if owner == nqn), None)
        listen = _PortOptions(transport, address, service)
        adds_path = nsid is not None and any(listen)
        nsid = nsid or common.free_nsid(edit, nqn)
        subsystem, name = (
            _subsystem(edit, nqn, set(hosts), any_host),
            model.namespace_name(nqn, nsid),
        )
        found = subsystem.namespaces.setdefault(nsid, Namespace(device))
        admission.change(edit, name, found, settings | {"path": None})
        if found.masked and (any_host or not {*hosts} <= {*found.hosts}):
            raise Error(
                f"{name}: is masked from some of these hosts; "
                "change that with `nvmetctl namespace allow`"
            )
        if not found.enable:
            admission.admit(edit, found)
        if psk:
            secrets.give_key(edit, hosts[0], nqn, psk, allow_plain_text=False)
        joins_others = len(subsystem.namespaces) > 1 and not adds_path
        portid = _link(edit, nqn, listen, bool(psk), joins_others)
        edit.must_serve |= {name, model.link_name(portid, nqn)}
        _describe(edit, nqn, nsid, portid)

    port = config.ports[portid]
    capable = rdma.interfaces(Machine()) if port.trtype == "rdma" else ()
    reachable = network.reachable_address(port.traddr, capable)
    line = _connect_line(config, nqn, port, reachable, set(hosts))
    if as_json:
        record = {"nqn": nqn, "nsid": nsid, "portid": portid, "traddr": reachable}
        output.print_json(record | {"trsvcid": port.trsvcid, "connect": line})
    else:
        output.say(line)


def _remove_subsystem(edit: Edit, nqn: str) -> None:
    """Remove a subsystem, and the ports and hosts that served only it and hold nothing else."""
    config = edit.config
    edit.revokes(f"subsystems/{nqn}")
    hosts = config.subsystems.pop(nqn).allowed_hosts
    common.drop_psks(config, nqn=nqn)
    for portid, port in list(config.ports.items()):
        if nqn in port.subsystems:
            port.subsystems.remove(nqn)
            if port == Port(port.trtype, port.adrfam, port.traddr, port.trsvcid):
                del config.ports[portid]
    for subsystem in config.subsystems.values():
        hosts = hosts - subsystem.allowed_hosts
    for host in hosts:
        if config.hosts[host] == Host():
            del config.hosts[host]


@click.command()
@click.argument("name", metavar="DEVICE|NQN")
@common.temporary_option
def unexport(name: str) -> None:
    """Stop serving a device, or a whole subsystem. Connected hosts lose it.

    Subsystems, ports and hosts that this leaves unused are removed too, unless a port or host
    has settings of its own.
    """
    with common.edit() as edit:
        config = edit.config
        if name in config.subsystems:
            _remove_subsystem(edit, name)
            return
        try:
            exports = _exports_of(edit, common.device_path(name))
        except ValueError:
            exports = []
        if not exports:
            edit.ended.add("subsystems")
            raise Error(f"{name} is not exported; `nvmetctl namespace list` shows what is")
        for nqn, nsid in exports:
            edit.revokes(model.namespace_name(nqn, nsid))
            del config.subsystems[nqn].namespaces[nsid]
            if not config.subsystems[nqn].namespaces:
                _remove_subsystem(edit, nqn)
