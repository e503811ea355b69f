# SPDX-License-Identifier: GPL-2.0
"""The alert rules under promtool, and the rules and the dashboard against a real Prometheus."""

import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from nvmetctl.config import keys
from tests.lab import batch

from selftests.lab import host, root
from selftests.lab.qemu import GUEST_ADDRESS
from selftests.lib import backends
from selftests.lib.target import HOST_NQN, NQN, connect
from selftests.lib.vhost import endpoints

DATA = "tools/nvmetctl/data"
(GROUP,) = yaml.safe_load((host.CHECKOUT / DATA / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"].removeprefix("NvmetFast"): rule for rule in GROUP["rules"]}
DASHBOARD = json.loads((host.CHECKOUT / DATA / "dashboard.json").read_text())
SERVER = "127.0.0.1:9090"  # in the guest's network namespace

# Series of one sample a minute, for two hours.
ALWAYS, NEVER, RISING = "1x120", "0x120", "0+60x120"
ENABLED = {'blkfast_volume_state{frontend="nvme",target="a",state="enabled"}': ALWAYS}
UNREACHABLE = {'blkfast_subsystem_reachable{target="a"}': NEVER}

# For each alert, the series that must fire it, and those that must not.
CASES = {
    "ExporterDown": (
        [{'up{job="nvmet-fast"}': NEVER}],
        [{'up{job="nvmet-fast"}': "1x118 0 0"}, {'up{job="node"}': NEVER}],
    ),
    "NotLoaded": ([{"blkfast_up": NEVER}], [{"blkfast_up": "1x118 0 0"}]),
    "ConfigurationUnreadable": (
        [{"blkfast_configuration_up": NEVER}],
        [{"blkfast_configuration_up": ALWAYS}],
    ),
    "PortNotListening": (
        [{'blkfast_port_state{state="waiting"}': ALWAYS}],
        [{f'blkfast_port_state{{state="{each}"}}': ALWAYS} for each in ("listening", "unused")],
    ),
    "SubsystemUnreachable": ([UNREACHABLE | ENABLED], [UNREACHABLE, ENABLED]),
    "VolumeNotServed": (
        [{f'blkfast_volume_state{{state="{each}"}}': ALWAYS} for each in ("waiting", "offline")],
        [{f'blkfast_volume_state{{state="{each}"}}': ALWAYS} for each in ("standby", "disabled")],
    ),
    "VolumeDeleted": (
        [{"blkfast_volume_deleted": "0x119 1"}],
        [{"blkfast_volume_deleted": NEVER}],
    ),
    "VolumeErrors": (
        [{"blkfast_volume_errors_total": "0x119 1"}],
        [{"blkfast_volume_errors_total": "0 5x119"}, {"blkfast_volume_errors_total": "5x119 0"}],
    ),
    "VmDiskNotListening": (
        [{"blkfast_vhost_blk_reachable": NEVER}],
        [{"blkfast_vhost_blk_reachable": "1x118 0 0"}],
    ),
    "RequestsStuck": (
        [{"blkfast_connections_stuck": "0x118 1 1"}],
        [{"blkfast_connections_stuck": "0x119 1"}],
    ),
    "AnaGroupNotSettled": (
        [{'blkfast_port_ana_state{state="change"}': ALWAYS}],
        [{'blkfast_port_ana_state{state="inaccessible"}': ALWAYS}],
    ),
    "HostsRefused": (
        [{"blkfast_refusals_total": RISING}],
        [{"blkfast_refusals_total": "0x117 3 3 3"}],
    ),
    "UnsavedChanges": (
        [{"blkfast_unsaved_changes": ALWAYS}],
        [{"blkfast_unsaved_changes": "0x89 1x30"}],
    ),
    "PollerSaturated": (
        [{"blkfast_poller_busy_seconds_total": RISING}],
        [{"blkfast_poller_busy_seconds_total": "0+50x120"}],
    ),
}


@pytest.fixture
def scratch():
    """A folder that has the same path in the root."""
    with tempfile.TemporaryDirectory(prefix="prometheus-", dir=host.CACHE) as folder:
        shutil.copy(host.CHECKOUT / DATA / "alerts.yml", folder)
        yield Path(folder)


def rule_test(name, series, fires):
    firing = f'count(ALERTS{{alertname="NvmetFast{name}", alertstate="firing"}}) or vector(0)'
    samples = [{"labels": "{}", "value": int(fires)}]
    return {
        "name": f"{name} on {series}",
        "interval": "1m",
        "input_series": [{"series": key, "values": values} for key, values in series.items()],
        "promql_expr_test": [{"expr": firing, "eval_time": "2h", "exp_samples": samples}],
    }


def test_each_alert_fires_when_it_should(scratch):
    assert CASES.keys() == RULES.keys()
    tests = [
        rule_test(name, series, fires)
        for name, (loud, quiet) in CASES.items()
        for fires, cases in ((True, loud), (False, quiet))
        for series in cases
    ]
    file = scratch / "tests.yml"
    file.write_text(yaml.safe_dump({"rule_files": ["alerts.yml"], "tests": tests}))
    host.output(root.command("promtool", "check", "rules", "--lint-fatal", scratch / "alerts.yml"))
    assert "SUCCESS" in host.output(root.command("promtool", "test", "rules", file))


class Prometheus:
    def __init__(self, guest):
        self.guest = guest

    def query(self, expression):
        """Each series' labels and value."""
        for name, value in (("$instance", ".*"), ("$__rate_interval", "10m")):
            expression = expression.replace(name, value)
        command = ("promtool", "query", "instant", "-o", "json", f"http://{SERVER}", expression)
        found = json.loads(host.output(self.guest.beside(*root.command(*command))))
        return [(each["metric"], float(each["value"][1])) for each in found]

    def wait_for(self, expression):
        deadline, problem = time.monotonic() + 240, None
        while time.monotonic() < deadline:
            try:
                if self.query(expression):
                    return
            except host.LabError as error:
                problem = error  # it may not be listening yet
            time.sleep(1)
        pytest.fail(f"{expression} stays empty: {problem}")

    def wait_for_a_new_scrape(self):
        self.wait_for(f"timestamp(blkfast_up) > {time.time()}")

    def alerts(self):
        """Those whose condition holds, however briefly."""
        return {name for name, rule in RULES.items() if self.query(rule["expr"])}

    def panels(self):
        return {
            panel["title"]: [self.query(each["expr"]) for each in panel["targets"]]
            for panel in DASHBOARD["panels"]
        }


@pytest.fixture
def prometheus(guest, scratch):
    """Beside the guest, and scraping the exporter's unit in it."""
    guest.wait_for("systemctl is-active multi-user.target", 240)
    guest.run(f"""
        cp /src/{DATA}/nvmet-fast-metrics.service /run/systemd/system
        mkdir -p /etc/nvmet-fast
        echo 'OPTIONS=--address {GUEST_ADDRESS}' >/etc/nvmet-fast/metrics.env
        systemctl start nvmet-fast-metrics.service
    """)
    job = {"job_name": "nvmet-fast", "static_configs": [{"targets": [f"{GUEST_ADDRESS}:9420"]}]}
    intervals = {"scrape_interval": "10s", "scrape_timeout": "10s"}
    settings = {"global": intervals, "rule_files": ["alerts.yml"], "scrape_configs": [job]}
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(settings))
    options = [f"--config.file={scratch}/prometheus.yml", f"--storage.tsdb.path={scratch}/data"]
    options += [f"--web.listen-address={SERVER}", "--log.level=warn"]
    with subprocess.Popen(guest.beside(*root.command("prometheus", *options))) as server:
        try:
            yield Prometheus(guest)
        finally:
            server.kill()
            guest.run("systemctl stop nvmet-fast-metrics.service")


@pytest.mark.slow
@pytest.mark.kernels("stable")
@pytest.mark.machine(systemd=True)
def test_the_rules_and_the_dashboard_see_real_faults(guest, prometheus):
    prometheus.wait_for("blkfast_up == 0")
    assert prometheus.alerts() == {"NotLoaded"}

    file, memory = backends.file(guest), backends.ram(guest)
    disk, late = backends.linear(guest, memory), backends.file(guest, "late")
    guest.run(f"echo {keys.generate(keys.TLS, 32)} >/var/tmp/psk")
    exported = f"--nqn {NQN} --host {HOST_NQN} --force"
    batch(
        guest,
        "poller set --latency-histograms",
        "qos create slow --iops 20",
        f"export {disk} {exported} --qos slow",
        *(f"export {each} {exported}" for each in (file, late)),
        f"export null:1G --host {HOST_NQN} --port 4421 --psk-file /var/tmp/psk",
    )
    controller = connect(guest)
    first = controller.disk(1)
    guest.run(f"echo 600000 | tee {controller.sysfs}/nvme*n*/queue/io_timeout")
    write = f"dd if=/dev/zero of={first} bs=4k count=30 oflag=direct"
    guest.run(write)
    prometheus.wait_for_a_new_scrape()
    assert prometheus.alerts() == set()
    figures = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] == "stat"]
    healthy = prometheus.panels()
    assert {title: healthy[title] for title in figures} == {key: [[({}, 0)]] for key in figures}

    batch(guest, f"namespace disable {NQN} 3 --temporary")
    guest.run(f"""
        {write}
        dmsetup reload linear --table '0 131072 error'; dmsetup resume linear
        {write} && exit 1
        rm {late}
    """)
    batch(
        guest,
        ("apply", 3),
        "port ana 2 1 change",
        f"port create --id 3 --transport rdma --address {GUEST_ADDRESS}",
        f"port link 3 {NQN}",
        "subsystem create nqn.2026-12.lab:alone",
        "namespace create nqn.2026-12.lab:alone null:1G",
    )
    guest.run(f"modprobe vhost-fast; {endpoints.disk('blk', 'null:1G')}")
    with pytest.raises(host.LabError):
        connect(guest, host="nqn.2026-12.lab:stranger")
    guest.run(f"rm {file}; dmsetup suspend linear")
    writer = guest.start(write)
    prometheus.wait_for(RULES["RequestsStuck"]["expr"])
    absent = {"ExporterDown", "NotLoaded", "ConfigurationUnreadable", "PollerSaturated"}
    assert prometheus.alerts() == RULES.keys() - absent
    panels = prometheus.panels()
    guest.run("dmsetup resume linear; keyctl clear %:.nvme")
    writer.wait()
    assert not [title for title, results in panels.items() if not all(results)]
    assert [title for title in figures if panels[title] == [[({}, 0)]]] == figures[:1]
    ((labels, rate),) = panels["Busiest hosts"][0]
    assert labels == {"host": HOST_NQN} and rate > 0
