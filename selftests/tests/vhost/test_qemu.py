# SPDX-License-Identifier: GPL-2.0
"""Unpatched QEMU, with the arguments that nvmetctl prints."""

import struct

import pytest

from selftests.lib import backends
from selftests.lib.target import KIB, MIB
from selftests.lib.vhost import endpoints, programs, qemu
from selftests.lib.vhost.vmm import pattern

pytestmark = pytest.mark.kernels("stable")

BOOTS = 3  # as in boot_sector.S
ROUND_BYTES = 128 * KIB  # as in nested_init.c
SCSI_DISK, BLK_DISK = DISKS = "/dev/sda", "/dev/vda"
LOG = "/var/tmp/serve.log"
CONFIDENTIAL = "iommu_platform=on,disable-legacy=on"  # what QEMU forces for SEV and TDX
MONITOR, REPLIES = "/var/tmp/monitor", "/var/tmp/replies"


class Server:
    """nvmetctl vhost serve"""

    def __init__(self, guest):
        self.guest, self.job = guest, None

    def start(self):
        self.guest.run(f": >{LOG}")
        self.job = self.guest.start(f"exec nvmetctl vhost serve disk 2>{LOG}")
        self.guest.wait_for(f"[[ $(<{LOG}) = *listening* ]]", 300)

    def kill(self):
        if self.job:
            self.job.kill("KILL")
            self.job.wait()
            print(self.guest.run(f"cat {LOG}"))
            self.job = None


@pytest.fixture
def server(guest):
    server = Server(guest)
    yield server
    if guest.alive:
        server.kill()


def create(guest, device, options):
    return guest.run(f"nvmetctl vhost create {device} {options} 2>/tmp/notes", 300).strip()


def create_served_scsi(guest, device, memory):
    """Returns QEMU's arguments, which end with the device."""
    create(guest, device, "--name disk")
    return (
        f"-object memory-backend-memfd,id=mem,size={memory},share=on -machine memory-backend=mem "
        "-chardev socket,id=disk,path=/run/vhost-fast/scsi/disk.sock,reconnect-ms=1000 "
        "-device vhost-user-scsi-pci,chardev=disk"
    )


def sectors_written(guest, device):
    return backends.counter(guest, device, backends.SECTORS_WRITTEN)


@pytest.mark.parametrize(
    "way",
    [
        "vhostfd",
        "vhost-user",
        pytest.param("takeover", marks=pytest.mark.slow),
        pytest.param("vhost-user-scsi", marks=pytest.mark.slow),
        pytest.param("confidential", marks=pytest.mark.slow),
    ],
)
def test_firmware_reads_and_writes_at_every_boot(guest, server, way, rng):
    device, data = backends.ram(guest), rng.randbytes(4 * KIB)
    programs.upload(guest, programs.boot_sector(), "/var/tmp/sector")
    guest.run(f"""
        dd if=/var/tmp/sector of={device} oflag=direct
        basenc -d --base16 <<<{data.hex().upper()} >/var/tmp/data
        dd if=/var/tmp/data of={device} bs=4K seek=1 oflag=direct
        modprobe vhost-fast takeover={int(way == "takeover")}
    """)
    if way in ("vhost-user", "confidential"):
        arguments = create(guest, device, "--type blk --name disk --memory 32M")
        arguments += ",bootindex=0,num-queues=8,queue-size=16"
        arguments += f",{CONFIDENTIAL}" * (way == "confidential")
        server.start()
    elif way == "vhost-user-scsi":
        arguments = create_served_scsi(guest, device, "32M")
        arguments += ",bootindex=0,boot_tpgt=1,num_queues=8,virtqueue_size=16"
        server.start()
    else:
        options = "bootindex=0,boot_tpgt=1,num_queues=8,virtqueue_size=16"
        arguments = create(guest, device, "").replace("-pci,", f"-pci,{options},")
        assert ("vhostfd" in arguments) == (way == "vhostfd")
    exit_port = "-device isa-debug-exit,iobase=0xf4"
    result = guest.attempt(f"timeout 600 {qemu.PROGRAM} -m 32 {exit_port} {arguments}", 700)
    assert (result.status, result.output) == (3, "")
    assert backends.holds(guest, device, struct.pack("<H510x", BOOTS), 512)
    assert backends.holds(guest, device, data * (1 + BOOTS) + bytes(512), 4 * KIB)


@pytest.mark.slow
def test_a_virtual_iommu_is_refused(guest, server):
    device = backends.ram(guest)
    arguments = create(guest, device, "--type blk --name disk --memory 32M")
    server.start()
    before = backends.counter(guest, device, backends.SECTORS_READ)
    machine = f"{qemu.PROGRAM} -M q35 -m 32 -device intel-iommu"
    vm = guest.start(f"exec {machine} {arguments},bootindex=0,{CONFIDENTIAL}")
    try:
        guest.wait_for(f"grep -q 'dropped.*a virtual IOMMU is not supported' {LOG}", 120)
        assert backends.counter(guest, device, backends.SECTORS_READ) == before
    finally:
        if guest.alive:
            vm.kill("KILL")
            print(vm.wait().output)


@pytest.mark.parametrize("kind", endpoints.TYPES)
def test_a_paused_vm_keeps_its_endpoint_and_outlives_it(guest, server, kind):
    def monitor(command, status):
        guest.run(f": >{REPLIES}; printf '%s\\n' {command} 'info status' >{MONITOR}")
        guest.wait_for(f"grep -q 'VM status: {status}' {REPLIES}")

    def read_beyond(count):
        stat = f"/sys/block/{device.removeprefix('/dev/')}/stat"
        guest.wait_for(f"read -r _ _ sectors _ <{stat}; ((sectors > {count}))", 120)

    # The firmware finds nothing to boot, and leaves the device running.
    device = backends.linear(guest, backends.ram(guest))
    if kind == "blk":
        name, arguments = "disk", create(guest, device, "--type blk --name disk --memory 32M")
        arguments += ",bootindex=0"
        server.start()
    else:
        name = endpoints.name(kind)
        arguments = create(guest, device, f"--name {name}")
        arguments = arguments.replace("-pci,", "-pci,bootindex=0,boot_tpgt=1,")
    folder = f"{endpoints.ROOT}/{kind}/{name}"
    guest.run(f"mkfifo {MONITOR}")
    before = backends.counter(guest, device, backends.SECTORS_READ)
    vm = guest.start(
        f"exec {qemu.PROGRAM} -m 32 -monitor stdio {arguments} <>{MONITOR} &>>{REPLIES}"
    )
    try:
        read_beyond(before)
        owner = int(guest.run(f"cat {folder}/attached"))
        assert owner == (server.job if kind == "blk" else vm).pid
        for command in ("stop", "system_reset"):
            monitor(command, "paused")
            assert int(guest.run(f"cat {folder}/attached")) == owner
        before = backends.counter(guest, device, backends.SECTORS_READ)
        monitor("cont", "running")
        read_beyond(before)

        monitor("stop", "paused")
        guest.run(f"rmdir {endpoints.lun_folder(0) if kind == 'scsi' else ''} {folder}")
        monitor("cont", "running")
    finally:
        if guest.alive:
            vm.kill("KILL")
            vm.wait()
            print(guest.run(f"cat {REPLIES}"))


@pytest.mark.slow
def test_linux_verifies_through_pauses_ballooning_and_restarts(guest, server):
    devices = {
        disk: backends.linear(guest, backends.ram(guest, index), f"disk{index}", MIB)
        for index, disk in enumerate(DISKS)
    }
    scsi = create(guest, devices[SCSI_DISK], f"--name {endpoints.name('scsi')}")
    blk = create(guest, devices[BLK_DISK], "--type blk --name disk --memory 64M")
    server.start()
    linux = qemu.Linux(guest, f"-m 64 -device virtio-balloon-pci {blk} {scsi}")

    def progress(disks=DISKS):
        """Wait until each disk has been written for more than a round, from now."""
        for disk in disks:
            goal = sectors_written(guest, devices[disk]) + ROUND_BYTES // 512 + 1
            while sectors_written(guest, devices[disk]) < goal:
                linux.reports(disk)

    try:
        assert linux.reports(*DISKS)[BLK_DISK][1] == str(MIB)
        for _ in range(2):
            linux.qmp("stop")
            linux.qmp("cont")
            progress()

        for size in (62 * MIB, 64 * MIB):
            linux.qmp("balloon", value=size)
            while linux.qmp("query-balloon")["actual"] != size:
                linux.reports(*DISKS)

        # First with requests that the backend is holding, then at whatever moment it is.
        guest.run("dmsetup suspend --nolockfs disk1")
        progress([SCSI_DISK])
        server.job.kill("KILL")
        guest.run("dmsetup resume disk1")
        for _ in range(2):
            server.kill()
            server.start()
            progress()

        guest.run(f"""
            dmsetup reload disk1 --table '0 4096 linear /dev/ram1 0'
            dmsetup resume --noudevsync disk1
            echo 1 >{endpoints.ROOT}/blk/disk/revalidate_size
        """)
        assert str(2 * MIB) in (linux.reports(BLK_DISK)[BLK_DISK][1] for _ in range(2000))

        # QEMU does not offer hot-plug events here, so a command gets a unit attention instead.
        guest.run(endpoints.lun("null:1M", 1))
        progress([SCSI_DISK])
        rounds = linux.finish(*DISKS)
    finally:
        if guest.alive:
            guest.run("dmsetup resume disk1")
            print(linux.close())

    for disk, device in devices.items():
        assert backends.holds(guest, device, pattern(ROUND_BYTES, rounds[disk]))
        assert sectors_written(guest, device) * 512 == rounds[disk] * ROUND_BYTES, (
            "a write is repeated"
        )


@pytest.mark.slow
def test_linux_on_vhost_user_scsi_sees_luns_change_and_survives_the_server(guest, server, rng):
    device, data = backends.linear(guest, backends.ram(guest), size=MIB), rng.randbytes(4 * KIB)
    guest.run(f"""
        basenc -d --base16 <<<{data.hex().upper()} >/var/tmp/data
        dd if=/var/tmp/data of={device} oflag=direct
    """)
    arguments = create_served_scsi(guest, device, "64M")
    server.start()
    linux = qemu.Shell(guest, f"-m 64 {arguments}")

    def sees(condition):
        """The guest sends no command meanwhile, so no unit attention can have told it."""
        tries = "for i in $(busybox seq 300)"
        linux.run(f"{tries}; do {condition} && break; busybox sleep 0.1; done; {condition}")

    def sees_size(size):
        sees(f'[ "$(busybox cat /sys/block/sdb/size)" = {size // 512} ]')

    def copy(block):
        flags = "iflag=direct oflag=direct"
        return f"busybox dd if=/dev/sda of=/dev/sda bs=4096 count=1 seek={block} {flags}"

    try:
        second = backends.file(guest, size=MIB)
        guest.run(f"nvmetctl vhost add disk {second}", 300)
        sees_size(MIB)
        guest.run(f"truncate -s 2M {second}; nvmetctl vhost resize disk --lun 1", 300)
        sees_size(2 * MIB)

        # One copy is asked for while there is no server, and the LUN grows unannounced.
        written = sectors_written(guest, device)
        linux.run(copy(1))
        server.kill()
        linux.run(f"{copy(2)} 2>/dev/null && : >/copied &")
        guest.run(f"truncate -s 3M {second}; nvmetctl vhost resize disk --lun 1", 300)
        server.start()
        sees("[ -e /copied ]")
        sees_size(3 * MIB)

        linux.qmp("stop")
        guest.run("nvmetctl vhost remove disk 1", 300)
        linux.qmp("cont")
        sees("[ ! -e /sys/block/sdb ]")
        linux.run(copy(3))
    finally:
        if guest.alive:
            print(linux.close())
    assert backends.holds(guest, device, data * 4 + bytes(512))
    assert (sectors_written(guest, device) - written) * 512 == 3 * len(data)
