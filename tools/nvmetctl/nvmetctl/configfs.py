# SPDX-License-Identifier: GPL-2.0
"""The kernel's configfs tree: find it, change it, and read it into the model."""

import contextlib
import errno
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from . import attributes, keyring, system
from .errors import Unavailable
from .model import (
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
)

TOP = "/sys/kernel/config"
STOCK_TREE = f"{TOP}/nvmet"  # ours under takeover
NAMESPACES = "subsystems/*/namespaces/*"  # in an NVMe tree
VM_DISKS = ("vhost-fast/scsi/*/luns/*", "vhost-fast/blk/*")  # in TOP
# Our names for folders that lie beside the NVMe target's.
BESIDE = {"pollers": "blkfast", "qos": "blkfast/qos", "vhost": "vhost-fast"}
PSKS = "psks/"  # these are in a keyring
TOO_OLD = "the loaded module is older than nvmetctl; reload the modules, or reboot"

T = TypeVar("T")


class Tree:
    """File operations on names relative to the target's folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def _path(self, name: str) -> str:
        first, _, rest = name.partition("/")
        if first in BESIDE:
            return f"{self.root.parent}/{BESIDE[first]}/{rest}"
        return f"{self.root}/{name}"

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def _load_for(self, name: str) -> None:
        if name.startswith("vhost/") and not self.has("vhost"):
            system.load_module("vhost-fast")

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
        """The links in a folder, by their target's name: a link may be called anything."""
        found = {}
        for link in self.children(name):
            with contextlib.suppress(FileNotFoundError):
                found[os.path.basename(os.readlink(self._path(f"{name}/{link}")))] = link
        return found

    def read(self, name: str) -> str:
        descriptor = os.open(self._path(name), os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, 4096)).removesuffix("\n")
        finally:
            os.close(descriptor)

    def write(self, name: str, text: str) -> None:
        if name.startswith(PSKS):
            self._keyring.write(name.removeprefix(PSKS), text)
            return
        self._load_for(name)
        descriptor = os.open(self._path(name), os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, os.fsencode(text + "\n"))
        finally:
            os.close(descriptor)

    def create(self, name: str) -> None:
        self._load_for(name)
        os.mkdir(self._path(name))

    def remove(self, name: str) -> None:
        if name.startswith(PSKS):
            self._keyring.remove(name.removeprefix(PSKS))
        else:
            os.rmdir(self._path(name))

    def link(self, name: str, target: str) -> None:
        os.symlink(self._path(target), self._path(name))

    def unlink(self, name: str) -> None:
        folder, _, target = name.rpartition("/")
        try:
            named_alike = os.path.basename(os.readlink(self._path(name))) == target
        except FileNotFoundError:
            named_alike = False
        link = target if named_alike else self.links(folder).get(target, target)
        os.unlink(self._path(f"{folder}/{link}"))


def find_root() -> Path | None:
    """Our NVMe tree, if the module is loaded. `nvmet` is ours only when the module says so."""
    root = system.path(f"{TOP}/{'nvmet' if system.has_takeover('nvmet-fast') else 'nvmet-fast'}")
    return root if root.is_dir() else None


def is_loaded() -> bool:
    """Whether there is a tree to read: nvmet-fast's or vhost-fast's."""
    return bool(find_root()) or system.path(f"{TOP}/vhost-fast").is_dir()


def _load_module() -> None:
    if os.geteuid():
        raise Unavailable("the nvmet-fast module is not loaded; run this as root to load it")
    try:
        system.load_module("nvmet-fast")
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
    """Whether the module that should have this file is loaded, and does not have it."""
    return tree.has("vhost" if name.startswith("vhost/") else "subsystems") and not tree.has(name)


def _fill(tree: Tree, prefix: str, owner: T) -> T:
    for attribute in attributes.of(owner):
        try:
            text = tree.read(prefix + attribute.file)
        except FileNotFoundError:
            if attribute.optional:
                continue
            raise
        try:
            value = attribute.parse(text)
        except ValueError:
            value = text  # another tool wrote what we would not, such as a relative path
        setattr(owner, attribute.field, value)
    return owner


def _each(tree: Tree, folder: str, read_one: Callable[[Tree, str], T]) -> dict[str, T]:
    found = {}
    for name in tree.children(folder):
        try:
            found[name] = read_one(tree, f"{folder}/{name}/")
        except OSError as error:
            # Readers take no lock, so an object may go while it is being read.
            if error.errno not in (errno.ENOENT, errno.ENODEV) or name in tree.children(folder):
                raise
    return found


def _leaves(tree: Tree, folder: str, kind: Callable[[], T]) -> dict[str, T]:
    return _each(tree, folder, lambda tree, prefix: _fill(tree, prefix, kind()))


def _numbered(objects: dict[str, T]) -> dict[int, T]:
    return {int(name): objects[name] for name in sorted(objects, key=int)}


def _subsystem(tree: Tree, prefix: str) -> Subsystem:
    subsystem = _fill(tree, prefix, Subsystem())
    subsystem.allowed_hosts = set(tree.links(prefix + "allowed_hosts"))
    subsystem.namespaces = _numbered(_leaves(tree, prefix + "namespaces", Namespace))
    return subsystem


def _port(tree: Tree, prefix: str) -> Port:
    port = _fill(tree, prefix, Port())
    port.subsystems = set(tree.links(prefix + "subsystems"))
    port.ana_groups = _numbered(_leaves(tree, prefix + "ana_groups", AnaGroup))
    port.referrals = _leaves(tree, prefix + "referrals", Referral)
    return port


def _scsi_target(tree: Tree, prefix: str) -> ScsiTarget:
    return ScsiTarget(_numbered(_leaves(tree, prefix + "luns", Disk)))


def read(tree: Tree) -> Config:
    """The configuration that is in effect. A module that is not loaded has none."""
    try:
        config = Config(
            pollers=_fill(tree, "pollers/", Pollers()), limits=_fill(tree, "", Limits())
        )
        if tree.has("subsystems"):
            _fill(tree, "", config)
            config.hosts = _leaves(tree, "hosts", Host)
            config.subsystems = _each(tree, "subsystems", _subsystem)
            config.ports = _numbered(_each(tree, "ports", _port))
        if tree.has("qos"):
            config.qos = _leaves(tree, "qos", QosGroup)
        if tree.has("vhost"):
            config.scsi = _each(tree, "vhost/scsi", _scsi_target)
            config.blk = _leaves(tree, "vhost/blk", Disk)
        for name, key in sorted(tree.psks().items()):
            host, _, nqn = name.partition("/")
            config.psks[host, nqn] = Psk(key)
    except PermissionError as error:
        raise Unavailable(f"{error.filename}: permission denied; run this as root") from None
    return config
