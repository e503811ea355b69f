# SPDX-License-Identifier: GPL-2.0
"""One reload: pause, save, change the modules, set the target up again, and resume."""

import contextlib
import errno
import os
import resource
import signal
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ..apply import rebuilding
from ..apply.converge import Target
from ..kernel import builds, controllers, handover, netlink
from ..kernel.controllers import Controller
from ..lib import detached, worker
from ..lib.errors import Error, Incomplete, itemize
from ..vhost_user import Endpoint, control
from ..vhost_user import device as vhost
from . import guards

REFUSED = "nothing was changed, because:"
# For the disks to finish what they have. A Linux host gives up on a request after 30 s.
DISK_SECONDS = 10.0
# For a host to send or take what a started command still needs.
HOST_SECONDS = 1.0
# Keep Alive is not answered from here on.
ADMIN_SECONDS = 0.5
NICE = -20

WHY_NOT_SAVED = {
    errno.EBUSY: "its commands did not finish in time",
    errno.EOPNOTSUPP: "only TCP connections can be kept",
}
WHY_NOT_RESTORED = {
    errno.EPROTO: "the new modules have another hand-over format",
    errno.ETIMEDOUT: "the pause, or its silence, was longer than its keep-alive timeout",
    errno.EACCES: "it is no longer admitted",
    errno.ENODEV: "its port does not listen",
}
NO_HANDOVER = "the modules cannot hand it over"


@dataclass
class Outcome:
    """Its fields are the keys of `reload --json`."""

    build: str = ""  # the one that is loaded now
    pause_seconds: float = 0.0  # for I/O
    keep_alive_pause_seconds: float = 0.0
    controllers: int = 0  # that have stayed connected
    vm_endpoints: int = 0
    reconnecting: list[str] = field(default_factory=list)
    not_applied: list[str] = field(default_factory=list)
    failure: str = ""  # why the previous modules are loaded again


def _name(controller: Controller) -> str:
    return f"{controller.host} from {controller.address}, on {controller.target}"


def _volumes_with(target: Target, attribute: str) -> list[str]:
    shown = (name for name, each in target.live.volumes() if each.is_shown)
    return [name for name in shown if target.tree.has(f"{name}/{attribute}")]


def _write_back(target: Target) -> None:
    """Closing a disk would write its cache out too, but while Keep Alive waits, and unheard."""
    buffered = {name for name, each in target.live.served().items() if each.buffered_io}
    buffered &= {*_volumes_with(target, "flush_error")}
    written = worker.each(
        lambda name: target.tree.write(f"{name}/flush_error", "check"), buffered, DISK_SECONDS
    )
    if slow := sorted(buffered - written.keys()):
        raise Error(itemize(REFUSED, [f"{name}: is still emptying its cache" for name in slow]))


def _unreported(target: Target) -> list[tuple[str, str, str]]:
    """Lost writes and unit attentions, of which hosts and VMs have not been told yet."""
    return [
        (name, attribute, value)
        for attribute in ("flush_error", "unit_attentions")
        for name in _volumes_with(target, attribute)
        for value in target.tree.read(f"{name}/{attribute}").split()
        if value != "0"
    ]


class Reload:
    def __init__(self, target: Target, endpoints: Collection[Endpoint]) -> None:
        self._target, self._endpoints = target, endpoints
        self._before = rebuilding.blueprint(target)
        self._servers: list[control.Client] = []
        self._saved: list[tuple[str, handover.Saved]] = []
        self._device: handover.Device | None = None
        self._vhost_device: int | None = None
        self.outcome = Outcome()

    def close(self) -> None:
        """Whatever is paused resumes, and the hosts of what is still saved reconnect."""
        self._close_devices()
        for server in self._servers:
            server.close()
        while self._saved:
            self._saved.pop()[1].close()

    def _open_device(self) -> None:
        self._device = handover.Device() if handover.is_supported() else None

    def _keep_vms_out(self) -> None:
        """A VM that had started since the first check would lose its disks."""
        if "vhost-fast" not in self._before.modules:
            return
        try:
            self._vhost_device = vhost.open_exclusively()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise Error(itemize(REFUSED, guards.late_users())) from None

    def _close_devices(self) -> None:
        descriptor, self._vhost_device = self._vhost_device, None
        if descriptor is not None:
            os.close(descriptor)
        device, self._device = self._device, None
        if device:
            device.close()

    def _pause_io(self) -> None:
        deadline = time.monotonic() + DISK_SECONDS
        for endpoint in self._endpoints:
            self._servers.append(control.Client(endpoint))
        # A queue that is busy while the disks are idle waits for its host, which will reconnect.
        while self._device and self._device.pause(admin=False, seconds=HOST_SECONDS):
            if not (busy := guards.busy_disks(netlink.snapshot())):
                break
            if time.monotonic() > deadline:
                raise Error(itemize(REFUSED, busy))
        self._refuse_unless_servers_answer(deadline)

    def _refuse_unless_servers_answer(self, deadline: float) -> None:
        failures = {each.endpoint: each.failure(deadline) for each in self._servers}
        if stuck := [f"vhost/{endpoint}: {why}" for endpoint, why in failures.items() if why]:
            raise Error(itemize(REFUSED, stuck))

    def _close_vm_devices(self) -> None:
        # A VM could send RESERVE until its rings stopped, and closing would end that silently.
        scsi = any(each.kind == "scsi" for each in self._endpoints)
        if scsi and (reserved := guards.volatile_reservations(netlink.snapshot())):
            raise Error(itemize(REFUSED, reserved))
        for server in self._servers:
            server.close_devices()
        self._refuse_unless_servers_answer(time.monotonic() + DISK_SECONDS)

    def _save(self, connected: list[Controller]) -> None:
        for each in connected:
            if each.id is None or each.target is None:
                continue
            if not self._device:
                self.outcome.reconnecting.append(f"{_name(each)}: {NO_HANDOVER}")
                continue
            try:
                self._saved.append((_name(each), self._device.save(each.target, each.id)))
            except FileNotFoundError:
                pass  # it has just disconnected
            except OSError as error:
                why = WHY_NOT_SAVED.get(error.errno or 0, error.strerror)
                self.outcome.reconnecting.append(f"{_name(each)}: {why}")

    def _change_modules(self) -> None:
        try:
            rebuilding.take_down(self._target.tree, self._target.live)
            self._close_devices()
            builds.unload()
            builds.load_installed(self._before.modules)
        except Error as error:
            self.outcome.failure = str(error)
            self._close_devices()
            try:
                rebuilding.load_previous(self._before)
            except Error as second:
                raise Incomplete(
                    f"the target is down: {error}, and {second}; install modules that load, and "
                    "run `nvmetctl reload` again"
                ) from None

    def _restore(self) -> None:
        for name, saved in self._saved:
            why: str | None = NO_HANDOVER
            try:
                if self._device:
                    self._device.restore(saved)
                    self.outcome.controllers += 1
                    continue
            except OSError as error:
                why = WHY_NOT_RESTORED.get(error.errno or 0, error.strerror)
            self.outcome.reconnecting.append(f"{name}: {why}")

    def _await_servers(self) -> None:
        deadline = time.monotonic() + DISK_SECONDS
        for server in self._servers:
            if why := server.failure(deadline):
                self.outcome.not_applied.append(f"vhost/{server.endpoint}: {why}")
            else:
                self.outcome.vm_endpoints += 1

    def run(self) -> None:
        _write_back(self._target)
        self._open_device()
        # No host can connect from here on.
        connected = controllers.group(netlink.snapshot().connections)
        began = time.monotonic()
        self._pause_io()
        self._close_vm_devices()
        _write_back(self._target)
        self._before.unreported = _unreported(self._target)
        self._keep_vms_out()
        rebuilding.record(self._before)

        silent_since = time.monotonic()
        if self._device:
            self._device.pause(admin=True, seconds=ADMIN_SECONDS)
        self._save(connected)
        self._change_modules()
        self._open_device()
        self.outcome.not_applied = rebuilding.set_up(self._before)
        self._restore()
        self.outcome.keep_alive_pause_seconds = round(time.monotonic() - silent_since, 3)
        # I/O resumes only now, so that a reservation command finds all whom it concerns.
        self._close_devices()
        for server in self._servers:
            server.resume()
        self._await_servers()
        self.outcome.pause_seconds = round(time.monotonic() - began, 3)
        self.outcome.build = builds.loaded_build()


def _reload(target: Target, endpoints: Collection[Endpoint]) -> Outcome:
    # Every connection becomes a descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.closing(Reload(target, endpoints)) as reload:
        reload.run()
    builds.keep_copies()
    builds.drop_other_copies()
    return reload.outcome


def check(target: Target, force: bool) -> list[Endpoint]:
    """Refuse a reload that would lose anything. Return the endpoints whose servers must pause."""
    servers = guards.servers(target.live)
    if obstacles := guards.obstacles(target, netlink.snapshot(), servers, force):
        raise Error(itemize(REFUSED, obstacles))
    return list(servers.values())


def run(target: Target, force: bool) -> Outcome:
    """Two processes have the lock, and if one is killed the other brings the target back."""
    # On a busy machine, time spent waiting for a CPU would lengthen the pause.
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, NICE)
    endpoints = check(target, force)
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    try:
        return detached.call(lambda: _reload(target, endpoints))
    except OSError:
        rebuilding.recover()
        raise
