# SPDX-License-Identifier: GPL-2.0
"""Make the debug kernel fail allocations: each of an operation's in turn, or some at random.

Allocations are chosen by who is on their call stack, so those of workers and pollers count too.
The kernel cannot fail per-CPU allocations, nor those with __GFP_NOFAIL.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from selftests.lab.vm import TROUBLE, Guest
from selftests.target import write

SLAB, PAGES = "/sys/kernel/debug/failslab", "/sys/kernel/debug/fail_page_alloc"
# Neither kmemleak's records nor the pages that refill a slab cache are the caller's own.
NOT_BENEATH = {SLAB: "__alloc_object", PAGES: "___slab_alloc"}
PLENTY = 1 << 30
# Stack frames from the fault to a direct caller of the page allocator, and to any caller.
DIRECT, BENEATH = 7, 32


@functools.cache
def _functions(build_dir: Path) -> dict[str, range]:
    lines = (line.split() for line in (build_dir / "System.map").read_text().splitlines())
    symbols = itertools.pairwise((name, int(address, 16)) for address, _, name in lines)
    return {name: range(start, end) for (name, start), (_, end) in symbols}


def _code(guest: Guest, name: str) -> range:
    """The addresses of a built-in function, or of a loaded module's code."""
    if function := _functions(guest.kernel.build_dir).get(name):
        return function
    listing = guest.run(f"cd /sys/module/{name}/sections; grep -r .")
    sections = {key: int(value, 16) for key, value in re.findall(r"(.+):(.+)", listing)}
    start = sections[".text"]
    return range(start, min(address for address in sections.values() if address > start))


def _tell(guest: Guest, script: str) -> str:
    """For shell builtins. It starts no process, which would take longer than most operations."""
    result = guest.exchange(" && ".join(script.splitlines()))
    assert not result.status, result.output
    return result.output


def _aim(guest: Guest, allocator: str, within: str, frames: int) -> None:
    wanted, unwanted = _code(guest, within), _code(guest, NOT_BENEATH[allocator])
    settings = {
        "require-start": hex(wanted.start),
        "require-end": hex(wanted.stop),
        "reject-start": hex(unwanted.start),
        "reject-end": hex(unwanted.stop),
        "stacktrace-depth": frames,
        "task-filter": 0,
        "ignore-gfp-wait": 0,
        **({"ignore-gfp-highmem": 0, "min-order": 0} if allocator == PAGES else {}),
    }
    _tell(guest, write(allocator, **settings, interval=1, space=0, verbose=0))


@contextlib.contextmanager
def failing_pages(guest: Guest, percent: int, frames: int) -> Iterator[None]:
    """Fail page allocations that have blkfast, or a poller, among so many of their callers."""
    _aim(guest, PAGES, "blkfast", frames)
    _tell(guest, write(PAGES, times=PLENTY, probability=percent))
    yield
    left = guest.run(f"echo 0 >{PAGES}/probability; cat {PAGES}/times")
    assert int(left) < PLENTY, "no allocation has failed"


@dataclass
class Tally:
    injected: int = 0
    refused: int = 0  # the other faults were coped with


def _check_log(guest: Guest) -> None:
    """vmalloc() reports its failure with a call trace, which is no fault."""
    log = guest.run("dmesg --read-clear")
    assert TROUBLE.findall(log) == ["Call Trace:"] * log.count("vmalloc error"), log


def fail_each(
    guest: Guest,
    within: Sequence[str],
    attempt: Callable[[], bool],
    undo: Callable[[], object],
    most: int | None = None,
) -> Tally:
    """Repeat an operation, and fail another of its allocations each time, from the last back.

    within names loaded modules, such as "nvmet_fast", or built-in functions. Each has a turn, for
    the allocations that it makes or causes; most limits the faults of a turn in each allocator.
    attempt() returns whether the operation worked, and raises if it failed in an unclean way.
    After a failure it must work without a fault. undo() follows each success.
    """
    tally = Tally()

    def trial(allocator: str, space: int) -> int:
        """Fail the allocation that uses up space. Return how much those before it have taken."""
        _tell(guest, write(allocator, space=space, times=1, probability=100))
        worked = attempt()
        report = f"read -r times <{allocator}/times\nread -r left <{allocator}/space"
        counters = _tell(guest, f"{write(allocator, probability=0)}\n{report}\necho $times $left")
        unspent, left = map(int, counters.split())
        tally.injected += not unspent
        if not worked:
            assert not unspent, "it failed without a fault"
            tally.refused += 1
            assert attempt(), "it failed again after the fault"
        undo()
        return space - left

    # What is allocated only the first time would throw the count off.
    assert attempt(), "it failed without a fault"
    undo()
    for name, allocator in itertools.product(within, (SLAB, PAGES)):
        _aim(guest, allocator, name, BENEATH)
        space = trial(allocator, PLENTY)
        for _ in range(most or PLENTY):
            if not space:
                break
            space = trial(allocator, space)
    _check_log(guest)
    print(f"allocations within {', '.join(within)}: {tally}")
    assert tally.injected, "no allocation has failed"
    return tally
