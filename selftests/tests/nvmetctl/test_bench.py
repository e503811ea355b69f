# SPDX-License-Identifier: GPL-2.0
"""nvmetctl bench, with its load behind ssh in a second network namespace, or in a VM.

target                                    initiator, or stand-in for a VM
198.51.100.1  near ---- veth ---- far  198.51.100.2, sshd
"""

import json

import pytest
from tests.lab import nvmetctl

from selftests.lib import backends
from selftests.lib.target import MIB, RXE
from selftests.lib.vhost import endpoints, qemu

NEAR, FAR = "198.51.100.1", "198.51.100.2"
OTHER = "nqn.2026-12.lab:other"
RUNTIME = 0.3
BRIEFLY = f"bench --ssh-config /var/tmp/ssh --ramp 0 --runtime {RUNTIME}"
REMOTE = f"--initiator far --address {NEAR}"

KEYS = f"""
cd /var/tmp
ssh-keygen -q -t ed25519 -N '' -f key
echo "{FAR} $(<key.pub)" >known
printf '%s\\n' 'Host far' 'HostName {FAR}' 'IdentityFile /var/tmp/key' \\
    'UserKnownHostsFile /var/tmp/known' 'KexAlgorithms curve25519-sha256' >ssh
"""
SSHD = (
    "/usr/sbin/sshd -f /dev/null -h /var/tmp/key -o StrictModes=no "
    f"-o AuthorizedKeysFile=/var/tmp/key.pub -o ListenAddress={FAR}"
)

SECOND_HOST = f"""
ip netns add far
ip link add near type veth peer name far netns far
ip address add {NEAR}/24 dev near
ip link set near up
ip -n far -batch - <<END
address add {FAR}/24 dev far
link set far up
END
{KEYS}
mkdir -p /run/sshd
nsenter --net=/run/netns/far {SSHD} -o PidFile=/var/tmp/sshd.pid
"""

CONSOLE = "/var/tmp/console"
# The VM borrows our root for fio and the keys, through a bind mount that leaves out our /proc.
VM = (
    f"-m 256 -cpu qemu64,+rdrand -serial file:{CONSOLE} "
    "-virtfs local,path=/mnt,mount_tag=root,security_model=none,readonly=on "
    "-netdev tap,id=net,ifname=near,script=no,downscript=no "
    "-device virtio-net-pci,netdev=net,romfile="
)
VM_KERNEL = (
    f"root=root rootfstype=9p rootflags=cache=loose ip={FAR}::::::off "
    f"init=/var/tmp/vm-init -- {SSHD} -De -o PidFile=none -o LoginGraceTime=0"
)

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


@pytest.fixture
def vm(guest):
    """The devices behind its /dev/sda, which we serve, and its /dev/sdb, which stock does."""
    ours, stock = (backends.linear(guest, backends.ram(guest, n), f"vm{n}", MIB) for n in (0, 1))
    adapters = guest.run(f"nvmetctl vhost create {ours} 2>/dev/null", 300).strip()
    adapters += f" -device vhost-scsi-pci,wwpn={endpoints.name('scsi')}"
    guest.run(f"""
        {endpoints.stock_disks(stock)}
        {KEYS}
        cp /src/selftests/programs/vm-init /var/tmp
        mount --bind / /mnt
        modprobe tun
        ip tuntap add near mode tap
        ip address add {NEAR}/24 dev near
        ip link set near up
    """)
    job = qemu.start_linux(guest, f"{VM} {adapters}", VM_KERNEL)
    try:
        greeting = f"head -n 1 </dev/tcp/{FAR}/22 || ! kill -0 {job.pid}"
        assert "SSH-" in guest.wait_for(greeting, qemu.TIMEOUT_SECONDS)
        yield ours, stock
    finally:
        if guest.alive:
            job.kill()
            print(job.wait().output, guest.run(f"cat {CONSOLE}"))
            guest.run(f"ip link delete near\n{endpoints.REMOVE_STOCK}")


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.kernels("stable")
def test_the_vm_cases_in_a_vm_with_a_disk_from_each_target(guest, vm):
    before = guest.run(STATE)
    options = "--guest far:/dev/sda --stock-guest far:/dev/sdb --destroy-data"
    results = measured(guest, options, "vm")
    assert guest.run(STATE) == before
    for target, device in zip(("nvmet-fast", "stock"), vm, strict=True):
        its = [result for result in results if result["target"] == target]
        points = [(result["case"], result["step"]) for result in its]
        assert points == [("vm-cores", 1), ("vm-density", 1), ("vm-drive", 1), ("vm-drive", 64)]
        sectors = backends.counter(guest, device, backends.SECTORS_READ)
        assert sectors // 8 > 0.9 * RUNTIME * sum(result["iops"] for result in its)
