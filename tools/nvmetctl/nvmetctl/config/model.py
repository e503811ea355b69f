# SPDX-License-Identifier: GPL-2.0
"""A target's configuration. Defaults are those of a new object in the kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
ZERO_ID = "00000000-0000-0000-0000-000000000000"
MAX_NSID = 0xFFFFFFFE
MAX_NAMESPACES = 4096  # in one subsystem
MAX_PORT_ID = 65535
MAX_ANA_GROUP = 128
MAX_LUN = 255
MAX_BLK_SERIAL = 20
SECTOR = 512  # the block size that firmware and boot images expect
MASK = "masked:"
RESERVATIONS_DIRECTORY = "/var/lib/nvmet-fast/reservations"


@dataclass
class Host:
    key: str = field(default="", repr=False)
    ctrl_key: str = field(default="", repr=False)
    hash: str = "hmac(sha256)"
    dhgroup: str = "null"


@dataclass
class Psk:
    key: str = field(default="", repr=False)
    # Whether its host may connect without it. The kernel knows only a subsystem's tls_hosts.
    allow_plain_text: bool = field(default=False, compare=False)


@dataclass
class QosGroup:
    iops: int = 0  # each 0: no limit
    read_bps: int = 0
    write_bps: int = 0


class Record(NamedTuple):
    """Which disk a volume is, and how hosts know it. What is not known is empty or 0."""

    id: str = ""  # see diskid.py
    size: int = 0
    block_size: int = 0


@dataclass(kw_only=True)
class _Export:
    """What namespaces and VM disks have in common beyond their settings."""

    enable: bool = False
    shared: bool = False  # the device is not claimed
    offline: bool = False  # hosts know it, but no disk is open
    resv_dir: str = ""  # where the disk's reservations are stored; empty: the kernel's default
    resv_id: str = field(default="", compare=False)  # their name; see reservation_ids.py
    record: Record | None = field(default=None, compare=False)
    # As the kernel has them or, in a plan's goal, as it is to have them.
    backend: str = field(default="", compare=False)
    geometry: tuple[int, int] | None = field(default=None, compare=False)

    @property
    def is_shown(self) -> bool:
        return self.enable or self.offline

    @property
    def reservations_file(self) -> str:
        directory = (self.resv_dir or RESERVATIONS_DIRECTORY).rstrip("/")
        return f"{directory}/{self.resv_id}" if self.resv_id else ""


@dataclass
class Namespace(_Export):
    path: str = ""
    uuid: str = ""  # empty until identity.py chooses one
    nguid: str = ZERO_ID
    block_size: int = 0
    qos: str = ""
    buffered_io: bool = False
    read_only: bool = False
    reservations: bool = False
    ana_group: int = 1
    masked: bool = False  # only `hosts` see it
    hosts: tuple[str, ...] = ()  # sorted

    @property
    def identifier(self) -> str:
        return self.uuid

    @identifier.setter
    def identifier(self, text: str) -> None:
        self.uuid = text

    @property
    def masked_path(self) -> str:
        """The mask is stored in the path, so that a target that lacks masks serves nobody."""
        return MASK * self.masked + self.path

    @masked_path.setter
    def masked_path(self, text: str) -> None:
        self.masked, self.path = text.startswith(MASK), text.removeprefix(MASK)


@dataclass
class Disk(_Export):
    """A virtual machine's disk: a LUN, or a virtio-blk device."""

    path: str = ""
    serial: str = ""  # empty until identity.py chooses one
    block_size: int = 0
    qos: str = ""
    buffered_io: bool = False
    read_only: bool = False
    reservations: bool = True  # only a LUN has the setting
    charge_cgroup: bool = False
    lio_model: str = ""  # if it is set, a LUN identifies itself as LIO would

    @property
    def identifier(self) -> str:
        return self.serial

    @identifier.setter
    def identifier(self, text: str) -> None:
        self.serial = text


Volume = Namespace | Disk


@dataclass
class ScsiTarget:
    luns: dict[int, Disk] = field(default_factory=dict)


@dataclass
class Subsystem:
    allow_any_host: bool = False
    serial: str = ""  # empty until identity.py chooses one
    model: str = "Linux"
    firmware: str = ""  # empty: whatever the kernel has
    version: str = "2.1"
    ieee_oui: int = 0
    vendor_id: int = 0
    subsys_vendor_id: int = 0
    cntlid_min: int = 1
    cntlid_max: int = 65519
    qid_max: int = 128
    allowed_hosts: set[str] = field(default_factory=set)
    namespaces: dict[int, Namespace] = field(default_factory=dict)
    tls_hosts: set[str] = field(default_factory=set)  # refused in plain text
    # The other head's controller ids, or 0 if there is no other head. The kernel has neither.
    peer_cntlid_min: int = 0
    peer_cntlid_max: int = 0

    @property
    def is_paired(self) -> bool:
        return bool(self.peer_cntlid_min)

    @property
    def peer_cntlids(self) -> str:
        return f"{self.peer_cntlid_min}-{self.peer_cntlid_max}" if self.is_paired else ""


@dataclass
class Address:
    trtype: str = ""
    adrfam: str = ""
    traddr: str = ""
    trsvcid: str = ""
    treq: str = "not specified"

    @property
    def endpoint(self) -> str:
        """Transport, address and service, such as "tcp [::1]:4420"."""
        address = f"[{self.traddr}]" if self.adrfam == "ipv6" else self.traddr
        service = f":{self.trsvcid}" if self.trsvcid else ""
        return f"{self.trtype} {address}{service}".strip() or "no address"


@dataclass
class Referral(Address):
    portid: int = 0
    enable: bool = False


@dataclass
class AnaGroup:
    state: str = "inaccessible"


@dataclass
class Port(Address):
    tls: bool = False
    inline_data_size: int = -1
    max_queue_size: int = -1
    mdts: int = -1
    serve_discovery: bool = False
    subsystems: set[str] = field(default_factory=set)
    ana_groups: dict[int, AnaGroup] = field(default_factory=lambda: {1: AnaGroup("optimized")})
    referrals: dict[str, Referral] = field(default_factory=dict)

    @property
    def listens(self) -> bool:
        return bool(self.subsystems) or self.serve_discovery

    @property
    def requires_tls(self) -> bool:
        return self.tls and self.treq == "required"


@dataclass
class Pollers:
    cpus: str = ""  # empty: all that are not isolated
    spin_us: str = "50"  # or "max"
    latency_histograms: bool = False
    nic_polling: bool = True
    balance: bool = True


@dataclass
class Limits:
    """None is the kernel's default, which follows the machine's memory."""

    unadmitted_connections: int | None = None
    unadmitted_per_address: int | None = None
    host_controllers: int | None = None
    host_queues: int | None = None
    host_buffer_bytes: int | None = None
    vm_buffer_bytes: int | None = None
    host_queue_bytes: int | None = None


@dataclass
class Config:
    discovery_nqn: str = DISCOVERY_NQN
    hosts: dict[str, Host] = field(default_factory=dict)
    subsystems: dict[str, Subsystem] = field(default_factory=dict)
    ports: dict[int, Port] = field(default_factory=dict)
    pollers: Pollers | None = None  # None: leave them as they are
    psks: dict[tuple[str, str], Psk] = field(default_factory=dict)  # by host and subsystem
    qos: dict[str, QosGroup] = field(default_factory=dict)
    scsi: dict[str, ScsiTarget] = field(default_factory=dict)  # by WWPN
    blk: dict[str, Disk] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    default_limits: Limits = field(default_factory=Limits, compare=False)  # only the kernel's has

    def namespaces(self) -> Iterator[tuple[str, int, Namespace]]:
        for nqn, subsystem in self.subsystems.items():
            for nsid, namespace in subsystem.namespaces.items():
                yield nqn, nsid, namespace

    def disks(self) -> Iterator[tuple[str, Disk]]:
        for wwpn, target in self.scsi.items():
            for lun, disk in target.luns.items():
                yield lun_name(wwpn, lun), disk
        for name, disk in self.blk.items():
            yield blk_name(name), disk

    def volumes(self) -> Iterator[tuple[str, Volume]]:
        for nqn, nsid, namespace in self.namespaces():
            yield namespace_name(nqn, nsid), namespace
        yield from self.disks()

    def served(self) -> dict[str, Volume]:
        return {name: volume for name, volume in self.volumes() if volume.enable}

    def require_tls_of_key_holders(self) -> None:
        for (host, nqn), psk in self.psks.items():
            if nqn in self.subsystems and not psk.allow_plain_text:
                self.subsystems[nqn].tls_hosts.add(host)


def offers_reservations(name: str, volume: Volume) -> bool:
    """Whether its users get the reservation commands. Every volume obeys a reservation."""
    return volume.reservations and not volume.read_only and not name.startswith("vhost/blk/")


def namespace_name(nqn: str, nsid: int) -> str:
    """Objects are named, here and by the kernel, by their directory in configfs."""
    return f"subsystems/{nqn}/namespaces/{nsid}"


def link_name(portid: int, nqn: str) -> str:
    return f"ports/{portid}/subsystems/{nqn}"


def discovery_name(portid: int) -> str:
    return f"ports/{portid}/param_serve_discovery"


def scsi_name(wwpn: str) -> str:
    return f"vhost/scsi/{wwpn}"


def lun_name(wwpn: str, lun: int) -> str:
    return f"vhost/scsi/{wwpn}/luns/{lun}"


def blk_name(name: str) -> str:
    return f"vhost/blk/{name}"


def qos_name(name: str) -> str:
    return f"qos/{name}"


def psk_name(host: str, nqn: str) -> str:
    return f"psks/{host}/{nqn}"
