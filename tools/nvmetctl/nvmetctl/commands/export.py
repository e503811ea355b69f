# SPDX-License-Identifier: GPL-2.0
"""export and unexport: a disk on the network, and off it, in one command."""

import shlex
from typing import Any

import click

from .. import devices, identity, model, network, output, slices, target, validate, values
from ..errors import Error
from ..model import Config, Host, Namespace, Port, Psk, Subsystem
from . import admission, common


def _subsystem(config: Config, nqn: str, hosts: set[str], any_host: bool) -> Subsystem:
    if nqn not in config.subsystems:
        config.subsystems[nqn] = Subsystem(allow_any_host=any_host)
        common.allow_hosts(config, config.subsystems[nqn], hosts)
    subsystem = config.subsystems[nqn]
    if (subsystem.allow_any_host, subsystem.allowed_hosts) != (any_host, hosts):
        raise Error(
            f"subsystems/{nqn}: exists, and admits other hosts than these; change that with "
            "`nvmetctl subsystem allow`, or choose another --nqn"
        )
    return subsystem


def _port(config: Config, transport: str, address: str | None, service: int, tls: bool) -> int:
    wanted = Port(trtype=transport)
    if tls:
        wanted.tls, wanted.treq = True, "required"
    common.set_address(wanted, address or "0.0.0.0", service)
    # Without an address, a port that listens already is the only kind that can work.
    for portid, port in sorted(config.ports.items(), key=lambda item: not item[1].subsystems):
        same_service = (port.trtype, port.trsvcid) == (wanted.trtype, wanted.trsvcid)
        if validate.socket_key(port) == validate.socket_key(wanted) or (
            address is None and same_service and port.subsystems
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


def _connect_line(nqn: str, port: Port, address: str, hosts: set[str]) -> str:
    words = ["nvme", "connect", "-t", port.trtype, "-a", address, "-s", port.trsvcid, "-n", nqn]
    if len(hosts) == 1:
        words += ["-q", *hosts]
    if port.requires_tls:
        words.append("--tls")
    return shlex.join(words)


def _warn_of_plain_ports(config: Config, nqn: str) -> None:
    for portid, port in config.ports.items():
        if nqn in port.subsystems and not port.requires_tls:
            output.warn(
                f"ports/{portid}: {port.endpoint} still serves {nqn} without TLS; "
                f"stop that with `nvmetctl port unlink {portid} {shlex.quote(nqn)}`"
            )


@click.command()
@click.argument("device", type=common.DEVICE)
@common.hosts_option
@click.option("--any-host", is_flag=True, help="Admit everyone who can reach the port.")
@click.option("--transport", type=common.TRANSPORT, default="tcp", help="[default: tcp]")
@click.option("--address", type=common.IP_ADDRESS, help="Listen here. [default: 0.0.0.0]")
@click.option(
    "--port",
    "service",
    type=click.IntRange(1, 0xFFFF),
    metavar="NUMBER",
    default=4420,
    show_default=True,
)
@click.option("--nqn", type=common.NQN, help="The subsystem. [default: named after the device]")
@common.key_option("psk", values.tls_key, "Require TLS, with this key for the one --host.")
@common.volume_options
@common.switch("reservations", "Offer persistent reservations.")
@common.force_option
@output.json_option
def export(
    device: str,
    hosts: tuple[str, ...],
    any_host: bool,
    transport: str,
    address: str | None,
    service: int,
    nqn: str | None,
    psk: str | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Serve a disk or file over NVMe, and print how to connect."""
    if bool(hosts) == any_host:
        raise click.UsageError("Say who may connect: give either --host NQN or --any-host.")
    if psk and (len(hosts) != 1 or transport != "tcp"):
        raise click.UsageError("--psk-file is for one --host over TCP; add more with `psk set`.")
    must_serve: list[str] = []
    with target.edit(must_serve) as config:
        exports = common.exports_of(config, device)
        if nqn is None and exports and not slices.base(device).startswith("null:"):
            nqn = exports[0][0]
        nqn = nqn or identity.export_nqn(identity.this_machine(), devices.fingerprint(device))
        subsystem = _subsystem(config, nqn, set(hosts), any_host)
        nsid = next((nsid for owner, nsid in exports if owner == nqn), None)
        if nsid is None:
            folder = f"subsystems/{nqn}/namespaces"
            nsid = common.free_number(subsystem.namespaces, model.MAX_NSID, folder)
        found = common.update(subsystem.namespaces.setdefault(nsid, Namespace(device)), settings)
        if found.masked and (any_host or not {*hosts} <= {*found.hosts}):
            raise Error(
                f"{model.namespace_name(nqn, nsid)}: is masked from some of these hosts; "
                "change that with `nvmetctl namespace allow`"
            )
        admission.require_qos(config, found)
        if not found.enable:
            admission.admit(config, found, force)
        if psk:
            config.psks[hosts[0], nqn] = Psk(psk)
        portid = _port(config, transport, address, service, bool(psk))
        config.ports[portid].subsystems.add(nqn)
        must_serve += model.namespace_name(nqn, nsid), model.link_name(portid, nqn)

    if psk:
        _warn_of_plain_ports(config, nqn)
    reachable = network.reachable_address(config.ports[portid].traddr, transport)
    line = _connect_line(nqn, config.ports[portid], reachable, set(hosts))
    if as_json:
        record = {"nqn": nqn, "nsid": nsid, "portid": portid, "traddr": reachable}
        output.print_json(record | {"trsvcid": str(service), "connect": line})
    else:
        output.say(line)


def _withdraw(config: Config, nqn: str) -> None:
    """Remove a subsystem, and the ports and hosts that served only it and hold nothing else."""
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
def unexport(name: str) -> None:
    """Stop serving a device, or a whole subsystem. Connected hosts lose it."""
    with target.edit() as config:
        if name in config.subsystems:
            _withdraw(config, name)
            return
        try:
            exports = common.exports_of(config, common.device_path(name))
        except ValueError:
            exports = []
        if not exports:
            raise Error(f"{name} is not exported; `nvmetctl namespace list` shows what is")
        for nqn, nsid in exports:
            del config.subsystems[nqn].namespaces[nsid]
            if not config.subsystems[nqn].namespaces:
                _withdraw(config, nqn)
