# SPDX-License-Identifier: GPL-2.0
"""Statistics and events from the real modules, with the stock initiator as the host.

Most of these run on Debian's kernel: Python is several times slower on the debug one.
"""

import json
import re
import shlex
import textwrap

import jsonschema
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from selftests.lab import host, image, kernels
from selftests.lib import backends, target
from selftests.lib import rawcommands as nvme
from selftests.lib.keys import Tlshd, dhchap_key
from selftests.lib.target import HOST_NQN, NQN, Target, connect

HISTOGRAMS = "/sys/kernel/config/blkfast/latency_histograms"


def show(guest):
    return json.loads(guest.run("nvmetctl show --json"))


def python(guest, script):
    """Run script in one interpreter, since each costs seconds; it prints JSON."""
    command = f"PYTHONPATH=/{image.SITE_PACKAGES} python3 -c {shlex.quote(textwrap.dedent(script))}"
    return json.loads(guest.run(command, timeout=300))


def start(guest, arguments, ready):
    """Start a command that writes to /tmp/observed, and wait until it says that it is ready."""
    job = guest.start(f"exec nvmetctl {arguments} >/tmp/observed 2>/var/tmp/notes")
    guest.wait_for(f"grep -q '{ready}' /var/tmp/notes", timeout=120)
    return job


def scrape(guest):
    """The served samples, by name."""
    reply = guest.run(r"""
        exec 3<>/dev/tcp/127.0.0.1/9420
        printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
        cat <&3
    """)
    found = {}
    for family in text_string_to_metric_families(reply.partition("\r\n\r\n")[2]):
        for sample in family.samples:
            found.setdefault(sample.name.removeprefix("blkfast_"), []).append(sample.value)
    return found


def test_the_spec_fits_the_kernels_schema():
    spec = yaml.safe_load((host.CHECKOUT / "Documentation/netlink/blkfast.yaml").read_text())
    schema = kernels.get("debug").build_dir / f"Documentation/netlink/{spec['protocol']}.yaml"
    assert not list(
        jsonschema.Draft7Validator(yaml.safe_load(schema.read_text())).iter_errors(spec)
    )


def test_counters_equal_the_io_that_was_done(guest):
    memory = backends.null_blk(guest, discard=1)
    table = (f"0 8192 linear {memory} 0", "8192 8 error", f"8200 8184 linear {memory} 8200")
    holed = backends.mapped(guest, "holed", *table)
    Target(guest).export(backends.file(guest), holed, device_block_size=4096)
    controller = connect(guest)
    disk, failing = controller.disk(1), controller.disk(2)
    guest.run(f"""
        dd if=/dev/zero of={disk} bs=4k count=37 oflag=direct
        dd if=/dev/zero of={disk} bs=128k count=3 oflag=direct
        dd if={disk} of=/dev/null bs=64k count=11 iflag=direct
        for _ in 1 2 3; do nvme flush {disk}; done
        for _ in 1 2; do nvme dsm {disk} --ad --slbs=0 --blocks=8; done
        nvme write-zeroes {disk} --start-block=0 --block-count=7
        for verb in read write; do
            nvme $verb {failing} --start-block=1024 --data-size=4096 --data=/dev/zero && exit 1
        done
        true
    """)
    found = show(guest)
    good, bad = found["volumes"]

    # The initiator also reads for partitions, so ask it how much.
    paths = f"{controller.sysfs}/nvme*n*"
    stat = guest.run(f'path=$(grep -lx 1 {paths}/nsid); cat "${{path%nsid}}stat"').split()
    assert int(stat[0]) >= 11
    expected = {"reads": int(stat[0]), "read_bytes": int(stat[2]) * 512}
    expected |= {"writes": 40, "write_bytes": 37 * 4096 + 3 * 131072}
    expected |= {"flushes": 3, "discards": 2, "zeroes": 1, "errors": 0, "in_flight": 0}
    expected |= {"target": NQN, "unit": 1, "mode": "file", "size": backends.SIZE, "latency": None}
    assert {name: good[name] for name in expected} == expected
    assert (bad["errors"], bad["writes"], bad["write_bytes"], bad["in_flight"]) == (2, 0, 0, 0)

    kinds = ("reads", "writes", "flushes", "discards", "zeroes", "errors")
    requests = sum(volume[kind] for volume in (good, bad) for kind in kinds)
    assert sum(poller["requests"] for poller in found["pollers"]) == requests

    (seen,) = found["controllers"]
    assert (seen["host"], seen["target"], seen["state"]) == (HOST_NQN, NQN, "live")
    assert (seen["id"], seen["in_flight"]) == (int(controller.read("cntlid")), 0)
    assert seen["address"].startswith("127.0.0.1:")
    queues = int(controller.read("queue_count"))
    assert [each["queue"] for each in seen["connections"]] == list(range(queues))
    assert sum(poller["sources"] for poller in found["pollers"]) == queues
    for name in ("reads", "read_bytes", "writes", "write_bytes"):
        counts = [each[name] for each in seen["connections"]]
        assert counts == [good[name] + bad[name]] + [None] * (queues - 1)


def test_a_hosts_counters_outlast_its_queues(guest, raw_host):
    def writes():
        return [each["connections"][0]["writes"] for each in show(guest)["controllers"]]

    Target(guest).export(backends.ram(guest))
    initiator = raw_host()
    for _ in range(3):
        queue = initiator.io_queue(queue_id=1)
        queue.run(nvme.write(0, bytes(4096)))
        queue.close()
    initiator.io_queue(queue_id=1).run(nvme.write(0, bytes(4096)))
    assert writes() == [4]


def test_a_deleted_file_is_told_from_a_renamed_one(guest):
    kept, renamed, deleted, replaced = (backends.file(guest, name) for name in "abcd")
    Target(guest).export(kept, renamed, deleted, replaced, "null:1G")
    guest.run(f"mv {renamed} {renamed}.2; rm {deleted}; : >{replaced}.2; mv {replaced}{{.2,}}")
    found = [each["deleted"] for each in show(guest)["volumes"]]
    assert found == [False, False, True, True, False]


@pytest.mark.kernels("stable")
def test_served_metrics_follow_the_module_and_the_histogram_switch(guest):
    server = start(guest, "metrics --serve", "serving")
    try:
        assert guest.run("ss -Hltn").split()[3] == "127.0.0.1:9420"
        assert scrape(guest) == {"up": [0]}

        delayed = backends.mapped(guest, "slow", f"0 8192 delay {backends.ram(guest)} 0 20")
        Target(guest).export(delayed)
        write = f"dd if=/dev/zero of={connect(guest).disk()} bs=4k count=5 oflag=direct"
        guest.run(write)
        off = scrape(guest)
        assert (off["up"], off["volume_writes_total"]) == ([1], [5])
        assert "volume_latency_seconds_count" not in off

        guest.run(f"echo 1 >{HISTOGRAMS}; {write}")
        on = scrape(guest)
        (count,) = on["volume_latency_seconds_count"]
        late_reads = on["volume_reads_total"][0] - off["volume_reads_total"][0]
        assert 5 <= count <= 5 + late_reads
        # Bucket 13 ends at 8.4 ms, which no request can beat by way of dm-delay.
        assert on["volume_latency_seconds_bucket"][13] == 0
        assert on["volume_latency_seconds_sum"][0] > count * 0.0084

        guest.run(f"echo 0 >{HISTOGRAMS}")
        assert "volume_latency_seconds_count" not in scrape(guest)
    finally:
        server.kill()
        server.wait()


@pytest.mark.kernels("stable")
def test_show_names_what_is_stuck_and_what_does_not_listen(guest):
    ours = Target(guest)
    ours.export(backends.linear(guest, backends.ram(guest)))
    ours.configure(target.port(2))
    controller = connect(guest)
    disk = controller.disk()
    guest.run(f"echo 600000 | tee {controller.sysfs}/nvme*n*/queue/io_timeout")
    guest.run("dmsetup suspend linear")
    writer = guest.start(f"dd if=/dev/zero of={disk} bs=4k count=1 oflag=direct")
    tree = guest.wait_for("sleep 4; nvmetctl show >/tmp/observed; grep -z STUCK /tmp/observed", 180)
    guest.run("dmsetup resume linear")
    writer.finish()
    assert re.search(r"STUCK: queue [1-9]\d* has \d+ requests? in flight", tree)
    assert "queue 0" not in tree  # its event request waits by design
    assert f"{HOST_NQN}  live" in tree
    assert "port 2  tcp 0.0.0.0:4421  not listening: no subsystem" in tree


@pytest.mark.kernels("stable")
def test_events(guest):
    ours = Target(guest)
    ours.configure(target.subsystem(hosts=[HOST_NQN]), target.port(), target.link())
    follower = start(guest, "events --json", "following")
    stranger = 'nqn.2026-12.lab:"[stranger]\\'
    with pytest.raises(host.LabError):
        connect(guest, host=stranger)
    connect(guest).disconnect()
    guest.wait_for("grep -q disconnect /tmp/observed")
    ours.refusal("echo $BASHPID >/tmp/pid", target.namespace("/dev/absent"))
    guest.run("/src/selftests/lab/guest/reset")  # unloads the modules
    assert follower.wait().status == 5

    events = [json.loads(line) for line in guest.run("cat /tmp/observed").splitlines()]
    assert [(each["type"], each["object"], each["host"], each["pid"]) for each in events] == [
        ("refusal", f"subsystems/{NQN}", stranger, None),
        ("connect", f"subsystems/{NQN}", HOST_NQN, None),
        ("disconnect", f"subsystems/{NQN}", HOST_NQN, None),
        ("refusal", target.namespace_path(), None, int(guest.run("cat /tmp/pid"))),
    ]
    assert all(each["address"].startswith("127.0.0.1:") for each in events[:3])
    assert all(each["reason"] for each in events)


@pytest.mark.kernels("stable")
def test_refusals_reach_their_writer_and_overruns_are_reported(guest):
    guest.run("modprobe blkfast")
    script = """
        import contextlib, json, os
        from nvmetctl.kernel import netlink

        setting = os.open("/sys/kernel/config/blkfast/spin_us", os.O_WRONLY)

        def refuse():
            with contextlib.suppress(OSError):
                os.write(setting, b"soon")

        with netlink.RefusalListener() as listener:
            refuse()
            reasons = [listener.reason(), listener.reason()]
        netlink.EVENT_QUEUE_BYTES = 4096
        with netlink.Events() as events:
            rounds = []
            for count in (40, 1):
                for _ in range(count):
                    refuse()
                rounds.append([event.type for event in events.read(wait=False)])
        print(json.dumps([*reasons, *rounds]))
    """
    reason, again, flood, afterwards = python(guest, script)
    assert "spin_us" in reason
    assert again is None
    assert flood.count("overrun") == 1
    assert 0 < flood.count("refusal") < 40
    assert afterwards == ["refusal"]


@pytest.mark.kernels("stable")
def test_unprivileged_users_are_refused(guest):
    Target(guest).export("null:1G")
    script = """
        import json, os
        from click.testing import CliRunner
        from nvmetctl.cli import cli
        from nvmetctl.kernel import libnl

        os.setuid(65534)
        results = [
            CliRunner().invoke(cli, command)
            for command in ("show", "top --json --count 1", "events", "metrics", "doctor")
        ]
        joined = "joined"
        with libnl.Socket() as socket:
            try:
                socket.join(socket.group("blkfast", "events"))
            except PermissionError:
                joined = "refused"
        print(json.dumps([joined, *([result.exit_code, result.output] for result in results)]))
    """
    joined, *results = python(guest, script)
    assert joined == "refused"
    for status, output in results:
        assert (status, output.count("\n")) == (5, 1)
        assert output.endswith("run this as root\n")


@pytest.mark.slow
@pytest.mark.kernels("stable")
def test_dumps_of_thousands_stay_whole_while_objects_come_and_go(guest):
    ours = Target(guest)
    # Paths of the greatest length make messages that fit no ordinary buffer.
    long_path = "/" * 4000 + backends.file(guest)
    ours.configure(
        *(target.subsystem(name) for name in ("a", "b", "churn", "long")),
        """
        set -- subsystems/{a,b}/namespaces/{1..1024} subsystems/churn/namespaces/{1..128}
        mkdir "$@"
        for nsid in {1..1024}; do
            for folder in subsystems/{a,b,churn}/namespaces/$nsid; do
                [ -d $folder ] || continue
                echo null:${nsid}M >$folder/device_path
                echo 1 >$folder/enable
            done
        done
        """,
        target.namespace(long_path, nqn="long"),
    )
    # After every twenty messages, some early volumes go and come back under new ids.
    script = f"""
        import itertools, json, pathlib
        from nvmetctl.kernel import libnl, netlink

        nsids, decode = itertools.cycle(range(1, 129)), libnl._message
        counts = itertools.cycle([3] + [0] * 19)

        def churn_and_decode(address):
            for nsid in itertools.islice(nsids, next(counts)):
                for value in "01":
                    file = f"{ours.root}/subsystems/churn/namespaces/{{nsid}}/enable"
                    pathlib.Path(file).write_text(value)
            return decode(address)

        dumps = [netlink.snapshot().volumes]
        libnl._message = churn_and_decode
        dumps.append(netlink.snapshot().volumes)
        print(json.dumps([[(v.id, v.target, v.unit, v.size, v.path) for v in d] for d in dumps]))
    """
    quiet, churning = python(guest, script)
    # Each namespace waits for an RCU grace period as it goes, so let many wait at once.
    ours.configure("""
        set -- subsystems/*/namespaces/*/enable
        while (($#)); do
            for file in "${@:1:64}"; do echo 0 >$file; done &
            jobs+=($!)
            shift 64 || break
        done
        wait "${jobs[@]}"
    """)
    lasting = [[name, n, n << 20, f"null:{n}M"] for name in "ab" for n in range(1, 1025)]
    lasting.append(["long", 1, backends.SIZE, long_path])
    assert len(quiet) == len(lasting) + 128
    assert quiet != churning
    for dump in (quiet, churning):
        assert len({volume[0] for volume in dump}) == len(dump)
        assert sorted(volume[1:] for volume in dump if volume[1] != "churn") == lasting


@pytest.mark.kernels("stable")
def test_idle_pollers_sleep(guest):
    def awake(update):
        return sum(poller["busy"] + poller["spin"] for poller in update["pollers"])

    Target(guest).export(backends.pci_nvme(guest, poll_queues=1))
    for name in "abc":
        disk = connect(guest, host=f"{HOST_NQN}-{name}").disk()
    guest.run(f"dd if={disk} of=/dev/null bs=4k count=100 iflag=direct")
    lines = guest.run("nvmetctl top --json --count 3 --interval 2").splitlines()
    idle = [json.loads(line) for line in lines]
    assert [each["state"] for each in idle[-1]["controllers"]] == ["live"] * 3
    # The best of three: a poller is charged for any time that its virtual CPU is held up.
    assert min(map(awake, idle)) < 0.01

    # The same measure does notice a poller that never sleeps.
    guest.run("echo max >/sys/kernel/config/blkfast/spin_us")
    reader = guest.start(f"while dd if={disk} of=/dev/null bs=4k iflag=direct; do :; done")
    loaded = json.loads(guest.run("nvmetctl top --json --count 1"))
    reader.kill()
    reader.wait()
    assert awake(loaded) > 0.01
    assert loaded["volumes"][0]["per_second"]["reads"] > 0


@pytest.mark.kernels("stable")
def test_top_fills_a_terminal_at_once_and_gives_it_back(guest):
    Target(guest).export("null:1G")
    connect(guest)
    guest.run("mountpoint -q /dev/pts || { mkdir -p /dev/pts; mount -t devpts pts /dev/pts; }")
    script = """
        import json, os, subprocess, termios

        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        before = termios.tcgetattr(theirs)
        command = "exec env TERM=xterm nvmetctl top --interval 3600"
        top = subprocess.Popen(command, shell=True, stdin=theirs, stdout=theirs, stderr=theirs)
        screen = b""
        while b" live " not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, b"q")
        while b"\\x1b[?1049l" not in screen:  # back to the ordinary screen
            screen += os.read(ours, 65536)
        print(json.dumps([top.wait(), termios.tcgetattr(theirs) == before, screen.decode()]))
    """
    status, restored, screen = python(guest, script)
    assert (status, restored) == (0, True)
    assert f"{NQN}/1" in screen
    assert "2 pollers, 1 volume, 1 controller" in screen


@pytest.mark.kernels("stable")
def test_doctor_reads_a_real_machine(guest):
    def findings():
        output = guest.attempt("nvmetctl doctor --json 2>/dev/null").output
        return {each["check"]: each for each in json.loads(output)}

    def faults(found):
        return {check for check, each in found.items() if each["level"] != "ok"}

    disk = backends.pci_nvme(guest)
    scheduler = f"/sys/block/{disk.removeprefix('/dev/')}/queue/scheduler"
    guest.run(f"echo mq-deadline >{scheduler}")
    Target(guest, stock=True).export(disk)
    Target(guest).configure(target.subsystem(), target.namespace(disk))
    # What is set up through configfs is not in the saved file.
    assert faults(findings()) == {"poll-queues", "scheduler", "stock", "saved"}

    guest.run("/src/selftests/lab/guest/reset")
    Target(guest).export(backends.pci_nvme(guest, poll_queues=2))
    tuned = findings()
    assert faults(tuned) == {"saved"}
    assert "can be polled" in tuned["poll-queues"]["message"]
    assert "eth0 interrupts CPUs" in tuned["interrupts"]["message"]


@pytest.mark.kernels("stable")
def test_what_rdma_and_tls_ports_lack(guest):
    def observe():
        script = """
            import json
            from click.testing import CliRunner
            from nvmetctl.cli import cli

            tree, found = (CliRunner().invoke(cli, line).output for line in ("show", "doctor"))
            print(json.dumps(tree + found))
        """
        return python(guest, script)

    ours, rxe = Target(guest), target.RXE
    ours.configure(
        target.subsystem(hosts=[HOST_NQN]),
        target.port(1, addr_tsas="tls1.3", addr_treq="required"),
        target.port(2, rxe.address, rxe),
        target.link(),
        target.link(port_id=2),
    )
    lacking = observe()
    assert "not listening: no RDMA device has this address" in lacking
    assert "not reachable: TLS is required, and no host has a key" in lacking
    assert re.findall(r"^error +(\w+)", lacking, re.MULTILINE) == ["rdma", "tls", "tls"]

    tlshd, key = Tlshd(guest), dhchap_key("host")
    try:
        ours.configure(
            rxe.add_device(),
            target.write(f"hosts/{HOST_NQN}", dhchap_key=key),
            f"nvme gen-tls-key --hostnqn {HOST_NQN} --subsysnqn {NQN} --identity 1 --insert",
            "until rdma resource show cm_id | grep LISTEN; do sleep 0.2; done",
        )
        connect(guest, tls=True, dhchap_secret=key, nr_io_queues=1)
        connect(guest, port_id=2, fabric=rxe, dhchap_secret=key, nr_io_queues=1)
        complete = observe()
        report = guest.run('cd /var/tmp; cat "$(nvmetctl report)"')
    finally:
        tlshd.stop()
        guest.run("keyctl clear %:.nvme")
    assert "on rxe_eth0  listening" in complete
    assert f"has a TLS key for {HOST_NQN}" in complete
    assert " on port 1, TLS, authenticated, " in complete
    assert " on port 2, RDMA, authenticated, " in complete
    assert key.split(":")[2] not in complete + report
    assert re.search(r"^blkfast .*build=\w", report, re.MULTILINE)
    assert '"key": "(removed)"' in report
    assert f"{HOST_NQN} at 127.0.0.1:" in report.partition("kernel log")[2]
    faults = re.findall(r"^(error|warning) +(\w+)", complete, re.MULTILINE)
    assert faults == [("warning", "rdma"), ("warning", "saved")]


@pytest.mark.kernels("stable", "backports")
def test_tracepoints_fire_for_each_command(guest):
    Target(guest).export("null:1G")
    disk = connect(guest).disk()
    trace = guest.run(f"""
        cd /sys/kernel/debug/tracing
        : >trace
        echo 1 >events/nvmet_fast/enable
        dd if=/dev/zero of={disk} bs=4k count=7 oflag=direct status=none
        echo 0 >events/nvmet_fast/enable
        cat trace
    """)
    command = r"(connection=\d+ qid=[1-9]\d* cid=\d+)"
    writes = re.findall(rf"cmd_start: {command} opcode=0x1 nsid=1 slba=(\d+) len=4096", trace)
    assert [int(block) for _, block in writes] == list(range(7))
    succeeded = re.findall(rf"cmd_end: {command} status=(?:0x)?0\n", trace)
    assert {name for name, _ in writes} <= set(succeeded)
