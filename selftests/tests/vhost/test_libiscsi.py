# SPDX-License-Identifier: GPL-2.0
"""libiscsi's conformance suite, against the SCSI disk.

Most of it runs in the guest, on an sg device. That is many times faster than iSCSI, which is kept
for the tests that insist on it or need a second initiator.
"""

import contextlib
import re
import subprocess

import pytest

from selftests.lab import root
from selftests.lib import backends
from selftests.lib.vhost import endpoints, iscsi, programs

pytestmark = pytest.mark.kernels("stable")

BRIDGE = "/var/tmp/sg-bridge.so"
INITIATORS = ("iqn.2026-12.lab:first", "iqn.2026-12.lab:second")
OVER_ISCSI = (
    *("PrinReadKeys", "PrinServiceactionRange", "PrinReportCapabilities"),
    *("ProutRegister", "ProutReserve", "ProutClear", "ProutPreempt", "Reserve6"),
    *("CompareAndWrite.MiscompareSense", "CompareAndWrite.InvalidDataOutSize", "ReportLUNs"),
)
# A test that skips itself counts as passed, so these must each have one that does not,
IMPLEMENTED = {
    *("Inquiry", "Mandatory", "ModeSense6", "NoMedia", "ReportSupportedOpcodes", "TestUnitReady"),
    *("Read6", "Read10", "Read12", "Read16", "ReadCapacity10", "ReadCapacity16"),
    *("Unmap", "Write10", "Write12", "Write16", "WriteSame10", "WriteSame16"),
}
# and these none that does.
COMPLETE = {"CompareAndWrite", "ExtendedCopy", "ReceiveCopyResults"}
VERIFYING = [f"{command}{size}" for command in ("Verify", "WriteVerify") for size in (10, 12, 16)]
# These run on a file, which has holes to report. None of their tests may skip itself.
ON_A_FILE = ["GetLBAStatus", *VERIFYING]
BRIEFLY = [
    "GetLBAStatus.UnmapSingle",
    *(f"{suite}.{test}" for suite in VERIFYING for test in ("BeyondEol", "Dpo", "Flags")),
]


def selection(names):
    return "--test=" + ",".join(f"SCSI.{name}" for name in names)


def results(names, status, output):
    """What each test has printed, by its suite and name."""
    print(output)
    assert not status
    tests = {
        f"{suite}.{test}": text
        for suite, part in re.findall(r"^Suite: (\w+)(.*?)(?=^Suite|\Z)", output, re.M | re.S)
        for test, text in re.findall(r"Test: (\S+) \.\.\.(.*?)(?=  Test: |\Z)", part, re.S)
    }
    assert set(names) <= {*tests, *suites(tests)}
    return tests


def suites(tests):
    return {name.partition(".")[0] for name in tests}


def skipped(tests):
    return {name for name, text in tests.items() if "SKIPPED" in text}


def over_sg(guest, names, index):
    environment = f"LD_PRELOAD={BRIDGE} VHOST_WWPN={endpoints.name('scsi', index)}"
    command = f"{environment} iscsi-test-cu --dataloss {selection(names)} /dev/null"
    result = guest.attempt(f"{command} 2>&1 | uniq", 900)
    return results(names, result.status, result.output)


def over_iscsi(hypervisor, names, paths):
    """Each initiator is a VM with an endpoint of its own, and they share the disk."""
    disk, initiators = thin_disk(hypervisor.guest), {}
    for index, name in enumerate(INITIATORS):
        hypervisor.configure(endpoints.disk("scsi", disk, index, serial="shared"))
        initiators[name] = iscsi.Initiator(hypervisor.open("scsi"), index)
        initiators[name].vm.close()
    options = ("--dataloss", "-i", INITIATORS[0], "-I", INITIATORS[1], selection(names))
    with contextlib.closing(iscsi.Portal(hypervisor.guest, initiators)) as portal:
        command = root.command("iscsi-test-cu", *options, *[portal.url] * paths)
        result = subprocess.run(
            hypervisor.guest.qemu.beside(*command), capture_output=True, text=True, timeout=900
        )
    return results(names, result.returncode, result.stdout + result.stderr)


def thin_disk(guest):
    return backends.scsi(guest, dev_size_mb=64, physblk_exp=3, lbpu=1, lbpws=1)


@pytest.mark.slow
def test_conformance(guest, hypervisor):
    programs.upload(guest, programs.sg_bridge(), BRIDGE)
    thin = thin_disk(guest)
    hypervisor.configure(endpoints.disk("scsi", thin), endpoints.disk("scsi", thin, 1, read_only=1))
    names = re.findall(r"^SCSI\.(\w+)$", guest.run("iscsi-test-cu --list"), re.M)
    elsewhere = {*OVER_ISCSI, *ON_A_FILE}
    tests = over_sg(guest, [name for name in names if name not in elsewhere], 0)
    assert suites(tests.keys() - skipped(tests)) >= IMPLEMENTED
    assert not suites(skipped(tests) - set(OVER_ISCSI)) & COMPLETE

    (text,) = over_sg(guest, ["ReadOnly"], 1).values()
    assert "not write-protected" not in text


@pytest.mark.parametrize(
    "names",
    [BRIEFLY, pytest.param(ON_A_FILE, marks=pytest.mark.slow)],
    ids=["briefly", "whole"],
)
def test_verification_and_lba_status(guest, hypervisor, names):
    programs.upload(guest, programs.sg_bridge(), BRIDGE)
    # GetLBAStatus.UnmapSingle contradicts SBC-3 if a physical block has several logical ones.
    guest.run("mount -t tmpfs tmpfs /mnt; truncate -s 16M /mnt/disk")
    hypervisor.configure(endpoints.disk("scsi", "/mnt/disk", buffered_io=1, device_block_size=4096))
    tests = over_sg(guest, names, 0)
    guest.run(f"rmdir {endpoints.folder('scsi')}")
    assert not skipped(tests)


@pytest.mark.slow
def test_reservations_with_two_initiators(hypervisor):
    tests = over_iscsi(hypervisor, OVER_ISCSI, paths=1)
    assert not skipped(tests)


@pytest.mark.slow
def test_two_vms_as_two_paths(hypervisor):
    assert not skipped(
        over_iscsi(hypervisor, ["MultipathIO", "Read10.Async", "Write10.Async"], paths=2)
    )
