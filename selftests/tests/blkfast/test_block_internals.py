# SPDX-License-Identifier: GPL-2.0
"""What include/compat/block.h assumes of the block layer, and the build that assumes nothing."""

import pytest

from selftests.lab import modules
from selftests.lib import backends, blkfast
from selftests.lib import rawcommands as nvme
from selftests.lib.target import KIB, MIB, Load, Target, verify
from selftests.lib.tracing import calls_of
from selftests.lib.vhost import endpoints, programs

PLAIN_PATHS = "/sys/module/blkfast/parameters/plain_paths"
MODULES = ("blkfast", "nvmet-fast", "nvmet-fast-tcp", "vhost-fast")


def queue_setting(disk, name):
    return f"/sys/block/{disk.removeprefix('/dev/')}/queue/{name}"


def batched_tag_allocations(guest, queue, depth):
    with calls_of(guest, "blk_mq_get_tags") as calls:
        for _ in range(8):
            queue.run_all(nvme.read(64 * n, 4 * KIB) for n in range(depth))
        return calls()


def round_trip(queue, rng, sizes):
    """Write pieces of these sizes all at once, then read them; return what was written."""
    pieces, lba = {}, 0
    for size in sizes:
        pieces[lba] = rng.randbytes(size)
        lba += size // nvme.BLOCK
    queue.run_all(nvme.write(lba, data) for lba, data in pieces.items())
    replies = queue.run_all(nvme.read(lba, len(data)) for lba, data in pieces.items())
    assert [reply.data for reply in replies] == list(pieces.values())
    return b"".join(pieces.values())


def disk_with_small_requests(guest):
    disk = backends.pci_nvme(guest, poll_queues=1)
    guest.run(f"echo 20 >{queue_setting(disk, 'max_sectors_kb')}")
    return disk


def stripes(guest):
    members = f"{backends.ram(guest, 0)} 0 {backends.ram(guest, 1)} 0"
    return backends.mapped(guest, "stripes", f"0 32760 striped 2 12 {members}")


@pytest.mark.kernels("stable", "backports")
def test_a_batch_takes_its_tags_at_once(guest, target, raw_host):
    disk = backends.pci_nvme(guest)
    target.export(disk)
    assert guest.run(f"cat {PLAIN_PATHS}") == "N\n"
    queue = raw_host().io_queue()
    assert not batched_tag_allocations(guest, queue, 1)
    assert batched_tag_allocations(guest, queue, 32)
    # This freezes the queue, which waits for every tag that has been taken.
    guest.run(f"echo 64 >{queue_setting(disk, 'nr_requests')}", 30)


@pytest.mark.kernels("stable", "backports")
@pytest.mark.parametrize("backend", [disk_with_small_requests, stripes])
def test_bios_share_their_buffers_vectors(guest, target, raw_host, rng, backend):
    """We split for the first backend, in the middle of vectors. The block layer splits stripes."""
    disk = backend(guest)
    target.export(disk)
    queue = raw_host().io_queue()
    # The second round uses the same buffers, whose vectors must not have been changed.
    for _ in range(2):
        written = round_trip(queue, rng, [512, 4 * KIB, 68 * KIB, 256 * KIB + 512])
        assert backends.holds(guest, disk, written)


@pytest.mark.kernels("stable", "backports")
def test_a_polled_queue_can_be_frozen_under_load(guest, target, raw_host, rng):
    """A freeze waits for polled requests, and for the references that polling takes."""
    disk = backends.pci_nvme(guest, poll_queues=1)
    target.export(disk)
    queue = raw_host().io_queue()
    resize = f"echo $((32 + n)) >{queue_setting(disk, 'nr_requests')}"
    with calls_of(guest, "bio_poll") as polls:
        for _ in range(20):
            round_trip(queue, rng, [4 * KIB] * 16)
        assert polls()
    freezes = guest.start(f"for n in {{1..20}}; do {resize}; sleep 0.02; done")
    for _ in range(40):
        round_trip(queue, rng, [4 * KIB] * 16)
    freezes.finish(30)


def load_the_plain_build(guest):
    built = {module.stem: module for module in modules.build(guest.kernel, plain=True)}
    # The usual build brings in the kernel's modules that ours need.
    guest.run(f"modprobe -a {' '.join(MODULES)}; rmmod {' '.join(reversed(MODULES))}")
    for name in MODULES:
        programs.upload(guest, built[name], "/var/tmp/module.ko")
        guest.run("insmod /var/tmp/module.ko")


@pytest.mark.kernels("backports")
def test_the_plain_paths_serve_hosts_and_guests(guest, hypervisor, raw_host, rng):
    load_the_plain_build(guest)
    assert guest.run(f"cat {PLAIN_PATHS}") == "Y\n"

    disk, target = disk_with_small_requests(guest), Target(guest)
    target.export(disk)
    assert [volume["mode"] for volume in blkfast.dump(guest, "volumes")] == ["interrupt"]
    assert not batched_tag_allocations(guest, raw_host().io_queue(), 32)
    loads = (Load(512, 32), Load(4 * KIB, 64), Load(68 * KIB, 8), Load(MIB, 2))
    verify(guest, target.connect().disk(), loads, disk)

    for kind, backend in zip(
        endpoints.TYPES, (stripes(guest), backends.ram(guest, 2)), strict=True
    ):
        vm, data = hypervisor.serve(kind, backend), rng.randbytes(132 * KIB)
        vm.write(512, data)
        assert vm.read(512, len(data)) == data
        assert backends.holds(guest, backend, data, 512)
