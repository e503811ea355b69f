# SPDX-License-Identifier: GPL-2.0
"""A kernel small enough to boot under QEMU inside an emulated guest."""

import functools
from pathlib import Path

from . import host, kernels, root

CONFIG = host.LAB / "nested-kernel.config"

# Uncompressed, because unpacking it under two emulators takes longer than booting it.
BUILD = """
cd "$1"
mkdir source
tar -xf "$4" -C source --strip-components=1
cd source
make KCONFIG_ALLCONFIG="$2" allnoconfig
if grep -vxFf .config "$2"; then
    echo "the options above did not take effect"
    exit 1
fi
make -j"$3" vmlinux
strip -o ../vmlinux vmlinux
cd ..
rm -r source
"""


@functools.cache
def kernel() -> Path:
    """The nested guest's vmlinux, built on first use."""

    def build(folder: Path) -> None:
        config = folder / "wanted.config"
        config.write_text(CONFIG.read_text())
        tarball = kernels.source()
        host.step(
            "building the nested guest's kernel (about 5 CPU-minutes, once)",
            root.command("sh", "-ec", BUILD, "sh", folder, config, str(host.JOBS), tarball),
        )

    key = host.digest(kernels.get("stable").release, CONFIG.read_text())
    return host.cached("nested-kernel", key, build) / "vmlinux"
