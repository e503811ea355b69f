# SPDX-License-Identifier: GPL-2.0
"""python3 -m selftests.lab {build,shell,test,fuzz,generate}"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import flavours, host, image, kernels, root, secure_boot
from .vm import Guest, Machine

REQUIREMENTS = host.LAB.parent / "requirements.txt"
# A guest keeps little more than one CPU busy.
SIDE_BY_SIDE = [f"-n{min(host.JOBS, 4)}", "--dist=loadgroup", "--no-loadscope-reorder"]


def _test_python() -> Path:
    """The interpreter of a virtual environment with pytest and the Python linters."""

    def install(folder: Path) -> None:
        host.output([sys.executable, "-m", "venv", folder])
        pip: host.Command = [folder / "bin/pip", "install", "-r", REQUIREMENTS]
        host.step("installing the test tools", pip)

    host.prepare()
    key = host.digest(sys.version, REQUIREMENTS.read_text())
    return host.cached("python", key, install) / "bin/python"


def _build() -> None:
    image.root_disk()
    for name in kernels.NAMES:
        image.initramfs(kernels.get(name))


def _build_for_tests(short: bool) -> None:
    host.prepare()
    # Installing the guests' root keeps only one CPU busy.
    with ThreadPoolExecutor(1) as beside:
        tools = beside.submit(_test_python)
        if not short:
            root.require(*flavours.TOOLS, *secure_boot.PACKAGES)
        _build()
        tools.result()


def _shell(kernel: str) -> None:
    with Guest(Machine(kernel, console=True)) as guest:
        guest.run("modprobe -a nvmet-fast-tcp nvme-tcp null_blk")
        guest.hand_over()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m selftests.lab")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", help="build the guest image and the debug kernel")
    shell = commands.add_parser("shell", help="open a guest with the modules loaded")
    shell.add_argument("--kernel", choices=kernels.NAMES, default="stable")
    commands.add_parser("test", help="run pytest with the remaining arguments", add_help=False)
    commands.add_parser("fuzz", help="run the fuzzers for a while", add_help=False)
    commands.add_parser("generate", help="write the generated files anew")
    options, rest = parser.parse_known_args()
    if options.command == "test":
        if rest in ([], ["--short"]):
            _build_for_tests(short=bool(rest))  # here, where its progress shows
            rest += SIDE_BY_SIDE
        python = _test_python()
        os.chdir(host.CHECKOUT)
        os.execv(python, [str(python), "-B", "-m", "pytest", "-v", "--durations=10", *rest])
    elif options.command == "fuzz":
        python = _test_python()
        os.chdir(host.CHECKOUT)
        os.execv(python, [str(python), "-B", "-m", "selftests.fuzz", *rest])
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    elif options.command == "build":
        _build()
    elif options.command == "generate":
        python, source = _test_python(), kernels.get("debug").build_dir
        os.chdir(host.CHECKOUT)
        environment = {**os.environ, "PYTHONPATH": "tools/nvmetctl"}
        os.execve(python, [str(python), "-B", "-m", "tools.generate", str(source)], environment)
    else:
        _shell(options.kernel)


if __name__ == "__main__":
    try:
        main()
    except host.LabError as error:
        sys.exit(f"lab: {error}")
