# SPDX-License-Identifier: GPL-2.0
"""An operator's routines with stored reservations, and one head of a pair under its agent."""

import json

import pytest
from tests.lab import batch
from tests.rig import unit_command

from selftests.lib import cluster
from selftests.lib import rawcommands as nvme
from selftests.lib.rawcommands import BLOCK, Log, Status
from selftests.lib.target import NQN

DISK = "/var/tmp/disk"
EXPORT = f"export {DISK} --any-host --nqn {NQN} --reservations --block-size {BLOCK}"
RESTART = "rmmod nvmet_fast_tcp nvmet_fast; rmmod vhost_fast || true; rmmod blkfast"
WRITE = nvme.write(0, bytes(BLOCK))


def reserve(raw_host):
    holder = cluster.Node(raw_host, "holder")
    holder.run(cluster.register(0xABC), cluster.acquire(0xABC, cluster.Type.WRITE_EXCLUSIVE))
    return holder


def is_fenced(raw_host):
    other = cluster.Node(raw_host, "other")
    status = other.status(WRITE)
    other.host.close()
    assert status in (Status.SUCCESS, Status.RESERVATION_CONFLICT)
    return status == Status.RESERVATION_CONFLICT


@pytest.mark.slow
def test_a_reservation_lasts_until_the_operator_clears_it(guest, raw_host):
    guest.run(f"truncate -s 8M {DISK}; mkdir /var/tmp/state")
    batch(guest, EXPORT)
    holder = reserve(raw_host)
    note, listed, shown, metrics, _ = batch(
        guest,
        f"vhost create {DISK} --name vm1 --force",
        "reservation show --json",
        "show",
        "metrics",
        unit_command("ExecStop"),
    )
    assert "has stored reservations" in note and f"write-exclusive by {holder.nqn}" in shown
    assert f'holder="{holder.nqn}"' in metrics
    namespace, lun = json.loads(listed)
    assert (lun["file"], lun["registrants"]) == (namespace["file"], namespace["registrants"])
    assert [(r["name"], r["key"], r["holder"]) for r in lun["registrants"]] == [
        (holder.nqn, "0xabc", True)
    ]

    # After a restart the directory changes while nothing serves, and then while all does.
    guest.run(RESTART)
    *_, listed, _, _ = batch(
        guest,
        unit_command("ExecStart"),
        "vhost delete vm1",
        f"namespace disable {NQN} 1",
        f"namespace set {NQN} 1 --reservations-dir /var/tmp/state",
        "reservation show --json",
        f"namespace enable {NQN} 1",
        f"namespace set {NQN} 1 --reservations-dir ''",
    )
    assert json.loads(listed)[0]["stored"] and not guest.run("ls /var/tmp/state")
    assert is_fenced(raw_host)

    guest.run(f"for copy in {namespace['file']}.?; do echo damage >$copy; done")
    _, _, shown, _ = batch(
        guest,
        unit_command("ExecStop"),
        (unit_command("ExecStart"), 3),
        "show",
        f"reservation clear {NQN} 1 --yes",
    )
    assert "are damaged" in shown and "offline" in shown
    assert not is_fenced(raw_host)

    for clearing in (
        [f"reservation clear {DISK} --yes"],
        [f"namespace set {NQN} 1 --{word}reservations --force" for word in ("no-", "")],
    ):
        reserve(raw_host)
        assert is_fenced(raw_host)
        batch(guest, *clearing)
        assert not is_fenced(raw_host)


def test_one_head_under_its_resource_agent(guest, raw_host):
    def agent(action):
        parameters = f"OCF_RESKEY_nqn={NQN} OCF_RESKEY_disk_timeout=3"
        return guest.attempt(f"{parameters} /src/tools/nvmetctl/data/head.ocf {action}")

    assert (agent("monitor").status, agent("stop").status) == (7, 0)
    guest.run("""
        modprobe brd rd_nr=1 rd_size=8192
        modprobe dm-mod
        dmsetup create shared --table '0 16384 linear /dev/ram0 0'
        dmsetup mknodes
        mkdir -p /mnt/state && mount -t tmpfs state /mnt/state && mkdir /mnt/state/reservations
    """)
    batch(guest, EXPORT.replace(DISK, "/dev/mapper/shared"))
    reserve(raw_host)
    batch(
        guest,
        f"pair create {NQN} --reservations-dir /mnt/state/reservations",
        unit_command("ExecStop"),
        unit_command("ExecStart"),
        "retry",
    )
    holder, other = (cluster.Node(raw_host, name) for name in ("holder", "other"))
    # Only a host that has read the ANA log is told of the standby. The other's write is held.
    holder.host.admin.run(nvme.get_log(Log.ANA, 4096))
    (held,) = other.queue.submit(WRITE)
    assert (agent("monitor").status, holder.status(WRITE)) == (7, Status.ANA_INACCESSIBLE)
    assert (agent("start").status, agent("monitor").status) == (0, 0)
    other.queue.wait(held)
    assert (holder.status(WRITE), held.status) == (0, Status.RESERVATION_CONFLICT)
    other.host.admin.run(nvme.get_log(Log.ANA, 4096))

    guest.run("dmsetup suspend shared")
    result = agent("monitor")
    assert result.status == 1 and "no answer in 3 s" in result.output, result.output
    (late,) = holder.queue.submit(WRITE)
    stop = guest.start(f"OCF_RESKEY_nqn={NQN} /src/tools/nvmetctl/data/head.ocf stop")
    guest.wait_for(f"grep -x 0 /sys/kernel/config/nvmet-fast/subsystems/{NQN}/namespaces/1/enable")
    assert (
        other.status(WRITE) == Status.ANA_INACCESSIBLE and holder.queue.quiet() and stop.running()
    )
    guest.run("dmsetup resume shared")
    stop.finish()
    holder.queue.wait(late)
    assert late.status == Status.SUCCESS
    # Neither the disk nor the directory is in use any more.
    guest.run("umount /mnt/state; dmsetup remove shared")
