# SPDX-License-Identifier: GPL-2.0
"""One connection's device, which can let go of the endpoint and take it again.

The kernel detaches a descriptor only when it is closed. A VMM that resumes does not repeat all
of its settings, so they are kept here for the next descriptor.
"""

import contextlib
import os
from collections.abc import Callable, Sequence

from .device import Device, Layout
from .memory import Log, Span


class Attachment:
    def __init__(
        self, open_device: Callable[[], Device], claim: Callable[[Sequence[int]], None]
    ) -> None:
        """`claim` takes the endpoint from this server's other connections, or raises an Error."""
        self._open_device, self._claim = open_device, claim
        self._current: Device | None = None
        self._attached = False
        self._features = 0
        self._spans: Sequence[Span] = []
        self._log: Log | None = None
        self._eventfds: dict[tuple[int, int], int] = {}  # by ioctl and ring
        self.config_call = os.eventfd(0)

    def close(self) -> None:
        self.detach()
        for descriptor in (self.config_call, *self._eventfds.values()):
            os.close(descriptor)

    def _restore(self, device: Device) -> None:
        device.set_features(self._features & device.features())
        device.set_memory(self._spans)
        if self._log:
            device.set_log(self._log)
        for (request, ring), descriptor in self._eventfds.items():
            device.set_eventfd(request, ring, descriptor)

    def _device(self) -> Device:
        if not self._current:
            with contextlib.ExitStack() as cleanup:
                device = cleanup.enter_context(contextlib.closing(self._open_device()))
                self._restore(device)
                self._current = device
                cleanup.pop_all()
        return self._current

    def attach(self, unused_rings: Sequence[int]) -> None:
        """`unused_rings` are about to start at index 0."""
        if not self._attached:
            self._claim(unused_rings)
            self._device().attach(self.config_call)
            self._attached = True

    def suspend(self) -> None:
        """Close the device, but keep the claim on the endpoint until resume()."""
        device, self._current = self._current, None
        if device:
            device.close()

    def resume(self) -> None:
        if self._attached and not self._current:
            self._device().attach(self.config_call)

    def detach(self) -> None:
        """Returns when every request that was taken has been completed."""
        self._attached = False
        self.suspend()

    def features(self) -> int:
        return self._device().features()

    def config(self) -> bytes:
        return self._device().config()

    def set_features(self, features: int) -> None:
        """Those that the disk has lost since the VMM asked are left out."""
        self._device().set_features(features & self.features())
        self._features = features

    def set_memory(self, spans: Sequence[Span]) -> None:
        self._device().set_memory(spans)
        self._spans = spans

    def set_log(self, log: Log | None) -> None:
        """The kernel forgets its log by itself when logging is switched off."""
        if log:
            self._device().set_log(log)
        self._log = log

    def set_eventfd(self, request: int, ring: int, descriptor: int) -> None:
        # The kernel comes first, so that nothing but an eventfd is kept.
        self._device().set_eventfd(request, ring, descriptor)
        if (request, ring) in self._eventfds:
            os.close(self._eventfds.pop((request, ring)))
        if descriptor != -1:
            self._eventfds[request, ring] = os.dup(descriptor)

    def set_base(self, ring: int, base: int) -> None:
        self._device().set_base(ring, base)

    def start(self, ring: int, layout: Layout, log_address: int | None) -> None:
        self._device().start(ring, layout, log_address)

    def set_addresses(self, ring: int, layout: Layout, log_address: int | None) -> None:
        self._device().set_addresses(ring, layout, log_address)

    def stop(self, ring: int) -> int:
        return self._device().stop(ring)
