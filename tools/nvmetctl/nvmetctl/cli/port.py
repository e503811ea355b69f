# SPDX-License-Identifier: GPL-2.0
"""nvmetctl port"""

from typing import Any

import click

from ..apply import status, target
from ..config import attributes, model, validate, values
from ..config.model import AnaGroup, Port
from ..lib import output
from ..lib.errors import Error
from . import common
from .flags import json_option

_settings = common.options(
    common.setting(Port, "inline_data_size", "bytes", "Most data in a command; -1: automatic."),
    common.setting(Port, "max_queue_size", "number", "Deepest queue; -1: automatic."),
    common.setting(Port, "mdts", "n", "Largest transfer, 4 KiB << N; -1: automatic."),
    common.switch("tls", "Require TLS 1.3; with --treq 'not required', offer it."),
    common.setting(Port, "treq", "text", "A secure channel is 'required' or 'not required'."),
    common.switch("serve_discovery", "Listen even without subsystems, and list every port's."),
)
_subsystems_argument = click.argument(
    "nqns",
    metavar="NQN...",
    type=common.NQN,
    nargs=-1,
    required=True,
    shell_complete=common.complete_subsystem,
)
_GROUP = common.parameter_type(values.number(1, model.MAX_ANA_GROUP), "group")


def _update(found: Port, settings: dict[str, Any]) -> None:
    if settings["tls"]:
        found.treq = "required"
    elif settings["tls"] is False and found.tls:
        found.treq = "not specified"
    common.update(found, settings)


@click.group()
def port() -> None:
    """Ports: the addresses at which subsystems are served."""


@port.command("list")
@json_option
def list_ports(as_json: bool) -> None:
    """List the ports, and say why one does not listen."""
    seen = target.read()
    obstacles = status.port_obstacles(seen.live, seen.state)
    records = [
        common.fields(each, portid=portid, endpoint=each.endpoint)
        | {
            "subsystems": sorted(each.subsystems),
            "ana_groups": {str(n): group.state for n, group in each.ana_groups.items()},
            "status": status.port(each, obstacles[portid]),
        }
        for portid, each in seen.live.ports.items()
    ]
    columns = {"ID": "portid", "ENDPOINT": "endpoint", "ANA": "ana_groups", "STATUS": "status"}
    common.print_records(records, columns | {"SUBSYSTEMS": "subsystems"}, as_json)


@port.command()
@click.option("--transport", "trtype", type=common.TRANSPORT, help="The transport. [default: tcp]")
@click.option(
    "--address",
    type=common.IP_ADDRESS,
    required=True,
    help="Listen here; 0.0.0.0 and :: stand for every address.",
)
@click.option(
    "--port",
    "service",
    type=common.TCP_PORT,
    default="4420",
    help="The port number. [default: 4420]",
)
@click.option(
    "--id", "portid", type=common.PORT_ID, help="The port's id. [default: the lowest that is free]"
)
@_settings
@json_option
@common.temporary_option
def create(address: str, service: int, portid: int | None, as_json: bool, **settings: Any) -> None:
    """Create a port, and print its id. It listens once it has a subsystem.

    With --serve-discovery it listens at once, and tells each host of the subsystems that admit it
    on all ports. Hosts look for that at --port 8009.
    """
    new = Port(trtype="tcp")
    common.set_address(new, address, service)
    _update(new, settings)
    with common.edit() as edit:
        for other, each in edit.config.ports.items():
            if service and validate.socket_key(each) == validate.socket_key(new):
                raise Error(f"ports/{other}: is {new.endpoint} already; link subsystems to that")
        if portid is None:
            portid = common.free_number(edit.config.ports, model.MAX_PORT_ID, "ports")
        common.require_new(edit.config.ports, portid, "ports", "port")
        edit.config.ports[portid] = new
    output.print_json({"portid": portid} if as_json else portid)


@port.command("set")
@common.port_argument
@click.option("--transport", "trtype", type=common.TRANSPORT, help="The transport.")
@click.option("--address", type=common.IP_ADDRESS, help="The address to listen at.")
@click.option("--port", "service", type=common.TCP_PORT, help="The TCP or RDMA port number.")
@_settings
@common.force_option
@common.temporary_option
def set_port(portid: int, address: str | None, service: int | None, **settings: Any) -> None:
    """Change a port. Its hosts have to reconnect, unless only --serve-discovery changes.

    TLS works on TCP only. A port with `--treq required` and without TLS cannot listen.
    """
    common.require_some(settings | {"address": address, "service": service})
    with common.edit() as edit:
        found = common.find_port(edit.config, portid)
        common.set_address(found, address, service)
        _update(found, settings)
        if settings["serve_discovery"]:
            edit.must_serve.add(model.discovery_name(portid))
        given = [field for field, value in settings.items() if value is not None]
        edit.named.add(f"ports/{portid}", *given, *["treq"] * ("tls" in given))
        edit.named.add(f"ports/{portid}", *["traddr", "adrfam"] * (address is not None))
        edit.named.add(f"ports/{portid}", *["trsvcid"] * (service is not None))


@port.command()
@common.port_argument
@common.temporary_option
def delete(portid: int) -> None:
    """Delete a port. Its hosts are disconnected."""
    with common.edit() as edit:
        edit.revokes(f"ports/{portid}")
        edit.named.add(f"ports/{portid}")
        common.find_port(edit.config, portid)
        del edit.config.ports[portid]


@port.command()
@common.port_argument
@_subsystems_argument
@common.force_option
@common.temporary_option
def link(portid: int, nqns: tuple[str, ...]) -> None:
    """Serve subsystems at a port."""
    with common.edit() as edit:
        for nqn in nqns:
            edit.must_serve.add(model.link_name(portid, nqn))
            edit.named.add(model.link_name(portid, nqn))
            common.find_subsystem(edit.config, nqn)
        common.find_port(edit.config, portid).subsystems.update(nqns)


@port.command()
@common.port_argument
@_subsystems_argument
@common.temporary_option
def unlink(portid: int, nqns: tuple[str, ...]) -> None:
    """Stop serving subsystems at a port, and disconnect their hosts."""
    with common.edit() as edit:
        linked = common.find_port(edit.config, portid).subsystems
        for nqn in set(nqns):
            edit.revokes(f"subsystems/{nqn}")
            common.find(dict.fromkeys(linked), nqn, f"ports/{portid}/subsystems", "port")
            linked.remove(nqn)


@port.command()
@common.port_argument
@click.argument("group", type=_GROUP)
@click.argument("state", metavar="STATE", type=click.Choice([*attributes.ANA_STATES, "none"]))
@common.temporary_option
def ana(portid: int, group: int, state: str) -> None:
    """Set an ANA group's state at a port.

    STATE is optimized, non-optimized, inaccessible, persistent-loss or change.
    none removes the group.
    """
    with common.edit() as edit:
        groups = common.find_port(edit.config, portid).ana_groups
        if state != "none":
            groups[group] = AnaGroup(state)
            edit.named.add(f"ports/{portid}/ana_groups/{group}", "state")
            edit.named.whole.add(f"ports/{portid}/ana_groups/{group}")
        elif group == 1:
            raise Error(f"ports/{portid}/ana_groups/1: always exists; make it inaccessible instead")
        else:
            common.find(groups, group, f"ports/{portid}/ana_groups", "port")
            del groups[group]
