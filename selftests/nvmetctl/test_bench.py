# SPDX-License-Identifier: GPL-2.0
"""nvmetctl bench, with its initiator behind ssh in a second network namespace.

target                                    initiator, and stand-in for a VM
198.51.100.1  near ---- veth ---- far  198.51.100.2, sshd
"""

import json

import pytest
from tests.lab import nvmetctl

from selftests import backends
from selftests.target import RXE

NEAR, FAR = "198.51.100.1", "198.51.100.2"
OTHER = "nqn.2026-12.lab:other"
BRIEFLY = "bench --ssh-config /var/tmp/ssh --ramp 0 --runtime 0.3"
REMOTE = f"--initiator far --address {NEAR}"

SECOND_HOST = f"""
ip netns add far
ip link add near type veth peer name far netns far
ip address add {NEAR}/24 dev near
ip link set near up
ip -n far -batch - <<END
address add {FAR}/24 dev far
link set far up
END
cd /var/tmp
ssh-keygen -q -t ed25519 -N '' -f key
echo "{FAR} $(<key.pub)" >known
printf '%s\\n' 'Host far' 'HostName {FAR}' 'IdentityFile /var/tmp/key' \\
    'UserKnownHostsFile /var/tmp/known' 'KexAlgorithms curve25519-sha256' >ssh
mkdir -p /run/sshd
nsenter --net=/run/netns/far /usr/sbin/sshd -f /dev/null -h /var/tmp/key -o StrictModes=no \\
    -o AuthorizedKeysFile=/var/tmp/key.pub -o ListenAddress={FAR} -o PidFile=/var/tmp/sshd.pid
"""

# An operator's own configuration, and a controller that is none of the benchmark's business.
BYSTANDERS = f"""
modprobe -a nvmet-fast-tcp nvme-tcp nvme
cd /sys/kernel/config/nvmet-fast
mkdir subsystems/{OTHER} subsystems/{OTHER}/namespaces/1 ports/1
echo 1 >subsystems/{OTHER}/attr_allow_any_host
echo /dev/ram1 >subsystems/{OTHER}/namespaces/1/device_path
echo 1 >subsystems/{OTHER}/namespaces/1/enable
echo tcp >ports/1/addr_trtype
echo ipv4 >ports/1/addr_adrfam
echo 127.0.0.1 >ports/1/addr_traddr
echo 4420 >ports/1/addr_trsvcid
ln -s "$PWD/subsystems/{OTHER}" ports/1/subsystems/
echo 0-1 >../blkfast/cpus
"""

STATE = """
shopt -s nullglob
cd /sys/kernel/config
echo * */*/* */ports/*/subsystems/* /sys/class/nvme/* /sys/block/* /run/nvmet-fast/bench*
cat blkfast/cpus /sys/class/nvme/*/state
pgrep -x -r D,R,S fio || true
"""


@pytest.fixture
def far(guest):
    guest.run(SECOND_HOST)
    guest.wait_for("test -s /var/tmp/sshd.pid")
    yield
    if guest.alive:
        guest.run("kill $(</var/tmp/sshd.pid); ip link delete near; ip netns delete far")


def measured(guest, options, name):
    result = guest.attempt(f"nvmetctl {BRIEFLY} {options} --output /var/tmp/{name}", 900)
    assert result.status == 0, result.output
    print(result.output)
    text = guest.run(f"grep -q '</html>' /var/tmp/{name}.html; cat /var/tmp/{name}.json")
    document = json.loads(text)
    assert len(document["results"]) == document["planned"]
    for result in document["results"]:
        assert result["iops"] > 0 and result["latency_us"] > 0 and 0 <= result["cores"] <= 2
    return document["results"]


@pytest.mark.kernels("stable")
def test_a_benchmark_measures_both_targets_and_leaves_no_trace(guest, far):
    spare, served = backends.ram(guest, 0), backends.ram(guest, 1)
    guest.run(BYSTANDERS)
    guest.wait_for("test -b /dev/nvme0n1")
    before = guest.run(STATE)

    results = measured(guest, f"{REMOTE} --case initiator-cores --case latency", "nvme")
    for target in ("stock", "nvmet-fast"):
        points = [(r["case"], r["step"], r["polled"]) for r in results if r["target"] == target]
        scaling = [("initiator-cores", n, polled) for polled in (False, True) for n in (1, 2)]
        assert points == [*scaling, ("latency", None, False)]
    assert guest.run(STATE) == before

    results = measured(guest, f"--guest far:{spare} --destroy-data --case vm-density", "vm")
    assert [(result["target"], result["step"]) for result in results] == [("nvmet-fast", 1)]

    # Interrupted while it reads a device, with the pollers confined.
    options = f"--device {spare} --destroy-data --target nvmet-fast --case target-cores"
    job = guest.start(f"exec nvmetctl {BRIEFLY} {REMOTE} {options} --runtime 600")
    guest.wait_for("pgrep -x fio && grep -x 0 /sys/kernel/config/blkfast/cpus", 180)
    job.kill()
    assert job.wait().status == 1
    assert guest.run(STATE) == before

    refusal = nvmetctl(guest, f"bench --device {served} --destroy-data", 4)
    assert f"is configured as nvmet-fast/subsystems/{OTHER}/namespaces/1" in refusal
    guest.run(f"nvme connect -t tcp -a 127.0.0.1 -s 4420 -n {OTHER}")
    assert "nqn.2026-12.lab:host is connected" in nvmetctl(guest, "bench", 1)


@pytest.mark.kernels("stable")
def test_over_rdma_and_after_being_killed(guest):
    guest.run(f"{RXE.add_device()}\nmodprobe -a nvmet-fast nvme-rdma; : >/var/tmp/ssh")
    before = guest.run(STATE)
    options = f"--transport rdma --address {RXE.address} --case latency"

    line = f"nvmetctl {BRIEFLY} {options} --target nvmet-fast --runtime 600"
    job = guest.start(f"{line} & echo $! >/var/tmp/pid; wait")
    guest.wait_for("pgrep -fx 'fio --output.*'", 180)
    guest.run("kill -KILL $(</var/tmp/pid)")
    job.wait()
    guest.wait_for("! pgrep -x -r D,R,S fio && ! compgen -G '/sys/class/nvme/*'", 180)
    assert guest.run(STATE) != before

    # The next run first undoes what is left.
    results = measured(guest, options, "rdma")
    assert [result["target"] for result in results] == ["stock", "nvmet-fast"]
    assert guest.run(STATE) == before
