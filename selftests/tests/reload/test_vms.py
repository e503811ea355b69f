# SPDX-License-Identifier: GPL-2.0
"""What a VM has or has yet to be told outlasts a reload, or else the reload is refused."""

import pytest

from selftests.lib import backends, reloading
from selftests.lib.reloading import Held, SteppedVm, refusal, reload
from selftests.lib.vhost import endpoints

pytestmark = [pytest.mark.kernels("stable", "debug"), pytest.mark.usefixtures("vms")]
GOOD, LUN_RESET, NEXUS_LOSS = "000000", "062903", "062907"


def test_a_vm_that_holds_the_device_is_named(guest, hypervisor):
    vm = hypervisor.serve("scsi", backends.ram(guest))
    for options in ("", "--dry-run", "--force"):
        said = refusal(guest, options)
        assert f"virtio-driver (pid {vm.pid}) holds {endpoints.name('scsi')} itself" in said
    vm.ping()


def test_a_vm_that_starts_after_the_first_check_keeps_its_disk(guest, hypervisor):
    hypervisor.configure(endpoints.disk("scsi", backends.ram(guest)))
    held = Held(guest, "procedure.Reload.run")
    vm = hypervisor.attach("scsi")
    said = held.end().output
    assert "nothing was changed" in said and f"virtio-driver (pid {vm.pid})" in said
    vm.write(0, bytes(512))


def test_no_vm_starts_while_the_target_is_taken_down(guest):
    reloading.add_endpoint(guest, "blk", backends.ram(guest))
    held = Held(guest, "rebuilding.take_down")
    assert "busy" in guest.attempt(f": <>{endpoints.NODE}").output
    server = guest.start("exec nvmetctl vhost serve vm 2>/var/tmp/notes")
    guest.wait_for("grep -q 'waiting for a reload' /var/tmp/notes", 300)
    assert not held.end().status
    guest.wait_for("grep -q 'listening on' /var/tmp/notes", 300)
    server.kill()


def test_a_reserve_that_comes_after_the_first_check_is_kept(guest):
    vm = SteppedVm(guest, backends.ram(guest), "reserve", "release", "test")
    held = Held(guest, "procedure.Reload.run")
    assert vm.step() == GOOD
    # The second refusal shows that the reservation has outlasted the pause.
    for said in (held.end().output, refusal(guest, "--dry-run")):
        assert "nothing was changed" in said and "reserved it with SCSI's RESERVE" in said
    assert vm.step() == GOOD
    assert reload(guest)["vm_endpoints"] == 1
    assert vm.step() == GOOD


def test_unit_attentions_outlast_a_reload_and_a_servers_restart(guest):
    steps = ("reset", "test", "reserve", "restart", "test", "test")
    vm = SteppedVm(guest, backends.ram(guest), *steps)
    vm.step()
    assert reload(guest)["vm_endpoints"] == 1
    assert [vm.step() for _ in range(5)] == [LUN_RESET, GOOD, "", NEXUS_LOSS, GOOD]


@pytest.mark.kernels("debug", "stable")
def test_a_new_guest_gets_no_attention_of_the_last_one(guest, hypervisor):
    attribute = f"{endpoints.folder('scsi')}/unit_attentions"
    first = hypervisor.serve("scsi", "null:1M")
    assert first.outcome(first.start_management(first.LUN_RESET)) == 0
    hypervisor.end(first)
    guest.run(f"echo reservations-released >{attribute}; ! echo resized >{attribute}")
    assert guest.run(f"cat {attribute}") == "reset\nreservations-released\n"
    assert not hypervisor.attach("scsi").attentions()
    assert not guest.run(f"cat {attribute}")
