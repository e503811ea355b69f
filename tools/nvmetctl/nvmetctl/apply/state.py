# SPDX-License-Identifier: GPL-2.0
"""What configfs cannot hold: the lock, which disk each volume is, and what is not in effect.

It lives in /run and belongs to one loading of the module.
"""

import contextlib
import copy
import errno
import fcntl
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from ..config.model import Config, Record, Volume, discovery_name, psk_name
from ..kernel.configfs import Tree
from ..lib import output, system
from ..lib.errors import Error
from . import reservation_ids

ACTIVE, STANDBY = "active", "standby"


def file(name: str) -> Path:
    return system.path(f"{system.RUN_DIRECTORY}/{name}")


@dataclass
class Pending:
    """A volume that could not be enabled, or a link that could not be made."""

    reason: str
    subject: str  # the device or the endpoint; if another tool changes it, no retry is made
    choose_uuid: bool = False  # the UUID or serial depends on a disk that has not been seen yet
    seen: str = ""  # the disk's signature at the last attempt
    blocker: str = ""  # the object whose change may let it through
    polled: bool = False  # no udev event will come when it can be served
    transient: bool = False  # it may succeed though nothing about the disk has changed


@dataclass
class State:
    instance: int
    pending: dict[str, Pending] = field(default_factory=dict)  # by a volume's or link's name
    loaded: dict[str, str] = field(default_factory=dict)  # digests of files applied or saved
    # By volume: its path, identifier and backend, and then the fields of its Record.
    disks: dict[str, list[Any]] = field(default_factory=dict)
    plain_keys: list[str] = field(default_factory=list)  # TLS keys whose hosts need not use them
    # When a removal was left with requests in flight, by subsystem, host or volume. Monotonic.
    revoked: dict[str, float] = field(default_factory=dict)
    pairs: dict[str, list[int]] = field(default_factory=dict)  # the other head's controller ids
    roles: dict[str, str] = field(default_factory=dict)  # by NQN, as pairs is
    on_standby: set[str] = field(default_factory=set)  # namespaces that activation will enable

    def is_standby(self, name: str) -> bool:
        """Whether this object belongs to a subsystem that is standby."""
        kind, nqn, *_ = name.split("/")
        return kind == "subsystems" and self.roles.get(nqn) == STANDBY

    @property
    def waiting_volumes(self) -> dict[str, Pending]:
        return {name: each for name, each in self.pending.items() if not name.startswith("ports/")}

    @property
    def waits_for_disks(self) -> bool:
        return bool(self.waiting_volumes)

    def remember(self, config: Config, volumes: Mapping[str, Volume]) -> None:
        self.plain_keys = [psk_name(*k) for k, psk in config.psks.items() if psk.allow_plain_text]
        self.pairs = {
            nqn: [each.peer_cntlid_min, each.peer_cntlid_max]
            for nqn, each in config.subsystems.items()
            if each.is_paired
        }
        self.disks = {
            name: [volume.path, volume.identifier, volume.backend, *volume.record]
            for name, volume in volumes.items()
            if volume.record
        }

    def keep_others(self, earlier: "State", nqn: str) -> None:
        """Take over what was known of all subsystems but this one, as they have not been read."""

        def is_other(name: str) -> bool:
            return name.startswith("subsystems/") and name.split("/")[1] != nqn

        self.pending |= {name: each for name, each in earlier.pending.items() if is_other(name)}
        self.disks |= {name: each for name, each in earlier.disks.items() if is_other(name)}
        self.on_standby.update(filter(is_other, earlier.on_standby))
        self.pairs |= {other: each for other, each in earlier.pairs.items() if other != nqn}
        self.roles |= {other: each for other, each in earlier.roles.items() if other != nqn}

    def last_record(self, name: str) -> Record | None:
        """Unlike `annotated`, this does not ask whether the volume still has that disk."""
        return Record(*self.disks[name][3:]) if name in self.disks else None

    def annotated(self, live: Config) -> Config:
        """Add to what the kernel has. What another tool has changed since has no record."""
        for name, volume in live.volumes():
            path, identifier, backend, *record = self.disks.get(name) or (None, None, None)
            reopened = volume.enable and backend != volume.backend
            if (path, identifier) == (volume.path, volume.identifier) and not reopened:
                volume.record = Record(*record)
            if volume.geometry:
                volume.record = Record((volume.record or Record()).id, *volume.geometry)
        for nqn in self.pairs.keys() & live.subsystems.keys():
            subsystem = live.subsystems[nqn]
            subsystem.peer_cntlid_min, subsystem.peer_cntlid_max = self.pairs[nqn]
        plain_keys = set(self.plain_keys)
        for (host, nqn), psk in live.psks.items():
            psk.allow_plain_text = psk_name(host, nqn) in plain_keys
        return live

    def reason(self, name: str) -> str:
        return self.pending[name].reason if name in self.pending else ""

    def intended(self, live: Config) -> Config:
        """The live configuration as it would be had everything pending succeeded."""
        config = copy.deepcopy(live)
        for name, volume in config.volumes():
            volume.resv_id = reservation_ids.abbreviated(name, volume)
            if name in self.on_standby:
                volume.enable, volume.offline = True, False
            pending = self.pending.get(name)
            if pending and pending.subject == volume.path and not volume.enable:
                volume.enable, volume.offline = True, False
                if pending.choose_uuid:
                    volume.identifier = ""
        for name, pending in self.pending.items():
            kind, portid, *_, nqn = name.split("/")
            port = config.ports.get(int(portid)) if kind == "ports" else None
            if port and port.endpoint == pending.subject:
                if name == discovery_name(int(portid)):
                    port.serve_discovery = True
                elif nqn in config.subsystems:
                    port.subsystems.add(nqn)
        return config

    def waiting_links(self, live: Config) -> Iterator[tuple[int, str, str]]:
        """The port, the subsystem and the reason of each link that waits while both exist."""
        for name, pending in self.pending.items():
            match name.split("/"):
                case ["ports", portid, "subsystems", nqn]:
                    if int(portid) in live.ports and nqn in live.subsystems:
                        yield int(portid), nqn, pending.reason

    def store(self) -> None:
        pending = {name: vars(each) for name, each in self.pending.items()}
        stored = vars(self) | {"pending": pending, "on_standby": sorted(self.on_standby)}
        system.replace_file(file("state.json"), json.dumps(stored).encode())
        watch_disks(self.waits_for_disks)


def load(tree: Tree) -> State:
    path, fresh = file("state.json"), State(tree.instance())
    try:
        stored = json.loads(path.read_bytes())
        if stored["instance"] != fresh.instance:
            return fresh
        pending = {name: Pending(**entry) for name, entry in stored["pending"].items()}
        on_standby = set(stored.get("on_standby", ()))
        return State(**stored | {"pending": pending, "on_standby": on_standby})
    except FileNotFoundError:
        return fresh
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is damaged; remove it and run `nvmetctl apply`") from None


def forget() -> None:
    """Delete the state, which works on a full file system too."""
    for name in ("state.json", "waiting"):
        with contextlib.suppress(OSError):
            file(name).unlink()


def watch_disks(watch: bool) -> None:
    """While this file exists, the udev rule runs `nvmetctl retry` for each new disk."""
    if watch:
        file("waiting").touch()
    else:
        file("waiting").unlink(missing_ok=True)


def _open_lock() -> TextIO:
    system.path(system.RUN_DIRECTORY).mkdir(mode=0o700, parents=True, exist_ok=True)
    return file("lock").open("w")


def _try(stream: TextIO) -> bool:
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def lock(needs_space: bool = True) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        try:
            stream = cleanup.enter_context(_open_lock())
        except OSError as error:
            # If there is no room for the lock, nobody else has it.
            if needs_space or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        else:
            if not _try(stream):
                output.note("waiting for another nvmetctl to finish")
                fcntl.flock(stream, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def lock_if_free() -> Iterator[bool]:
    with _open_lock() as stream:
        yield _try(stream)
