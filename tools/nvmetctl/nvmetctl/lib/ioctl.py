# SPDX-License-Identifier: GPL-2.0
"""The numbers of ioctls, as the kernel's _IOC() makes them."""

import os

if os.uname().machine.startswith(("ppc", "mips", "sparc", "alpha")):
    NONE, WRITE, READ = 1 << 29, 4 << 29, 2 << 29
else:
    NONE, WRITE, READ = 0, 1 << 30, 2 << 30


def number(direction: int, kind: int, command: int, size: int = 0) -> int:
    return direction | size << 16 | kind << 8 | command
