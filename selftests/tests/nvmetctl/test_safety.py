# SPDX-License-Identifier: GPL-2.0
"""The right disk for the right host, and removals that really stop, on real disks and hosts."""

import json
import re

import pytest
from tests.lab import ROOT, SAMPLES, SAVED, batch, in_guest, nvmetctl

from selftests.lab.host import LabError
from selftests.lib import backends
from selftests.lib.target import HOST_NQN, MIB, NQN, Traffic, connect

pytestmark = pytest.mark.kernels("stable")

OTHER_HOST = "nqn.2026-12.lab:other"
EXPORT = f"export {{}} --host {HOST_NQN} --nqn {NQN} --address 127.0.0.1"
UNLOAD = "rmmod nvmet_fast_tcp nvmet_fast; rm -r /run/nvmet-fast"

# What a host and the VMs got from the release that saved the sample: identity, size, block size.
BEFORE_RECORDS = {
    "1": ("uuid.7665693f-1fd6-8f2a-b7cd-f17147eaa045", 64 * MIB, 512),
    "2": ("uuid.0c033ead-8e59-8320-8024-b4691438311c", 64 * MIB, 4096),
    "3": ("uuid.6ce2b1fe-1449-8f22-8289-238b504ab2a9", 9998336, 4096),
    "4": ("uuid.89ad93fd-48f6-8972-bd46-6fbebcdd94cc", 2 * MIB, 512),
    "5": ("uuid.99fc0cbe-c975-887a-b736-2ca4b790ccc7", 16 * MIB, 512),
    "scsi/naa.38adb3fb5ac277bd/luns/0": ("0c3727f3d4db6e327bc2", 64 * MIB, 4096),
    "scsi/naa.38adb3fb5ac277bd/luns/1": ("d9d9641feb6de39979f7", 16 * MIB, 512),
    "blk/disk-dc8ece5007b2": ("3bbf3c36f034109a9614", 64 * MIB, 512),
}


def states(guest):
    return guest.run(f"cat {ROOT}/subsystems/*/namespaces/*/state").split()


def presented(guest):
    controller = connect(guest)
    for nsid in range(1, 6):
        controller.disk(nsid)
    assert controller.read("serial") == "4eb47220e5d8dc7351c5"
    lines = guest.run("""
        for disk in /sys/class/nvme-subsystem/*/nvme*n*; do
            echo $(<$disk/nsid) $(<$disk/wwid) $(($(<$disk/size) * 512)) \
                $(<$disk/queue/logical_block_size)
        done
        cd /sys/kernel/config/vhost-fast
        for disk in scsi/*/luns/* blk/*; do echo $disk $(<$disk/serial) $(<$disk/geometry); done
    """)
    controller.disconnect()
    return {w[0]: (w[1], int(w[2]), int(w[3])) for w in map(str.split, lines.splitlines())}


def test_a_file_from_before_the_records_gives_the_same_disks_and_learns_them(guest):
    backends.ram(guest)
    for name, size in (("file", 10_000_000), ("sliced", 64 * MIB), ("lun", 64 * MIB)):
        backends.file(guest, name, size)
    sample = f"{SAMPLES}/saved-before-records.json"
    guest.run(f"install -D {sample} {SAVED}")
    for _ in ("without records", "with those that it has learned"):
        nvmetctl(guest, "apply")
        assert presented(guest) == BEFORE_RECORDS
        nvmetctl(guest, "clear --yes")
        guest.run(UNLOAD)
    # ext4 gives the new file the old one's inode number.
    guest.run(f"cmp {sample} {SAVED}; rm /var/tmp/file; truncate -s 10000000 /var/tmp/file")
    assert "/var/tmp/file is another disk" in nvmetctl(guest, "apply", 3)
    assert states(guest) == ["serving", "serving", "offline", "serving", "serving"]


def test_a_mount_outlasts_swapped_disks_and_each_command_that_mends_them(guest):
    files = [backends.file(guest, name) for name in "abc"]
    first, second = (backends.loop(guest, file) for file in files[:2])
    guest.run(f"mkfs.ext4 -q {first} 8M")
    batch(guest, EXPORT.format(first), EXPORT.format(second), "qos create gold --iops 9999")
    controller = connect(guest, ctrl_loss_tmo=600)
    guest.run(f"mkdir -p /mnt/a; mount {controller.disk(1)} /mnt/a")

    nvmetctl(guest, "clear --yes")
    guest.run(f"""
        {UNLOAD}
        losetup -d {first} {second}; cp {files[0]} {files[2]}
        losetup {first} {files[1]}; losetup {second} {files[2]}
    """)
    error = nvmetctl(guest, "apply", 3)
    assert states(guest) == ["offline", "offline"]
    guest.wait_for(f"[ $(<{controller.sysfs}/state) = live ]", 120)
    writer = guest.start("echo later | dd of=/mnt/a/file conv=fsync status=none")

    # The first disk is a restored copy now, and both have other names.
    accept = re.search(r"`nvmetctl (.*?)`", error)[1]
    batch(
        guest,
        f"{accept} --device {second}",
        f"namespace set {NQN} 2 --device {first}",
        f"namespace set {NQN} 1 --qos gold --buffered-io",
        (f"namespace set {NQN} 1 --reservations", 1),
    )
    writer.finish()
    guest.run("echo more >>/mnt/a/file; umount /mnt/a")
    controller.disk(2)
    assert batch(guest, "clear --yes", "apply", "apply")[2] == "nothing to change\n"
    assert guest.run(f"debugfs -R 'cat file' {second} 2>/dev/null") == "later\nmore\n"


def test_only_the_named_host_loses_its_access(guest):
    disk = backends.ram(guest)
    nvmetctl(guest, f"{EXPORT.format(disk)} --host {OTHER_HOST}")
    kept = connect(guest)  # which does not reconnect
    traffic = Traffic(guest, kept.disk())
    for lines in (
        [f"disconnect --host {OTHER_HOST}"],
        [f"subsystem allow {NQN} --any-host --only", f"subsystem allow {NQN} {HOST_NQN} --only"],
    ):
        other = connect(guest, host=OTHER_HOST)
        *_, shown = batch(guest, *lines, "show --json")
        assert [each["host"] for each in json.loads(shown)["controllers"]] == [HOST_NQN]
        guest.wait_for(f"[ ! -e {other.sysfs} ]")
    traffic.progress()
    traffic.finish()

    batch(guest, "keygen --tls /var/tmp/psk", f"subsystem allow {NQN} {OTHER_HOST}")
    batch(
        guest,
        f"psk set {OTHER_HOST} {NQN} --key-file /var/tmp/psk",
        (f"psk set {HOST_NQN} {NQN} --key-file /var/tmp/psk", 1),
        f"psk delete {OTHER_HOST} {NQN}",
    )
    with pytest.raises(LabError):
        connect(guest, host=OTHER_HOST)
    assert kept.read("state") == "live"


@pytest.mark.slow
def test_a_removal_that_hangs_is_given_up_and_named(guest):
    disk = backends.linear(guest, backends.ram(guest))
    nvmetctl(guest, EXPORT.format(disk))
    remote = connect(guest).disk()
    guest.run(f"dd if={remote} of=/dev/null bs=4k count=1 iflag=direct; dmsetup suspend linear")
    writer = guest.start(f"dd if=/dev/zero of={remote} bs=4k count=1 oflag=direct")
    guest.wait_for("nvmetctl show | grep 'in flight'")
    deny, disable = f"subsystem deny {NQN} {HOST_NQN}", f"namespace disable {NQN} 1"
    lines = (deny, deny, disable, disable, "qos create gold", "clear --yes")
    results = json.loads(in_guest(guest, "with_short_timeout", *lines))
    assert [code for code, _ in results] == [3, 1, 3, 3, 0, 3]
    for _, error in (*results[:4], results[5]):
        assert f"namespaces/1 ({disk}): " in error and f"{HOST_NQN} from 127.0.0.1" in error
    guest.run("dmsetup resume linear")
    writer.wait()
    nvmetctl(guest, "clear --yes")


def test_a_kill_and_a_full_run_folder(guest):
    batch(guest, *(f"export null:1M --any-host --nqn s{n} --address 127.0.0.1" for n in range(4)))
    linked = f"ls {ROOT}/ports/1/subsystems | wc -l"
    with pytest.raises(LabError):
        in_guest(guest, "killed", 4, "port set 1 --mdts 5")
    assert guest.run(linked) == "0\n"
    assert "interrupted" in nvmetctl(guest, "save")
    assert guest.run(f'{linked}; grep -c \'"mdts": "5"\' {SAVED}') == "4\n1\n"

    guest.run("mount -o remount,size=1M /run; ! cat /dev/zero >/run/filler 2>/dev/null")
    try:
        refusal, _ = batch(guest, ("unexport s0", 1), "clear --yes")
    finally:
        guest.run("rm /run/filler; mount -o remount,size=50% /run")
    assert "/run/nvmet-fast/state.json: No space left" in refusal
    assert guest.run(f"ls {ROOT}/subsystems") == ""
