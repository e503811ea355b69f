# SPDX-License-Identifier: GPL-2.0
"""What a VMM's descriptor reaches, and what becomes of a device when the VMM's memory goes."""

import errno

import pytest

from selftests.lib import backends
from selftests.lib.target import write
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.vmm import PAGE

BUSY = 8
# More than a disk has workers, so that some have not even begun.
WRITES = 80


def test_a_targets_node_reaches_no_other_endpoint(guest, hypervisor):
    own = endpoints.target_node()
    hypervisor.configure(
        *(endpoints.disk("scsi", f"null:{index + 1}M", index) for index in range(2)),
        endpoints.disk("blk", "null:1M"),
    )
    assert guest.run(f"stat -c %a:%U {own}").strip() == "600:root"
    with pytest.raises(OSError) as refusal:
        hypervisor.open("scsi", own).attach(1)
    assert refusal.value.errno == errno.EACCES
    for kind in endpoints.TYPES:
        with pytest.raises(OSError) as refusal:
            hypervisor.open(kind, own).bind()
        assert refusal.value.errno == errno.EBUSY
    vm = hypervisor.open("scsi", own)
    vm.attach()
    assert vm.capacity() == 2**20

    # A copy of the node leads nowhere once its target has gone, not even to a new one.
    guest.run(f"""
        cp -a {endpoints.target_node(1)} /dev/copied
        rmdir {endpoints.folder("scsi", 1)} {endpoints.ROOT}/scsi/{endpoints.name("scsi", 1)}
        [ ! -e {endpoints.target_node(1)} ]
        mkdir {endpoints.ROOT}/scsi/{endpoints.name("scsi", 2)}
    """)
    assert hypervisor.refusal(": </dev/copied") == "No such device"
    guest.run("rm /dev/copied")


def test_a_closed_userfaultfd_turns_no_write_into_zeroes(guest, hypervisor, kind, rng):
    device, data = backends.ram(guest), rng.randbytes(PAGE)
    vm = hypervisor.serve(kind, device)
    vm.write(0, data)
    for ending in ("supply", "kill"):
        page = vm.allocate(PAGE)
        vm.tell("withhold", page.address, page.size)
        waiting = {each.head: each for each in (vm.start_write(0, [page]) for _ in range(WRITES))}
        assert vm.ask("faulted", 60000) == [1]
        vm.ping()
        if ending == "kill":
            hypervisor.end(vm)
            guest.wait_for(f"[ $(<{endpoints.ROOT}/{kind}/{endpoints.name(kind)}/attached) = 0 ]")
        else:
            vm.tell("supply")
            for _ in waiting:
                reply = vm.parse(vm.fetch(waiting[vm.take(vm.first_queue)[0]].response), 0)
                assert reply.status == (BUSY if kind == "scsi" else vm.IO_ERROR)
            # A later write is bounced too, and works.
            vm.succeed(vm.start_write(PAGE, [vm.holding(data, 1)]))
        assert backends.holds(guest, device, data + data)


@pytest.mark.kernels("debug")
def test_an_io_uring_does_not_keep_a_dead_vmms_device(guest, hypervisor, kind):
    vm = hypervisor.serve(kind, backends.linear(guest, backends.ram(guest)))
    attached = f"{endpoints.ROOT}/{kind}/{endpoints.name(kind)}/attached"
    vm.tell("register")
    guest.run("dmsetup suspend --nolockfs linear")
    vm.start_write(0, [vm.holding(b"w" * 512)])
    vm.ping()
    guest.run(f"kill -KILL {vm.pid}")
    guest.wait_for(f"[ ! -e /proc/{vm.pid} ]")
    assert int(guest.run(f"sleep 0.5; cat {attached}")) == vm.pid
    guest.run("dmsetup resume linear")
    guest.wait_for(f"[ $(<{attached}) = 0 ]")
    successor = hypervisor.attach(kind)
    assert successor.read(0, 512) == b"w" * 512
    hypervisor.end(successor)
    guest.run(f"""
        {write(endpoints.folder(kind), enable=0)}
        shopt -s nullglob
        rmdir {endpoints.ROOT}/{{scsi/*/luns,scsi,blk}}/*/
    """)
    guest.wait_for("rmmod vhost_fast")
