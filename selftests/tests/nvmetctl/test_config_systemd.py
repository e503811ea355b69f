# SPDX-License-Identifier: GPL-2.0
"""The systemd units and the udev rules."""

import json

import pytest
from tests.lab import SAVED, batch, nvmetctl, objects, put
from tests.rig import NQN, document, namespace, subsystem

from selftests.lib import backends
from selftests.lib.target import KIB, MIB, connect, verify

DATA = "/src/tools/nvmetctl/data"
LVM_IDLE = "while [[ $(systemctl list-units --no-legend 'lvm-activate-*') ]]; do sleep 1; done"
LATE = "/dev/mapper/late"


@pytest.mark.kernels("stable")
@pytest.mark.machine(systemd=True)
def test_a_disk_that_comes_late_and_then_grows(guest):
    guest.wait_for("systemctl is-active multi-user.target", 240)
    disks = [backends.ram(guest, index) for index in range(3)]
    namespaces = [namespace(1, disks[0]), namespace(2, LATE), namespace(3, disks[2])]
    guest.run(f"""
        cp {DATA}/*.service /run/systemd/system
        install -D -t /run/udev/rules.d {DATA}/*.rules
        install -D {put(guest, document(subsystem(NQN, namespaces)))} {SAVED}
        udevadm control --reload
        systemctl start nvmet-fast.service
    """)
    controller = connect(guest, NQN)
    assert controller.disk(1) != controller.disk(3)
    assert f"namespaces/2: not served: {LATE} does not exist" in nvmetctl(guest, "apply", 3)

    # Another disk first, so that the one we want appears while a retry is under way.
    guest.run(f"""
        modprobe dm-mod
        dmsetup create other --table '0 8 linear {disks[1]} 131000'
        dmsetup create late --table '0 65536 linear {disks[1]} 0'
    """)
    guest.wait_for("[ ! -e /run/nvmet-fast/waiting ]", 240)
    verify(guest, controller.disk(2), backend=LATE)

    # The disk grows under a namespace and two VM disks, and another shrinks under a slice.
    batch(
        guest,
        f"vhost create {LATE} --force",
        f"vhost create {LATE} --force --type blk",
        f"namespace create {NQN} slice:1K:3K:/dev/mapper/other",
    )
    remote = {controller.disk(2): 48 * MIB, controller.disk(4): KIB}
    guest.run(f"""
        dmsetup reload late --table '0 98304 linear {disks[1]} 0'; dmsetup resume late
        dmsetup reload other --table '0 4 linear {disks[1]} 131000'; dmsetup resume other
    """)
    for disk, size in remote.items():
        guest.wait_for(f"[ $(blockdev --getsize64 {disk}) = {size} ]", 240)
    guest.wait_for("! systemctl is-active nvmet-fast-resize.service | grep ing", 240)
    volumes = json.loads(nvmetctl(guest, "show --json"))["volumes"]
    sizes = {each["frontend"]: each["size"] for each in volumes if each["path"] == LATE}
    assert sizes == dict.fromkeys(("nvme", "scsi", "blk"), 48 * MIB)

    guest.run("systemctl reload nvmet-fast.service")
    assert controller.read("state") == "live"
    controller.disconnect()
    guest.run("systemctl stop nvmet-fast.service")
    assert objects(guest) == []
    assert guest.run("systemctl list-units --failed --no-legend 'nvmet-fast*'") == ""


@pytest.mark.slow
@pytest.mark.kernels("stable")
@pytest.mark.machine(systemd=True)
def test_udev_starts_this_machines_arrays_and_no_tenants(guest):
    guest.wait_for("systemctl is-active multi-user.target", 240)
    files = {name: backends.file(guest, name) for name in ("tenant", "own")}
    first, second = (backends.loop(guest, file) for file in files.values())
    mirrored = backends.ram(guest)
    create = "mdadm --create --quiet --run --level=1 --force -n 1 --metadata=1.2 --bitmap=none"
    guest.run(f"""
        for pair in tenant:{first} own:{second}; do
            vgcreate -q ${{pair%:*}} ${{pair#*:}}
            lvcreate -qy -an -Zn -L8M -n data ${{pair%:*}}
        done
        {create} /dev/md7 {mirrored}; udevadm settle; mdadm --stop /dev/md7
        {LVM_IDLE}; vgchange -qan tenant own
    """)
    batch(
        guest,
        f"export slice:0:32M:{first} --any-host",
        f"export {mirrored} --any-host",
        "clear --yes",
    )
    # As at boot, with this machine's own volume group under the name that the tenant's had.
    guest.run(
        f"""
        install -D -t /run/udev/rules.d {DATA}/63-*.rules; udevadm control --reload
        losetup -d {first} {second}; udevadm settle; rm -f /run/lvm/*_online/*
        losetup {first} {files["own"]}; losetup {second} {files["tenant"]}
        udevadm trigger --action=add {mirrored}; udevadm settle
        """,
        240,
    )
    guest.wait_for(f"{LVM_IDLE}; [ -b /dev/own/data ]", 120)
    assert guest.run(f"find /sys/block/{{{second[5:]},{mirrored[5:]}}}/holders -type l") == ""

    guest.run(f"mdadm --assemble --quiet /dev/md7 {mirrored}")
    assert f"has started /dev/md7 on {mirrored}" in nvmetctl(guest, "doctor", 1)

    # The initramfs has no such rule. A disk is released unless something on it is in use.
    guest.run(f"""
        cp {DATA}/nvmet-fast-release.service /run/systemd/system
        lvcreate -qy -an -Zn -L4M -n idle tenant
        vgchange -qay tenant; mkfs.ext4 -q /dev/tenant/data
        mkdir -p /mnt/a; mount /dev/tenant/data /mnt/a
    """)
    assert "is mounted on /mnt/a" in nvmetctl(guest, "release-disks", 3)
    guest.run("umount /mnt/a")
    assert "is open" in guest.attempt("nvmetctl release-disks 2>&1 3</dev/tenant/data").output
    guest.run("[ -b /dev/mapper/tenant-idle ]; systemctl start nvmet-fast-release")
    guest.run("[ -b /dev/own/data ]; [ ! -e /dev/mapper/tenant-data ]")
    assert guest.run(f"find /sys/block/{{{second[5:]},{mirrored[5:]}}}/holders -type l") == ""
    guest.run("vgchange -qan own; rm /run/udev/rules.d/63-*.rules; udevadm control --reload")
