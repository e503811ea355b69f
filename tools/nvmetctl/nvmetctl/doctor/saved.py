# SPDX-License-Identifier: GPL-2.0
"""Where the running target is not what was asked for, or not what the next boot brings."""

from collections.abc import Iterator

from ..apply import drift, learned, readiness, target
from ..config import flat
from ..config.model import Config
from ..lib import system
from ..lib.errors import Error
from ..local import devices, holders
from ..local.survey import Survey
from .finding import Finding

SHOWN = 5


def _saved() -> Config:
    try:
        return learned.recall(learned.saved_config() or Config())
    except (Error, OSError):
        return Config()  # the comparison names the fault


def _backends(running: Config) -> Iterator[tuple[str, str]]:
    """Each volume that is not shared, with the device that it has or is to have."""
    volumes = {n: v for n, v in (_saved().served() | running.served()).items() if not v.shared}
    paired = {f"subsystems/{nqn}" for nqn, each in running.subsystems.items() if each.is_paired}
    volumes = {n: v for n, v in volumes.items() if v.backend or flat.top(n) not in paired}
    closed = {name: each for name, each in volumes.items() if not each.backend}
    survey = Survey()
    survey.look_at(each.path for each in closed.values())
    for name, volume in volumes.items():
        if volume.backend:
            yield name, volume.backend
        elif not readiness.is_another(volume, survey[volume.path]):
            yield name, survey[volume.path].backend


def _started(running: Config) -> Iterator[Finding]:
    for name, backend in _backends(running):
        directory = devices.directory_of(backend)
        for part in devices.with_partitions(directory) if directory else ():
            for holder in sorted(part.glob("holders/*")):
                yield Finding(
                    "disks",
                    "error",
                    f"this machine has started {holders.node(holder)} on /dev/{part.name}, "
                    f"which is the disk of {name}",
                    "nvmetctl release-disks, then nvmetctl retry",
                )


def configuration() -> Iterator[Finding]:
    seen = target.read() if target.exists() else None
    running = seen.intended() if seen else Config()
    faults = list(_started(running))
    for name, pending in seen.state.waiting_volumes.items() if seen else ():
        cause, _, remedy = pending.reason.partition("; ")
        faults.append(Finding("disks", "error", f"{name} is not served: {cause}", remedy or None))
    yield from faults or [Finding("disks", "ok", "no volume waits, or is used by this machine")]

    if not (differences := drift.from_saved_file(running)):
        yield Finding("saved", "ok", f"the target is as {system.CONFIG_FILE} has it")
        return
    more = f"; and {len(differences) - SHOWN} more" * (len(differences) > SHOWN)
    yield Finding(
        "saved",
        "warning",
        f"the target differs from {system.CONFIG_FILE}: {'; '.join(differences[:SHOWN])}{more}",
        "nvmetctl save keeps what is running; nvmetctl apply goes back to the file",
    )
