# SPDX-License-Identifier: GPL-2.0
"""nvmetctl's command line on the fake kernel, with a temporary folder as /."""

import contextlib
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner
from nvmetctl import configfs
from nvmetctl.cli import cli
from nvmetctl.observe import netlink
from tests.fake_kernel import FakeKernel

SAMPLES = Path(__file__).parent / "samples"
NQN, OTHER_NQN, HOST, OTHER_HOST = (
    f"nqn.2026-12.test:{name}" for name in ("disk", "other", "host", "other-host")
)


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
        self.root, self.kernel = root, FakeKernel()
        self.saved = root / "etc/nvmet-fast/config.json"
        self.refusal = None
        listener = SimpleNamespace(reason=lambda: self.refusal)
        monkeypatch.setenv("NVMETCTL_ROOT", str(root))
        monkeypatch.chdir(root)
        monkeypatch.setattr(configfs, "find_root", lambda: root)
        monkeypatch.setattr(configfs, "Tree", lambda _root: self.kernel)
        monkeypatch.setattr(netlink, "RefusalListener", lambda: contextlib.nullcontext(listener))
        self.put("/etc/machine-id", "1" * 32)
        for name in ("disk0", "disk1", "disk2", "nullb0"):
            self.put(f"/dev/{name}", "data")

    def put(self, name, content):
        file = self.root / name.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def run(self, line, code=0, stdin=None):
        result = CliRunner().invoke(
            cli, shlex.split(line), stdin, catch_exceptions=False, prog_name="nvmetctl"
        )
        assert result.exit_code == code, result.output
        return result

    def refused(self, line, code):
        """The error of a command that must leave the target as it was."""
        before = self.live
        result = self.run(line, code)
        assert self.live == before
        return result.stderr

    def json(self, line, code=0):
        return json.loads(self.run(f"{line} --json", code).stdout)

    def apply(self, content, code=0, options=""):
        return self.run(f"apply {self.put('given.json', content)} {options}", code)

    @property
    def live(self):
        return configfs.read(self.kernel)
