# SPDX-License-Identifier: GPL-2.0
"""What a reload would lose, found before anything changes."""

import contextlib
import os
from collections.abc import Collection, Iterator

from ..apply import draining
from ..apply.converge import Target
from ..config import slices
from ..config.model import Config
from ..kernel import builds, controllers, kmod
from ..kernel.records import Snapshot
from ..lib import system
from ..local import devices
from ..vhost_user import Endpoint, control, listener


def servers(live: Config) -> dict[int, Endpoint]:
    """The vhost-user servers that can pause, by their process."""
    endpoints = [*(Endpoint("scsi", n) for n in live.scsi), *(Endpoint("blk", n) for n in live.blk)]
    return {
        server.pid: each
        for each in endpoints
        if control.path(each).exists() and (server := listener.server_of(each.name, kind=each.kind))
    }


def _holders() -> Iterator[int]:
    """The processes that have a device of vhost-fast open."""
    nodes = ("/dev/vhost-fast", *["/dev/vhost-scsi"] * kmod.has_takeover("vhost-fast"))
    for process in system.path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(descriptor).startswith(nodes):
                        yield int(process.name)
                        break


def _direct_users(snapshot: Snapshot, pausable: Collection[int]) -> Iterator[str]:
    vmms = controllers.vmms(snapshot.connections)
    for pid in _holders() if kmod.directory("vhost-fast").is_dir() else ():
        if pid not in pausable:
            name = system.read(system.path(f"/proc/{pid}/comm"))
            disks = sorted({str(each.target) for each in vmms if each.address == f"pid {pid}"})
            yield (
                f"{name} (pid {pid}) holds {', '.join(disks) or 'a device of vhost-fast'} itself; "
                "stop or migrate its VM, or restart it if it is an older `vhost serve`"
            )


def late_users() -> list[str]:
    """Those that have a device of vhost-fast open although the servers have closed theirs."""
    names = {pid: system.read(system.path(f"/proc/{pid}/comm")) for pid in _holders()}
    found = [f"{name} (pid {pid})" for pid, name in names.items()] or ["a process"]
    return [f"{each} has opened a device of vhost-fast meanwhile" for each in found]


def busy_disks(snapshot: Snapshot) -> list[str]:
    """The volumes that have requests, or are being closed."""
    return draining.describe(snapshot, {each.target for each in snapshot.volumes}, [])


def _hung_disks(snapshot: Snapshot) -> list[str]:
    users = (*controllers.group(snapshot.connections), *controllers.vmms(snapshot.connections))
    targets = {str(each.target) for each in users if each.stuck}
    targets |= {each.target for each in snapshot.volumes if each.state == "draining"}
    return draining.describe(snapshot, targets, [])


def _lost_disks(target: Target) -> Iterator[str]:
    """The new modules open each disk again, by its path."""
    served = {name: each for name, each in target.live.served().items() if each.backend != "null"}
    target.survey.look_at(each.path for each in served.values())
    for name, volume in served.items():
        found, path = target.survey[volume.path], slices.base(volume.path)
        directory = devices.directory_of(found.backend)
        if found.problem:
            yield f"{name}: {found.problem}"
        elif volume.backend and found.backend != volume.backend:
            yield f"{name}: {path} no longer leads to the disk that is open"
        elif directory and system.read(directory / "dm/suspended") == "1":
            yield f"{name}: {path} is suspended"


def volatile_reservations(snapshot: Snapshot) -> list[str]:
    """SCSI's RESERVE ends with the VM's hold on the device, so it cannot be carried over."""
    return [
        f"{draining.name_of(each)}: a VM has reserved it with SCSI's RESERVE; wait for its RELEASE"
        for each in snapshot.volumes
        if each.resv_type == "volatile"
    ]


def _modules(force: bool) -> Iterator[str]:
    for module in builds.loaded():
        if not builds.installed_build(module):
            yield f"{module} is not installed for this kernel"
    if not builds.keep_copies() and not force:
        yield (
            "no copy of the loaded modules was kept, so they could not come back if the new ones "
            "failed; give --force to go on without that"
        )


def obstacles(
    target: Target, snapshot: Snapshot, pausable: Collection[int], force: bool
) -> list[str]:
    return [
        *_modules(force),
        *_direct_users(snapshot, pausable),
        *_hung_disks(snapshot),
        *_lost_disks(target),
        *volatile_reservations(snapshot),
    ]
