# SPDX-License-Identifier: GPL-2.0
"""The kernel's configfs tree: find it, change it, and read it into the model.

After an upgrade, modules that are older than nvmetctl stay loaded. One rule covers them: an
attribute that they lack reads as its default, and setting it fails with TOO_OLD.
"""

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..config import attributes
from ..config.model import (
    AnaGroup,
    Config,
    Disk,
    Host,
    Limits,
    Namespace,
    Pollers,
    Port,
    Psk,
    QosGroup,
    Referral,
    ScsiTarget,
    Subsystem,
    Volume,
)
from ..lib import system, worker
from ..lib.errors import Unavailable
from . import keyring, kmod, reservation_files

TOP = "/sys/kernel/config"
STOCK_TREE = f"{TOP}/nvmet"  # ours under takeover
NAMESPACES = "subsystems/*/namespaces/*"  # in an NVMe tree
VM_DISKS = ("vhost-fast/scsi/*/luns/*", "vhost-fast/blk/*")  # in TOP
# Our names for directories that lie beside the NVMe target's.
BESIDE = {"pollers": "blkfast", "qos": "blkfast/qos", "vhost": "vhost-fast"}
PSKS = "psks/"  # these are in a keyring
CHUNK_BYTES = 1 << 16
TOO_OLD = "the loaded module is older than nvmetctl; reload the modules, or reboot"

# The defaults of the attributes NAME_default. A limit that differs from its own is saved.
DEFAULT_LIMITS = Limits(16384, 8192, 16384, 262144, 4 << 30, 512 << 20)

T = TypeVar("T")
V = TypeVar("V", Namespace, Disk)
Call = tuple[Callable[..., None], tuple[str, ...]]


class Part(NamedTuple):
    """The target without its other subsystems and hosts. Ports keep their links to them."""

    nqn: str
    hosts: Collection[str]


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, os.fsencode(text + "\n"))
    finally:
        os.close(descriptor)


class Tree:
    """File operations on names relative to the target's directory."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.seconds: float | None = None  # how long a change may take, within `bounded`
        self._worker: worker.Worker[Call, None] | None = None

    @contextlib.contextmanager
    def bounded(self, seconds: float) -> Iterator[None]:
        """Changes that take longer raise worker.GaveUp."""
        self.seconds = seconds
        try:
            yield
        finally:
            self.seconds = None
            self._stop_worker()

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _change(self, function: Callable[..., None], *arguments: str) -> None:
        if self.seconds is None:
            return function(*arguments)
        self._worker = self._worker or worker.Worker(lambda call: call[0](*call[1]))
        try:
            return self._worker.call((function, arguments), self.seconds)
        finally:
            if self._worker.busy_since is not None:
                self._stop_worker()

    def _path(self, name: str) -> str:
        first, _, rest = name.partition("/")
        if first in BESIDE:
            return f"{self.root.parent}/{BESIDE[first]}/{rest}"
        return f"{self.root}/{name}"

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def _load_for(self, name: str) -> None:
        if name.startswith("vhost/") and not self.has("vhost"):
            kmod.load_module("vhost-fast")

    def instance(self) -> int:
        """A number that changes when the module is loaded again."""
        return os.stat(self._path("" if self.has("") else "vhost")).st_ino

    @functools.cached_property
    def _keyring(self) -> keyring.Keyring:
        return keyring.load()

    def psks(self) -> dict[str, str]:
        return keyring.read()

    def children(self, name: str) -> list[str]:
        return sorted(os.listdir(self._path(name)))

    def links(self, name: str) -> dict[str, str]:
        """The links in a directory, by their target's name: a link may be called anything."""
        found = {}
        for link in self.children(name):
            with contextlib.suppress(FileNotFoundError):
                found[os.path.basename(os.readlink(self._path(f"{name}/{link}")))] = link
        return found

    def read(self, name: str) -> str:
        while True:
            descriptor = os.open(self._path(name), os.O_RDONLY)
            try:
                chunks = [os.read(descriptor, CHUNK_BYTES)]
                while len(chunks[-1]) == CHUNK_BYTES:
                    chunks.append(os.read(descriptor, CHUNK_BYTES))
                return os.fsdecode(b"".join(chunks)).removesuffix("\n")
            except BlockingIOError:
                continue  # a list grew while the kernel was printing it
            finally:
                os.close(descriptor)

    def write(self, name: str, text: str) -> None:
        if name.startswith(PSKS):
            self._keyring.write(name.removeprefix(PSKS), text)
            return
        self._load_for(name)
        self._change(_write, self._path(name), text)

    def create(self, name: str) -> None:
        self._load_for(name)
        os.mkdir(self._path(name))

    def remove(self, name: str) -> None:
        if name.startswith(PSKS):
            self._keyring.remove(name.removeprefix(PSKS))
        else:
            self._change(os.rmdir, self._path(name))

    def copy(self, old: str, new: str) -> None:
        """Copy stored reservations, which lie outside the tree."""
        self._change(reservation_files.copy, old, new)

    def link(self, name: str, target: str) -> None:
        os.symlink(self._path(target), self._path(name))

    def unlink(self, name: str) -> None:
        directory, _, target = name.rpartition("/")
        try:
            named_alike = os.path.basename(os.readlink(self._path(name))) == target
        except FileNotFoundError:
            named_alike = False
        link = target if named_alike else self.links(directory).get(target, target)
        self._change(os.unlink, self._path(f"{directory}/{link}"))


def find_root() -> Path | None:
    """Our NVMe tree, if the module is loaded. `nvmet` is ours only when the module says so."""
    root = system.path(f"{TOP}/{'nvmet' if kmod.has_takeover('nvmet-fast') else 'nvmet-fast'}")
    return root if root.is_dir() else None


def has_nvme_module() -> bool:
    """It may be serving even while configfs is not mounted."""
    return bool(find_root()) or system.path("/sys/module/nvmet_fast").is_dir()


def is_loaded() -> bool:
    """Whether there is a tree to read: nvmet-fast's or vhost-fast's."""
    return bool(find_root()) or system.path(f"{TOP}/vhost-fast").is_dir()


def _load_module() -> None:
    if os.geteuid():
        raise Unavailable("the nvmet-fast module is not loaded; run this as root to load it")
    try:
        kmod.load_module("nvmet-fast")
    except OSError as error:
        raise Unavailable(error.strerror) from None


def open_tree(load: bool = False) -> Tree:
    module = system.path("/sys/module/nvmet_fast")
    if load and system.is_real() and not find_root():
        _load_module()
    if is_loaded():
        return Tree(find_root() or system.path(f"{TOP}/nvmet-fast"))
    if module.is_dir():
        raise Unavailable(
            "configfs is not mounted; run `mount -t configfs configfs /sys/kernel/config`"
        )
    raise Unavailable("the nvmet-fast module is not loaded; run `modprobe nvmet-fast`")


def lacks(tree: Tree, name: str) -> bool:
    """Whether an object exists, and the loaded module does not give it this attribute."""
    return tree.has(name.rpartition("/")[0]) and not tree.has(name)


def _read(tree: Tree, prefix: str, file: str) -> str | None:
    """An attribute of the object at `prefix`, or None if the loaded modules do not have it."""
    try:
        return tree.read(prefix + file)
    except FileNotFoundError:
        if prefix and not lacks(tree, prefix + file):
            raise  # the object has gone
        return None


def _fill(tree: Tree, prefix: str, owner: T) -> T:
    for attribute in attributes.of(owner):
        if (text := _read(tree, prefix, attribute.file)) is None:
            continue
        try:
            value = attribute.parse(text)
        except ValueError:
            value = text  # another tool wrote what we would not, such as a relative path
        setattr(owner, attribute.field, value)
    return owner


def _each(
    tree: Tree,
    directory: str,
    read_one: Callable[[Tree, str], T],
    only: Collection[str] | None = None,
) -> dict[str, T]:
    found = {}
    for name in tree.children(directory):
        if only is not None and name not in only:
            continue
        try:
            found[name] = read_one(tree, f"{directory}/{name}/")
        except OSError as error:
            # Readers take no lock, so an object may go while it is being read.
            if error.errno not in (errno.ENOENT, errno.ENODEV) or name in tree.children(directory):
                raise
    return found


def _leaves(
    tree: Tree, directory: str, kind: Callable[[], T], only: Collection[str] | None = None
) -> dict[str, T]:
    return _each(tree, directory, lambda tree, prefix: _fill(tree, prefix, kind()), only)


def _open_state(tree: Tree, prefix: str, volume: Volume) -> None:
    if geometry := _read(tree, prefix, "geometry"):
        size, block_size = map(int, geometry.split())
        volume.geometry, volume.offline = (size, block_size), not volume.enable
    if volume.enable:
        volume.backend = _read(tree, prefix, "backend") or ""
    # Where another tool has left the name to the kernel it counts as set, so that it is saved.
    file = _read(tree, prefix, "reservations_file") if volume.path and not volume.resv_id else None
    if file and (volume.enable or (not volume.resv_dir and reservation_files.exist(file))):
        volume.resv_id = os.path.basename(file)


def read_volume(tree: Tree, name: str) -> Volume:
    volume = Disk() if name.startswith("vhost/") else Namespace()
    _open_state(tree, f"{name}/", _fill(tree, f"{name}/", volume))
    return volume


def volume_names(tree: Tree) -> list[str]:
    directories = [f"subsystems/{nqn}/namespaces" for nqn in tree.children("subsystems")]
    if tree.has("vhost"):
        directories += (f"vhost/scsi/{wwpn}/luns" for wwpn in tree.children("vhost/scsi"))
        directories.append("vhost/blk")
    return [f"{each}/{name}" for each in directories for name in tree.children(each)]


def _volumes(tree: Tree, directory: str, kind: Callable[[], V]) -> dict[str, V]:
    def read_one(tree: Tree, prefix: str) -> V:
        volume = _fill(tree, prefix, kind())
        _open_state(tree, prefix, volume)
        return volume

    return _each(tree, directory, read_one)


def _limits(tree: Tree, config: Config) -> None:
    """A limit that is at its default counts as not set."""
    for attribute in attributes.of(_fill(tree, "", config.limits)):
        if (value := getattr(config.limits, attribute.field)) is not None:
            text = _read(tree, "", f"{attribute.file}_default")
            default = int(text) if text else getattr(DEFAULT_LIMITS, attribute.field)
            setattr(config.default_limits, attribute.field, default)
            setattr(config.limits, attribute.field, None if value == default else value)


def _numbered(objects: dict[str, T]) -> dict[int, T]:
    return {int(name): objects[name] for name in sorted(objects, key=int)}


def _subsystem(tree: Tree, prefix: str) -> Subsystem:
    subsystem = _fill(tree, prefix, Subsystem())
    subsystem.allowed_hosts = set(tree.links(prefix + "allowed_hosts"))
    subsystem.namespaces = _numbered(_volumes(tree, prefix + "namespaces", Namespace))
    subsystem.tls_hosts = set((_read(tree, prefix, "tls_hosts") or "").split("\n")) - {""}
    return subsystem


def _port(tree: Tree, prefix: str) -> Port:
    port = _fill(tree, prefix, Port())
    port.subsystems = set(tree.links(prefix + "subsystems"))
    port.ana_groups = _numbered(_leaves(tree, prefix + "ana_groups", AnaGroup))
    port.referrals = _leaves(tree, prefix + "referrals", Referral)
    return port


def _scsi_target(tree: Tree, prefix: str) -> ScsiTarget:
    return ScsiTarget(_numbered(_volumes(tree, prefix + "luns", Disk)))


def read(tree: Tree, part: Part | None = None) -> Config:
    """The configuration that is in effect. A module that is not loaded has none."""
    hosts, nqns = ({*part.hosts}, {part.nqn}) if part else (None, None)
    try:
        config = Config(pollers=_fill(tree, "pollers/", Pollers()))
        _limits(tree, config)
        if tree.has("subsystems"):
            _fill(tree, "", config)
            config.hosts = _leaves(tree, "hosts", Host, hosts)
            config.subsystems = _each(tree, "subsystems", _subsystem, nqns)
            config.ports = _numbered(_each(tree, "ports", _port))
        config.qos = _leaves(tree, "qos", QosGroup)
        if tree.has("vhost"):
            config.scsi = _each(tree, "vhost/scsi", _scsi_target)
            config.blk = _volumes(tree, "vhost/blk", Disk)
        for name, key in sorted(tree.psks().items()):
            host, _, nqn = name.partition("/")
            config.psks[host, nqn] = Psk(key)
    except PermissionError as error:
        raise Unavailable(f"{error.filename}: permission denied; run this as root") from None
    return config
