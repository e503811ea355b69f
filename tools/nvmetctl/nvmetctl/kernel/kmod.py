# SPDX-License-Identifier: GPL-2.0
"""Loading and unloading modules, and the files that tell modprobe about them."""

import errno
from pathlib import Path

from ..lib import system
from ..lib.errors import Error

RELOAD = "nvmetctl reload"


def directory(module: str) -> Path:
    return system.path(f"/sys/module/{module.replace('-', '_')}")


def users(module: str) -> list[str]:
    """The loaded modules that depend on one, in an order in which they can be unloaded."""
    names = sorted(entry.name.replace("_", "-") for entry in directory(module).glob("holders/*"))
    return list(dict.fromkeys(user for name in names for user in (*users(name), name)))


def run_kmod(*command: str) -> str:
    """Run modprobe, rmmod or modinfo; return its complaint, or "" if it succeeds."""
    return system.run(*command)[1]


def is_stale(module: str, installed_build: str) -> bool:
    """Whether a module is loaded, and is another build than the installed one."""
    loaded = system.read(directory(module) / "parameters/build")
    return bool(installed_build) and directory(module).is_dir() and loaded != installed_build


def load_module(name: str) -> None:
    if not system.is_real():
        raise OSError(errno.ENODEV, f"{name} is not loaded")
    if not (cause := run_kmod("modprobe", name)):
        return
    if is_stale("blkfast", system.run("modinfo", "-F", "build", "blkfast")[0]):
        cause = (
            f"the loaded blkfast is another build than the installed one; reboot, or run: {RELOAD}"
        )
    else:
        cause += "; `nvmetctl doctor` looks for why"
    raise OSError(errno.ENODEV, f"cannot load {name}: {cause}")


def has_takeover(module: str) -> bool:
    """Whether a module is loaded, and stands in for the kernel's own."""
    return system.read(directory(module) / "parameters/takeover") in ("Y", "1")


def run(*command: str) -> None:
    if complaint := run_kmod(*command):
        raise Error(f"{' '.join(command)} failed: {complaint}")


def is_installed(module: str) -> bool:
    return not run_kmod("modinfo", module)


def write_rules(name: str, rules: str | None) -> None:
    file = system.path(name)
    if rules:
        file.parent.mkdir(parents=True, exist_ok=True)
        system.replace_file(file, rules.encode())
        file.chmod(0o644)
    else:
        file.unlink(missing_ok=True)
