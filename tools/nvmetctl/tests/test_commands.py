# SPDX-License-Identifier: GPL-2.0
"""export, unexport and the noun-verb commands."""

import shlex

import pytest
from nvmetctl.config.model import ZERO_ID, Config, Pollers
from nvmetctl.local import network
from tests.random_configs import KEYS
from tests.rig import HOST, NQN, OTHER_HOST, OTHER_NQN, document, namespace, port, subsystem

EMPTY = Config(pollers=Pollers())


@pytest.fixture
def serving(rig):
    rig.apply(document(subsystem(hosts=[HOST])))
    return rig


def test_export_and_unexport(rig):
    export = f"export /dev/disk0 --host {HOST} --address 192.0.2.7"
    line = rig.run(export).stdout
    [(nqn, _, disk)] = rig.live.namespaces()
    assert line == f"nvme connect -t tcp -a 192.0.2.7 -s 4420 -n {nqn} -q {HOST}\n"
    assert (disk.path, disk.enable) == ("/dev/disk0", True)
    assert rig.live.subsystems[nqn].allowed_hosts == {HOST}
    first, operations = rig.live, len(rig.kernel.operations)

    assert rig.run(export).stdout == line
    assert len(rig.kernel.operations) == operations
    (rig.root / "dev/alias").symlink_to("disk0")
    rig.run("unexport /dev/alias")
    assert rig.live == EMPTY
    rig.run(export)
    assert rig.live == first
    rig.run(f"unexport {nqn}")
    assert rig.live == EMPTY


def test_exports_share_a_port_and_a_host(rig):
    rig.run(f"export /dev/disk0 --host {HOST} --address 127.0.0.1")
    alone = rig.live
    assert rig.json(f"export /dev/disk1 --host {HOST}")["traddr"] == "127.0.0.1"
    assert len(rig.live.ports[1].subsystems) == 2
    rig.run("unexport /dev/disk1")
    assert rig.live == alone


def test_the_printed_address_is_that_of_the_default_route(rig):
    rig.addresses |= {"down": ["192.0.2.1"], "side": ["192.0.2.2"], "main": ["192.0.2.3"]}
    routes = ["heading", "side 0 0 1 0 0 0 00FFFFFF", "main 0 0 3 0 0 0 00000000"]
    for count, address in ((3, "192.0.2.3"), (2, "192.0.2.2")):
        rig.put("/proc/net/route", "\n".join(routes[:count]))
        assert rig.json("export /dev/disk0 --any-host")["traddr"] == address


def test_addresses_are_read_without_any_program(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "127.0.0.1" in network.addresses()["lo"]


def test_one_disk_over_both_transports(rig):
    rig.put("/sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs/0", "fast")
    rig.addresses |= {"slow": ["fe80::1", "2001:db8::1"], "fast": ["2001:db8::2"]}
    export = f"export /dev/disk0 --any-host --nqn {NQN} --address ::"
    assert "-t tcp -a 2001:db8::1 " in rig.run(export).stdout
    assert "-t rdma -a 2001:db8::2 " in rig.run(f"{export} --transport rdma").stdout
    ports = [(port.trtype, port.subsystems) for port in rig.live.ports.values()]
    assert ports == [("tcp", {NQN}), ("rdma", {NQN})]
    rig.run("unexport /dev/disk0")
    assert rig.live == EMPTY


def test_export_adds_to_a_subsystem(serving):
    assert serving.json(f"export /dev/disk1 --host {HOST} --nqn {NQN}")["nsid"] == 2
    serving.run("unexport /dev/disk0")
    assert list(serving.live.subsystems[NQN].namespaces) == [2]


def test_the_connect_line_keeps_text_as_text(rig):
    nqn = "a b;$(reboot)'"
    line = rig.run(f"export null:1G --any-host --address :: --nqn {shlex.quote(nqn)}").stdout
    assert shlex.split(line)[4:] == ["-a", "::1", "-s", "4420", "-n", nqn]


def test_a_failed_export_leaves_nothing(serving):
    error = serving.refused("export /dev/disk1 --any-host --address 0.0.0.0", 1)
    assert "Address already in use" in error and "ss -ltnp" in error


def test_export_does_not_pass_off_a_dead_port(rig):
    rig.apply(document(ports=[port(treq="required")]), 3)
    assert "not served" in rig.refused("export /dev/disk0 --any-host --address 127.0.0.1", 1)


@pytest.mark.parametrize(
    ("file", "content", "use"),
    [
        ("/proc/swaps", "Filename Type\n/dev/disk1 file", "in use as swap"),
        ("/sys/block/loop3/loop/backing_file", "/dev/disk1", "attached to /dev/loop3"),
    ],
)
def test_a_file_in_use_must_be_shared(rig, file, content, use):
    rig.put(file, content)
    assert use in rig.refused("export /dev/disk1 --any-host --force", 1)
    rig.run("export /dev/disk1 --any-host --shared")
    rig.reboot()


def test_an_unstable_name_draws_one_that_no_tenant_can_write(rig):
    rig.disk("/dev/sdb")
    (rig.root / "dev/disk/by-id").mkdir(parents=True)
    (rig.root / "dev/disk/by-id/wwn-1").symlink_to("../../sdb")
    (rig.root / "dev/disk/by-id/lvm-pv-uuid-1").symlink_to("../../sdb")
    for name in ("/dev/sdb", "/dev/disk/by-id/lvm-pv-uuid-1"):
        assert "use /dev/disk/by-id/wwn-1" in rig.run(f"export {name} --any-host").stderr
        rig.run(f"unexport {name}")
    assert rig.run("export /dev/disk/by-id/wwn-1 --any-host").stderr == ""
    assert rig.json("namespace list")[0]["path"] == "/dev/disk/by-id/wwn-1"


@pytest.mark.parametrize(
    ("line", "code", "complaint"),
    [
        ("export /dev/disk1", 2, "--host NQN or --any-host"),
        (f"export /dev/disk1 --any-host --host {HOST}", 2, "--host NQN or --any-host"),
        ("export /dev/disk1 --any-host --address example.org", 2, "must be an IPv4 or IPv6"),
        ("export null:lots --any-host", 2, "null:SIZE"),
        ("export /dev/none --any-host", 1, "/dev/none does not exist"),
        ("export /dev/disk0 --any-host", 1, "admits other hosts"),
        (f"export /dev/disk1 --any-host --nqn {NQN}", 1, "admits other hosts"),
        (f"export /dev/disk0 --any-host --nqn {OTHER_NQN}", 1, "exported already"),
        ("unexport /dev/disk1", 1, "is not exported"),
        ("unexport ''", 1, "is not exported"),
        (f"subsystem create {NQN}", 1, "exists already"),
        ("subsystem create ../hosts/x", 2, "no '/'"),
        (f"subsystem create {OTHER_NQN} --any-host --host {HOST}", 4, "choose one of the two"),
        (f"subsystem delete {OTHER_NQN}", 1, "nvmetctl subsystem list"),
        (f"subsystem set {NQN}", 2, "at least one option"),
        (f"subsystem set {NQN} --qid-max 129", 2, "from 1 to 128"),
        (f"subsystem allow {NQN} --any-host", 1, "give --only"),
        (f"subsystem deny {NQN} {OTHER_HOST}", 1, "does not exist"),
        (f"subsystem deny {NQN} --any-host", 1, "admits a list"),
        (f"namespace create {NQN} /dev/disk1 --nsid 1", 1, "exists already"),
        (f"namespace create {NQN} /dev/disk0", 1, "exported already"),
        (f"namespace set {NQN} 1 --qos gold", 1, "qos/gold: does not exist"),
        (f"namespace set {NQN} 1 --block-size 520", 2, "power of two"),
        (f"namespace enable {NQN} 2", 1, "namespaces/2: does not exist"),
        ("port create --address 127.0.0.1", 1, "ports/1: is tcp 127.0.0.1:4420 already"),
        ("port set 1 --treq required", 1, "TLS is off"),
        (f"port link 2 {NQN}", 1, "ports/2: does not exist"),
        (f"port unlink 1 {OTHER_NQN}", 1, "does not exist"),
        ("port ana 1 1 none", 1, "always exists"),
        ("referral delete 1 east", 1, "does not exist"),
        (f"host delete {HOST}", 1, f"subsystems/{NQN} lists it"),
        (f"host set {HOST} --key-file /dev/null", 2, "must be a whole key"),
        (f"discovery set --nqn {NQN}", 4, "discovery service's NQN"),
        ("port create --address ::1 --transport fc", 2, "does not offer Fibre Channel"),
        ("export /dev/disk1 --any-host --transport loop", 2, "does not offer the loop transport"),
        ("port create --address ::1 --transport rdma --tls", 4, "needs the tcp transport"),
        ("poller set --cpus first", 2, "list of CPUs"),
    ],
)
def test_refusals(serving, line, code, complaint):
    assert complaint in serving.refused(line, code)


def test_building_a_target_by_hand(rig):
    rig.run(f"subsystem create {NQN} --host {HOST}")
    assert rig.run(f"namespace create {NQN} /dev/disk0").stdout == "1\n"
    assert rig.run("port create --address 127.0.0.1").stdout == "1\n"
    assert "not listening: no subsystem" in rig.run("port list").stdout
    rig.run(f"port link 1 {NQN}")
    assert rig.apply(document(subsystem(hosts=[HOST]))).stdout == "nothing to change\n"

    rig.run(f"port unlink 1 {NQN}")
    rig.run("port delete 1")
    rig.run(f"namespace delete {NQN} 1")
    rig.run(f"subsystem delete {NQN}")
    rig.run(f"host delete {HOST}")
    assert rig.live == EMPTY


@pytest.mark.parametrize(
    ("line", "listing", "expected"),
    [
        (f"subsystem set {NQN} --model 'A B' --ieee-oui 0x10", "subsystem", {"ieee_oui": 16}),
        (f"subsystem allow {NQN} b", "subsystem", {"allowed_hosts": ["b", HOST]}),
        (f"subsystem allow {NQN} b --only", "subsystem", {"allowed_hosts": ["b"]}),
        (f"subsystem allow {NQN} --any-host --only", "subsystem", {"allow_any_host": True}),
        (f"subsystem deny {NQN} {HOST}", "subsystem", {"allowed_hosts": [], "ports": [1]}),
        (f"subsystem delete {NQN}", "port", {"subsystems": []}),
        (
            f"namespace set {NQN} 1 --buffered-io",
            "namespace",
            {"buffered_io": True, "enable": True},
        ),
        (f"namespace disable {NQN} 1", "namespace", {"status": "disabled"}),
        ("port set 1 --address [::1]", "port", {"endpoint": "tcp [::1]:4420", "subsystems": [NQN]}),
        ("port set 1 --transport rdma", "port", {"trtype": "rdma", "status": "listening"}),
        ("port set 1 --tls", "port", {"tls": True, "treq": "required", "status": "listening"}),
        (f"namespace set {NQN} 1 --reservations", "namespace", {"reservations": True}),
        ("port set 1 --mdts 5", "port", {"mdts": 5, "status": "listening"}),
        ("port ana 1 2 change", "port", {"ana_groups": {"1": "optimized", "2": "change"}}),
        ("referral create 1 east --address 127.0.0.2", "referral", {"trsvcid": "8009", "port": 1}),
        (f"host set {HOST} --dhgroup ffdhe2048", "host", {"dhgroup": "ffdhe2048"}),
    ],
)
def test_changes_show_in_lists(serving, line, listing, expected):
    serving.run(line)
    [record] = serving.json(f"{listing} list")
    assert record.items() >= expected.items()
    assert len(serving.run(f"{listing} list").stdout.splitlines()) == 2


def test_settings(rig):
    rig.run("poller set --cpus 1,0 --spin-us max --latency-histograms")
    expected = {"cpus": "0-1", "spin_us": "max", "latency_histograms": True, "nic_polling": True}
    expected["balance"] = True
    assert rig.json("poller show") == expected
    rig.run("poller set --cpus all")
    assert rig.live.pollers == Pollers("", "max", True)
    rig.run(f"discovery set --nqn {NQN}")
    assert rig.json("discovery show") == {"nqn": NQN}


def test_referrals_change_and_go(serving):
    serving.run("referral create 1 east --address 127.0.0.2")
    serving.run("referral set 1 east --remote-id 7")
    east = serving.live.ports[1].referrals["east"]
    assert (east.portid, east.enable, east.endpoint) == (7, True, "tcp 127.0.0.2:8009")
    serving.run("referral delete 1 east")
    assert serving.json("referral list") == []


def test_another_disk_at_an_nsid_gets_other_identifiers(rig):
    rig.apply(document(subsystem(NQN, [namespace(uuid="7" * 32, nguid="8" * 32)])))
    [before] = rig.json("namespace list")
    (rig.root / "dev/alias").symlink_to("disk0")
    rig.run(f"namespace set {NQN} 1 --device /dev/alias")
    assert rig.json("namespace list") == [before | {"path": "/dev/alias"}]
    rig.run(f"namespace set {NQN} 1 --device /dev/disk1")
    [after] = rig.json("namespace list")
    assert after["uuid"] != before["uuid"] and after["nguid"] == ZERO_ID


def test_keys_go_in_and_never_come_out(rig):
    rig.run(f"host create {HOST} --key-file -", stdin=KEYS[1] + "\n")
    assert rig.live.hosts[HOST].key == KEYS[1]
    assert rig.json("host list")[0]["has_key"] is True
    assert "AQEB" not in rig.run("host list").output + rig.run("host list --json").output
    assert "AQEB" not in repr(rig.live)
    rig.run(f"host set {HOST} --no-keys")
    assert rig.live.hosts[HOST].key == ""


def test_an_undo_that_fails_is_reported(serving):
    serving.kernel.after_change = lambda: serving.kernel.broken.add(f"ports/1/subsystems/{NQN}")
    assert "so did undoing it" in serving.run("port set 1 --mdts 5", 3).stderr
    serving.kernel.after_change = serving.kernel.broken.clear
    serving.kernel.broken.clear()
    serving.run("retry")
    assert (serving.live.ports[1].mdts, serving.live.ports[1].subsystems) == (-1, {NQN})
