# SPDX-License-Identifier: GPL-2.0
"""A benchmark's results. Each field's name is its key in the JSON file."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from .cases import CASES, TARGETS, WORKLOADS

FORMAT = 1
LATE = "fio's longest delay"  # a key of `settings`, present if the delay spoils the figures


def guest_of(target: str) -> str:
    """How the role of that target's guests starts."""
    return f"guest of {target},"


@dataclass
class Machine:
    name: str
    role: str
    kernel: str
    cpus: int
    fio: str = ""
    is_target: bool = False  # so the target's CPU time includes this one's


@dataclass
class Result:
    """The means over a point's runs."""

    case: str
    target: str
    workload: str
    step: int | None
    polled: bool
    iops: float
    mib_per_s: float
    cores: float
    iops_per_core: float | None  # None: too little CPU time to measure
    initiator_cores: float
    latency_us: float
    percentiles: dict[str, float]
    iops_of_runs: list[float]


@dataclass
class Results:
    started: str
    nvmetctl: str
    settings: dict[str, str]
    machines: list[Machine]
    planned: int
    results: list[Result] = field(default_factory=list)
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


def _result(entry: dict[str, Any]) -> Result:
    result = Result(**entry)
    figures = [result.iops, result.mib_per_s, result.cores, result.initiator_cores]
    figures += [result.latency_us, result.step or 0, result.iops_per_core or 0]
    figures += [*map(float, result.percentiles), *result.percentiles.values(), *result.iops_of_runs]
    known = result.case in CASES and result.target in TARGETS and result.workload in WORKLOADS
    if not (known and result.iops_of_runs and all(map(_is_figure, figures))):
        raise ValueError("a result has an unknown name or a wrong figure")
    return result


def parse(content: bytes) -> Results:
    """ValueError if this is not what to_json() writes."""
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        document["settings"] = dict(document["settings"])
        document["planned"] = int(document["planned"])
        document["machines"] = [Machine(**entry) for entry in document["machines"]]
        document["results"] = [_result(entry) for entry in document["results"]]
        return Results(**document)
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError("it has other fields than a benchmark's results") from None
