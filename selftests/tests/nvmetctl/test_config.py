# SPDX-License-Identifier: GPL-2.0
"""The ways in which a target's configuration fails its operators, re-enacted."""

import json

import pytest
from tests.lab import ROOT, SAMPLES, SAVED, batch, in_guest, nvmetctl, objects, put
from tests.rig import HOST, NQN, OTHER_NQN, document, namespace, port, subsystem

from selftests.lab.host import LabError
from selftests.lib import backends
from selftests.lib.target import HOST_NQN, Traffic, connect

# These test nvmetctl, and Python is several times slower on the debug kernel.
pytestmark = pytest.mark.kernels("stable")

STRANGER = "nqn.2026-12.lab:stranger"
UUID = "5d1f7a52-3c0e-4b6a-9f21-7e8d0c4b1a01"
PATIENT = {"ctrl_loss_tmo": 600}


def null_subsystem(nqn=NQN, **rest):
    return subsystem(nqn, [namespace(1, "null:1M")], **rest)


def apply(guest, content, code=0):
    return nvmetctl(guest, f"apply {put(guest, content)}", code)


def saved(guest):
    return json.loads(guest.run(f"cat {SAVED}"))


def wait_until(controller, state):
    controller.guest.wait_for(f"[ $(<{controller.sysfs}/state) = {state} ]", 120)


def test_an_address_that_comes_late(guest):
    late = "198.51.100.7"
    apply(guest, document(null_subsystem(), ports=[port(1, traddr=late), port(2)]))
    connect(guest, NQN, 2).disk()
    guest.run(f"ip address add {late}/32 dev lo")
    try:
        controller = connect(guest, NQN, 1, late)
        assert f"traddr={late}" in controller.read("address")
        controller.disconnect()
    finally:
        guest.run(f"ip address del {late}/32 dev lo")


def test_saving_after_a_boot_without_restore(guest):
    batch(guest, f"subsystem create {NQN}", "save")
    first = guest.run(f"cat {SAVED}")
    guest.run(f"rmdir {ROOT}/subsystems/*; rmmod nvmet_fast")
    _, refusal = batch(guest, f"subsystem create {OTHER_NQN} --temporary", ("save", 1))
    assert f"subsystems/{NQN}" in refusal
    assert guest.run(f"cat {SAVED}") == first
    batch(guest, "apply --merge", "save")
    assert [each["nqn"] for each in saved(guest)["subsystems"]] == [NQN, OTHER_NQN]
    assert guest.run(f"cat {SAVED}.bak; stat -c %a {SAVED}") == first + "600\n"


@pytest.mark.slow
def test_twenty_changes_at_once_are_all_saved(guest):
    guest.run("modprobe nvmet-fast")
    in_guest(guest, "race", 20, "export null:1M --any-host --nqn s{} --address 127.0.0.1")
    names = sorted(f"s{number}" for number in range(20))
    assert sorted(guest.run(f"ls {ROOT}/ports/1/subsystems").split()) == names
    assert saved(guest)["ports"][0]["subsystems"] == names


def test_switching_between_a_list_and_any_host(guest):
    listed = put(guest, document(null_subsystem(hosts=[HOST_NQN])), "listed")
    anyone = put(guest, document(null_subsystem()), "anyone")
    both = put(guest, document(null_subsystem(hosts=[HOST_NQN], allow_any_host="1")), "both")
    nvmetctl(guest, f"apply {listed}")
    controller = connect(guest, NQN)

    assert "allow_any_host is 1, yet allowed_hosts" in nvmetctl(guest, f"apply {both}", 3)
    with pytest.raises(LabError):
        connect(guest, NQN, host=STRANGER)
    nvmetctl(guest, f"apply {anyone}")
    connect(guest, NQN, host=STRANGER).disconnect()
    steps = json.loads(nvmetctl(guest, f"apply {listed} --json"))["steps"]
    assert [(step["action"], step["value"]) for step in steps] == [
        ("create", ""),
        ("write", "1"),
        ("write", "0"),
        ("link", f"hosts/{HOST_NQN}"),
        ("write", "0"),
    ]
    with pytest.raises(LabError):
        connect(guest, NQN, host=STRANGER)
    assert controller.read("state") == "live"


def test_ports_say_why_they_do_not_listen(guest):
    content = document(null_subsystem(), ports=[port(1), port(2, []), port(3, treq="required")])
    _, listing = batch(guest, (f"apply {put(guest, content)}", 3), "port list --json")
    ports = {each["endpoint"]: each["status"] for each in json.loads(listing)}
    assert ports["tcp 127.0.0.1:4420"] == "listening"
    assert ports["tcp 127.0.0.1:4421"] == "not listening: no subsystem"
    assert ports["tcp 127.0.0.1:4422"].startswith("not listening: ")
    assert "TLS" in ports["tcp 127.0.0.1:4422"]
    assert [line.split()[3] for line in guest.run("ss -Hltn").splitlines()] == ["127.0.0.1:4420"]


def test_a_host_keeps_its_disk_through_clear_and_restore(guest):
    disk, other = backends.ram(guest, 0), backends.ram(guest, 1)
    file = put(guest, document(subsystem(NQN, [namespace(1, disk)])))
    nvmetctl(guest, f"restore {file}")
    controller = connect(guest, NQN, **PATIENT)
    remote = controller.disk()
    guest.run(f"""
        mkfs.ext4 -q {remote} 8M; mkdir -p /mnt/a; mount {remote} /mnt/a
        echo before | dd of=/mnt/a/file conv=fsync status=none
    """)
    identity = f"cat {ROOT}/subsystems/*/{{attr_serial,namespaces/1/device_uuid}}"
    serial, uuid = guest.run(identity).split()

    nvmetctl(guest, "clear --yes")
    wait_until(controller, "connecting")
    nvmetctl(guest, f"restore {file}")
    wait_until(controller, "live")
    assert guest.run(identity).split() == [serial, uuid]
    content = guest.run(f"""
        echo after >>/mnt/a/file; umount /mnt/a
        debugfs -R 'cat file' {disk} 2>/dev/null
    """)
    assert content == "before\nafter\n"

    changed = put(guest, document(subsystem(NQN, [namespace(1, other)])))
    refusal, _ = batch(guest, (f"apply {changed}", 1), f"apply {changed} --force")
    assert f"{HOST_NQN} is connected" in refusal
    assert guest.run(identity).split()[1] != uuid


def test_one_uuid_twice(guest):
    def pair(name, **device):
        namespaces = [namespace(nsid, "null:1M", **device) for nsid in (1, 2)]
        return f"apply {put(guest, document(subsystem(NQN, namespaces)), name)}"

    error, _ = batch(guest, (pair("twice", uuid=UUID), 3), pair("unset", nguid="0" * 32))
    assert f"namespaces/2: uuid {UUID} also belongs to subsystems/{NQN}/namespaces/1" in error
    controller = connect(guest, NQN)
    assert controller.disk(1) != controller.disk(2)


def test_a_reconnecting_host_is_never_sent_away(guest):
    nqns = [f"{NQN}{number}" for number in range(10)]
    content = document(*(subsystem(n, [namespace(1, "null:1M") | {"ana_grpid": 2}]) for n in nqns))
    content["ports"][0]["ana_groups"] = [{"grpid": 2, "ana": {"state": "non-optimized"}}]
    file = put(guest, content)
    nvmetctl(guest, f"restore {file}")
    controller = connect(guest, nqns[-1], **PATIENT)
    controller.disk()
    _, planned = batch(guest, "clear --yes", f"restore {file} --dry-run --json")
    links = [step["name"] for step in json.loads(planned)["steps"][-10:]]
    assert links == [f"ports/1/subsystems/{nqn}" for nqn in nqns]

    # Hold the restore at its worst moment: the port listens, for the first subsystem only.
    content["ports"][0]["subsystems"] = nqns[:1]
    nvmetctl(guest, f"restore {put(guest, content, 'begun')}")
    guest.wait_for("[[ $(dmesg) = *'failed to connect queue: 0'* ]]", 120)
    nvmetctl(guest, f"restore {file}")
    wait_until(controller, "live")
    assert guest.run(f"cat {controller.sysfs}/nvme*n*/ana_state") == "non-optimized\n"


def test_hosts_that_a_change_does_not_concern_never_notice(guest):
    steady = subsystem(NQN, [namespace(1, backends.ram(guest))], hosts=[HOST_NQN])
    apply(guest, document(steady, null_subsystem(OTHER_NQN)))
    controller = connect(guest, NQN)  # which does not reconnect
    traffic = Traffic(guest, controller.disk())
    steady["namespaces"].append(namespace(2, "null:1M"))
    steady["allowed_hosts"].append(HOST)
    changed = document(steady, null_subsystem("third"), ports=[port(1), port(2, ["third"])])
    apply(guest, changed | {"pollers": {"spin_us": 10}})
    traffic.progress()
    traffic.finish()
    controller.disk(2)
    assert f"subsystems/{OTHER_NQN}" not in objects(guest)


def test_sample_files(guest):
    backends.null_blk(guest)
    whole = ("no-ana", "kernel-7", "generated", "idle-port", "referrals", "keys", "tls")
    commands = []
    for name in whole:
        commands += f"restore {SAMPLES}/{name}.json", "save --force", "apply --dry-run"
    commands += f"import-spdk {SAMPLES}/spdk.json -o /var/tmp/spdk.json", "apply /var/tmp/spdk.json"
    for name in ("features", "transports"):
        commands.append((f"restore {SAMPLES}/partial-{name}.json", 3))
    *results, features, transports = batch(guest, *commands)
    assert results[2 : 3 * len(whole) : 3] == ["nothing to change\n"] * len(whole)
    assert "passthru" in features and "not served" not in features
    assert "loop" in transports and "rdma 127" not in transports
    for address in ("127.0.0.1", "::1"):
        connect(guest, NQN, 1, address).disk()


def test_random_configurations_converge_as_on_the_fake_kernel(guest):
    in_guest(guest, "converge", 1, 8)
    assert objects(guest) == []


@pytest.mark.slow
@pytest.mark.kernels("debug")
def test_random_configurations_on_the_debug_kernel(guest):
    in_guest(guest, "converge", 2, 8)
    assert objects(guest) == []
