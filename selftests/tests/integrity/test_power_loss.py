# SPDX-License-Identifier: GPL-2.0
"""Wherever the power fails, the disk has everything that was acknowledged as durable.

Requests go out in rounds. Those of a round run at the same time, and a mark in the log follows the
last completion. From that mark on, each block must hold the version that was durable by then, or a
later one.
"""

import base64
import contextlib
import gzip
import struct
import subprocess
from dataclasses import dataclass

import pytest

from selftests.lab import host
from selftests.lib import iwarp, rawhost
from selftests.lib.target import MIB, NQN, SIW, link, namespace_path, port, write
from selftests.lib.vhost import endpoints, programs
from selftests.lib.writelog import LoggedDisk
from selftests.lib.writers import BLOCK, Change, NvmeWriter, VmWriter

pytestmark = pytest.mark.kernels("debug")

# A round has at most one request for each extent.
EXTENTS, EXTENT_BLOCKS = 32, 8
BLOCKS = EXTENTS * EXTENT_BLOCKS
FILE_SYSTEM_BYTES = 10 * MIB


@dataclass(frozen=True)
class Round:
    title: str
    durable: list[int]  # for each block, the oldest version that it may hold afterwards
    newest: list[int]


class History:
    """Makes up requests, runs them, and keeps what each block has held."""

    def __init__(self, disk, rng):
        self.disk, self.rng = disk, rng
        self.versions = [[bytes(BLOCK)] for _ in range(BLOCKS)]
        self.rounds = [Round("the start", [0] * BLOCKS, [0] * BLOCKS)]
        disk.mark()

    def change(self, extent, zero=False, fua=False):
        blocks = self.rng.randint(1, EXTENT_BLOCKS)
        first = extent * EXTENT_BLOCKS + self.rng.randint(0, EXTENT_BLOCKS - blocks)
        if zero:
            return Change(first, blocks, fua=fua, unmap=self.rng.random() < 0.5)
        stamps = (struct.pack("<II", first + n, len(self.rounds)) for n in range(blocks))
        return Change(first, blocks, b"".join(stamp * (BLOCK // 8) for stamp in stamps), fua)

    def requests(self, writes, zeroes, fua_writes, fua_zeroes, flushes):
        last, extents = self.rounds[-1], self.rng.sample(range(EXTENTS), EXTENTS)
        unflushed = {n // EXTENT_BLOCKS for n in range(BLOCKS) if last.durable[n] < last.newest[n]}
        # The log may put an unflushed write after a later one to the same block, as no disk does.
        clean = [extent for extent in extents if extent not in unflushed]
        forced, plain = clean[: fua_writes + fua_zeroes], clean[::-1][: writes + zeroes]
        assert len(forced) + len(plain) <= len(clean)
        requests = [
            *(self.change(extent, n < fua_zeroes, fua=True) for n, extent in enumerate(forced)),
            *(self.change(extent, n < zeroes) for n, extent in enumerate(plain)),
            *[None] * flushes,
        ]
        return self.rng.sample(requests, len(requests))

    def run(self, writer, writes=0, zeroes=0, fua_writes=0, fua_zeroes=0, flushes=0, held=False):
        """With held, nothing may complete until the disk beneath does."""
        requests = self.requests(
            writes,
            zeroes,
            fua_writes * writer.has_fua_writes,
            fua_zeroes * writer.has_fua_zeroes,
            flushes * (not writer.writes_through),
        )
        title = f"round {len(self.rounds)}, through {writer.name}"
        with self.disk.held() if held else contextlib.nullcontext():
            writer.start(requests)
            assert not held or writer.quiet(), title
        writer.finish()
        self.disk.mark()

        # A flush covers what had completed when it was sent: the earlier rounds.
        durable = list(self.rounds[-1].newest if None in requests else self.rounds[-1].durable)
        for change in filter(None, requests):
            for n in range(change.blocks):
                versions = self.versions[change.first + n]
                versions.append(change.data[n * BLOCK :][:BLOCK] or bytes(BLOCK))
                if change.fua or writer.writes_through:
                    durable[change.first + n] = len(versions) - 1
        self.rounds.append(Round(title, durable, [len(each) - 1 for each in self.versions]))

    def exercise(self, writer):
        """Each way to durability also gets a round in which no other can cover for it."""
        if writer.writes_through:
            self.run(writer, writes=8)
            self.run(writer, zeroes=4)
            self.run(writer, writes=6, zeroes=3, held=True)
            return
        self.run(writer, writes=16, zeroes=4)
        self.run(writer, flushes=1)
        if writer.has_fua_writes:
            self.run(writer, writes=4, fua_writes=4)
        if writer.has_fua_zeroes:
            self.run(writer, writes=4, fua_zeroes=3)
        self.run(writer, writes=6, zeroes=3, fua_writes=3, fua_zeroes=2, flushes=2)
        self.run(writer, fua_writes=1, fua_zeroes=1, flushes=1, held=True)

    def lost(self, volume, oldest, newest):
        """The blocks of a volume that hold none of these versions."""
        return [
            n
            for n, versions in enumerate(self.versions)
            if volume[n * BLOCK : (n + 1) * BLOCK] not in versions[oldest[n] : newest[n] + 1]
        ]

    def losses(self, recover=bytes):
        """The blocks that some power failure loses, by the round that it follows."""
        losses, failures = {}, 0
        for marks, image in self.disk.replay():
            if marks:
                done, running = self.rounds[marks - 1], self.rounds[: marks + 1][-1]
                if lost := self.lost(recover(image), done.durable, running.newest):
                    losses.setdefault(done.title, lost)
                failures += 1
        print(f"replayed {failures} power failures in {len(self.rounds)} rounds")
        assert failures >= len(self.rounds)
        return losses


def recover_file(image, folder):
    """Replay the journal and read the file. A mount for every flush would take minutes."""
    copy = folder / "image"
    copy.write_bytes(image)
    host.output(["e2fsck", "-p", "-E", "journal_only", copy])
    return subprocess.run(["debugfs", "-R", "cat disk", copy], capture_output=True).stdout


def mount_and_read_file(guest, image, folder):
    (folder / "image.gz").write_bytes(gzip.compress(image, 1))
    programs.upload(guest, folder / "image.gz", "/var/tmp/image.gz")
    packed = guest.run("""
        zcat /var/tmp/image.gz | dd of=/dev/ram1 bs=32K conv=sparse,fsync status=none
        mkdir /tmp/replayed
        mount -t ext4 /dev/ram1 /tmp/replayed
        gzip -1 </tmp/replayed/disk | base64 -w0
        umount /tmp/replayed
        rmdir /tmp/replayed
    """)
    return gzip.decompress(base64.b64decode(packed))


@pytest.mark.parametrize(
    "backend",
    [
        "device",
        pytest.param("direct file", marks=pytest.mark.slow),
        pytest.param("buffered file", marks=pytest.mark.slow),
    ],
)
def test_what_was_durable_survives(guest, target, hypervisor, rng, tmp_path, backend):
    in_file = backend != "device"
    disk = LoggedDisk(guest, FILE_SYSTEM_BYTES if in_file else BLOCKS * BLOCK)
    path = "/mnt/disk" if in_file else disk.path
    if in_file:
        # Nothing but a request may commit the journal.
        guest.run(f"""
            mkfs.ext4 -q -b {BLOCK} -N 16 -O ^orphan_file -E nodiscard,lazy_journal_init {disk.path}
            mount -o commit=3600,noinit_itable {disk.path} /mnt
            truncate -s {BLOCKS * BLOCK} {path}
            sync {path} /mnt
        """)
    settings = {"device_block_size": BLOCK, "buffered_io": int(backend == "buffered file")}
    target.export(path, **settings)
    target.configure(SIW.add_device(), port(2, fabric=SIW), link(NQN, 2))
    hosts = rawhost.Host(guest), iwarp.Host(guest, port_id=2)
    scsi, blk = (hypervisor.serve(kind, path, **settings) for kind in ("scsi", "blk"))
    tcp, rdma = NvmeWriter("TCP", hosts[0].io_queue()), NvmeWriter("RDMA", hosts[1].io_queue())

    history = History(disk, rng)
    for writer in (tcp, rdma, VmWriter(scsi), VmWriter(blk)):
        history.exercise(writer)
    blk.reset(without=blk.F_FLUSH)
    history.exercise(VmWriter(blk))
    history.run(tcp, writes=8)
    for each in hosts:
        each.close()
    # The lab unmounts before it removes disks.
    disable = [write(endpoints.folder(kind), enable=0) for kind in endpoints.TYPES]
    target.configure(*disable, write(namespace_path(), enable=0))

    assert not history.losses(lambda image: recover_file(image, tmp_path) if in_file else image)
    last = history.rounds[-1]
    volume = mount_and_read_file(guest, disk.image, tmp_path) if in_file else disk.image
    assert not history.lost(volume, last.durable, last.newest)
    assert history.lost(volume, last.newest, last.newest), "writes survive without a flush"


@pytest.mark.slow
def test_a_disk_that_ignores_flushes_is_found_out(guest, target, raw_host, rng):
    disk = LoggedDisk(guest, BLOCKS * BLOCK)
    guest.run(f"echo write through >/sys/block/{disk.path.removeprefix('/dev/')}/queue/write_cache")
    target.export(disk.path, device_block_size=BLOCK)
    writer, history = NvmeWriter("TCP", raw_host().io_queue()), History(disk, rng)
    history.run(writer, writes=8)
    history.run(writer, flushes=1)
    assert list(history.losses()) == ["round 2, through TCP"]
