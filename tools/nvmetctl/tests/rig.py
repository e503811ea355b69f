# SPDX-License-Identifier: GPL-2.0
"""nvmetctl's command line on the fake kernel, with a temporary folder as /."""

import contextlib
import json
import os
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner
from nvmetctl.apply import execute
from nvmetctl.cli import cli
from nvmetctl.formats import fileformat
from nvmetctl.kernel import configfs, netlink
from nvmetctl.local import devices, network
from tests.fake_kernel import FakeKernel

SAMPLES = Path(__file__).parent / "samples"
NQN, OTHER_NQN, HOST, OTHER_HOST = (
    f"nqn.2026-12.test:{name}" for name in ("disk", "other", "host", "other-host")
)
MIB = 1 << 20


def unit_command(key, unit="nvmet-fast"):
    text = (SAMPLES.parents[1] / f"data/{unit}.service").read_text()
    return re.search(rf"^{key}=nvmetctl (.*)", text, re.MULTILINE)[1]


def namespace(nsid=1, path="/dev/disk0", **device):
    return {"nsid": nsid, "enable": 1, "device": {"path": path, **device}}


def subsystem(nqn=NQN, namespaces=None, hosts=(), **attr):
    return {
        "nqn": nqn,
        "attr": {"allow_any_host": "0" if hosts else "1", **attr},
        "allowed_hosts": list(hosts),
        "namespaces": [namespace()] if namespaces is None else namespaces,
    }


def port(portid=1, nqns=(NQN,), **addr):
    address = {
        "trtype": "tcp",
        "adrfam": "ipv4",
        "traddr": "127.0.0.1",
        "trsvcid": str(4419 + portid),
    }
    return {"portid": portid, "addr": address | addr, "subsystems": list(nqns)}


def document(*subsystems, ports=None):
    subsystems = subsystems or [subsystem()]
    hosts = {host for each in subsystems for host in each["allowed_hosts"]}
    return {
        "hosts": [{"nqn": host} for host in sorted(hosts)],
        "subsystems": list(subsystems),
        "ports": [port(1, [each["nqn"] for each in subsystems])] if ports is None else ports,
    }


class Rig:
    def __init__(self, root, monkeypatch):
        self.root, self.kernel = root, FakeKernel(self._open)
        self.blocks = {}  # by inode, the numbers of the files that stand for block devices
        self.saved = root / "etc/nvmet-fast/config.json"
        self.refusal = None
        self.addresses = {"lo": ["127.0.0.1", "::1"]}
        listener = SimpleNamespace(reason=lambda: self.refusal)
        monkeypatch.setenv("NVMETCTL_ROOT", str(root))
        monkeypatch.chdir(root)
        monkeypatch.setattr(configfs, "find_root", lambda: root)
        monkeypatch.setattr(configfs, "Tree", lambda _root: self.kernel)
        monkeypatch.setattr(netlink, "RefusalListener", lambda: contextlib.nullcontext(listener))
        monkeypatch.setattr(netlink, "snapshot", lambda: self.kernel.snapshot())
        monkeypatch.setattr(netlink, "volumes", lambda: self.kernel.snapshot().volumes)
        monkeypatch.setattr(netlink, "totals", lambda: None)
        monkeypatch.setattr(netlink, "registrants", lambda: self.kernel.registrants())
        monkeypatch.setattr(network, "addresses", lambda: self.addresses)
        real = devices.block_number
        monkeypatch.setattr(devices, "block_number", lambda s: self.blocks.get(s.st_ino) or real(s))
        monkeypatch.setattr(execute, "TIMEOUT_SECONDS", 0.05)
        self.put("/etc/machine-id", "1" * 32)
        for name in ("disk0", "disk1", "disk2", "nullb0"):
            self.disk(f"/dev/{name}")

    def _open(self, path):
        status = (self.root / path[1:]).stat()
        if (number := self.blocks.get(status.st_ino)) is None:
            where = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"
            return f"file {where} {status.st_ino}", status.st_size, 512
        folder = (self.root / f"sys/dev/block/259:{os.minor(number)}").resolve()
        queue = (folder.parent if (folder / "partition").exists() else folder) / "queue"
        size = int((folder / "size").read_text()) * 512
        return (
            f"block 259:{os.minor(number)}",
            size,
            int((queue / "logical_block_size").read_text()),
        )

    def disk(self, name, size=8 * MIB, content=b""):
        """A new file, in place of whatever had the name."""
        file = self.put(f"{name}.new", content)
        os.truncate(file, size)
        return file.replace(self.root / name[1:])

    def block(self, folder, size=MIB, **files):
        """A block device, named after its folder in sysfs. In `files`, __ stands for a slash."""
        node, minor = self.disk(f"/dev/{Path(folder).name}", size), len(self.blocks)
        os.link(node, self.root / f"dev/.{minor}")  # so that no other file gets its inode
        self.blocks[node.stat().st_ino] = os.makedev(259, minor)
        files = {
            "size": size // 512,
            "dev": f"259:{minor}",
            "queue__logical_block_size": 512,
        } | files
        for name, value in files.items():
            self.put(f"/sys/devices/{folder}/{name.replace('__', '/')}", str(value))
        for link in (f"sys/dev/block/259:{minor}", f"sys/block/{Path(folder).name}"):
            (self.root / link).parent.mkdir(parents=True, exist_ok=True)
            (self.root / link).unlink(missing_ok=True)
            (self.root / link).symlink_to(self.root / "sys/devices" / folder)
        return f"block 259:{minor}"

    def rename(self, old, new):
        (self.root / old[1:]).replace(self.root / new[1:])

    def swap(self, first, second):
        for old, new in ((first, "/dev/between"), (second, first), ("/dev/between", second)):
            self.rename(old, new)

    def reboot(self, code=0):
        """As nvmet-fast.service starts. With code None, as a boot without it."""
        self.kernel.reload()
        shutil.rmtree(self.root / "run", ignore_errors=True)
        return None if code is None else self.run(unit_command("ExecStart"), code)

    @property
    def file(self):
        return fileformat.parse(self.saved.read_bytes(), "saved").config

    def put(self, name, content):
        file = self.root / name.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def attempt(self, line, stdin=None):
        return CliRunner().invoke(
            cli, shlex.split(line), stdin, catch_exceptions=False, prog_name="nvmetctl"
        )

    def run(self, line, code=0, stdin=None):
        result = self.attempt(line, stdin)
        assert result.exit_code == code, result.output
        return result

    def refused(self, line, code):
        """The error of a command that must leave the target as it was."""
        before = self.live, self.saved.exists() and self.saved.read_bytes()
        result = self.run(line, code)
        assert (self.live, self.saved.exists() and self.saved.read_bytes()) == before
        return result.stderr

    def json(self, line, code=0):
        return json.loads(self.run(f"{line} --json", code).stdout)

    def apply(self, content, code=0, options=""):
        return self.run(f"apply {self.put('given.json', content)} {options}", code)

    @property
    def live(self):
        return configfs.read(self.kernel)
