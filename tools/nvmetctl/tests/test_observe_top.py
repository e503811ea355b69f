# SPDX-License-Identifier: GPL-2.0
import io
import itertools
import json

import pytest
from click.testing import CliRunner
from nvmetctl.cli import cli
from nvmetctl.kernel import netlink
from nvmetctl.lib import text
from nvmetctl.monitor import rates, top
from rich.console import Console
from tests.observe_samples import NQN, connection, poller, qos, ring, snapshot, unadmitted, volume


def over_two_seconds(old, new):
    return rates.between(snapshot(*old, seconds=5), snapshot(*new, seconds=7))


def latency(**counts):
    return tuple(counts.get(f"b{bucket}", 0) for bucket in range(26))


def screen(records, width=80, height=24):
    console = Console(file=io.StringIO(), width=width)
    console.print(top.frame(over_two_seconds([], records), width, height))
    return console.file.getvalue().splitlines()


def test_poller_rates():
    old = poller(busy_ns=10**9, sleeps=10, requests=100, batches=(100, *[0] * 9), moves_in=1)
    batches, moves = (100, 0, 50, *[0] * 7), {"moves_in": 4, "moves_out": 2}
    new = poller(
        busy_ns=2 * 10**9, spin_ns=10**8, sleeps=30, requests=500, batches=batches, **moves
    )
    assert over_two_seconds([old], [new]).pollers == [
        rates.PollerRates(0, 1, 0.5, 0.05, 10, 200, 8, 3, 2)
    ]


def test_a_poller_that_starts_again_keeps_its_counters():
    restarted = poller(pid=200, busy_ns=9 * 10**9, requests=500)
    for old, rate in (([], 0), ([poller(requests=400)], 50)):
        assert over_two_seconds(old, [restarted]).pollers[0].requests_per_second == rate


def test_latency_covers_the_interval_alone():
    old = volume(latency=latency(b20=1000), latency_sum_ns=10**12)
    new = volume(latency=latency(b2=98, b5=1, b9=1, b20=1000), latency_sum_ns=10**12 + 700_000)
    (found,) = over_two_seconds([old], [new]).volumes
    assert (found.mean_latency_ns, found.p99_latency_ns) == (7000, 1 << 15)


@pytest.mark.parametrize("old", [None, latency(b1=5), latency(b1=9)], ids=["off", "idle", "reset"])
def test_latency_is_unknown_without_new_samples(old):
    new = volume(latency=latency(b1=5), latency_sum_ns=5)
    assert over_two_seconds([volume(latency=old)], [new]).volumes[0].mean_latency_ns is None


@pytest.mark.parametrize("old", [volume(reads=900), volume(reads=2, unit=7)])
def test_a_reused_id_counts_from_zero(old):
    assert over_two_seconds([old], [volume(reads=10)]).volumes[0].per_second["reads"] == 5


@pytest.mark.parametrize(("width", "height"), [(80, 24), (132, 50), (60, 10)])
def test_a_large_target_fits_with_what_matters_first(width, height):
    records = [poller(cpu=n, pid=n) for n in range(128)]
    records += [volume(id=n, unit=n, reads=10**6 * (n == 777)) for n in range(1000)]
    records += [connection(id=n, controller=n, host="h" * 200) for n in range(500)]
    records.append(connection(id=600, controller=600, in_flight=1, oldest_ns=9 * 10**9))
    lines = screen(records, width, height)
    assert len(lines) == height
    assert max(map(len, lines)) <= width
    assert any("/777 " in line and " 500k " in line for line in lines)
    assert any("STUCK" in line and "9 s" in line for line in lines)


def test_a_qos_group_has_its_members_bandwidth():
    members = [volume(id=n, unit=n, qos="gold", read_bytes=1 << 20) for n in (1, 2)]
    members += [volume(id=3, unit=3, read_bytes=1 << 30)]
    members += [volume(id=4, unit=4, qos="gold", throttled=10, throttled_ns=10**9)]
    old = qos(requests=50, throttled=50, throttled_ns=10**9)
    new = qos(iops=100, requests=250, throttled=60, throttled_ns=2 * 10**9, waiting=3)
    found = over_two_seconds([old], [*members, new])
    limits = {"iops": 100, "read_bps": 0, "write_bps": 0}
    per_second = {"requests": 100, "throttled": 5, "read_bytes": 1 << 20, "write_bytes": 0}
    assert found.qos == [rates.QosRates("gold", limits, per_second, 3, 5 * 10**6)]
    assert (found.volumes[3].throttled_per_second, found.volumes[3].waited) == (5, 0.5)


def test_vm_devices_and_groups_share_the_screen():
    records = [volume(id=n, frontend="blk", target=f"vm{n}", unit=0) for n in range(72)]
    records += [volume(id=99, frontend="scsi", target="naa.1", unit=2, reads=2)]
    records += [ring(id=n, controller=n, target=f"vm{n}") for n in range(72)]
    records += [qos(name=f"g{n}", read_bps=999 << 20, write_bps=1000 << 20) for n in range(72)]
    records += [qos(iops=500, requests=1000, throttled=1, throttled_ns=10**9), poller()]
    lines = screen(records)
    assert (len(lines), max(map(len, lines)) <= 80) == (24, True)
    rows = [" ".join(line.split()) for line in lines]
    assert "scsi/naa.1/2 1 0 B 0 0 B 0 0" in rows
    assert "gold 500 500 0 B - 0 B - 0 1 ms" in rows
    assert "blk/vm0 nvmetctl, pid 70 live 1 0 -" in rows
    assert not any("SUBSYSTEM" in row for row in rows)


def test_names_are_not_markup():
    lines = screen([connection(host="[/bold]\x1b[2J:fire:"), unadmitted(id=2)], width=120)
    assert lines[-2].startswith("[/bold]\\x1b[2J:fire: ")
    assert lines[-1].split()[:3] == ["192.0.2.9:40000", "-", "connecting"]


@pytest.fixture
def steady_load(monkeypatch):
    samples = (snapshot(volume(writes=30 * n), seconds=n) for n in itertools.count())
    monkeypatch.setattr(netlink, "snapshot", lambda: next(samples))


def test_a_pipe_gets_plain_frames(steady_load):
    result = CliRunner().invoke(cli, ["top", "--count", "2", "--interval", "0.1"])
    rows = [line.split() for line in result.output.splitlines() if line.startswith(NQN)]
    assert rows == [[f"{NQN}/1", "0", "0", "B", "30", "0", "B", "0", "0"]] * 2


def test_json(steady_load):
    result = CliRunner().invoke(cli, ["top", "--count", "1", "--interval", "0.1", "--json"])
    assert json.loads(result.output)["volumes"][0]["per_second"]["writes"] == 30


@pytest.mark.parametrize("interval", ["0", "-1", "nan", "inf", "soon"])
def test_a_bad_interval_is_refused(steady_load, interval):
    assert CliRunner().invoke(cli, ["top", "--interval", interval]).exit_code == 2


def test_units():
    sizes = [text.size(n) for n in (0, 999, 1000, 1536, 1023 << 20, 1 << 40)]
    assert sizes == ["0 B", "999 B", "0.977 KiB", "1.5 KiB", "0.999 GiB", "1 TiB"]
    assert [text.number(n) for n in (0.04, 999.6, 12_345_678)] == ["0", "1k", "12.3M"]
    assert [text.duration(n) for n in (1024, 86_400 * 10**9)] == ["1.02 us", "86400 s"]
