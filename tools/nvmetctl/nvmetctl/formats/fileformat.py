# SPDX-License-Identifier: GPL-2.0
"""The saved configuration: nvmetcli's JSON format, and our own keys, which it ignores."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from ..config import attributes, faults, flat, model, pairs, repeats, slices, validate, values
from ..config.attributes import Attribute
from ..config.model import (
    Address,
    AnaGroup,
    Config,
    Disk,
    Host,
    Namespace,
    Pollers,
    Port,
    Psk,
    QosGroup,
    Record,
    Referral,
    ScsiTarget,
    Subsystem,
    Volume,
)
from ..config.validate import Fault
from ..lib.errors import Invalid, itemize
from . import jsonfile, safeguards
from .jsonfile import Node

# The file addr_traddr is saved as {"addr": {"traddr": ...}}.
GROUPS = ("addr", "ana", "attr", "device", "dhchap", "discovery", "param", "resv")
# nvmetcli on stock nvmet would skip device.read_only, and then obey "enable".
ENABLE_READ_ONLY = "enable_read_only"
# Saved even at their default: nvmetcli always does, or stock kernels disagree on it.
ALWAYS_SAVED = ("allow_any_host", "version", "enable", "state", "treq", "nguid", "ana_group")
_TOP_KEYS = (
    *("hosts", "subsystems", "ports", "discovery"),
    *("limits", "pollers", "psks", "qos", "vhost"),
)

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V", Namespace, Disk)


class Parsed(NamedTuple):
    config: Config
    unsupported: list[str]  # what the file asks for that the model cannot hold


class Partial(NamedTuple):
    config: Config  # without the faulty entries
    unsupported: list[str]
    faults: list[Fault]
    withheld: set[str]  # the faulty entries, and those that depend on them
    legible: Config  # with what could be read of them, which must not be applied

    @property
    def omissions(self) -> list[str]:
        return [*dict.fromkeys(fault.message for fault in self.faults), *self.unsupported]


def _place(attribute: Attribute) -> tuple[str, str]:
    file = attribute.file.rpartition("/")[2]
    group, _, key = file.partition("_")
    return (group, key) if group in GROUPS else ("", file)


@functools.cache
def _by_group(kind: type) -> dict[str, dict[str, Attribute]]:
    found: dict[str, dict[str, Attribute]] = {"": {}}
    for attribute in attributes.TABLES[kind]:
        group, key = _place(attribute)
        found.setdefault(group, {})[key] = attribute
    return found


def _group_id(text: str) -> int:
    """nvmetcli saves 0 on a kernel without ANA."""
    return values.number(0, model.MAX_ANA_GROUP)(text) or 1


def _value(holder: Node, key: str, attribute: Attribute) -> object:
    if attribute.field == "hosts" and holder.has_list(key):
        return tuple(sorted(holder.texts(key, values.name)))
    parse = _group_id if attribute.field == "ana_group" else attribute.parse
    return holder.get(key, parse, attribute.secret)


def _complete_address(address: Address, in_use: bool) -> None:
    if address.trtype in ("tcp", "rdma") and in_use:
        address.traddr = values.without_brackets(address.traddr)
        if not address.adrfam and address.traddr:
            address.adrfam = "ipv6" if ":" in address.traddr else "ipv4"


class _Parser:
    """A problem stays with the innermost entry that can be left out without harm."""

    def __init__(self) -> None:
        self.unsupported: list[str] = []
        self.faults: list[Fault] = []

    def _close(self, node: Node, entry: str) -> None:
        self.faults += (Fault(entry, problem) for problem in node.problems)
        if len(self.faults) >= jsonfile.MAX_PROBLEMS:
            raise jsonfile.TooManyProblems

    def _finish(self, node: Node, known: Iterable[str], all_protect: bool = False) -> None:
        for key, value in node.unread().items():
            if all_protect or safeguards.may_be_one(key, value):
                node.complain(
                    key,
                    "unknown key, which may be meant to protect something; "
                    f"the keys here are {', '.join(sorted(known))}",
                )
            else:
                self.unsupported.append(
                    f"{node.where(key)}: unknown key, which is skipped; correct or remove it"
                )

    def _protection_information(self, group: Node) -> None:
        if group.get("pi_enable", values.boolean):
            self.unsupported.append(
                f"{group.where('pi_enable')}: this target does not offer protection "
                "information; set it to 0"
            )

    def _fill(self, node: Node, owner: T, *other_keys: str) -> T:
        """Read owner's attributes. The caller has taken other_keys already."""
        kind: type = type(owner)
        by_group = _by_group(kind)
        for group, members in by_group.items():
            holder = node.child(group) if group else node
            for key, attribute in members.items():
                if key in holder and (value := _value(holder, key, attribute)) is not None:
                    setattr(owner, attribute.field, value)
            if group in ("attr", "param"):
                self._protection_information(holder)
            if group:
                self._finish(holder, members, all_protect=group in ("ana", "dhchap", "resv"))
        self._finish(node, {*other_keys, *by_group, *by_group[""]} - {""})
        return owner

    def _collect(
        self,
        nodes: Iterable[Node],
        directory: str,
        id_key: str,
        parse: Callable[[str], K],
        one: Callable[[Node, str], T],
    ) -> dict[K, T]:
        """`one` is given an entry's name. Without a directory the parent gets the problems."""
        found: dict[K, T] = {}
        for child in nodes:
            key = child.require(id_key, parse)
            name = f"{directory}/{'' if key is None else key}"
            item = one(child, name)
            if key is not None:
                if both := repeats.joined(found.setdefault(key, item), item):
                    found[key] = both
                else:
                    child.complain(id_key, f"{key} is listed twice, differently; remove one")
            if directory:
                self._close(child, name)
        return found

    def _plain(self, kind: Callable[[], T], id_key: str) -> Callable[[Node, str], T]:
        return lambda node, _name: self._fill(node, kind(), id_key)

    def _volume(self, node: Node, volume: V, *other_keys: str) -> V:
        if "disk" in node:
            child = node.child("disk")
            volume.record = Record(
                child.get("id", str) or "",
                child.get("size", values.size) or 0,
                child.get("block_size", values.block_size) or 0,
            )
            self._finish(child, Record._fields, all_protect=True)
        return self._fill(node, volume, "disk", *other_keys)

    def _namespace(self, node: Node, _name: str) -> Namespace:
        group = node.get("ana_grpid", _group_id)
        if (node.get("p2pmem", str) or "0") != "0":
            self.unsupported.append(
                f"{node.where('p2pmem')}: this target does not offer peer-to-peer memory; remove it"
            )
        read_only = bool(node.get(ENABLE_READ_ONLY, values.boolean))
        namespace = Namespace(enable=read_only)
        self._volume(node, namespace, "nsid", "ana_grpid", ENABLE_READ_ONLY)
        namespace.read_only |= read_only
        namespace.ana_group = group or namespace.ana_group
        return namespace

    def _passthru(self, node: Node) -> None:
        # nvmetcli saves this block for every subsystem, and never saves its `enable`.
        path = node.child("device").get("path", str)
        if node.get("enable", values.boolean) or path not in (None, "", "(null)"):
            self.unsupported.append(
                f"{node.place}: this target does not offer passthru; "
                "export the controller's disks as namespaces"
            )

    def _subsystem(self, node: Node, name: str) -> Subsystem:
        nsid = values.number(1, model.MAX_NSID)
        subsystem = Subsystem(
            allowed_hosts=node.texts("allowed_hosts", values.name),
            namespaces=self._collect(
                node.entries("namespaces"), f"{name}/namespaces", "nsid", nsid, self._namespace
            ),
            tls_hosts=node.texts("tls_hosts", values.name),
        )
        for child in node.children("passthru"):
            self._passthru(child)
        if peer := node.get("peer_cntlids", pairs.cntlid_range):
            subsystem.peer_cntlid_min, subsystem.peer_cntlid_max = peer
        others = ("nqn", "allowed_hosts", "tls_hosts", "namespaces", "passthru", "peer_cntlids")
        return self._fill(node, subsystem, *others)

    def _referral(self, node: Node, _name: str) -> Referral:
        referral = self._fill(node, Referral(), "name")
        _complete_address(referral, referral.enable)
        return referral

    def _port(self, node: Node, name: str) -> Port:
        port = Port(subsystems=node.texts("subsystems", values.name))
        # Group 1 is optimized unless the file says otherwise, so its fault is the port's.
        port.ana_groups |= self._collect(
            node.children("ana_groups"),
            "",
            "grpid",
            values.number(1, model.MAX_ANA_GROUP),
            self._plain(lambda: AnaGroup(""), "grpid"),
        )
        for number, group in port.ana_groups.items():
            group.state = group.state or Port().ana_groups.get(number, AnaGroup()).state
        port.referrals = self._collect(
            node.entries("referrals"), f"{name}/referrals", "name", values.name, self._referral
        )
        self._fill(node, port, "portid", "subsystems", "ana_groups", "referrals")
        _complete_address(port, port.listens)
        if port.tls and port.treq == "not specified":
            port.treq = "required"  # what the kernel makes of it
        return port

    def _psks(self, node: Node) -> dict[tuple[str, str], Psk]:
        found: dict[tuple[str, str], Psk] = {}
        for child in node.entries("psks"):
            host, nqn = child.require("host", values.name), child.require("subsystem", values.name)
            key = child.require("key", values.tls_key, secret=True)
            psk = Psk(key or "", bool(child.get("allow_plain_text", values.boolean)))
            self._finish(child, ("host", "subsystem", "key", "allow_plain_text"))
            if host and nqn and key and not repeats.joined(found.setdefault((host, nqn), psk), psk):
                child.complain("", f"{host} has two keys for {nqn}; remove one")
            if host:
                self._close(child, model.psk_name(host, nqn or ""))
            elif nqn:  # any of its hosts may be the one that has to use TLS
                self._close(child, f"subsystems/{nqn}")
                self._close(child, "psks/")
            else:
                node.problems += child.problems
        return found

    def _lun(self, node: Node, _name: str) -> Disk:
        return self._volume(node, Disk(), "lun")

    def _blk(self, node: Node, _name: str) -> Disk:
        return self._volume(node, Disk(), "name")

    def _scsi_target(self, node: Node, name: str) -> ScsiTarget:
        lun = values.number(0, model.MAX_LUN)
        luns = self._collect(node.entries("luns"), f"{name}/luns", "lun", lun, self._lun)
        return self._fill(node, ScsiTarget(luns), "wwpn", "luns")

    def _vhost(self, node: Node, config: Config) -> None:
        scsi, blk = node.entries("scsi"), node.entries("blk")
        config.scsi = self._collect(scsi, "vhost/scsi", "wwpn", values.wwpn, self._scsi_target)
        config.blk = self._collect(blk, "vhost/blk", "name", values.blk_name, self._blk)
        self._finish(node, ("scsi", "blk"), all_protect=True)
        self._close(node, "vhost/scsi/")
        self._close(node, "vhost/blk/")

    def _settings(self, node: Node, config: Config) -> None:
        if "pollers" in node:
            config.pollers = self._fill(child := node.entry("pollers"), Pollers())
            self._close(child, "pollers")
        self._fill(child := node.entry("limits"), config.limits)
        self._close(child, "limits")
        child = node.entry("discovery")
        config.discovery_nqn = child.get("nqn", values.name) or config.discovery_nqn
        self._finish(child, ("nqn",))
        self._close(child, "discovery")

    def config(self, node: Node) -> Config:
        def collect(
            key: str, id_key: str, parse: Callable[[str], K], one: Callable[[Node, str], T]
        ) -> dict[K, T]:
            return self._collect(node.entries(key), key, id_key, parse, one)

        # Skipping every key of some other file would clear the target.
        is_ours = any(key in node for key in _TOP_KEYS)
        config = Config(
            hosts=collect("hosts", "nqn", values.name, self._plain(Host, "nqn")),
            subsystems=collect("subsystems", "nqn", values.name, self._subsystem),
            ports=collect("ports", "portid", values.number(0, model.MAX_PORT_ID), self._port),
            psks=self._psks(node),
            qos=collect("qos", "name", values.qos_name, self._plain(QosGroup, "name")),
        )
        self._vhost(node.entry("vhost"), config)
        self._settings(node, config)
        self._finish(node, _TOP_KEYS, all_protect=not is_ours)
        config.require_tls_of_key_holders()
        faulty = {flat.top(fault.entry) for fault in self.faults}
        repeats.join_ports(config, [n for n in config.ports if f"ports/{n}" not in faulty])
        return config


def _is_spdk(document: object) -> bool:
    match document:
        case {"subsystems": [{"subsystem": _, "config": _}, *_]} | {"subsystem": _, "config": _}:
            return True
    return False


def _invalid(source: str, problems: Iterable[str]) -> Invalid:
    return Invalid(itemize(f"{source} is not valid:", list(dict.fromkeys(problems))))


def parse_partly(content: bytes, source: str) -> Partial:
    """The valid part of a configuration. Invalid is for faults that belong to no one entry."""
    document = jsonfile.decode(content, source)
    if _is_spdk(document):
        raise Invalid(f"{source}: is an SPDK configuration; convert it with `nvmetctl import-spdk`")
    parser = _Parser()
    problems: list[str] = []
    try:
        config = parser.config(Node(document, "", problems))
    except jsonfile.TooManyProblems:
        problems.append(f"it has more than {jsonfile.MAX_PROBLEMS} faults; is it the right file?")
    found = parser.faults
    if problems:
        raise _invalid(source, [*problems, *(fault.message for fault in found)])
    # What a value that could not be read leaves undone is no further fault.
    unread = {fault.entry for fault in found}
    found += (each for each in validate.faults(config) if not faults.is_faulty(each.entry, unread))
    legible = config
    if withheld := {fault.entry for fault in found}:
        # A file that is faulty all through is likely the wrong one, and would clear the target.
        names = (name for name in flat.flatten(config) if "/" in name)
        if all(faults.is_faulty(name, withheld) for name in names):
            raise _invalid(source, (fault.message for fault in found))
        withheld |= set(faults.dependents(config, withheld))
        config = faults.withhold(config, withheld)
    return Partial(config, parser.unsupported, found, withheld, legible)


def parse(content: bytes, source: str) -> Parsed:
    """A valid configuration, or Invalid with everything that is wrong."""
    partial = parse_partly(content, source)
    if partial.faults:
        raise _invalid(source, (fault.message for fault in partial.faults))
    return Parsed(partial.config, partial.unsupported)


def _members(owner: object, **first: object) -> dict[str, Any]:
    """Defaults are left out, so that older stock kernels meet nothing that they lack.

    nvmetcli writes attributes in the file's order, which is therefore the tables' order.
    """
    members: dict[str, Any] = dict(first)
    default = type(owner)()
    for attribute in attributes.of(owner):
        value = getattr(owner, attribute.field)
        if value != getattr(default, attribute.field) or attribute.field in ALWAYS_SAVED:
            group, key = _place(attribute)
            if group:
                members.setdefault(group, {})[key] = attribute.text(owner)
            else:
                members[key] = int(value) if isinstance(value, bool) else value
    return members


def _render_volume(volume: Volume, **first: object) -> dict[str, Any]:
    """nvmetcli looks only for the keys that it knows, so it passes over the record."""
    members = _members(volume, **first)
    if isinstance(volume, Namespace) and volume.read_only and volume.enable:
        members[ENABLE_READ_ONLY] = members.pop("enable")
    known = {k: v for k, v in (volume.record or Record())._asdict().items() if v}
    is_local = slices.base(volume.path).startswith("/")
    return members | ({"disk": known} if known and is_local else {})


def _render_subsystem(nqn: str, config: Config) -> dict[str, Any]:
    subsystem = config.subsystems[nqn]
    members = _members(subsystem, nqn=nqn) | {
        "allowed_hosts": sorted(subsystem.allowed_hosts),
        "namespaces": [
            _render_volume(namespace, nsid=nsid) | {"ana_grpid": namespace.ana_group}
            for nsid, namespace in sorted(subsystem.namespaces.items())
        ],
    }
    if subsystem.is_paired:
        members["peer_cntlids"] = subsystem.peer_cntlids
    # An entry in "psks" already requires TLS of its host, unless it allows plain text.
    keyless = Psk(allow_plain_text=True)
    hosts = [h for h in subsystem.tls_hosts if config.psks.get((h, nqn), keyless).allow_plain_text]
    return members | ({"tls_hosts": sorted(hosts)} if hosts else {})


def _render_port(portid: int, port: Port) -> dict[str, Any]:
    return _members(port, portid=portid) | {
        "ana_groups": [_members(group, grpid=n) for n, group in sorted(port.ana_groups.items())],
        "referrals": [_members(each, name=name) for name, each in sorted(port.referrals.items())],
        "subsystems": sorted(port.subsystems),
    }


def _render_vhost(config: Config) -> dict[str, Any]:
    return {
        "scsi": [
            {"wwpn": wwpn, "luns": [_render_volume(d, lun=n) for n, d in sorted(each.luns.items())]}
            for wwpn, each in sorted(config.scsi.items())
        ],
        "blk": [_render_volume(disk, name=name) for name, disk in sorted(config.blk.items())],
    }


def document_of(config: Config) -> dict[str, Any]:
    document = _members(config) | {
        "hosts": [_members(host, nqn=nqn) for nqn, host in sorted(config.hosts.items())],
        "subsystems": [_render_subsystem(nqn, config) for nqn in sorted(config.subsystems)],
        "ports": [_render_port(*item) for item in sorted(config.ports.items())],
    }
    if config.pollers:
        document["pollers"] = _members(config.pollers)
    if limits := _members(config.limits):
        document["limits"] = limits
    if config.psks:
        document["psks"] = [
            _members(psk, host=host, subsystem=nqn)
            | ({"allow_plain_text": 1} if psk.allow_plain_text else {})
            for (host, nqn), psk in sorted(config.psks.items())
        ]
    if config.qos:
        document["qos"] = [_members(group, name=name) for name, group in sorted(config.qos.items())]
    if config.scsi or config.blk:
        document["vhost"] = _render_vhost(config)
    return document


def encode(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def render(config: Config) -> bytes:
    return encode(document_of(config))
