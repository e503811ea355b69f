# SPDX-License-Identifier: GPL-2.0
"""A throwaway Debian system that runs natively, for trying installers at full speed.

It is an overlay on the lab's root, without /sys or a network. Nothing in it may load a module.
"""

import shutil
import subprocess
from pathlib import Path

from selftests.lab import host, kernels, root
from selftests.lab.vm import Result

CCACHE = "/var/cache/ccache"
WITH_CCACHE = f"export PATH=/usr/lib/ccache:/usr/local/sbin:$PATH CCACHE_DIR={CCACHE}"
MODULES = (
    "blkfast/blkfast",
    "nvmet-fast/nvmet-fast",
    "nvmet-fast/tcp/nvmet-fast-tcp",
    "nvmet-fast/rdma/nvmet-fast-rdma",
    "vhost-fast/vhost-fast",
)
# It shares nothing with the others, and so has no build id.
LIO_MODULE = "vhost-fast-lio/vhost-fast-lio"
VERSION = (host.CHECKOUT / "VERSION").read_text().strip()
TAKEOVER = "/etc/modprobe.d/nvmet-fast-takeover.conf"
# The overlay's /sys is an ordinary folder.
LOAD_ANOTHER_BUILD = """
mkdir -p /sys/module/blkfast/parameters
echo 0123456789ab >/sys/module/blkfast/parameters/build
"""
CHANGE_OVER = "nvmetctl reload"

MOUNT = """
mount -t overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" overlay "$2/root"
shift 2
exec "$@"
"""


class Overlay:
    def __init__(self, folder: Path) -> None:
        """folder must be in the lab's cache, which has the same path inside."""
        self.folder = folder
        self.upper = folder / "upper"
        for name in ("upper", "work", "root"):
            (folder / name).mkdir()

    def attempt(self, script: str) -> Result:
        # The second cache outlives the overlay, whose own then holds just what it compiled.
        lasting = f"export CCACHE_REMOTE_STORAGE=file:{host.CACHE}/ccache"
        command: host.Command = [
            *("unshare", "--mount", "--net", "sh", "-ec", MOUNT, "sh", root.path(), self.folder),
            *("sh", "-ec", root.ENTER, "sh", self.folder / "root", host.CACHE, host.CHECKOUT),
            *("bash", "-eo", "pipefail", "-c", f"{WITH_CCACHE}\n{lasting}\nexec 2>&1\n{script}"),
        ]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return Result(done.returncode, done.stdout + done.stderr)

    def run(self, script: str) -> str:
        result = self.attempt(script)
        if result.status:
            raise host.LabError(f"exit status {result.status} from: {script}\n{result.output}")
        return result.output

    def refusal(self, script: str) -> str:
        result = self.attempt(script)
        if not result.status:
            raise host.LabError(f"not refused: {script}\n{result.output}")
        return result.output

    def keep_kernels(self, *names: str) -> list[str]:
        """Leave DKMS only these of the lab's kernels; return their releases."""
        releases = [kernels.get(name).release for name in names]
        self.run(f"/src/selftests/programs/trim-kernels {' '.join(releases)}")
        return releases

    def files(self) -> dict[str, Path]:
        """The files and links that were added or changed, in the form of Machine.files."""
        return {
            f"/{path.relative_to(self.upper)}": path
            for path in self.upper.rglob("*")
            if path.is_symlink() or path.is_file()
        }

    def miniature(self) -> Path:
        """A writable checkout whose modules are empty, and so compile in a moment."""
        checkout = self.folder / "checkout"
        for name in ("Documentation", "packaging", "tools", "include"):
            shutil.copytree(host.CHECKOUT / name, checkout / name)
        for name in ("CHANGELOG.md", "LICENSE", "Makefile", "README.md", "dkms.conf"):
            shutil.copy(host.CHECKOUT / name, checkout)
        (checkout / "VERSION").symlink_to((host.CHECKOUT / "VERSION").readlink())
        for module in (modules := (*MODULES, LIO_MODULE)):
            source = checkout / f"drivers/{module}.c"
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text(
                '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nMODULE_DESCRIPTION("first");\n'
            )
        (checkout / "Kbuild").write_text("".join(f"obj-m += drivers/{m}.o\n" for m in modules))
        return checkout
