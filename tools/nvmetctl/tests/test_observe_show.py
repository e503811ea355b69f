# SPDX-License-Identifier: GPL-2.0
import json

import pytest
from click.testing import CliRunner
from nvmetctl import configfs, model, state
from nvmetctl.cli import cli
from nvmetctl.observe import netlink
from tests.observe_samples import HOST, NQN, connection, poller, snapshot, unadmitted, volume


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
def show(monkeypatch, live, pending):
    def run(*records, as_json=False):
        monkeypatch.setattr(configfs, "open_tree", lambda: None)
        monkeypatch.setattr(configfs, "read", lambda _: live)
        monkeypatch.setattr(state, "load", lambda _: state.State(0, pending))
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
        "pollers  on all CPUs, spin for 50 us, latency histograms off",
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
    output = show(as_json=as_json)
    assert "SECRET" not in output
    assert ('"has_key": true' if as_json else "it has a key") in output


def test_names_cannot_drive_the_terminal(show, live):
    name = "a\x1b[2J\nport 9\u202e\x9b"
    live.subsystems[name + "\udcff"] = model.Subsystem()
    output = show(connection(host=name))
    assert "controller 1  a\\x1b[2J\\nport 9\\u202e\\x9b  live" in output
    assert output.replace("\n", "").isprintable()
    assert json.loads(show(connection(host=name), as_json=True))["controllers"][0]["host"] == name


def test_json_keys_are_an_interface(show):
    found = json.loads(show(connection(), volume(), poller(), as_json=True))
    keys = {
        "top": found,
        "port": found["ports"][0],
        "subsystem": found["subsystems"][0],
        "namespace": found["subsystems"][0]["namespaces"][0],
        "controller": found["controllers"][0],
        "settings": found["poller_settings"],
    }
    assert {name: " ".join(value) for name, value in keys.items()} == {
        "top": "discovery_nqn ports subsystems hosts controllers volumes poller_settings pollers",
        "port": "id endpoint listening status subsystems ana_groups referrals",
        "subsystem": "nqn reachable status ports allow_any_host allowed_hosts namespaces",
        "namespace": "nsid path enabled status ana_group",
        "controller": "id host target port address state in_flight oldest_ns stuck connections",
        "settings": "cpus spin_us latency_histograms",
    }
