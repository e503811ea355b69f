# SPDX-License-Identifier: GPL-2.0
"""Which configfs file holds each field of the model, and what it may hold.

These tables drive reading the kernel, planning, the file format and command options.
Each lists its attributes in an order in which a new object accepts them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from . import model, values


def _plain(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


class Attribute(NamedTuple):
    field: str
    file: str
    parse: Callable[[str], Any]
    format: Callable[[Any], str] = _plain
    secret: bool = False
    parts: tuple[str, ...] = ()  # the fields behind it, if `field` is a property

    def text(self, owner: object) -> str:
        return self.format(getattr(owner, self.field))


_U16 = values.number(0, 0xFFFF)
_INT = values.number(-(1 << 31), (1 << 31) - 1)
ANA_STATES = ("optimized", "non-optimized", "inaccessible", "persistent-loss", "change")
HASHES = ("hmac(sha256)", "hmac(sha384)", "hmac(sha512)")
DH_GROUPS = ("null", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192")

_TRTYPE = Attribute("trtype", "addr_trtype", values.choice("", "tcp", "rdma", "fc", "loop", "pci"))
_ADDRESS = (
    Attribute("treq", "addr_treq", values.choice("not specified", "required", "not required")),
    Attribute(
        "adrfam", "addr_adrfam", values.choice("", "ipv4", "ipv6", "ib", "fc", "loop", "pci")
    ),
    Attribute("traddr", "addr_traddr", values.word(255)),
    Attribute("trsvcid", "addr_trsvcid", values.word(32)),
)
_ENABLE = Attribute("enable", "enable", values.boolean)
_VOLUME = (
    Attribute("block_size", "device_block_size", values.block_size),
    Attribute("qos", "device_qos", values.word(255)),
    Attribute("buffered_io", "buffered_io", values.boolean),
    Attribute("shared", "device_shared", values.boolean),
    Attribute("resv_dir", "resv_dir", values.directory),
    Attribute("resv_id", "resv_id", values.reservations_id),
    Attribute("reservations", "resv_enable", values.boolean),
)
_COUNT = values.number(1, 1 << 24)


def _limit(directory: str, field: str, parse: Callable[[str], int]) -> Attribute:
    return Attribute(field, f"{directory}/{field}", parse)


TABLES: dict[type, tuple[Attribute, ...]] = {
    model.Config: (Attribute("discovery_nqn", "discovery_nqn", values.name),),
    model.Pollers: (
        Attribute("cpus", "cpus", values.cpu_list),
        Attribute("spin_us", "spin_us", values.spin_time),
        Attribute("latency_histograms", "latency_histograms", values.boolean),
        Attribute("nic_polling", "nic_polling", values.boolean),
        Attribute("balance", "balance", values.boolean),
    ),
    model.Limits: (
        _limit("limits", "unadmitted_connections", _COUNT),
        _limit("limits", "unadmitted_per_address", _COUNT),
        _limit("limits", "host_controllers", _COUNT),
        _limit("limits", "host_queues", _COUNT),
        _limit("limits", "host_queue_bytes", values.size_up_to(1 << 50)),
        _limit("limits", "host_buffer_bytes", values.size_up_to(1 << 50)),
        _limit("vhost/limits", "vm_buffer_bytes", values.size_up_to((1 << 63) - 1)),
    ),
    model.Host: (
        Attribute("key", "dhchap_key", values.dhchap_key, secret=True),
        Attribute("ctrl_key", "dhchap_ctrl_key", values.dhchap_key, secret=True),
        Attribute("hash", "dhchap_hash", values.choice(*HASHES)),
        Attribute("dhgroup", "dhchap_dhgroup", values.choice(*DH_GROUPS)),
    ),
    model.Subsystem: (
        Attribute("serial", "attr_serial", values.ascii_text(20)),
        Attribute("model", "attr_model", values.ascii_text(40)),
        Attribute("firmware", "attr_firmware", values.ascii_text(8)),
        Attribute("version", "attr_version", values.version),
        Attribute("ieee_oui", "attr_ieee_oui", values.number(0, 0xFFFFFF), "0x{:06x}".format),
        Attribute("vendor_id", "attr_vendor_id", _U16, hex),
        Attribute("subsys_vendor_id", "attr_subsys_vendor_id", _U16, hex),
        Attribute("cntlid_max", "attr_cntlid_max", values.number(1, 0xFFFF)),
        Attribute("cntlid_min", "attr_cntlid_min", values.number(1, 0xFFEF)),
        Attribute("qid_max", "attr_qid_max", values.number(1, 128)),
        Attribute("allow_any_host", "attr_allow_any_host", values.boolean),
    ),
    model.Namespace: (
        Attribute("masked_path", "device_path", values.masked_path, parts=("path", "masked")),
        Attribute("hosts", "device_hosts", values.host_list, "\n".join),
        Attribute("uuid", "device_uuid", values.identifier),
        Attribute("nguid", "device_nguid", values.identifier),
        *_VOLUME,
        Attribute("read_only", "device_read_only", values.boolean),
        Attribute("ana_group", "ana_grpid", values.number(1, model.MAX_ANA_GROUP)),
        _ENABLE,
    ),
    model.Disk: (
        Attribute("path", "device_path", values.device_path),
        *_VOLUME,
        Attribute("serial", "serial", values.word(36)),
        Attribute("lio_model", "lio_model", values.ascii_text(16)),
        Attribute("read_only", "read_only", values.boolean),
        Attribute("charge_cgroup", "charge_cgroup", values.boolean),
        _ENABLE,
    ),
    model.ScsiTarget: (),
    model.QosGroup: (
        Attribute("iops", "iops", values.number(0, (1 << 63) - 1)),
        Attribute("read_bps", "read_bps", values.size),
        Attribute("write_bps", "write_bps", values.size),
    ),
    model.Psk: (Attribute("key", "key", values.tls_key, secret=True),),
    # On stock nvmet writing trtype resets tsas; here too, writing tsas rewrites treq.
    model.Port: (
        _TRTYPE,
        Attribute("tls", "addr_tsas", values.tls, lambda tls: "tls1.3" if tls else "none"),
        *_ADDRESS,
        Attribute("inline_data_size", "param_inline_data_size", _INT),
        Attribute("max_queue_size", "param_max_queue_size", _INT),
        Attribute("mdts", "param_mdts", values.number(-1, 255)),
        Attribute("serve_discovery", "param_serve_discovery", values.boolean),
    ),
    model.AnaGroup: (Attribute("state", "ana_state", values.choice(*ANA_STATES)),),
    model.Referral: (_TRTYPE, *_ADDRESS, Attribute("portid", "addr_portid", _U16), _ENABLE),
}


def of(owner: object) -> tuple[Attribute, ...]:
    return TABLES[type(owner)]


def find(kind: type, field: str) -> Attribute:
    return next(attribute for attribute in TABLES[kind] if attribute.field == field)


def differing(old: object, new: object) -> list[Attribute]:
    return [a for a in of(new) if getattr(old, a.field) != getattr(new, a.field)]
