# SPDX-License-Identifier: GPL-2.0
"""A made-up vhost endpoint, for testing the vhost-user server without the modules."""

import ctypes
import os
import struct
from pathlib import Path

from nvmetctl.lib.errors import Error
from tests import vhost_user_vmm as v


def mappings(name):
    lines = Path("/proc/self/maps").read_text().splitlines()
    found = (line.split()[0].split("-") for line in lines if f"memfd:{name}" in line)
    return [range(int(start, 16), int(end, 16)) for start, end in found]


def guest_mappings():
    return mappings("guest")


class Descriptor:
    """Stands in for Device, and checks that what it may use is always mapped."""

    def __init__(self, kernel):
        self.kernel, self.spans, self.rings, self.eventfds = kernel, [], {}, set()
        self.logging, self.dirty_log, self.log_addresses = False, None, {}

    def check(self):
        addresses = [address for layout in self.rings.values() for address in layout[1:]]
        parts = [*self.spans, *filter(None, [self.dirty_log])]
        addresses += [part.local + end for part in parts for end in (0, part.size - 1)]
        mapped = guest_mappings() + mappings("log")
        assert all(any(address in each for each in mapped) for address in addresses)

    def attach(self, config_call):
        if self.kernel.refusal:
            raise Error(self.kernel.refusal)
        assert not self.kernel.attached
        self.kernel.attached, self.config_call = self, config_call

    def close(self):
        self.check()
        if self.kernel.on_close:
            self.kernel.on_close()
        self.spans, self.rings = [], {}
        if self.kernel.attached is self:
            self.kernel.attached = None

    def features(self):
        return self.kernel.features

    def set_features(self, features):
        assert not features & ~self.features()
        self.check()
        if self.logging and not features & v.LOG_ALL:
            self.dirty_log = None
        self.logging = bool(features & v.LOG_ALL)

    def config(self):
        return struct.pack("<Q12xI10xH220x", self.kernel.capacity, self.kernel.block_size, 1024)

    def set_memory(self, spans):
        if len(spans) < 10:
            self.check()
        assert len(spans) <= 1024
        self.spans = spans

    def set_log(self, log):
        self.check()
        self.dirty_log = log

    def set_eventfd(self, request, ring, descriptor):
        if descriptor != -1 and "eventfd" not in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(22, "Invalid argument")
        self.eventfds.add((request, ring))

    def set_addresses(self, ring, layout, log_address):
        assert self.rings[ring] == layout
        self.log_addresses[ring] = log_address

    def set_base(self, ring, base):
        assert ring not in self.rings
        self.kernel.log.append(f"base {ring} {base}")

    def start(self, ring, layout, log_address):
        assert self.kernel.attached is self and ring not in self.rings
        assert self.dirty_log or not self.logging
        self.rings[ring], self.log_addresses[ring] = layout, log_address
        self.kernel.log.append(f"start {ring}")

    def stop(self, ring):
        self.check()
        self.kernel.log.append(f"stop {ring}")
        return ctypes.c_uint16.from_address(self.rings.pop(ring).used + 2).value


class Kernel:
    """One endpoint. Its other attributes are those of the descriptor that was attached."""

    def __init__(self):
        self.log, self.capacity, self.block_size = [], 2048, 512
        self.features = (v.FEATURES | v.SCSI_FEATURES | v.LOG_ALL) & ~v.PROTOCOL
        self.refusal = self.on_close = self.attached = self.newest = None

    def __getattr__(self, name):
        return getattr(self.attached or self.newest, name)

    def open(self, _endpoint, _peer):
        self.newest = Descriptor(self)
        return self.newest

    def resize(self, capacity):
        self.capacity = capacity
        os.eventfd_write(self.config_call, 1)

    def read(self, guest):
        """A byte of the guest's, or None."""
        found = [span for span in self.spans if span.guest <= guest < span.guest + span.size]
        assert len(found) <= 1
        return ctypes.string_at(found[0].local + guest - found[0].guest, 1)[0] if found else None
