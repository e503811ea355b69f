# SPDX-License-Identifier: GPL-2.0
"""Which of a VMM's rings run, and in what order they stop and start."""

import collections
from dataclasses import dataclass

from .attachment import Attachment
from .device import Layout
from .memory import Memory
from .message import RingAddress

SCSI_CONTROL_RING = 0
SCSI_FIRST_REQUEST_RING = 2


@dataclass
class Ring:
    size: int = 0
    address: RingAddress | None = None
    base: int = 0
    started: bool = False  # from SET_VRING_KICK to GET_VRING_BASE
    enabled: bool = False
    wanted: Layout | None = None  # how it should run, if it should and its memory is there
    running: Layout | None = None  # what the kernel has

    @property
    def active(self) -> bool:
        """Whether the VMM expects it to run."""
        return bool(self.started and self.enabled and self.size and self.address)

    @property
    def log_address(self) -> int | None:
        return self.address.log if self.address else None

    def locate(self, memory: Memory) -> None:
        self.wanted = None
        if self.active and self.address:
            descriptors = memory.translate(self.address.descriptors, 16 * self.size)
            used = memory.translate(self.address.used, 6 + 8 * self.size)
            available = memory.translate(self.address.available, 6 + 2 * self.size)
            if descriptors is not None and used is not None and available is not None:
                self.wanted = Layout(self.size, descriptors, used, available)


class Rings:
    """SCSI task management takes a request ring that does not run for an empty one.

    It would then report commands as ended that are still to start. So the control ring runs
    only while the request rings do, although QEMU enables it first.
    """

    def __init__(self, device: Attachment, kind: str) -> None:
        self._device, self._scsi = device, kind == "scsi"
        self._rings: dict[int, Ring] = collections.defaultdict(Ring)

    def __getitem__(self, index: int) -> Ring:
        return self._rings[index]

    def any_active(self) -> bool:
        return any(ring.active for ring in self._rings.values())

    def any_running(self) -> bool:
        return any(ring.running for ring in self._rings.values())

    def locate(self, memory: Memory) -> None:
        for ring in self._rings.values():
            ring.locate(memory)

    def _request_rings(self) -> list[Ring]:
        return [ring for index, ring in self._rings.items() if index >= SCSI_FIRST_REQUEST_RING]

    def _stop(self, index: int) -> None:
        ring = self._rings[index]
        if ring.running:
            ring.base, ring.running = self._device.stop(index), None

    def stop_changed(self) -> None:
        """Drain the rings that do not run as they should."""
        changed = [n for n, ring in self._rings.items() if ring.running not in (None, ring.wanted)]
        if self._scsi and any(index >= SCSI_FIRST_REQUEST_RING for index in changed):
            self._stop(SCSI_CONTROL_RING)
        for index in changed:
            self._stop(index)

    def stop_all(self) -> None:
        for index in sorted(self._rings):  # SCSI's control ring is the first
            self._stop(index)

    def forget_running(self) -> None:
        """The device has been closed, which has stopped them all."""
        for ring in self._rings.values():
            ring.running = None

    def ready(self) -> list[int]:
        """The rings to start, in their order."""
        ready = [n for n, ring in self._rings.items() if ring.wanted and not ring.running]
        # Only a request ring's index tells a VM that has migrated from a new one.
        if self._scsi and not any(ring.wanted for ring in self._request_rings()):
            return []
        if self._scsi and SCSI_CONTROL_RING in ready:
            ready.remove(SCSI_CONTROL_RING)
            requests = [ring.wanted for ring in self._request_rings() if ring.started]
            if requests and all(requests):
                ready.append(SCSI_CONTROL_RING)
        return ready

    def set_bases(self) -> None:
        """Before any ring runs, show the kernel whether this guest has run and is due attentions.

        The first ring to start cannot show that if the guest has never used it.
        """
        for index, ring in self._rings.items():
            if self._scsi and ring.started and ring.base:
                self._device.set_base(index, ring.base & 0xFFFF)

    def start(self, index: int) -> None:
        ring = self._rings[index]
        if ring.wanted:
            self._device.start(index, ring.wanted, ring.log_address)
            ring.running = ring.wanted

    def update_logging(self, index: int) -> None:
        """This needs no drain."""
        ring = self._rings[index]
        if ring.running:
            self._device.set_addresses(index, ring.running, ring.log_address)
