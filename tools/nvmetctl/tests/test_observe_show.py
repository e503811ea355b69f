# SPDX-License-Identifier: GPL-2.0
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from nvmetctl.apply import drift, state, target
from nvmetctl.cli import cli
from nvmetctl.config import keys, model
from nvmetctl.kernel import netlink
from nvmetctl.vhost_user import listener
from tests.observe_samples import (
    HOST,
    NQN,
    connection,
    poller,
    psk,
    qos,
    ring,
    snapshot,
    unadmitted,
    volume,
)


def tcp_port(service, *subsystems):
    return model.Port("tcp", "ipv4", "192.0.2.1", service, subsystems=set(subsystems))


@pytest.fixture
def live():
    disk = model.Subsystem(allowed_hosts={HOST})
    disk.namespaces[1] = model.Namespace(path="/dev/sda", enable=True)
    return model.Config(
        hosts={HOST: model.Host()}, subsystems={NQN: disk}, ports={1: tcp_port("4420", NQN)}
    )


@pytest.fixture
def pending():
    return {}


@pytest.fixture
def show(monkeypatch, tmp_path, live, pending):
    monkeypatch.setenv("NVMETCTL_ROOT", str(tmp_path))

    def run(*records, as_json=False):
        seen = SimpleNamespace(live=live, state=state.State(0, pending), intended=lambda: live)
        monkeypatch.setattr(target, "read", lambda: seen)
        monkeypatch.setattr(drift, "from_saved_file", lambda _: [])
        monkeypatch.setattr(netlink, "snapshot", lambda: snapshot(*records))
        result = CliRunner().invoke(cli, ["show", *["--json"] * as_json], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    return run


def test_a_healthy_target(show):
    records = [connection(), connection(id=2, queue=1, in_flight=3, oldest_ns=10**6)]
    records += [volume(reads=2, read_bytes=8192), poller(sources=2, requests=2, busy_ns=9000)]
    assert show(*records).splitlines() == [
        "port 1  tcp 192.0.2.1:4420  listening",
        "",
        f"subsystem {NQN}  reachable on port 1",
        f"  admits {HOST}",
        "  namespace 1  /dev/sda  enabled",
        "    1 GiB, 512-byte blocks, completes by interrupt, 8 KiB read, 0 B written",
        f"  controller 1  {HOST}  live",
        "    from 192.0.2.9:40000 on port 1, 2 queues, 3 in flight",
        "",
        "pollers  on all non-isolated CPUs, spin for 50 us, latency histograms off",
        "  cpu 0  2 queues, 2 requests, busy for 9 us",
    ]


def test_an_empty_target_says_how_to_start(show, live):
    live.subsystems, live.ports = {}, {}
    assert "`nvmetctl export`" in show()


def test_reasons(show, live, pending):
    live.ports |= {2: tcp_port("4421"), 3: tcp_port("4422")}
    live.subsystems |= {name: model.Subsystem() for name in ("closed", "lonely", "held")}
    live.ports[1].subsystems.add("closed")
    live.subsystems[NQN].namespaces[2] = model.Namespace(path="/dev/vg/late")
    pending[model.namespace_name(NQN, 2)] = state.Pending("no such device", "/dev/vg/late")
    pending[model.link_name(3, "held")] = state.Pending("address in use", live.ports[3].endpoint)
    assert {
        "port 2  tcp 192.0.2.1:4421  not listening: no subsystem",
        "port 3  tcp 192.0.2.1:4422  not listening: address in use",
        "subsystem closed  not reachable: it admits no host",
        "subsystem lonely  not reachable: it is on no port",
        "subsystem held  not reachable: port 3 cannot serve it",
        "  namespace 2  /dev/vg/late  waiting: no such device",
    } <= set(show().splitlines())


def test_what_is_stuck_shows_even_after_its_removal(show, live):
    records = [connection(state="draining", queue=2, in_flight=4, oldest_ns=42 * 10**9)]
    records.append(volume(in_flight=4))
    stuck = "    STUCK: queue 2 has 4 requests in flight, the oldest for 42 s"
    live.subsystems[NQN].namespaces[1].enable = False
    assert {stuck, "  namespace 1  /dev/sda  draining"} <= set(show(*records).splitlines())
    live.subsystems, live.ports = {}, {}
    assert {stuck, f"volume {NQN}/1  /dev/sda"} <= set(show(*records).splitlines())
    assert json.loads(show(*records, as_json=True))["controllers"][0]["stuck"]


def test_connections_outside_any_subsystem(show):
    output = show(connection(target=model.DISCOVERY_NQN), unadmitted(id=2), unadmitted(id=3))
    assert f"connected to {model.DISCOVERY_NQN}\n  controller 1  {HOST}  live" in output
    assert output.count("  connection from 192.0.2.9:40000 on port 1  connecting") == 2


@pytest.mark.parametrize("as_json", [False, True])
def test_keys_are_never_printed(show, live, as_json):
    live.hosts[HOST] = model.Host(key="DHHC-1:00:SECRET:", ctrl_key="DHHC-1:00:SECRET2:")
    live.psks[HOST, NQN] = model.Psk("NVMeTLSkey-1:01:SECRET3:")
    output = show(as_json=as_json)
    assert "SECRET" not in output
    assert ('"has_key": true' if as_json else "authenticates both ways, hmac(sha256)") in output


def test_keys_that_keep_a_host_out(show, live):
    live.hosts = {"a": model.Host(key=keys.LOCKED_OUT), "b": model.Host(ctrl_key="DHHC-1:00:x:")}
    assert {
        "host a  refused: a malformed key was written",
        "host b  refused: it has a controller key alone",
    } <= set(show().splitlines())


def test_names_cannot_drive_the_terminal(show, live):
    name = "a\x1b[2J\nport 9\u202e\x9b"
    live.subsystems[name + "\udcff"] = model.Subsystem()
    output = show(connection(host=name))
    assert "controller 1  a\\x1b[2J\\nport 9\\u202e\\x9b  live" in output
    assert output.replace("\n", "").isprintable()
    assert json.loads(show(connection(host=name), as_json=True))["controllers"][0]["host"] == name


def test_masks_slices_reservations_and_limits(show, live):
    namespaces = live.subsystems[NQN].namespaces
    namespaces[1] = model.Namespace(
        "slice:1G:512M:/dev/sda", qos="gold", reservations=True, enable=True, masked=True
    )
    namespaces[2] = model.Namespace("/dev/sdb", masked=True, hosts=(HOST,))
    waits = {"throttled": 1500, "throttled_ns": 3 * 10**9}
    group = qos(iops=20000, write_bps=1 << 20, requests=4000, waiting=7, **waits)
    output = show(volume(qos="gold", **waits), group, qos(name="free", volumes=0))
    assert (
        "  namespace 1  512 MiB at 1 GiB of /dev/sda  reservations  QoS gold  enabled\n"
        "    visible to no host\n"
        "    1 GiB, 512-byte blocks, completes by interrupt, throttled for 3 s\n"
        "  namespace 2  /dev/sdb  disabled\n"
        f"    visible only to {HOST}\n\n"
        "QoS group free  no limit\n"
        "  0 volumes, 0 requests\n"
        "QoS group gold  20k IOPS, writes 1 MiB/s\n"
        "  1 volume, 4k requests, 1.5k throttled for 3 s, 7 waiting\n"
    ) in output


def test_send_modes(show):
    def queues(*modes):
        return [connection(id=n + 1, queue=n, send_mode=mode) for n, mode in enumerate(modes)]

    assert "sends by" not in show(*queues(None))
    assert "2 queues\n    sends by zero-copy\n" in show(*queues("zero-copy", "zero-copy"))
    output = show(*queues("zero-copy", "splice", "zero-copy"))
    assert "sends by zero-copy on queues 0, 2\n    sends by splice on queue 1\n" in output


def test_tls_and_authentication(show, live, tmp_path):
    live.ports[1].tls, live.ports[1].treq = True, "required"
    assert "not reachable: TLS is required, and no host has a key for it" in show()
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/keys").write_text(psk() + psk(f"NVMe0R01 {HOST} {NQN}"))
    output = show(connection(tls=True, authenticated=True))
    assert "port 1  tcp 192.0.2.1:4420  TLS required  listening" in output
    assert f"reachable on port 1\n  admits {HOST}\n  has a TLS key for {HOST}\n  name" in output
    assert "on port 1, TLS, authenticated, 1 queue" in output
    assert "TLS, " not in show(connection(tls=True), connection(id=2, queue=1)).partition("live")[2]


def test_an_rdma_port_waits_for_its_device(show, live, tmp_path):
    live.ports[1].trtype, live.ports[1].traddr = "rdma", "0.0.0.0"
    output = show()
    assert "rdma 0.0.0.0:4420  not listening: no RDMA device has this address" in output
    assert "not reachable: port 1 cannot serve it" in output
    (tmp_path / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
    output = show(connection(transport="rdma"))
    assert "rdma 0.0.0.0:4420  on mlx5_0  listening" in output
    assert "on port 1, RDMA, 1 queue" in output


def test_a_machine_that_serves_only_vms(show, live, pending, monkeypatch):
    live.subsystems, live.ports = {}, {}
    luns = {0: model.Disk("/dev/sda", read_only=True, enable=True), 3: model.Disk("/dev/late")}
    live.scsi["vm1"] = model.ScsiTarget(luns)
    live.blk = {name: model.Disk("null:2G", enable=name == "vm1") for name in ("vm1", "vm2")}
    pending[model.lun_name("vm1", 3)] = state.Pending("no such device", "/dev/late")
    servers = {("blk", "vm1"): (70, "/run/vm1.sock")}
    monkeypatch.setattr(listener, "server_of", lambda name, kind="blk": servers.get((kind, name)))
    records = [volume(frontend="scsi", target="vm1", unit=0)]
    records.append(volume(id=2, frontend="blk", target="vm1", unit=0, mode="null", size=2 << 30))
    records += [ring(), ring(id=2, queue=1, in_flight=2, oldest_ns=6 * 10**9)]
    records.append(ring(id=3, controller=2, transport="vhost-scsi", target="gone", host="qemu"))
    assert show(*records).splitlines()[:-2] == [
        "vhost scsi vm1",
        "  LUN 0  /dev/sda  read-only  enabled",
        "    1 GiB, 512-byte blocks, completes by interrupt",
        "  LUN 3  /dev/late  waiting: no such device",
        "",
        "vhost blk vm1  listening on /run/vm1.sock",
        "  disk  null:2G  enabled",
        "    2 GiB, 512-byte blocks, no storage",
        "  attached to nvmetctl, pid 70  live",
        "    2 queues, 2 in flight",
        "    STUCK: queue 1 has 2 requests in flight, the oldest for 6 s",
        "",
        "vhost blk vm2  not listening: `nvmetctl vhost serve vm2` is not running",
        "  disk  null:2G  disabled",
        "",
        "vhost scsi gone  removed",
        "  attached to qemu, pid 70  live",
        "    1 queue",
    ]
    found = json.loads(show(*records, as_json=True))
    assert (len(found["controllers"]), len(found["vmms"])) == (0, 2)


def test_json_keys_are_an_interface(show, live):
    live.blk["vm1"] = model.Disk()
    found = json.loads(show(connection(), volume(), poller(), as_json=True))
    objects = {
        "top": found,
        "port": found["ports"][0],
        "subsystem": found["subsystems"][0],
        "namespace": found["subsystems"][0]["namespaces"][0],
        "controller": found["controllers"][0],
        "host": found["hosts"][0],
        "device": found["vhost"][0],
        "disk": found["vhost"][0]["disks"][0],
        "settings": found["poller_settings"],
    }
    assert {name: " ".join(value) for name, value in objects.items()} == {
        "top": "discovery_nqn ports subsystems hosts controllers volumes poller_settings pollers"
        " vhost vmms qos differences",
        "port": "id endpoint listening state status subsystems serves_discovery ana_groups"
        " referrals tls rdma_devices",
        "subsystem": "nqn reachable status ports allow_any_host allowed_hosts namespaces"
        " tls_hosts tls_only_hosts role",
        "namespace": "nsid path enabled state status ana_group qos read_only reservations shared"
        " visible_to",
        "controller": "id host target port address state in_flight oldest_ns stuck connections"
        " transport tls authenticated",
        "host": "nqn has_key has_controller_key hash dhgroup refused",
        "device": "type name socket server_pid disks",
        "disk": "unit path enabled state status serial read_only reservations shared qos",
        "settings": "cpus spin_us latency_histograms nic_polling balance",
    }
