# SPDX-License-Identifier: GPL-2.0
"""The live view. Cells are rich Text, never str, so that no name is read as markup."""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..kernel.controllers import VHOST, Controller
from ..lib import text
from .rates import PollerRates, QosRates, Rates, VolumeRates

Row = tuple[Sequence[str], str]  # cells, and their style

# A heading's leading blanks reserve width, which keeps columns still as figures change.
POLLER_COLUMNS = ("POLLER", "SOURCES", "  BUSY", "  SPIN", "SLEEPS/s", " REQ/s", "BATCH", "  MOVES")
VOLUME_COLUMNS = ("VOLUME", "READ/s", " READ B/s", "WRITE/s", "WRITE B/s", "ACTIVE", "ERRORS")
LATENCY_COLUMNS = ("   MEAN", "    P99")
HOST_COLUMNS = ("HOST", "SUBSYSTEM", "STATE", "QUEUES", "ACTIVE", " OLDEST")
VMM_COLUMNS = ("VM DEVICE", "PROCESS", *HOST_COLUMNS[2:])
QOS_COLUMNS = (
    *("QOS GROUP", "REQ/s", "  MAX", " READ B/s", "MAX", "WRITE B/s", "MAX"),
    *("WAITING", "   WAIT"),
)
TABLE_LINES = 2  # its gap and heading
MIN_NAME_WIDTH = 8


class Section(NamedTuple):
    noun: str
    columns: Sequence[str]
    names: int  # how many of the columns hold names
    items: Sequence[Any]
    row: Callable[[Any], Row]


def _poller_row(poller: PollerRates) -> Row:
    cells = [
        f"cpu {poller.cpu}",
        str(poller.sources),
        f"{poller.busy:.1%}",
        f"{poller.spin:.1%}",
        text.number(poller.sleeps_per_second),
        text.number(poller.requests_per_second),
        "-" if poller.mean_batch is None else f"{poller.mean_batch:.1f}",
        f"+{poller.moves_in} -{poller.moves_out}" if poller.moves_in or poller.moves_out else "-",
    ]
    return cells, "yellow" if poller.busy >= 0.9 else ""


def _volume_row(volume: VolumeRates, latency: bool) -> Row:
    rate = volume.per_second
    cells = [
        text.volume_name(volume.frontend, volume.target, volume.unit),
        text.number(rate["reads"]),
        text.size(rate["read_bytes"]),
        text.number(rate["writes"]),
        text.size(rate["write_bytes"]),
        str(volume.in_flight),
        text.number(volume.errors),
    ]
    if latency:
        times = (volume.mean_latency_ns, volume.p99_latency_ns)
        cells += ["-" if each is None else text.duration(each) for each in times]
    return cells, "red" if volume.errors else ""


def _qos_row(group: QosRates) -> Row:
    cells = [group.name]
    for rate, limit, show in (
        ("requests", "iops", text.number),
        ("read_bytes", "read_bps", text.size),
        ("write_bytes", "write_bps", text.size),
    ):
        most = group.limits[limit]
        cells += [show(group.per_second[rate]), show(most) if most else "-"]
    wait = "-" if group.mean_wait_ns is None else text.duration(group.mean_wait_ns)
    return [*cells, str(group.waiting), wait], "yellow" if group.per_second["throttled"] else ""


def _host_row(controller: Controller) -> Row:
    return _queues_row(controller, controller.host or controller.address, controller.target or "-")


def _vmm_row(vmm: Controller) -> Row:
    device = f"{vmm.transport.removeprefix(VHOST)}/{vmm.target}"
    return _queues_row(vmm, device, f"{vmm.host}, {vmm.address}")


def _queues_row(controller: Controller, *names: str) -> Row:
    cells = [
        *names,
        "STUCK" if controller.stuck else controller.state,
        str(len(controller.connections)),
        str(controller.in_flight),
        text.duration(controller.oldest_ns) if controller.in_flight else "-",
    ]
    return cells, "bold red" if controller.stuck else ""


def _shortened(name: str, width: int) -> str:
    """NQNs differ at their ends, so drop the start."""
    name = text.one_line(name)
    if cell_len(name) <= width:
        return name
    name = name[-width:]
    while cell_len(name) >= width:
        name = name[1:]
    return f"…{name}"


def _table(columns: Sequence[str], names: int, rows: Sequence[Row], width: int) -> Table:
    """The first few columns hold names, and share the width that the figures leave."""
    table = Table(box=None, header_style="reverse", pad_edge=False, padding=(0, 1, 0, 0))
    for index, heading in enumerate(columns):
        table.add_column(heading, justify="left" if index < names else "right", no_wrap=True)
    lines = [columns, *(cells for cells, _ in rows)]
    figures = sum(max(len(line[i]) for line in lines) for i in range(names, len(columns)))
    room = max((width - figures - len(columns)) // names, MIN_NAME_WIDTH)
    for cells, style in rows:
        shown = [_shortened(name, room) for name in cells[:names]] + list(cells[names:])
        table.add_row(*map(Text, shown), style=style)
    return table


def _share(lines: int, wanted: Sequence[int]) -> list[int]:
    """Divide lines evenly, passing on what a short table does not need."""
    shares = [0] * len(wanted)
    for done, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], max(lines // (len(wanted) - done), 1))
        lines -= shares[index]
    return shares


def _sections(rates: Rates) -> Iterator[Section]:
    latency = any(volume.mean_latency_ns is not None for volume in rates.volumes)
    columns = VOLUME_COLUMNS + LATENCY_COLUMNS * latency
    yield Section("poller", POLLER_COLUMNS, 1, rates.pollers, _poller_row)
    yield Section("volume", columns, 1, rates.volumes, lambda each: _volume_row(each, latency))
    if rates.qos:
        yield Section("group", QOS_COLUMNS, 1, rates.qos, _qos_row)
    if rates.controllers or not rates.vmms:
        yield Section("controller", HOST_COLUMNS, 2, rates.controllers, _host_row)
    if rates.vmms:
        yield Section("VM device", VMM_COLUMNS, 2, rates.vmms, _vmm_row)


def frame(rates: Rates, width: int, height: int | None) -> Group:
    """One screen; with no height, every row."""
    sections = list(_sections(rates))
    totals = [len(section.items) for section in sections]
    shares = totals if height is None else _share(height - 1 - TABLE_LINES * len(totals), totals)
    counts, tables = [], list[Text | Table]()
    for section, total, share in zip(sections, totals, shares, strict=True):
        counts.append((f"{share} of " if share < total else "") + text.counted(total, section.noun))
        rows = [section.row(each) for each in section.items[:share]]
        tables += [Text(), _table(section.columns, section.names, rows, width)]
    requests = text.number(sum(poller.requests_per_second for poller in rates.pollers))
    summary = f"{time.strftime('%T')}  {requests} requests/s  {', '.join(counts)}"
    return Group(Text(summary, "bold", no_wrap=True), *tables)


def _pause_for_keys(seconds: float) -> bool:
    """False if the user wants to leave."""
    deadline = time.monotonic() + seconds
    while select.select([sys.stdin], [], [], max(deadline - time.monotonic(), 0))[0]:
        keys = os.read(sys.stdin.fileno(), 64)
        if not keys or b"q" in keys:
            return False
    return True


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    saved = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved)


def watch(sample: Callable[[Callable[[float], bool]], Iterable[Rates]]) -> None:
    """Fill the terminal until `q`. sample() is given the function that waits between frames."""
    console = Console()
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        for rates in sample(_pause_for_keys):
            live.update(frame(rates, console.width, console.height), refresh=True)


def write(rates: Rates) -> None:
    """Print one frame with every row. Into a pipe or file, no name is shortened."""
    console = Console() if sys.stdout.isatty() else Console(width=4096)
    console.print(frame(rates, console.width, None))
    console.print()
