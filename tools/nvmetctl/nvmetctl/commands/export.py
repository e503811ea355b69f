# SPDX-License-Identifier: GPL-2.0
"""export and unexport: a disk on the network, and off it, in one command."""

import shlex
from typing import Any

import click

from .. import devices, identity, model, network, output, target, validate
from ..errors import Error
from ..model import Config, Host, Namespace, Port, Subsystem
from . import common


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


def _port(config: Config, address: str | None, service: int) -> int:
    wanted = Port(trtype="tcp")
    common.set_address(wanted, address or "0.0.0.0", service)
    # Without an address, a port that listens already is the only kind that can work.
    for portid, port in sorted(config.ports.items(), key=lambda item: not item[1].subsystems):
        same_service = (port.trtype, port.trsvcid) == (wanted.trtype, wanted.trsvcid)
        if validate.socket_key(port) == validate.socket_key(wanted) or (
            address is None and same_service and port.subsystems
        ):
            return portid
    portid = common.free_number(config.ports, model.MAX_PORT_ID, "ports")
    config.ports[portid] = wanted
    return portid


def _connect_line(nqn: str, address: str, service: int, hosts: set[str]) -> str:
    words = ["nvme", "connect", "-t", "tcp", "-a", address, "-s", str(service), "-n", nqn]
    if len(hosts) == 1:
        words += ["-q", *hosts]
    return shlex.join(words)


@click.command()
@click.argument("device", type=common.DEVICE)
@common.hosts_option
@click.option("--any-host", is_flag=True, help="Admit everyone who can reach the port.")
@click.option("--address", type=common.IP_ADDRESS, help="Listen here. [default: 0.0.0.0]")
@click.option(
    "--port", "service", type=click.IntRange(1, 0xFFFF), default=4420, help="[default: 4420]"
)
@click.option("--nqn", type=common.NQN, help="The subsystem. [default: named after the device]")
@common.setting(Namespace, "block_size", "bytes", "The block size that hosts see.")
@common.switch("buffered_io", "Go through the page cache.")
@common.force_option
@output.json_option
def export(
    device: str,
    hosts: tuple[str, ...],
    any_host: bool,
    address: str | None,
    service: int,
    nqn: str | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Serve a disk or file over NVMe/TCP, and print how to connect."""
    if bool(hosts) == any_host:
        raise click.UsageError("Say who may connect: give either --host NQN or --any-host.")
    must_serve: list[str] = []
    with target.edit(must_serve) as config:
        exports = common.exports_of(config, device)
        if nqn is None and exports and not device.startswith("null:"):
            nqn = exports[0][0]
        nqn = nqn or identity.export_nqn(identity.this_machine(), devices.fingerprint(device))
        subsystem = _subsystem(config, nqn, set(hosts), any_host)
        nsid = next((nsid for owner, nsid in exports if owner == nqn), None)
        if nsid is None or not subsystem.namespaces[nsid].enable:
            common.require_unused(config, device, force)
        if nsid is None:
            folder = f"subsystems/{nqn}/namespaces"
            nsid = common.free_number(subsystem.namespaces, model.MAX_NSID, folder)
        common.update(subsystem.namespaces.setdefault(nsid, Namespace(device)), settings)
        subsystem.namespaces[nsid].enable = True
        portid = _port(config, address, service)
        config.ports[portid].subsystems.add(nqn)
        must_serve += model.namespace_name(nqn, nsid), model.link_name(portid, nqn)

    reachable = network.reachable_address(config.ports[portid].traddr)
    line = _connect_line(nqn, reachable, service, set(hosts))
    if as_json:
        record = {"nqn": nqn, "nsid": nsid, "portid": portid, "traddr": reachable}
        output.print_json(record | {"trsvcid": str(service), "connect": line})
    else:
        output.say(line)


def _withdraw(config: Config, nqn: str) -> None:
    """Remove a subsystem, and the ports and hosts that served only it and hold nothing else."""
    hosts = config.subsystems.pop(nqn).allowed_hosts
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
