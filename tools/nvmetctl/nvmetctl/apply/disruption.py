# SPDX-License-Identifier: GPL-2.0
"""The connected hosts and the VMs that a change would take a disk from."""

import copy
import ipaddress
from collections import defaultdict
from collections.abc import Iterator

from ..config import access, flat, model, plan, validate
from ..config.model import Config, Namespace, Port, Subsystem
from ..kernel import netlink
from ..kernel.configfs import Tree
from ..kernel.controllers import VHOST
from ..kernel.records import Connection
from ..lib.errors import Error, itemize
from .converge import Target


def attached(tree: Tree, endpoint: str) -> int:
    """The process that has a SCSI target or a blk device, paused or not; or 0."""
    try:
        return int(tree.read(f"{endpoint}/attached"))
    except FileNotFoundError:
        return 0


def of_vms(tree: Tree, live: Config, wanted: Config) -> dict[str, str]:
    """By endpoint."""
    staying, found = dict(wanted.disks()), {}
    taken = [model.scsi_name(wwpn) for wwpn in live.scsi if wwpn not in wanted.scsi]
    taken += [name for name, disk in live.disks() if plan.must_stop(disk, staying.get(name))]
    for name in taken:
        if process := attached(tree, flat.top(name)):
            found[flat.top(name)] = f"{name}: process {process} is attached, and would lose it"
    return found


def keep_attached_disks(seen: Target, goal: Config, wanted: Config) -> list[str]:
    """Make `wanted` keep each endpoint whose VM would lose a disk in `goal`, and name those."""
    found, current = of_vms(seen.tree, seen.live, goal), seen.intended()
    for endpoint in found:
        _, kind, name = endpoint.split("/")
        getattr(wanted, kind)[name] = copy.deepcopy(getattr(current, kind)[name])
    for name, disk in current.disks():
        if flat.top(name) in found and disk.qos in current.qos:
            wanted.qos.setdefault(disk.qos, current.qos[disk.qos])
    if found and wanted.limits.vm_buffer_bytes is None:
        wanted.limits.vm_buffer_bytes = current.limits.vm_buffer_bytes
    return list(found.values())


def _listens_for(old: Port, new: Port) -> bool:
    if validate.socket_key(old) == validate.socket_key(new):
        return True
    address = validate.ip_address(new) or ipaddress.ip_address("127.0.0.1")
    same = (old.trtype, old.adrfam, old.trsvcid) == (new.trtype, new.adrfam, new.trsvcid)
    return same and address.is_unspecified


def _ports_left(
    each: Connection, live: Config, wanted: Config, linked: list[Port]
) -> Iterator[Port]:
    """Those of its subsystem's ports where a connection goes on, or can be made again."""
    host, nqn = str(each.host), str(each.target)
    subsystem, old = wanted.subsystems.get(nqn), live.ports.get(each.port)
    if not old or not subsystem or not access.admits(subsystem, host):
        return
    if each.tls:
        if (host, nqn) in live.psks and live.psks[host, nqn] != wanted.psks.get((host, nqn)):
            return
    elif host in subsystem.tls_hosts:
        return
    for port in linked:
        secure = port.tls if each.tls else port.treq != "required"
        if secure and _listens_for(old, port):
            yield port


def _sees(namespace: Namespace, host: str) -> bool:
    return not namespace.masked or host in namespace.hosts


def _keeps(old: Namespace, new: Namespace | None, host: str, ports: list[Port]) -> bool:
    if not new or not ports or plan.must_stop(old, new) or not _sees(new, host):
        return False
    return new.ana_group == old.ana_group or any(new.ana_group in p.ana_groups for p in ports)


def _changing(old: Subsystem, new: Subsystem) -> dict[int, Namespace]:
    return {
        nsid: each
        for nsid, each in old.namespaces.items()
        if each != new.namespaces.get(nsid) or plan.must_stop(each, new.namespaces[nsid])
    }


def _concerns_hosts(live: Config, wanted: Config) -> bool:
    """False if the change only adds, so that nobody need be asked who is connected."""
    return (
        any(
            plan.must_stop_listening(port, wanted.ports.get(portid))
            or port.subsystems - wanted.ports[portid].subsystems
            for portid, port in live.ports.items()
            if port.subsystems
        )
        or any(step.stops or "/ana_grpid" in step.name for step in plan.steps(live, wanted))
    ) and any(port.subsystems for port in live.ports.values())


def of_hosts(live: Config, wanted: Config) -> list[str]:
    if not _concerns_hosts(live, wanted):
        return []
    try:
        connections = netlink.snapshot().connections
    except OSError as error:
        return [f"cannot tell which hosts are connected: {error.strerror}"]
    linked = access.ports_by_subsystem(wanted)
    paths: dict[tuple[str, str], list[Port]] = defaultdict(list)
    for each in connections:
        nvme = not each.transport.startswith(VHOST) and each.target in live.subsystems
        if nvme and each.state == "live" and not each.queue:
            nqn = str(each.target)
            paths[str(each.host), nqn] += _ports_left(each, live, wanted, linked.get(nqn, []))
    # A host that keeps a port can lose only a namespace that changes.
    changing = {
        nqn: _changing(old, wanted.subsystems.get(nqn, Subsystem()))
        for nqn, old in live.subsystems.items()
    }
    found: list[str] = []
    for (host, nqn), ports in sorted(paths.items()):
        staying = wanted.subsystems[nqn].namespaces if ports else {}
        at_risk = changing[nqn] if ports else live.subsystems[nqn].namespaces
        found += (
            f"{model.namespace_name(nqn, nsid)}: {host} is connected, and would lose it"
            for nsid, old in at_risk.items()
            if old.is_shown and _sees(old, host) and not _keeps(old, staying.get(nsid), host, ports)
        )
    return found


def refuse(losses: list[str], remedy: str = "Stop those users first") -> None:
    if losses:
        heading = "nothing was changed, because:"
        raise Error(f"{itemize(heading, losses)}\n{remedy}, or use --force.")
