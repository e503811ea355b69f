# SPDX-License-Identifier: GPL-2.0
"""The driver works with stock vhost-scsi too, and notices wrong data."""

import pytest

from selftests.lib import backends
from selftests.lib.target import KIB
from selftests.lib.vhost import endpoints
from selftests.lib.vhost.vmm import INDIRECT_DESC, DriverDied


@pytest.mark.kernels("stable")
def test_the_driver_against_stock(guest, hypervisor, rng):
    device = backends.ram(guest)
    guest.run(endpoints.stock_disks(device))
    vm = hypervisor.open("scsi", endpoints.STOCK_NODE)
    try:
        vm.attach(queues=2, size=32, without=INDIRECT_DESC)
        assert vm.capacity() == backends.SIZE
        data = rng.randbytes(64 * KIB)
        vm.write(8 * KIB, data, queue=1)
        assert backends.holds(guest, device, data, 8 * KIB)
        vm.reset()
        assert vm.read(8 * KIB, len(data)) == data
        vm.start_load(queues=2)
        vm.progress()
        assert vm.finish_load() >= 64
    finally:
        hypervisor.end(vm)
        guest.run(endpoints.REMOVE_STOCK)


@pytest.mark.kernels("stable")
def test_the_load_notices_a_disk_that_forgets(hypervisor, kind):
    vm = hypervisor.serve(kind, "null:64M", device_block_size=512)
    vm.start_load()
    with pytest.raises(DriverDied, match="wrong data at byte 0"):
        vm.progress()


@pytest.mark.kernels("stable")
def test_no_answer_splits_the_loads_last_words(hypervisor):
    """The load fails in a thread of its own, while the main thread answers."""
    hypervisor.configure(endpoints.disk("blk", "null:64M", device_block_size=512))
    for _ in range(50):
        vm = hypervisor.attach("blk")
        vm.start_load()
        with pytest.raises(DriverDied, match=r"^virtio-driver: wrong data at byte 0 .*\n"):
            vm.progress(pause=0)
        hypervisor.end(vm)
