# SPDX-License-Identifier: GPL-2.0
"""What a check reports. Field names are the keys of `doctor --json`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "error"]  # a warning costs speed; an error stops service
    message: str
    remedy: str | None = None
