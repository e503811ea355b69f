# SPDX-License-Identifier: GPL-2.0
"""Replacing the loaded modules with another build.

An upgrade deletes the loaded modules' files. So that they can be loaded again if the new ones fail,
they are copied to /run when they load.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

from ..lib import system
from ..lib.errors import Error
from . import kmod

# In the order in which they load.
MODULES = ("blkfast", "nvmet-fast", "nvmet-fast-tcp", "nvmet-fast-rdma", "vhost-fast")
COPIES = f"{system.RUN_DIRECTORY}/modules"
# These are part of the running configuration. Others come from modprobe.d, as at boot.
KEPT_PARAMETERS = ("takeover", "so_priority")
PARAMETERS = (*KEPT_PARAMETERS, "nice")
# A module is in use until its last connection has been freed.
UNLOAD_SECONDS, UNLOAD_PAUSE = 10.0, 0.02

Modules = dict[str, dict[str, str]]  # the parameters of each


def loaded() -> Modules:
    return {
        module: {
            name: value
            for name in PARAMETERS
            if (value := system.read(kmod.directory(module) / "parameters" / name))
        }
        for module in MODULES
        if kmod.directory(module).is_dir()
    }


def loaded_build() -> str:
    return system.read(kmod.directory("blkfast") / "parameters/build")


def installed_build(module: str = "blkfast") -> str:
    """It is empty if the module is not installed for the running kernel."""
    return system.run("modinfo", "-F", "build", module)[0]


def _copies(build: str) -> Path:
    return system.path(f"{COPIES}/{build}")


def keep_copies() -> bool:
    """Copy the installed modules if they are the loaded build. Return whether that has copies."""
    if not (build := loaded_build()):
        return False
    if not _copies(build).is_dir() and build == installed_build():
        system.path(system.RUN_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
        system.path(COPIES).mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=system.path(COPIES), prefix=".") as scratch:
            (folder := Path(scratch, build)).mkdir()
            for file in system.run("modinfo", "-n", *MODULES)[0].splitlines():
                shutil.copy(file, folder)
            try:
                folder.rename(_copies(build))
            except OSError:
                if not _copies(build).is_dir():  # udev may have been quicker
                    raise
    return _copies(build).is_dir()


def drop_other_copies() -> None:
    for folder in system.path(COPIES).glob("[!.]*"):
        if folder.name != loaded_build():
            shutil.rmtree(folder)


def unload() -> None:
    """Not with modprobe, which would also unload the keyring that has the TLS keys."""
    deadline = time.monotonic() + UNLOAD_SECONDS
    while modules := list(loaded())[::-1]:
        complaint = kmod.run_kmod("rmmod", *modules)
        if complaint and time.monotonic() > deadline:
            raise Error(f"the modules cannot be unloaded: {complaint.splitlines()[0]}")
        time.sleep(UNLOAD_PAUSE * bool(complaint))


def _options(parameters: dict[str, str], names: tuple[str, ...]) -> list[str]:
    return [f"{name}={value}" for name, value in parameters.items() if name in names]


def load_installed(modules: Modules) -> None:
    """Each module loads those that it depends on."""
    for module, parameters in modules.items():
        if module != "blkfast" or len(modules) == 1:
            kmod.run("modprobe", module, *_options(parameters, KEPT_PARAMETERS))


def load_copies(modules: Modules, build: str) -> None:
    """Load those that are missing."""
    for module, parameters in modules.items():
        if kmod.directory(module).is_dir():
            continue
        if not build or not (files := list(_copies(build).glob(f"{module}.ko*"))):
            raise Error(f"there is no copy of the previous {module}")
        kmod.run("insmod", os.fspath(files[0]), *_options(parameters, PARAMETERS))
