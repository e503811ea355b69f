# SPDX-License-Identifier: GPL-2.0
"""Rules that span several values. Single values are checked where they are parsed."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from . import keys, model, pairs
from .model import DISCOVERY_NQN, ZERO_ID, Address, Config, Port, Subsystem, namespace_name

MAX_MASK_BYTES = 4094  # the most that configfs takes in one write


class Fault(NamedTuple):
    entry: str  # the object or link that cannot be served because of it
    message: str


def _fault(name: str, text: str, link: str = "") -> Fault:
    return Fault(f"{name}/{link}" if link else name, f"{name}: {text}")


def ip_address(address: Address) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        parsed = ipaddress.ip_address(address.traddr)
    except ValueError:
        return None
    return parsed if address.adrfam == f"ipv{parsed.version}" else None


def socket_key(address: Address) -> tuple[str, str, str]:
    """Equal for two spellings of one endpoint."""
    return (address.trtype, str(ip_address(address) or address.traddr), address.trsvcid)


def _subsystem(config: Config, nqn: str, subsystem: Subsystem) -> Iterator[Fault]:
    name = f"subsystems/{nqn}"
    if nqn in (DISCOVERY_NQN, config.discovery_nqn):
        yield _fault(name, "this is the discovery service's NQN; choose another")
    if subsystem.allow_any_host and subsystem.allowed_hosts:
        yield _fault(
            name, "allow_any_host is 1, yet allowed_hosts lists hosts; choose one of the two"
        )
    for host in sorted(subsystem.allowed_hosts.difference(config.hosts)):
        text = f"allowed host {host} is not defined; add it to hosts"
        yield _fault(name, text, f"allowed_hosts/{host}")
    if subsystem.cntlid_min > subsystem.cntlid_max:
        yield _fault(name, "cntlid_min is above cntlid_max; lower it")
    if not subsystem.model:
        yield _fault(name, "the model is empty; give one or leave it out")
    for index, (nsid, namespace) in enumerate(subsystem.namespaces.items()):
        name = namespace_name(nqn, nsid)
        if index >= model.MAX_NAMESPACES:
            yield _fault(
                name, f"a subsystem has at most {model.MAX_NAMESPACES} namespaces; use another"
            )
        if namespace.hosts and not namespace.masked:
            yield _fault(name, f"lists hosts, but is not masked; put {model.MASK} before its path")
        if namespace.masked and not namespace.path:
            yield _fault(name, "masked without a device; give it a path first")
        if sum(len(host.encode()) + 1 for host in namespace.hosts) > MAX_MASK_BYTES:
            yield _fault(
                name,
                f"its hosts' NQNs take more than {MAX_MASK_BYTES} bytes; "
                "give it a subsystem of its own instead",
            )


def _vhost(config: Config) -> Iterator[Fault]:
    for wwpn, target in config.scsi.items():
        first: dict[str, int] = {}
        for lun, disk in target.luns.items():
            if disk.enable and disk.serial and first.setdefault(disk.serial, lun) != lun:
                yield _fault(
                    model.lun_name(wwpn, lun),
                    f"serial {disk.serial} also belongs to "
                    f"LUN {first[disk.serial]}; change one or leave it out",
                )
    for label, disk in config.blk.items():
        name = model.blk_name(label)
        if len(disk.serial) > model.MAX_BLK_SERIAL:
            yield _fault(
                name, f"a serial has at most {model.MAX_BLK_SERIAL} characters here; shorten it"
            )
        if not disk.reservations:
            yield _fault(name, "only a LUN has reservations to turn off; leave that out")
        if disk.lio_model:
            yield _fault(name, "only a LUN can identify itself as LIO's; leave lio_model out")
        if label in config.scsi:
            yield _fault(name, "this is also the WWPN of a SCSI target; rename one")


def _identifiers(config: Config, field: str) -> Iterator[Fault]:
    """Hosts treat equal identifiers as one disk, so only exports of one device may share one."""
    first: dict[str, tuple[str, str]] = {}
    in_subsystem: dict[tuple[str, str], str] = {}
    for nqn, nsid, namespace in config.namespaces():
        value, name = getattr(namespace, field), namespace_name(nqn, nsid)
        if not namespace.enable or value in ("", ZERO_ID):
            continue
        other, path = first.setdefault(value, (name, namespace.path))
        if path == namespace.path:
            other = name
        if (sibling := in_subsystem.setdefault((nqn, value), name)) != name:
            other = sibling
        if other != name:
            text = f"{field} {value} also belongs to {other}; change one or leave it out"
            yield _fault(name, text)


def _port(config: Config, name: str, port: Port) -> Iterator[Fault]:
    for nqn in sorted(port.subsystems.difference(config.subsystems)):
        text = f"subsystem {nqn} is not defined; define it or take it off the port"
        yield _fault(name, text, f"subsystems/{nqn}")
    if port.tls and port.trtype != "tcp":
        yield _fault(name, "tls1.3 needs the tcp transport; change one of them")
    if port.tls and port.treq == "not specified":
        yield _fault(name, "with tls1.3, treq must be 'required' or 'not required'")
    if not port.listens:
        return  # as in the kernel, an address matters only once the port has to listen
    if not port.trtype:
        yield _fault(name, "is to listen, but has no transport; set trtype to tcp or rdma")
    if port.trtype == "tcp":
        if not ip_address(port):
            yield _fault(
                name,
                f"traddr {port.traddr!r} is not an address of the family {port.adrfam!r}; "
                "give an IP address, and ipv4 or ipv6 as adrfam",
            )
        if not re.fullmatch(r"0|[1-9][0-9]*", port.trsvcid) or int(port.trsvcid) > 0xFFFF:
            yield _fault(name, f"trsvcid {port.trsvcid!r} is not a TCP port; give one such as 4420")


def faults(config: Config) -> Iterator[Fault]:
    """Of two entries that exclude each other, the later one has the fault."""
    for nqn, subsystem in config.subsystems.items():
        yield from _subsystem(config, nqn, subsystem)
        yield from (_fault(*each) for each in pairs.faults(nqn, subsystem))
    for name, volume in config.served().items():
        if not volume.path:
            yield _fault(name, "enabled without a device; give it a path")
    yield from _vhost(config)
    yield from _identifiers(config, "uuid")
    yield from _identifiers(config, "nguid")
    listening: dict[tuple[str, str, str], int] = {}
    for portid, port in config.ports.items():
        yield from _port(config, f"ports/{portid}", port)
        if port.listens and port.trtype == "tcp" and port.trsvcid != "0":
            other = listening.setdefault(socket_key(port), portid)
            if other != portid:
                text = (
                    f"{port.endpoint} also belongs to ports/{other}; put the subsystems on one port"
                )
                yield _fault(f"ports/{portid}", text)


def problems(config: Config) -> list[str]:
    return [fault.message for fault in faults(config)]


def dead_links(config: Config) -> dict[str, str]:
    """The links that the kernel will refuse, each with the reason.

    They are not among the problems, since stock takes them and its files must apply in part.
    """
    return {
        name: (
            f"{port.endpoint} cannot listen, as treq is 'required' and TLS is off; "
            "turn on TLS (tsas tls1.3, or --tls) or change treq"
        )
        for portid, port in config.ports.items()
        if port.treq == "required" and not port.tls
        for name in (
            *[model.discovery_name(portid)] * port.serve_discovery,
            *(model.link_name(portid, nqn) for nqn in sorted(port.subsystems)),
        )
    }


def not_served(reasons: Mapping[str, str]) -> list[str]:
    return [f"{name}: not served: {reason}" for name, reason in reasons.items()]


def _missing_ana_groups(config: Config) -> list[str]:
    groups = {
        nqn: {namespace.ana_group for namespace in subsystem.namespaces.values()}
        for nqn, subsystem in config.subsystems.items()
    }
    return [
        f"ports/{portid}: has no ANA group {group}, so hosts cannot reach that group's "
        f"namespaces here; run `nvmetctl port ana {portid} {group} optimized`"
        for portid, port in config.ports.items()
        for group in sorted({group for nqn in port.subsystems for group in groups.get(nqn, ())})
        if group not in port.ana_groups
    ]


def _idle_access_rules(config: Config) -> Iterator[str]:
    for nqn, secrets in config.hosts.items():
        if keys.LOCKED_OUT in (secrets.key, secrets.ctrl_key):
            yield f"hosts/{nqn}: is locked out, as a malformed key was written; set its keys again"
        elif secrets.ctrl_key and not secrets.key:
            yield f"hosts/{nqn}: is refused, as it has a controller key alone; give --key-file too"


def _idle_masks(config: Config, before: Config) -> Iterator[str]:
    """Only new entries, since a host that has just been denied is meant to stay out."""
    known = {(nqn, nsid): namespace.hosts for nqn, nsid, namespace in before.namespaces()}
    for nqn, nsid, namespace in config.namespaces():
        subsystem = config.subsystems[nqn]
        for host in sorted({*namespace.hosts} - {*known.get((nqn, nsid), ())}):
            if not subsystem.allow_any_host and host not in subsystem.allowed_hosts:
                yield (
                    f"{namespace_name(nqn, nsid)}: {host} may see it, but the subsystem does not "
                    "admit that host; run `nvmetctl subsystem allow`"
                )


def warnings(config: Config, before: Config) -> list[str]:
    """What the kernel accepts but hosts cannot use, unless it was so before."""
    old, new = ([*_missing_ana_groups(c), *_idle_access_rules(c)] for c in (before, config))
    known = set(old)
    return [*(warning for warning in new if warning not in known), *_idle_masks(config, before)]
