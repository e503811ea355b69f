# SPDX-License-Identifier: GPL-2.0
"""nvmetctl with 10,000 namespaces and 1,000 connected hosts. Run it with -s to see the times."""

import json
import resource

import pytest
from tests.lab import SAVED, in_guest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.target import HOST_NQN, NQN, port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.kernels("stable"),
    pytest.mark.machine(memory_mib=3072),
]

NAMESPACES = 10  # in each subsystem


@pytest.fixture
def many_sockets():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def add_tenants(guest, target, raw_host, numbers):
    """Each has a subsystem, and a host that is connected to it."""
    script = f"""
        for t in {{{numbers[0]}..{numbers[-1]}}}; do
            s=subsystems/{NQN}$t
            mkdir hosts/{HOST_NQN}$t $s $s/namespaces/{{1..{NAMESPACES}}}
            for n in $s/namespaces/*; do echo null:1G >$n/device_path; echo 1 >$n/enable; done
            ln -s "$PWD"/hosts/{HOST_NQN}$t $s/allowed_hosts/
            ln -s "$PWD"/$s ports/1/subsystems/
        done
    """
    guest.run(target.script(script), timeout=900)
    for number in numbers:
        raw_host(nqn=f"{NQN}{number}", host=f"{HOST_NQN}{number}", keep_alive_ms=0)


def run(guest, tenants, line):
    """A command's output, and how many attributes it has read."""
    ((code, output, reads, seconds),) = json.loads(in_guest(guest, "measure", line))
    assert code == 0, output
    print(f"{tenants * NAMESPACES} namespaces: {line}: {reads} reads, {seconds:.1f} s")
    return output, reads


def measure(guest, raw_host, tenants, disk):
    """Check what the four commands make of the target, and return how much each reads."""
    reads, count = {}, tenants * NAMESPACES
    _, reads["save"] = run(guest, tenants, "save")
    assert int(guest.run(f"grep -c null:1G {SAVED}")) == count

    output, reads["show"] = run(guest, tenants, "show")
    assert output.count("null:1G  enabled") == count and "differs" not in output
    assert all(f"{HOST_NQN}{number}  live" in output for number in range(tenants))

    output, reads["metrics"] = run(guest, tenants, "metrics")
    assert output.count('path="null:1G"') == count
    assert "blkfast_unsaved_changes 0.0" in output

    output, reads["export"] = run(guest, tenants, f"export {disk} --host {HOST_NQN} --json")
    raw_host(nqn=json.loads(output)["nqn"], keep_alive_ms=0).io_queue().run(nvme.read(0, 4096))
    assert int(guest.run(f"grep -c -e null:1G -e '\"{disk}\"' {SAVED}")) == count + 1
    return reads


def test_10000_namespaces_and_1000_hosts(guest, many_sockets, target, raw_host):
    target.configure(port())
    add_tenants(guest, target, raw_host, range(100))
    small = measure(guest, raw_host, 100, backends.ram(guest, 0))
    add_tenants(guest, target, raw_host, range(100, 1000))
    large = measure(guest, raw_host, 1000, disk := backends.ram(guest, 1))
    assert all(large[command] <= 10 * small[command] for command in large)
    assert large["export"] < 1000 * NAMESPACES + 200

    ((code, output, *_),) = json.loads(
        in_guest(guest, "measure", f"export {disk} --any-host --nqn {NQN} --temporary")
    )
    assert code == 1 and "is exported already" in output

    # Many at a time, since each waits for a grace period.
    disable = "for n in subsystems/*$t/namespaces/*; do echo 0 >$n/enable; done"
    guest.run(target.script(f"for t in {{00..99}}; do {disable} & done; wait"), timeout=900)
