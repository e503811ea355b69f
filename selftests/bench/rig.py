# SPDX-License-Identifier: GPL-2.0
"""The guest that is measured: one vCPU with a core to itself, and one disk for both targets."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from selftests.lab import host
from selftests.lab.vm import Guest, Machine

from . import client
from .targets import OURS, Target

EMULATION = ("-accel", "tcg,thread=single", "-cpu", "Nehalem")
COUNTING = ("-icount", "shift=3")
DISK = """
modprobe null_blk gb=4 bs=4096 irqmode=0 queue_mode=2 hw_queue_depth=1024 poll_queues=1
echo none >/sys/block/nullb0/queue/scheduler
"""


@contextlib.contextmanager
def _pinned(guest: Guest, vcpu_core: int, other_core: int) -> Iterator[None]:
    """Give the vCPU one core; QEMU's other threads, we and our children share the other."""
    (vcpu,) = guest.qemu.qmp("query-cpus-fast")
    for thread in map(int, os.listdir(f"/proc/{guest.qemu.process.pid}/task")):
        with contextlib.suppress(ProcessLookupError):  # I/O threads come and go
            os.sched_setaffinity(thread, {vcpu_core if thread == vcpu["thread-id"] else other_core})
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {other_core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def boot(kernel: str, targets: Sequence[Target], counting: bool) -> Iterator[Guest]:
    """A guest that serves the targets. If it counts instructions, its clock is not real."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise host.LabError("the benchmark needs two CPUs: one for the target, one for the load")
    client.program()
    accelerator = EMULATION + COUNTING if counting else EMULATION
    machine = Machine(
        kernel, cpus=1, product=OURS in targets, exclusive=True, accelerator=accelerator
    )
    with Guest(machine) as guest, _pinned(guest, cores[-1], cores[0]):
        guest.run(DISK)
        for target in targets:
            target.export(guest, "/dev/nullb0")
        yield guest
        guest.check_log()
