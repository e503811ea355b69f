# SPDX-License-Identifier: GPL-2.0
"""The guest that is measured: an emulator with a core to itself, and one disk for both targets."""

import contextlib
import enum
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from selftests.lab import host
from selftests.lab.vm import Guest, Machine

from . import client
from .targets import OURS, Target

EMULATION = ("-accel", "tcg,thread=single")
SHIFT = 3  # an instruction takes 2**SHIFT ns of the guest's clock
CPU = "Nehalem"
# The oldest with instructions for AES and GCM. Without them a cipher is nearly all the cost.
CPU_WITH_AES = "Westmere"
DISK = """
modprobe null_blk gb=4 bs=4096 irqmode=0 queue_mode=2 hw_queue_depth=1024 poll_queues=1
echo none >/sys/block/nullb0/queue/scheduler
"""


class Mode(enum.Enum):
    REAL_TIME = enum.auto()
    COUNTING = enum.auto()  # the guest's clock ticks in instructions
    LOCKSTEP = enum.auto()  # likewise, and the guest stands still while the host answers


def cores() -> tuple[int, int]:
    """One for the target, and one for the load."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        raise host.LabError("the benchmark needs two CPUs: one for the target, one for the load")
    return allowed[-1], allowed[0]


@contextlib.contextmanager
def running_on(core: int) -> Iterator[None]:
    """Keep us, and the children that we start, on one core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def _pinned(guest: Guest, vcpu_core: int, other_core: int) -> Iterator[None]:
    """Put the vCPUs' one thread on a core, and the rest of QEMU, us and our children on another."""
    vcpu = guest.qemu.qmp("query-cpus-fast")[0]
    for thread in map(int, os.listdir(f"/proc/{guest.qemu.process.pid}/task")):
        with contextlib.suppress(ProcessLookupError):  # I/O threads come and go
            os.sched_setaffinity(thread, {vcpu_core if thread == vcpu["thread-id"] else other_core})
    with running_on(other_core):
        yield


@contextlib.contextmanager
def _preempting(guest: Guest) -> Iterator[None]:
    """Let QEMU's main loop, us and our children run ahead of the vCPU."""
    try:
        for thread in (guest.qemu.process.pid, 0):
            os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        raise host.LabError("lockstep needs real-time scheduling, which is refused here") from None
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def boot(
    kernel: str,
    targets: Sequence[Target],
    mode: Mode,
    files: dict[str, Path] | None = None,
    cpu: str = CPU,
    cpus: int = 1,
    shift: int = SHIFT,
) -> Iterator[Guest]:
    """A guest in which the targets serve the disk."""
    target_core, load_core = cores()
    client.program()
    icount = () if mode is Mode.REAL_TIME else ("-icount", f"shift={shift}")
    machine = Machine(
        kernel,
        cpus=cpus,
        product=OURS in targets,
        exclusive=True,
        accelerator=(*EMULATION, "-cpu", cpu, *icount),
        files=files or {},
    )
    with Guest(machine) as guest, contextlib.ExitStack() as placement:
        guest.run(DISK)
        for target in targets:
            target.export(guest, "/dev/nullb0")
        if mode is Mode.LOCKSTEP:
            placement.enter_context(_pinned(guest, target_core, target_core))
            placement.enter_context(_preempting(guest))
        else:
            placement.enter_context(_pinned(guest, target_core, load_core))
        yield guest
        guest.check_log()
