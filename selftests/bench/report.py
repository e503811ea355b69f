# SPDX-License-Identifier: GPL-2.0
"""The tables of a run."""

from collections import defaultdict
from collections.abc import Sequence

from . import loads
from .profile import Function
from .suite import WITH_HISTOGRAMS, Results
from .table import Row, Table, render, verdict
from .targets import OURS, STOCK, TARGETS


def _by_target(values: dict[str, float], form: str) -> Row:
    return {name.capitalize(): form.format(value) for name, value in values.items()}


def _costs(results: Results) -> list[Row]:
    rows = []
    for name, costs in results.cost_per_io.items():
        load = loads.LOADS[name]
        shown = [target for target in TARGETS if target in costs]
        cost = {target: costs[target].instructions.median for target in shown}
        row = {"Load": load.title} | _by_target(cost, "{:,.0f}")
        row["Packets"] = " / ".join(f"{costs[target].packets.median:.2f}" for target in shown)
        if STOCK.name in cost and OURS.name in cost:
            ratio = cost[STOCK.name] / cost[OURS.name]
            row["Cheaper"] = f"{ratio:.2f}x"
            if load.goal:
                row |= verdict(f"{load.goal:g}x", ratio >= load.goal)
        rows.append(row)
    return rows


def _histograms(results: Results) -> list[Row]:
    rows, goal = [], loads.HISTOGRAM_GOAL_PERCENT
    for name, costs in results.cost_per_io.items():
        if WITH_HISTOGRAMS in costs:
            off, on = (costs[key].instructions.median for key in (OURS.name, WITH_HISTOGRAMS))
            extra = 100 * (on / off - 1)
            row = {"Load": loads.LOADS[name].title, "Off": f"{off:,.0f}", "On": f"{on:,.0f}"}
            rows.append(row | {"Extra": f"{extra:+.1f}%"} | verdict(f"< {goal}%", extra < goal))
    return rows


def _latency_and_idle(results: Results) -> list[Row]:
    rows = []
    if latency := {name: figure.median for name, figure in results.latency_us.items()}:
        rows.append({"Measure": "Median read at depth 1"} | _by_target(latency, "{:.0f} us"))
        if STOCK.name in latency and OURS.name in latency:
            ratio, goal = latency[OURS.name] / latency[STOCK.name], loads.LATENCY_GOAL_RATIO
            rows[-1] |= {"Ratio": f"{ratio:.2f}"} | verdict(f"<= {goal}", ratio <= goal)
    if cpu := results.idle_cpu_percent:
        goal = loads.IDLE_CPU_GOAL_PERCENT
        rows.append({"Measure": "Pollers' CPU, hosts idle"} | _by_target(cpu, "{:.2f}%"))
        rows[-1] |= verdict(f"< {goal}%", cpu[OURS.name] < goal)
    if memory := results.idle_queue_kib:
        goal = loads.IDLE_QUEUE_GOAL_KIB
        rows.append({"Measure": "Memory of an idle queue"} | _by_target(memory, "{:,.0f} KiB"))
        if OURS.name in memory:
            rows[-1] |= verdict(f"<= {goal} KiB", memory[OURS.name] <= goal)
    return rows


def tables(results: Results) -> str:
    unit = "Instructions per I/O in lockstep" if results.lockstep else "Instructions per I/O"
    parts = (
        (unit, ("Load", "Packets", "Stock", "Ours", "Cheaper"), _costs),
        (f"{unit}, by latency histograms", ("Load", "Off", "On", "Extra"), _histograms),
        ("Latency and idle cost", ("Measure", "Stock", "Ours", "Ratio"), _latency_and_idle),
    )
    own = [Table(title, columns, make_rows(results)) for title, columns, make_rows in parts]
    shown = (table for table in (*own, *results.tables) if table.rows)
    return "\n\n".join(table.text(results.kernel) for table in shown)


def profile(functions: Sequence[Function], count: int) -> str:
    total = sum(function.instructions for function in functions)

    def cost(instructions: float) -> Row:
        return {"Per I/O": f"{instructions:,.0f}", "Share": f"{instructions / total:.1%}"}

    modules: dict[str, float] = defaultdict(float)
    for function in functions:
        modules[function.module] += function.instructions
    totals = sorted([("all", total), *modules.items()], key=lambda item: -item[1])
    by_module = [{"Module": module} | cost(instructions) for module, instructions in totals]
    by_function = [
        {"Function": function.name, "Module": function.module} | cost(function.instructions)
        for function in functions[:count]
    ]
    columns = ("Function", "Module", "Per I/O", "Share")
    return f"{render(columns, by_module)}\n\n{render(columns, by_function, text_columns=2)}"
