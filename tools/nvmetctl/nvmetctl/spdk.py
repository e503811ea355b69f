# SPDX-License-Identifier: GPL-2.0
"""Convert an SPDK JSON configuration, which is a list of RPC calls, to our model.

A restriction that cannot be carried over closes what it protected: the namespace stays
disabled, or the host is not admitted.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from . import attributes, jsonfile, model, validate, values
from .errors import Invalid, itemize
from .jsonfile import Node
from .model import Address, AnaGroup, Config, Host, Namespace, Port, Referral, Subsystem

_COUNT = values.number(0, (1 << 64) - 1)
# Calls that change what hosts get. An unknown kind of bdev matters only if a namespace uses it.
_NOTICED = ("nvmf_", "bdev_set_qos_limit")
_TRANSPORTS = ("tcp", "rdma")
# SPDK's key: our field
_SUBSYSTEM_FIELDS = {
    "allow_any_host": "allow_any_host",
    "serial_number": "serial",
    "model_number": "model",
    "min_cntlid": "cntlid_min",
    "max_cntlid": "cntlid_max",
}


@dataclass
class Result:
    config: Config = field(default_factory=Config)
    lost: list[str] = field(default_factory=list)  # hosts would notice
    ignored: list[str] = field(default_factory=list)  # SPDK's own tuning


@dataclass
class _Bdev:
    path: str = ""
    block_size: int = 0
    uuid: str = ""
    obstacle: str = ""  # why it must not be served as it is


def _address(node: Node) -> Address:
    trtype = node.require("trtype", str.lower) or ""
    traddr = node.require("traddr", values.word(255)) or ""
    adrfam = node.get("adrfam", str.lower) or ("ipv6" if ":" in traddr else "ipv4")
    return Address(trtype, adrfam, traddr, node.get("trsvcid", values.word(32)) or "")


class _Converter:
    def __init__(self, paths: Mapping[str, str]) -> None:
        self.result = Result()
        self._config, self._paths = self.result.config, paths
        self._bdevs: dict[str, _Bdev] = {}
        self._transports: dict[str, dict[str, Any]] = {}
        self._queues: list[int] = []
        self._ports: dict[tuple[str, str, str], Port] = {}
        self._referrals: dict[str, Referral] = {}
        self._ignored: dict[str, None] = {}

    def _lose(self, node: Node, text: str) -> None:
        self.result.lost.append(f"{node.place.removesuffix('.params')}: {text}")

    def _subsystem(self, node: Node) -> tuple[str, Subsystem]:
        nqn = node.require("nqn", values.name) or ""
        if nqn in self._config.subsystems:
            return nqn, self._config.subsystems[nqn]
        if nqn and nqn != model.DISCOVERY_NQN:
            node.complain("nqn", f"{nqn} has not been created; add an nvmf_create_subsystem call")
        return nqn, Subsystem()

    def _bdev(self, node: Node) -> _Bdev:
        bdev = self._bdevs[node.get("name", str) or ""] = _Bdev(
            block_size=node.get("block_size", _COUNT) or 0,
            uuid=node.get("uuid", values.identifier) or "",
        )
        if node.get("readonly", values.boolean):
            bdev.obstacle = "it is read-only, which a namespace cannot be"
        if node.get("md_size", _COUNT) or node.get("dif_type", _COUNT):
            bdev.obstacle = "it has metadata, which this target does not offer"
        return bdev

    def file_bdev(self, node: Node) -> None:
        self._bdev(node).path = node.require("filename", str) or ""

    def null_bdev(self, node: Node) -> None:
        bdev = self._bdev(node)
        bdev.path = f"null:{(node.require('num_blocks', _COUNT) or 0) * bdev.block_size}"

    def malloc_bdev(self, node: Node) -> None:
        self._bdev(node)

    def transport(self, node: Node) -> None:
        trtype = node.require("trtype", str.lower) or ""
        if trtype not in _TRANSPORTS:
            self._lose(node, f"there is no transport {trtype!r} here")
        settings = self._transports[trtype] = {}
        if depth := node.get("max_queue_depth", _COUNT):
            settings["max_queue_size"] = min(depth, 1024)
        if (inline := node.get("in_capsule_data_size", _COUNT)) is not None:
            settings["inline_data_size"] = min(inline, 65536)
        if largest := node.get("max_io_size", _COUNT):
            settings["mdts"] = min(max(largest.bit_length() - 13, 1), 8)
        if queues := node.get("max_io_qpairs_per_ctrlr", _COUNT):
            self._queues.append(min(queues, 128))
        if node.get("dif_insert_or_strip", values.boolean):
            self._lose(node, "dif_insert_or_strip: this target offers no protection information")

    def subsystem(self, node: Node) -> None:
        nqn = node.require("nqn", values.name) or ""
        if nqn in self._config.subsystems:
            node.complain("nqn", f"{nqn} is created twice; remove one call")
        subsystem = Subsystem(serial="0" * 20, model="SPDK bdev Controller")  # SPDK's defaults
        for key, name in _SUBSYSTEM_FIELDS.items():
            if (value := node.get(key, attributes.find(Subsystem, name).parse)) is not None:
                setattr(subsystem, name, value)
        node.drop("ana_reporting")  # always on here
        if node.get("passthrough", values.boolean):
            self._lose(node, f"{nqn}: this target does not offer passthrough")
        self._config.subsystems[nqn] = subsystem

    def allow_any_host(self, node: Node) -> None:
        self._subsystem(node)[1].allow_any_host = bool(node.get("allow_any_host", values.boolean))

    def host(self, node: Node) -> None:
        nqn, subsystem = self._subsystem(node)
        host = node.require("host", values.name) or ""
        if keys := [key for key in ("psk", "dhchap_key", "dhchap_ctrlr_key") if key in node]:
            node.drop(*keys)
            subsystem.allow_any_host = False
            self._lose(
                node,
                f"{host} is not admitted to {nqn}, nor is any unlisted host: its {keys[0]} is in "
                "SPDK's keyring; use `nvmetctl host create` and `nvmetctl subsystem allow`",
            )
        else:
            self._config.hosts[host] = Host()
            subsystem.allowed_hosts.add(host)

    def _backing(self, name: str) -> _Bdev:
        bdev = replace(self._bdevs.get(name, _Bdev()))
        bdev.path = self._paths.get(name, bdev.path)
        try:
            bdev.path = values.device_path(bdev.path)
        except ValueError:
            bdev.path = ""
        if not bdev.path:
            bdev.obstacle = f"the kernel has no name for it; give one with --device {name}=PATH"
        try:
            values.block_size(str(bdev.block_size))
        except ValueError:
            bdev.obstacle, bdev.block_size = f"its blocks have {bdev.block_size} bytes", 0
        return bdev

    def namespace(self, node: Node) -> None:
        nqn, subsystem = self._subsystem(node)
        inner = node.child("namespace")
        name = inner.require("bdev_name", str) or ""
        bdev = self._backing(name)
        free = (n for n in range(1, model.MAX_NSID + 2) if n not in subsystem.namespaces)
        nsid = inner.get("nsid", _COUNT) or next(free)
        group = inner.get("anagrpid", _COUNT) or 1
        if nsid > model.MAX_NSID:
            self._lose(node, f"{name} is left out: NSIDs end at {model.MAX_NSID}; renumber it")
            return
        if nsid in subsystem.namespaces:
            inner.complain("nsid", f"{nsid} is used twice in {nqn}; renumber one")
        if group > model.MAX_ANA_GROUP:
            self._lose(node, f"{name} is put in ANA group 1: groups end at {model.MAX_ANA_GROUP}")
            group = 1
        if inner.get("no_auto_visible", values.boolean):
            bdev.obstacle = "only some hosts may see it; give it a subsystem of its own"
        if bdev.obstacle:
            self._lose(node, f"{name} is disabled: {bdev.obstacle}")
        if "eui64" in inner:
            self._lose(node, f"{name} loses its eui64, so hosts will take it for a new disk")
        subsystem.namespaces[nsid] = Namespace(
            path=bdev.path,
            uuid=inner.get("uuid", values.identifier) or bdev.uuid,
            nguid=inner.get("nguid", values.identifier) or bdev.uuid or model.ZERO_ID,
            block_size=bdev.block_size,
            reservations="ptpl_file" in inner,
            ana_group=group,
            enable=not bdev.obstacle,
        )
        if "ptpl_file" in inner:
            self._lose(node, f"{name} asks for reservations, and those in its ptpl_file are lost")
        inner.drop("eui64", "ptpl_file")
        if rest := inner.unread():
            self._lose(node, f"{name}: {', '.join(rest)} has no equivalent")

    def listener(self, node: Node) -> None:
        nqn, _ = self._subsystem(node)
        address = _address(node.child("listen_address"))
        secure = bool(node.get("secure_channel", values.boolean))
        if address.trtype not in _TRANSPORTS or address.adrfam not in ("ipv4", "ipv6"):
            self._lose(node, f"{address.endpoint} is left out: there is no such transport here")
            return
        new = Port(**vars(address) | self._transports.get(address.trtype, {}))
        if secure:
            new.tls, new.treq = True, "required"
        port = self._ports.setdefault(validate.socket_key(address), new)
        if port.tls != secure:
            self._lose(node, f"{nqn} is not at {port.endpoint}: TLS is set for a whole port")
        elif nqn in self._config.subsystems:
            port.subsystems.add(nqn)

    def referral(self, node: Node) -> None:
        address = _address(node.child("address"))
        subnqn = node.get("subnqn", str) or model.DISCOVERY_NQN
        known = address.trtype in _TRANSPORTS and address.adrfam in ("ipv4", "ipv6")
        if subnqn != model.DISCOVERY_NQN or not known:
            self._lose(node, f"{address.endpoint}: referrals lead only to discovery over IP")
            return
        if node.get("secure_channel", values.boolean):
            address.treq = "required"
        name = f"spdk-{len(self._referrals) + 1}"
        self._referrals[name] = Referral(**vars(address), enable=True)

    def call(self, call: Node) -> None:
        method = call.require("method", str) or ""
        if method in _METHODS:
            parameters = call.child("params")
            _METHODS[method](self, parameters)
            if method.startswith("nvmf_") and (rest := parameters.unread()):
                self._ignored[f"{method}: {', '.join(rest)}"] = None
        elif method.startswith(_NOTICED) and not method.startswith("nvmf_set_"):
            self._lose(call, f"{method} has no equivalent")
        else:
            self._ignored[method] = None

    def finish(self) -> Result:
        subsystems = self._config.subsystems
        for portid, port in enumerate(self._ports.values(), 1):
            self._config.ports[portid] = port
            port.referrals = dict(self._referrals)
            for nqn in port.subsystems:
                for namespace in subsystems[nqn].namespaces.values():
                    port.ana_groups[namespace.ana_group] = AnaGroup("optimized")
        for subsystem in subsystems.values():
            subsystem.qid_max = max(self._queues, default=subsystem.qid_max)
            if subsystem.allow_any_host:  # in SPDK, that overrides the list
                subsystem.allowed_hosts.clear()
        self.result.ignored = list(self._ignored)
        return self.result


_METHODS: dict[str, Callable[[_Converter, Node], None]] = {
    "bdev_aio_create": _Converter.file_bdev,
    "bdev_uring_create": _Converter.file_bdev,
    "bdev_xnvme_create": _Converter.file_bdev,
    "bdev_null_create": _Converter.null_bdev,
    "bdev_malloc_create": _Converter.malloc_bdev,
    "nvmf_create_transport": _Converter.transport,
    "nvmf_create_subsystem": _Converter.subsystem,
    "nvmf_subsystem_allow_any_host": _Converter.allow_any_host,
    "nvmf_subsystem_add_host": _Converter.host,
    "nvmf_subsystem_add_ns": _Converter.namespace,
    "nvmf_subsystem_add_listener": _Converter.listener,
    "nvmf_discovery_add_referral": _Converter.referral,
}


def _calls(document: object, problems: list[str]) -> list[Node]:
    """Block devices first, since namespaces refer to them."""
    if isinstance(document, dict) and isinstance(parts := document.get("subsystems"), list):
        # SPDK writes null for a part with nothing to save.
        parts = [p | {"config": p.get("config") or []} if isinstance(p, dict) else p for p in parts]
        document = {"subsystems": parts}
    named = [
        (part.require("subsystem", str), list(part.children("config")))
        for part in Node(document, "", problems).children("subsystems")
    ]
    return [call for name, calls in sorted(named, key=lambda p: p[0] != "bdev") for call in calls]


def convert(content: bytes, source: str, paths: Mapping[str, str]) -> Result:
    """`paths` gives the kernel's name for SPDK block devices."""
    converter = _Converter(paths)
    problems: list[str] = []
    with contextlib.suppress(jsonfile.TooManyProblems):
        for call in _calls(jsonfile.decode(content, source), problems):
            converter.call(call)
    result = converter.finish()
    if not problems and not result.config.subsystems:
        problems.append("it has no nvmf_create_subsystem call; use the output of save_config")
    if problems := problems or validate.problems(result.config):
        raise Invalid(itemize(f"{source} cannot be converted:", problems))
    return result
