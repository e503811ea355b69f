# SPDX-License-Identifier: GPL-2.0
"""Compile the checkout for a guest: natively, in the root, and outside the checkout."""

import shutil
from pathlib import Path

from . import host, root
from .kernels import Kernel

SOURCES = ("Kbuild", "Makefile", "VERSION", "drivers", "include")
COMPILERS = {"": "gcc", "arm64": "aarch64-linux-gnu-gcc"}
SOURCE_SUFFIXES = {"", ".c", ".h", ".sh"}
# Debug information makes the modules slow to compile, and many times larger for a guest to load.
FLAGS = ("W=1", "KCFLAGS=-Werror -g0", "CONFIG_DEBUG_INFO_BTF_MODULES=")
# As a flag, this line would make the compiler's cache miss on every file.
PLAIN_HEADER, PLAIN_LINE = Path("include/compat/internals.h"), b"#define COMPAT_KERNEL_TESTED 0\n"

# Every checkout builds under this one name, so that they share the compiler's cache.
BUILD_PATH = Path("/mnt")
MAKE = f"""
mount --bind "$1" {BUILD_PATH}
shift
export PATH=/usr/lib/ccache:$PATH CCACHE_DIR={host.CACHE}/ccache-modules CCACHE_DEPEND=1
exec make -C {BUILD_PATH} "$@"
"""


def _sync(folder: Path, plain: bool) -> None:
    """Make folder's sources equal to the checkout's, touching only those that differ."""
    wanted = set()
    for top in (host.CHECKOUT / name for name in SOURCES):
        for source in (top, *top.rglob("*")):
            if not source.is_file() or source.suffix not in SOURCE_SUFFIXES:
                continue
            if source.name.startswith(".") or source.name.endswith(".mod.c"):
                continue
            copy = folder / source.relative_to(host.CHECKOUT)
            wanted.add(copy)
            content = source.read_bytes()
            if plain and copy == folder / PLAIN_HEADER:
                content = PLAIN_LINE + content
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
                shutil.copymode(source, copy)
    manifest = folder / "sources.list"
    if manifest.exists():
        for gone in set(map(Path, manifest.read_text().splitlines())) - wanted:
            gone.unlink(missing_ok=True)
    manifest.write_text("".join(f"{copy}\n" for copy in wanted))


def make(kernel: Kernel, *arguments: str, plain: bool = False) -> tuple[Path, str]:
    """Run the project's Makefile against a kernel; return the build folder and the output.

    A plain build is the one for untested kernels, which uses none of their internals.
    """
    key = host.digest(str(kernel.image), str(host.CHECKOUT))
    folder = host.CACHE / f"build-{kernel.name}{'-plain' * plain}-{key}"
    with host.locked(folder.name):
        folder.mkdir(exist_ok=True)
        _sync(folder, plain)
        flags = [f"-j{host.JOBS}", f"KDIR={kernel.build_dir}", *FLAGS]
        flags += [f"ARCH={kernel.arch}"] * bool(kernel.arch)
        title = f"building the modules for {kernel.release}"
        command = root.command("sh", "-ec", MAKE, "sh", folder, *flags, *arguments)
        return folder, host.step(title, command).replace(f"{BUILD_PATH}/", f"{folder}/")


def build(kernel: Kernel, plain: bool = False) -> list[Path]:
    """The project's modules for a kernel."""
    folder, _ = make(kernel, plain=plain)
    objects = (folder / "modules.order").read_text().replace(f"{BUILD_PATH}/", "").split()
    return [(folder / name).with_suffix(".ko") for name in objects]


def index(kernel: Kernel, built: list[Path]) -> list[Path]:
    """modprobe's index of the kernel's modules and ours, so that aliases work as installed."""

    def depmod(folder: Path) -> None:
        tree = folder / "lib/modules" / kernel.release
        (tree / "updates").mkdir(parents=True)
        for module in built:
            shutil.copy(module, tree / "updates")
        for name in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
            shutil.copy(kernel.modules / name, tree)
        (tree / "kernel").symlink_to(kernel.modules / "kernel")
        host.step("indexing the modules", root.command("depmod", "-b", folder, kernel.release))

    # depmod takes a while, and its result changes only with these facts.
    facts = host.output(root.command("modinfo", *built)).splitlines()
    key = [line for line in facts if line.startswith(("name:", "alias:", "depends:", "softdep:"))]
    folder = host.cached(f"index-{kernel.name}", host.digest(str(kernel.image), *key), depmod)
    return list((folder / "lib/modules" / kernel.release).glob("modules.*"))


def program(*sources: Path, libraries: tuple[str, ...] = (), arch: str = "") -> Path:
    """Compile a static C program. Without arch, it runs both in guests and on the host."""
    name = sources[0].stem

    def compile_it(folder: Path) -> None:
        inside = [Path("/src") / source.relative_to(host.CHECKOUT) for source in sources]
        flags: host.Command = [
            "-O2",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-static",
            "-pthread",
            "-o",
            folder / name,
        ]
        units = [source for source in inside if source.suffix == ".c"]
        links = [f"-l{library}" for library in libraries]
        host.step(f"compiling {name}", root.command(COMPILERS[arch], *flags, *units, *links))

    key = host.digest(*(source.read_bytes() for source in sources), *libraries, arch)
    return host.cached(f"program-{name}", key, compile_it) / name
