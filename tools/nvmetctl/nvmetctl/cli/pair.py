# SPDX-License-Identifier: GPL-2.0
"""nvmetctl pair"""

import ipaddress
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from ..apply import reservation_ids, roles, state, store, target
from ..apply.editing import Edit
from ..config import model, pairs, slices, validate
from ..config.model import Config
from ..formats import fileformat
from ..kernel import configfs, netlink
from ..lib import output
from ..lib.errors import Error, Invalid, itemize
from ..monitor import health
from . import common
from .flags import json_option

_FIELDS = ("cntlid_min", "cntlid_max", "peer_cntlid_min", "peer_cntlid_max")


@click.group()
def pair() -> None:
    """Two heads that serve a subsystem in turn.

    The active head serves the I/O. The standby head has no disk open, and tells hosts that its
    paths are inaccessible. A head boots as standby, and only `pair activate` changes that.
    """


@pair.command("list")
@json_option
def list_pairs(as_json: bool) -> None:
    """List the paired subsystems, and this head's role in each."""
    seen = target.read()
    records = [
        {
            "nqn": nqn,
            "role": health.role(seen, nqn),
            "cntlids": f"{each.cntlid_min}-{each.cntlid_max}",
            "peer_cntlids": each.peer_cntlids or None,
        }
        for nqn, each in seen.live.subsystems.items()
        if nqn in seen.state.roles
    ]
    columns = {"NQN": "nqn", "ROLE": "role", "CONTROLLERS": "cntlids", "PEER'S": "peer_cntlids"}
    common.print_records(records, columns, as_json)


def _conflicts(edit: Edit, nqn: str) -> list[str]:
    subsystem, name = edit.config.subsystems[nqn], f"subsystems/{nqn}"
    found = [
        f"{name}: {each.host} is connected as controller {each.controller}, which would be the "
        "other head's id; reconnect it, or give --peer-cntlids"
        for each in netlink.snapshot().connections
        if each.target == nqn and not each.queue
        if subsystem.peer_cntlid_min <= (each.controller or 0) <= subsystem.peer_cntlid_max
    ]
    served = edit.config.served()
    for group in reservation_ids.by_disk(served, {n: each.backend for n, each in served.items()}):
        ours = [each for each in group if each.startswith(f"{name}/")]
        found += (
            f"{other}: is on the disk of {ours[0]}, and would go on using it on standby; remove it"
            for other in group
            if ours and other not in ours
        )
    return found + roles.hazards(edit.config, nqn)


@pair.command()
@common.subsystem_argument
@common.reservations_dir_option
@click.option(
    "--peer-cntlids",
    type=common.parameter_type(pairs.cntlid_range, "min-max"),
    help="The other head's controller ids. [default: those not used here, or the upper half]",
)
@common.force_option
@common.temporary_option
def create(nqn: str, resv_dir: str | None, peer_cntlids: tuple[int, int] | None) -> None:
    """Make this the first head of a subsystem.

    It goes on serving, but is standby after each boot. --reservations-dir applies to all its
    namespaces, and is needed if any has reservations. Continue with `pair config`.
    """
    with common.edit() as edit:
        subsystem = common.find_subsystem(edit.config, nqn)
        if peer_cntlids:
            subsystem.peer_cntlid_min, subsystem.peer_cntlid_max = peer_cntlids
        elif not subsystem.is_paired:
            pairs.divide_cntlids(subsystem)
        edit.named.add(f"subsystems/{nqn}", *_FIELDS)
        for nsid, namespace in subsystem.namespaces.items():
            edit.update(model.namespace_name(nqn, nsid), namespace, {"resv_dir": resv_dir})
        if not edit.force and (found := _conflicts(edit, nqn)):
            heading = itemize("nothing was changed, because:", found)
            raise Error(f"{heading}\nMend that, or use --force.")


@pair.command()
@common.subsystem_argument
@common.temporary_option
def delete(nqn: str) -> None:
    """Make this the only head of a subsystem.

    It is then served at boot. Run `subsystem delete` on the other head first, and
    `pair activate` on this one.
    """
    with common.edit() as edit:
        subsystem = common.find_subsystem(edit.config, nqn)
        if edit.state.roles.get(nqn) == state.STANDBY:
            raise Error(
                f"subsystems/{nqn}: is standby, so the other head may be serving it; delete it "
                "there, and run `nvmetctl pair activate` here"
            )
        edit.update(f"subsystems/{nqn}", subsystem, {"peer_cntlid_min": 0, "peer_cntlid_max": 0})


def _spelt_as_in(ports: Iterable[model.Port], given: Mapping[str, str]) -> dict[str, str]:
    """The other head's address for each of the ports', however either was spelt."""
    left = {ipaddress.ip_address(ours): theirs for ours, theirs in given.items()}
    own = {port.traddr: address for port in ports if (address := validate.ip_address(port))}
    for address in left.keys() - own.values():
        raise Error(f"no port serves a paired subsystem at {address}; see `nvmetctl port list`")
    for text, address in own.items():
        if address not in left and not address.is_unspecified:
            raise Error(f"{text} is this head's address; give --address {text}=THEIRS")
    return {text: left[address] for text, address in own.items() if address in left}


def _rename_devices(peer: Config, paths: Mapping[str, str]) -> None:
    for path in paths.keys() - {slices.base(each.path) for _, each in peer.volumes()}:
        raise Error(f"no paired subsystem has {path}; see `nvmetctl namespace list`")
    for name, volume in peer.volumes():
        if (path := slices.base(volume.path)) in paths:
            volume.resv_id = reservation_ids.effective(name, volume)
            volume.path = volume.path.removesuffix(path) + paths[path]
            volume.resv_id = reservation_ids.abbreviated(name, volume)


def _require_identities(peer: Config) -> None:
    for name, volume in peer.served().items():
        if not (volume.identifier and volume.record and volume.record.size):
            raise Error(f"{name}: has never been served, so hosts do not know it yet; serve it")


@pair.command("config")
@click.argument("file", type=common.FILE)
@click.option(
    "--nqn",
    "only",
    type=common.NQN,
    multiple=True,
    shell_complete=common.complete_subsystem,
    help="Only this subsystem. May be repeated. [default: all that are paired]",
)
@click.option(
    "--address",
    "addresses",
    metavar="OURS=THEIRS",
    multiple=True,
    help="The other head's IP address for one of this head's. May be repeated.",
)
@click.option(
    "--device",
    "paths",
    metavar="OURS=THEIRS",
    multiple=True,
    help="The other head's path to a disk, if it differs. May be repeated.",
)
def write_config(
    file: Path, only: tuple[str, ...], addresses: tuple[str, ...], paths: tuple[str, ...]
) -> None:
    """Write the other head's configuration to FILE.

    It has the paired subsystems with the same identities, the other head's controller ids and
    addresses, and the hosts, keys and QoS groups that they need. FILE has mode 0600, since
    the keys are secret. On the other head, run `apply --merge FILE` and then `save`.
    """
    if file == Path("-"):
        raise click.UsageError("A configuration can hold keys, so it is not printed; name a file.")
    given = common.mapping(addresses, "--address", common.IP_ADDRESS)
    renamed = common.mapping(paths, "--device", common.DEVICE)
    if file.exists():
        raise Error(f"{file}: exists already; name a new file")
    with target.locked(load=False) as locked:
        locked.identify(locked.live.served())
        config = locked.intended()
    nqns = {*only} or {nqn for nqn, each in config.subsystems.items() if each.is_paired}
    if not nqns or not all(common.find_subsystem(config, nqn).is_paired for nqn in nqns):
        raise Error("only a paired subsystem has another head; run `nvmetctl pair create` first")
    ports = [port for port in config.ports.values() if port.subsystems & nqns]
    peer = pairs.peer_of(config, nqns, _spelt_as_in(ports, given))
    _require_identities(peer)
    _rename_devices(peer, renamed)
    if problems := validate.problems(peer):
        raise Invalid(itemize("the other head's configuration would not be valid:", problems))
    store.write(file.resolve(), fileformat.render(peer))
    if peer.psks or any(host.key or host.ctrl_key for host in peer.hosts.values()):
        output.note(f"{file} holds keys; copy it over a secure channel, and then delete it")


@pair.command()
@common.subsystem_argument
@common.force_option
def activate(nqn: str) -> None:
    """Open a subsystem's disks, and serve it on all its ports.

    Run this only after `pair standby` has succeeded on the other head, or that head has been
    powered off. The stored reservations are in force before the first I/O. If a namespace
    cannot be served it waits, the others are served, and the exit code is 3.
    """
    with target.locked(load=False) as locked:
        common.find_subsystem(locked.live, nqn)
        roles.activate(locked, nqn, common.is_forced())


@pair.command()
@common.subsystem_argument
@common.force_option
def standby(nqn: str) -> None:
    """Stop serving a subsystem on all its ports, and close its disks.

    Hosts stay connected, and use the other head or wait for it. The command succeeds only when
    the last write has landed. If it fails, repeat it or power this head off before you activate
    the other. With --force it also stops a subsystem that is not paired, or does not exist.
    """
    if common.is_forced() and not target.exists(configfs.has_nvme_module):
        return
    with target.locked(load=False, needs_space=False) as locked:
        if not common.is_forced():
            common.find_subsystem(locked.live, nqn)
        roles.stand_by(locked, nqn, common.is_forced())


@pair.command()
@common.subsystem_argument
@click.option(
    "--disk-timeout",
    type=click.IntRange(1, 3600),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="A disk that takes longer for a request counts as hung.",
)
def check(nqn: str, disk_timeout: int) -> None:
    """Print this head's role, and fail if it does not fill it.

    The role is active, standby, or absent if there is no such subsystem. The exit code is 1 if
    an active head has a namespace that waits, no port, or a disk that hangs or cannot be read;
    and if writes can still land from a head that is not active.
    """

    def look() -> tuple[str, list[str]]:
        if not configfs.has_nvme_module():
            return health.ABSENT, []
        seen = target.read()
        return health.role(seen, nqn), health.faults(seen, nqn, disk_timeout)

    role, faults = target.between_reloads(look)
    output.say(role)
    if faults:
        raise Error("\n  ".join(faults))
