# SPDX-License-Identifier: GPL-2.0
"""The stock initiator and VMs keep verifying their data while the modules are replaced."""

import statistics

import pytest

from selftests.lab import modules
from selftests.lib import backends, reloading
from selftests.lib.keys import HOST, dhchap_key
from selftests.lib.reloading import LOADED_BUILD, OTHER_BUILD, reload
from selftests.lib.target import (
    HOST_NQN,
    MIB,
    NQN,
    RXE,
    Traffic,
    connect,
    link,
    make,
    namespace,
    port,
    subsystem,
    verify,
)
from selftests.lib.vhost import programs, qemu

SECURE = "nqn.2026-12.lab:secure"
KEY = dhchap_key("host")
# At a fixed rate, the initiator's workers can take all of a slow guest's time.
BURSTS = "--thinktime=500ms --thinktime_blocks=16"


def connect_with_digests_and_with_tls(guest, target, **options):
    target.export(backends.ram(guest, 0))
    disk = namespace(backends.ram(guest, 1), nqn=SECURE)
    target.configure(subsystem(SECURE), disk, port(2, addr_tsas="tls1.3"), link(SECURE, 2))
    guest.run(f"nvme gen-tls-key --hostnqn {HOST_NQN} --subsysnqn {SECURE} --identity 1 --insert")
    return [
        target.connect(hdr_digest=True, data_digest=True, **options),
        target.connect(nqn=SECURE, port_id=2, tls=True, **options),
    ]


@pytest.mark.kernels("debug", "stable", "backports")
def test_hosts_and_a_vm_notice_nothing(guest, target, tlshd, installation, vms):
    controllers = connect_with_digests_and_with_tls(guest, target, keep_alive_tmo=300)
    vm = vms("blk", backends.ram(guest, 2))
    installation.install(OTHER_BUILD)
    loads = [vm, *(Traffic(guest, each.disk(), options=BURSTS) for each in controllers)]
    # The debug kernel may need longer than a host's usual patience.
    guest.run("echo 300000 | tee /sys/block/nvme*c*n*/queue/io_timeout")
    outcome = reload(guest)
    assert (outcome["controllers"], outcome["vm_endpoints"]) == (2, 1)
    assert outcome["build"] == guest.run(LOADED_BUILD).strip() == OTHER_BUILD
    assert not outcome["reconnecting"]
    for load in loads:
        load.finish()
    reloading.assert_hosts_noticed_nothing(guest)


@pytest.mark.kernels("stable")
def test_a_scsi_vm_on_its_own(guest, vms):
    vm = vms("scsi", backends.ram(guest))
    assert reload(guest)["vm_endpoints"] == 1
    vm.finish()
    assert guest.run("ls /sys/module | grep -E '^(nvmet|vhost)_fast'") == "vhost_fast\n"


@pytest.mark.kernels("stable")
@pytest.mark.parametrize("fabric", [RXE], ids=["rxe"])
def test_rdma_hosts_reconnect(guest, target):
    target.export(backends.ram(guest))
    traffic = Traffic(guest, target.connect(ctrl_loss_tmo=600).disk(), options="--rate_iops=40")
    outcome = reload(guest)
    (reconnecting,) = outcome["reconnecting"]
    assert HOST_NQN in reconnecting and "only TCP" in reconnecting
    traffic.finish()


@pytest.mark.kernels("backports")
def test_a_generated_tls_key_and_authentication(guest, target, tlshd):
    secure = port(addr_tsas="tls1.3", addr_treq="not required")
    target.configure(make(HOST, dhchap_key=KEY), subsystem(hosts=[HOST_NQN]))
    target.configure(namespace(backends.ram(guest)), secure, link(NQN))
    controller = connect(guest, concat=True, dhchap_secret=KEY, nr_io_queues=1)
    disk = controller.disk()
    # The second time, the connection has the key that stands in for the generated one.
    for _ in range(2):
        assert reload(guest)["controllers"] == 1
    verify(guest, disk)
    reloading.assert_hosts_noticed_nothing(guest)


def use_the_plain_build(guest, installation):
    """It is compiled without the kernel's internals, so its code and structures differ."""
    for module in modules.build(guest.kernel, plain=True):
        programs.upload(guest, module, f"/var/tmp/{OTHER_BUILD}/{module.name}")
    installation.rename_other()


@pytest.mark.slow
@pytest.mark.kernels("backports")
def test_twenty_reloads_between_two_builds(guest, target, tlshd, installation):
    use_the_plain_build(guest, installation)
    controllers = connect_with_digests_and_with_tls(guest, target)
    disk = backends.linear(guest, backends.ram(guest, 2), size=MIB)
    create = f"nvmetctl vhost create {disk} --type blk --name disk --memory 64M --temporary"
    arguments = guest.run(f"{create} 2>/tmp/notes", 300).strip()
    server = guest.start("exec nvmetctl vhost serve disk")
    guest.wait_for("[ -S /run/vhost-fast/disk.sock ]", 300)
    linux = qemu.Linux(guest, f"-m 64 {arguments}")
    try:
        # The nested guest would otherwise take a whole CPU from the reload.
        guest.run(f"renice -n 19 $(ls /proc/{linux.job.pid}/task)")
        linux.reports("/dev/vda")
        loads = [Traffic(guest, each.disk(), options="--rate_iops=100") for each in controllers]
        outcomes = []
        for build in [OTHER_BUILD, installation.first] * 10:
            installation.install(build)
            outcomes.append(reload(guest))
            print(outcomes[-1])
            assert (outcomes[-1]["controllers"], outcomes[-1]["vm_endpoints"]) == (2, 1)
            plain = guest.run("cat /sys/module/blkfast/parameters/plain_paths")
            assert plain == ("Y\n" if build == OTHER_BUILD else "N\n")
            written = backends.counter(guest, disk, backends.SECTORS_WRITTEN)
            while backends.counter(guest, disk, backends.SECTORS_WRITTEN) == written:
                linux.reports("/dev/vda")
            for load in loads:
                load.progress()
        for load in loads:
            load.finish()
        assert linux.finish("/dev/vda")["/dev/vda"]
    finally:
        printed = linux.close()
        server.kill()
        notes = server.wait().output
    assert "vhost" not in printed and notes.count("connected") == 2, (printed, notes)
    reloading.assert_hosts_noticed_nothing(guest)
    for key in ("pause_seconds", "keep_alive_pause_seconds"):
        seconds = [each[key] for each in outcomes]
        print(f"{key}: median {statistics.median(seconds):.2f}, longest {max(seconds):.2f}")
