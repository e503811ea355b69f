# SPDX-License-Identifier: GPL-2.0
import errno
import re
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from nvmetctl.cli import cli
from nvmetctl.kernel import netlink
from nvmetctl.kernel.records import Totals
from nvmetctl.monitor import metrics
from prometheus_client.parser import text_string_to_metric_families
from tests.observe_samples import connection, poller, qos, ring, snapshot, unadmitted, volume
from tests.rig import NQN, document, namespace, port, subsystem

MANUAL = Path(__file__).resolve().parents[3] / "Documentation/reference/metrics.rst"


def families(*records):
    found = metrics.Scrape(snapshot(*records), None, None)
    return text_string_to_metric_families(metrics.exposition(lambda: found).decode())


@pytest.fixture
def scraped(rig, monkeypatch):
    """The samples of a metric of the rig's target, by their labels' values."""
    monkeypatch.setattr(netlink, "totals", lambda: Totals(connects=3, disconnects=2, refusals=7))

    def scrape(name):
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for family in text_string_to_metric_families(rig.run("metrics").stdout)
            for sample in family.samples
            if sample.name == f"blkfast_{name}"
        }

    return scrape


def samples(name, *records):
    return [s for family in families(*records) for s in family.samples if s.name == name]


def values(name, *records):
    return [sample.value for sample in samples(name, *records)]


def test_counters_are_in_base_units():
    assert values("blkfast_poller_busy_seconds_total", poller(busy_ns=1_500_000_000)) == [1.5]
    assert values("blkfast_volume_write_bytes_total", volume(write_bytes=1 << 50)) == [1 << 50]
    assert values("blkfast_up") == [1]


def test_latency_buckets_are_cumulative():
    measured = volume(latency=(3, 4, *[0] * 23, 1), latency_sum_ns=40 * 10**9)
    buckets = samples("blkfast_volume_latency_seconds_bucket", measured)
    pairs = [(float(bucket.labels["le"]), bucket.value) for bucket in buckets]
    assert pairs[:2] == [(1.024e-6, 3), (2.048e-6, 7)]
    assert pairs[-2:] == [((1 << 34) / 1e9, 7), (float("inf"), 8)]
    assert values("blkfast_volume_latency_seconds_count", measured) == [8]
    assert values("blkfast_volume_latency_seconds_sum", measured) == [40]
    assert values("blkfast_volume_latency_seconds_count", volume()) == []


def test_batch_buckets_end_below_powers_of_two():
    buckets = samples("blkfast_poller_batch_size_bucket", poller(batches=(1,) * 10))
    assert [(float(b.labels["le"]), b.value) for b in buckets[:3]] == [(1, 1), (3, 2), (7, 3)]


def test_connections_are_summed_for_each_host():
    queues = [connection(id=n, queue=n, in_flight=n, oldest_ns=n * 10**9) for n in range(4)]
    assert values("blkfast_connections", *queues, unadmitted(id=9)) == [4, 1]
    assert values("blkfast_connection_in_flight", *queues) == [6]
    assert values("blkfast_connection_oldest_request_seconds", *queues) == [3]


def test_stuck_queues_are_counted():
    queues = [connection(id=n, queue=n, oldest_ns=n * 10**9) for n in range(7)]
    assert values("blkfast_connections_stuck", *queues) == [2]


def test_each_controller_with_io_has_its_own_counters():
    def admin(number, reads, **changes):
        traffic = {"reads": reads, "read_bytes": 512 * reads, "writes": 0, "write_bytes": 0}
        return connection(controller=number, **traffic | changes)

    records = [admin(1, 5), connection(queue=1), admin(2, 7), admin(3, 0), ring()]
    found = samples("blkfast_host_read_bytes_total", *records, admin(4, 9, state="draining"))
    assert {each.labels["controller"]: each.value for each in found} == {"1": 2560, "2": 3584}


def test_what_is_not_served(rig, scraped):
    disks = [namespace(1), namespace(2, "/dev/absent"), namespace(3, "/dev/disk1") | {"enable": 0}]
    ports = [port(1), port(2, trtype="rdma"), port(3, ())]
    rig.apply(document(subsystem(NQN, disks), ports=ports), 3)
    rig.run("port ana 1 1 change")
    rig.run("subsystem create nqn.2026-12.test:alone")
    assert {key[1:] for key in scraped("port_state")} == {
        ("1", "listening"),
        ("2", "waiting"),
        ("3", "unused"),
    }
    assert {(unit, state) for _, state, _, unit in scraped("volume_state")} == {
        ("1", "enabled"),
        ("2", "waiting"),
        ("3", "disabled"),
    }
    assert scraped("subsystem_reachable") == {(NQN,): 1, ("nqn.2026-12.test:alone",): 0}
    assert scraped("port_ana_state")["1", "1", "change"] == 1
    assert scraped("refusals_total") == {(): 7}


def test_unsaved_changes(rig, scraped):
    rig.run("export /dev/disk0 --any-host")
    assert scraped("unsaved_changes") == {(): 0}
    rig.run("qos create gold --temporary")
    assert scraped("unsaved_changes") == {(): 1}
    rig.run("save")
    assert scraped("unsaved_changes") == {(): 0}


def test_a_fault_in_the_configuration_hides_no_counter(rig, scraped):
    rig.run("export /dev/disk0 --any-host")
    assert scraped("configuration_up") == {(): 1}
    rig.put("/run/nvmet-fast/state.json", "{")
    assert scraped("configuration_up") == {(): 0}
    assert scraped("refusals_total") == {(): 7}
    assert "state.json is damaged" in rig.run("metrics").stderr


def test_throttling():
    waits = {"throttled": 4, "throttled_ns": 2_500_000_000}
    records = [qos(iops=100, **waits), volume(qos="gold", **waits), volume(id=2, unit=2)]
    (group,) = samples("blkfast_qos_throttled_seconds_total", *records)
    assert (group.labels, group.value) == ({"qos": "gold"}, 2.5)
    (member,) = samples("blkfast_volume_throttled_seconds_total", *records)
    assert (member.labels["qos"], member.labels["unit"], member.value) == ("gold", "1", 2.5)
    assert values("blkfast_qos_limit_iops", *records) == [100]


def test_rings_and_encrypted_connections():
    records = [ring(), ring(id=2, queue=1), connection(id=3, tls=True)]
    assert values("blkfast_connections", *records) == [2, 1]
    assert values("blkfast_connections_encrypted", *records) == [0, 1]


def test_no_series_appears_twice():
    records = [volume(id=1), volume(id=2), poller(pid=1), poller(pid=2)]
    records += [qos(), qos()]
    series = [(s.name, str(s.labels)) for family in families(*records) for s in family.samples]
    assert len(series) == len(set(series))


def test_a_hosts_name_stays_a_label():
    name = 'a"} 1\nblkfast_up{x="\\'
    (sample,) = samples("blkfast_connections", connection(host=name))
    assert sample.labels["host"] == name
    assert values("blkfast_up", connection(host=name)) == [1]


def test_the_manual_lists_every_metric(rig, scraped):
    exposition = rig.run("metrics").stdout
    documented = re.findall(r"^``(blkfast_\w+)``", MANUAL.read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(re.findall(r"# TYPE (\w+)", exposition))


def unloaded():
    raise OSError(errno.ENOENT, "no such family")


def test_a_scrape_without_the_module_says_so():
    assert metrics.exposition(unloaded).endswith(b"\nblkfast_up 0.0\n")


@pytest.fixture
def bound(monkeypatch):
    """Where the server was asked to listen."""
    calls = []
    monkeypatch.setattr(netlink, "snapshot", unloaded)
    monkeypatch.setattr(metrics, "start_http_server", lambda port, ip, _: calls.append((ip, port)))
    monkeypatch.setattr(signal, "pause", lambda: None)
    return calls


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--serve"], [("127.0.0.1", 9420)]),
        (["--serve", "--port", "81"], [("127.0.0.1", 81)]),
        (["--serve", "--address", "::"], [("::", 9420)]),
        (["--serve", "--address", ""], []),
        (["--serve", "--address", "0"], []),
        (["--serve", "--port", "65536"], []),
        (["--port", "81"], []),
    ],
)
def test_loopback_unless_told_otherwise(bound, arguments, expected):
    result = CliRunner().invoke(cli, ["metrics", *arguments])
    assert (bound, result.exit_code) == (expected, 0 if expected else 2)
