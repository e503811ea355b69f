# SPDX-License-Identifier: GPL-2.0
"""Pollers follow `cpus`, `spin_us` and CPU hotplug without losing an I/O."""

import pytest

from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.target import Traffic, connect, write

BLKFAST = "/sys/kernel/config/blkfast"
POLLERS = "$(pgrep ^blkfast/)"


def configure(guest, **attributes):
    guest.run(write(BLKFAST, **attributes))


def wait_for_affinities(guest, *cpu_lists):
    """Wait until the pollers' CPU lists are these and no others."""
    lists = f"for p in {POLLERS}; do grep Cpus_allowed_list /proc/$p/status; done"
    guest.wait_for(
        f'seen=$({lists} | cut -f2 | sort | xargs); echo $seen; [ "$seen" = '
        f'"{" ".join(cpu_lists)}" ]'
    )


def test_settings(guest, target):
    assert guest.run(f"cd {BLKFAST}; cat cpus spin_us") == "\n50\n"
    for setting in ({"cpus": "x"}, {"cpus": "1-0"}, {"cpus": 9999}, {"spin_us": -1}):
        assert target.refusal(write(BLKFAST, **setting))
    configure(guest, cpus=1, spin_us="max")
    assert guest.run(f"cd {BLKFAST}; cat cpus spin_us") == "1\nmax\n"


@pytest.mark.all_kernels
def test_changing_cpus_and_spin_under_load(guest, target, raw_host):
    target.export(backends.pci_nvme(guest, poll_queues=1))
    controller = connect(guest)
    traffic = Traffic(guest, controller.disk())
    for cpus, spin_us in ((1, 0), (0, "max"), ("0-1", 1000), (1, 50)):
        configure(guest, cpus=cpus, spin_us=spin_us)
        host = raw_host(host="nqn.2026-12.lab:visitor")
        host.io_queue().run(nvme.read(0, 4096))
        host.close()
        traffic.progress()
    traffic.finish()

    wait_for_affinities(guest, "1")
    assert {each["poller"] for each in blkfast.dump(guest, "connections")} == {1}


@pytest.mark.all_kernels
def test_a_cpu_goes_offline_under_load(guest, target, raw_host):
    target.export(backends.pci_nvme(guest, poll_queues=1))
    configure(guest, cpus=1)
    controller = connect(guest)
    traffic = Traffic(guest, controller.disk())
    for cpus in (1, "0-1"):
        configure(guest, cpus=cpus)
        for online in (0, 1):
            guest.run(f"echo {online} >/sys/devices/system/cpu/cpu1/online")
            host = raw_host(host="nqn.2026-12.lab:visitor")
            host.io_queue().run(nvme.read(0, 4096))
            host.close()
            traffic.progress()
    traffic.finish()
    controller.disconnect()
    wait_for_affinities(guest, "0", "1")


def test_idle_pollers_sleep_unless_told_to_spin(guest, target, raw_host):
    def sleeps_between_100_reads(spin_us):
        configure(guest, spin_us=spin_us)
        count = f"grep ^voluntary_ctxt_switches {poller}/status | cut -f2"
        before = int(guest.run(count))
        for _ in range(100):
            queue.run(nvme.read(0, 4096))
            assert queue.quiet(0.01)
        return int(guest.run(count)) - before

    configure(guest, cpus=1)
    target.export(backends.pci_nvme(guest, poll_queues=1))
    queue = raw_host().io_queue()
    poller = guest.run(f"echo /proc/{POLLERS}").strip()
    # Even a spinning poller sleeps whenever another task wants its CPU.
    assert sleeps_between_100_reads("max") < sleeps_between_100_reads(50)
    guest.wait_for(f"read -r _ _ state _ <{poller}/stat; [ $state != R ]")


@pytest.mark.kernels("stable", "backports")
def test_pollers_outrank_other_tasks_unless_told_otherwise(guest):
    def nice_values(options):
        script = f"modprobe blkfast {options}; ps -o nice= {POLLERS}; rmmod blkfast"
        return guest.run(script).split()

    assert nice_values("") == ["-5", "-5"]
    assert nice_values("nice=3") == ["3", "3"]
    for wrong in (-21, 20):
        assert guest.attempt(f"modprobe blkfast nice={wrong}").status
    assert guest.run("dmesg").count("nice must be from -20 to 19") == 2


@pytest.mark.kernels("stable", "backports")
def test_a_polled_disk_that_hangs_leaves_the_cpu_to_others(guest, target, raw_host):
    def throttle(bps):
        others = dict.fromkeys(("bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"), 0)
        guest.qemu.qmp("block_set_io_throttle", device="nvme", bps=bps, **others)

    def sleeps():
        return blkfast.dump(guest, "pollers")[0]["sleeps"]

    configure(guest, cpus=1)
    target.export(backends.pci_nvme(guest, poll_queues=1))
    queue, replies = raw_host().io_queue(), []
    throttle(1)
    try:
        queue.run(nvme.read(0, 4096))  # uses up the allowance
        # One by one, so that some find the poller alone on its CPU, and are polled.
        for _ in range(8):
            replies += queue.submit(nvme.read(0, 4096))
            assert queue.quiet(0.1)
        other = guest.start("exec taskset -c 1 bash -c 'while :; do :; done'")
        before = sleeps()
        guest.run("sleep 2")
        after = sleeps()
        other.kill()
        other.wait()
    finally:
        throttle(0)
    queue.wait(*replies)
    assert after - before > 50
    assert not any(reply.status for reply in replies)
