# SPDX-License-Identifier: GPL-2.0
"""What a guest boots from: the root disk, an initramfs, and a tar of today's files."""

import shutil
import tarfile
from pathlib import Path

from . import host, modules, root
from .kernels import Kernel

GUEST = host.LAB / "guest"
BOOT_MODULES = ("virtio_pci", "virtio_blk", "crc32c_generic", "ext4")
SITE_PACKAGES = "usr/local/lib/lab-python"

# $1 holds the initramfs, $2 is the kernel's release, and the rest are modules to load.
MAKE_INITRAMFS = """
cd "$1"
release=$2
shift 2
mkdir -p tree/bin tree/dev tree/modules tree/root
cp /usr/bin/busybox tree/bin
cp /src/selftests/lab/guest/initramfs-init tree/init
n=10
for module in $(modprobe -S "$release" -qDa "$@" | awk '/^insmod/ && !seen[$2]++ { print $2 }')
do
    xz -dcf "$module" > "tree/modules/$n.ko"
    n=$((n + 1))
done
(cd tree && find . | cpio --quiet -o -H newc) > initramfs
rm -r tree
"""


def root_disk() -> Path:
    def build(folder: Path) -> None:
        mke2fs: host.Command = [
            "mke2fs",
            "-q",
            "-t",
            "ext4",
            "-O",
            "^has_journal",
            "-d",
            root.path(),
        ]
        host.step("making the guests' root disk", [*mke2fs, folder / "root.img", "6G"])

    return host.cached("disk", root.version(), build) / "root.img"


def initramfs(kernel: Kernel) -> Path:
    def build(folder: Path) -> None:
        script: host.Command = [
            "sh",
            "-ec",
            MAKE_INITRAMFS,
            "sh",
            folder,
            kernel.release,
            *BOOT_MODULES,
        ]
        host.output(root.command(*script))

    key = host.digest(kernel.release, (GUEST / "initramfs-init").read_text(), MAKE_INITRAMFS)
    return host.cached(f"initramfs-{kernel.name}", key, build) / "initramfs"


def _add_product(tar: tarfile.TarFile, kernel: Kernel, scratch: Path) -> None:
    tree = f"usr/lib/modules/{kernel.release}"
    built = modules.build(kernel)
    for module in built:
        tar.add(module, f"{tree}/updates/{module.name}")
    for file in modules.index(kernel, built):
        tar.add(file, f"{tree}/{file.name}")

    # Byte-compiled here, because an emulated guest takes seconds over it.
    package = scratch / "nvmetctl"
    shutil.copytree(host.CHECKOUT / "tools/nvmetctl/nvmetctl", package)
    compileall = ["python3", "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash"]
    host.output(root.command(*compileall, package))
    tar.add(package, f"{SITE_PACKAGES}/nvmetctl")
    tar.add(GUEST / "nvmetctl", "usr/local/sbin/nvmetctl")


def payload(kernel: Kernel, scratch: Path, product: bool, files: dict[str, Path]) -> Path:
    """The tar that a guest unpacks over its root. It always has the checkout, at /src."""
    path = scratch / "payload.tar"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(GUEST / "init", "lab-init")
        for name in host.checkout_files():
            tar.add(host.CHECKOUT / name, f"src/{name}")
        if kernel.name == "debug":
            tar.add(kernel.modules, f"usr/lib/modules/{kernel.release}")
        if product:
            _add_product(tar, kernel, scratch)
        for name, file in files.items():
            tar.add(file, name.lstrip("/"))
    return path
