# SPDX-License-Identifier: GPL-2.0
"""The cost of commands on a large target, in operations, which do not depend on the load."""

import pytest
from nvmetctl.apply import state, status
from nvmetctl.config import patching, validate
from nvmetctl.config.model import Config, Host, Namespace, Port, Psk, Subsystem, psk_name
from tests import large_targets
from tests.large_targets import host, nqn
from tests.random_configs import PSKS
from tests.rig import HOST, MIB

COMMANDS = ("show", "metrics", "save", f"export /dev/disk0 --host {HOST}")


def large_subsystems(rig, size):
    large_targets.build(rig.kernel, subsystems=2, namespaces=4 * size, hosts=size)


def small_subsystems(rig, size):
    large_targets.build(rig.kernel, subsystems=size, namespaces=2 * size, hosts=size)


def a_port_and_a_key_each(rig, size):
    large_targets.build(rig.kernel, size, size, hosts=size, ports=size, keys=True)


def ports_that_serve_nothing(rig, size):
    large_targets.build(rig.kernel, size, size, hosts=0, ports=size)
    for number in range(size):
        rig.kernel.unlink(f"ports/{number + 1}/subsystems/{nqn(number)}")


def slices_of_one_disk(rig, size):
    path = "slice:{}M:1M:/dev/large".format
    large_targets.build(rig.kernel, subsystems=size, namespaces=size, hosts=size, path=path)


def start(rig, shape, size):
    rig.saved.unlink(missing_ok=True)
    rig.reboot(None)
    shape(rig, size)
    rig.run("save")


def growth(rig, shape, lines):
    """For each command, the cost of going from size 20 to 30, over that from 10 to 20."""
    costs = []
    for size in (10, 10, 20, 30):  # the first is for imports and caches
        start(rig, shape, size)
        costs.append([large_targets.steps(rig.run, line) for line in lines])
    return {
        line: (large - medium) / (medium - small)
        for line, small, medium, large in zip(lines, *costs[1:], strict=True)
    }


@pytest.mark.parametrize(
    "shape",
    [
        large_subsystems,
        small_subsystems,
        a_port_and_a_key_each,
        ports_that_serve_nothing,
        slices_of_one_disk,
    ],
)
def test_each_tenant_adds_the_same_cost(rig, shape):
    rig.disk("/dev/large", 64 * MIB)
    ratios = growth(rig, shape, COMMANDS)
    assert max(ratios.values()) < 1.002, ratios


def test_a_new_key_is_not_checked_for_every_host_against_every_namespace(rig):
    rig.put("key", PSKS[0])
    line = f"psk set {host(0)} {nqn(0)} --key-file key --allow-plain-text"

    def with_a_key(rig, size):
        large_subsystems(rig, size)
        rig.kernel.write(f"psks/{host(0)}/{nqn(0)}", PSKS[1])

    assert growth(rig, with_a_key, [line])[line] < 1.002


def test_ports_that_have_other_numbers_in_the_file_are_matched_in_one_pass():
    def cost(count):
        ports = [Port("tcp", "ipv4", "127.0.0.1", str(4420 + each)) for each in range(count)]
        saved, running = (Config(ports=dict(enumerate(ports, first))) for first in (1, 2))
        assert patching.port_numbers(saved, running)["ports/2"] == "ports/1"
        return large_targets.steps(patching.port_numbers, saved, running)

    assert cost(100) <= 10 * cost(10)


class Counted(str):
    """A name that counts its uses in lists and sets, which run no line of Python."""

    uses = 0

    def __hash__(self):
        Counted.uses += 1
        return super().__hash__()

    def __eq__(self, other):
        Counted.uses += 1
        return super().__eq__(other)


def validating(names):
    subsystems = {name: Subsystem(allowed_hosts={name}) for name in names}
    ports = {number: Port("rdma", subsystems={name}) for number, name in enumerate(names)}
    hosts = {name: Host() for name in names}
    assert validate.problems(Config(hosts=hosts, subsystems=subsystems, ports=ports)) == []


def finding_plain_text_keys(names):
    known = state.State(0, plain_keys=[Counted(psk_name(name, name)) for name in names])
    live = known.annotated(Config(psks={(name, name): Psk() for name in names}))
    assert all(psk.allow_plain_text for psk in live.psks.values())


@pytest.mark.parametrize("action", [validating, finding_plain_text_keys])
def test_names_are_looked_up_and_not_searched_for(action):
    def cost(count):
        Counted.uses = 0
        action([Counted(nqn(number)) for number in range(count)])
        return Counted.uses

    assert cost(100) <= 10 * cost(10)


def test_a_standbys_namespaces_are_looked_up_and_not_searched_for(rig):
    large_targets.build(rig.kernel, subsystems=1, namespaces=50, hosts=0)
    rig.run(f"pair standby {nqn(0)} --force")
    known, Counted.uses = state.load(rig.kernel), 0
    name = Counted(max(known.on_standby))
    assert status.volume_state(name, Namespace(), known) == "standby"
    assert Counted.uses <= 2


@pytest.mark.parametrize(
    ("shape", "export", "namespaces", "subsystems"),
    [
        (large_subsystems, "/dev/disk0", 4, 0),
        (small_subsystems, "/dev/disk0", 2, 1),
        (small_subsystems, "null:1G --temporary", 2, 1),
        (small_subsystems, f"/dev/disk0 --nqn {nqn(0)}", 2, 1),
        (slices_of_one_disk, "slice:60M:1M:/dev/large", 1, 1),
    ],
)
def test_an_export_reads_only_the_names_of_other_reservations(
    rig, shape, export, namespaces, subsystems
):
    rig.disk("/dev/large", 64 * MIB)

    def reads(size):
        start(rig, shape, size)
        rig.kernel.reads, served = 0, len(list(rig.kernel._volumes()))
        rig.run(f"export {export} --host {host(0)}")
        count = rig.kernel.reads
        assert len(rig.live.served()) == served + 1
        return count

    # One attribute of each namespace, and one listing for each subsystem.
    assert reads(20) - reads(10) == 10 * (namespaces + subsystems)
