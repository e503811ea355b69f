# SPDX-License-Identifier: GPL-2.0
"""What one VMM's messages do to the device. Nothing outlasts the connection.

Nothing needs to: a ring that stops completes all that it took, so its used index says
where to resume. The kernel reads that itself, since a VMM's copy may be stale.
"""

import contextlib
import functools
import os
import socket
import struct
import time
from collections.abc import Callable, Sequence

from . import Endpoint, device, message
from .attachment import Attachment
from .memory import MAX_REGIONS, Memory
from .message import (
    ConfigRange,
    Header,
    LogArea,
    ProtocolError,
    Region,
    Request,
    RingAddress,
    RingState,
)
from .rings import Rings

F_BLK_SIZE = 1 << 6
F_LOG_ALL = 1 << 26
F_PROTOCOL_FEATURES = 1 << 30
F_ACCESS_PLATFORM = 1 << 33
# The kernel knows nothing of these.
SERVER_FEATURES = F_PROTOCOL_FEATURES | F_ACCESS_PLATFORM

PROTOCOL_MQ = 1 << 0
PROTOCOL_LOG_SHMFD = 1 << 1
PROTOCOL_REPLY_ACK = 1 << 3
PROTOCOL_BACKEND_REQ = 1 << 5
PROTOCOL_CONFIG = 1 << 9
PROTOCOL_MEM_SLOTS = 1 << 15
_COMMON = (
    PROTOCOL_MQ
    | PROTOCOL_LOG_SHMFD
    | PROTOCOL_REPLY_ACK
    | PROTOCOL_BACKEND_REQ
    | PROTOCOL_MEM_SLOTS
)
# The VMM makes up a SCSI device's configuration space.
PROTOCOL_FEATURES = {"scsi": _COMMON, "blk": _COMMON | PROTOCOL_CONFIG}

# These are offsets in struct virtio_blk_config.
CONFIG_BLK_SIZE = 20
CONFIG_NUM_QUEUES = 34
SECTOR_BYTES = 512
LINGER_SECONDS = 5.0

# A handler returns its answer, or else whether it succeeded; None is success too.
Outcome = bytes | bool | None


class Session:
    def __init__(self, endpoint: Endpoint, attachment: Attachment, memory: Memory) -> None:
        self._endpoint, self._device, self._memory = endpoint, attachment, memory
        self._rings = Rings(attachment, endpoint.kind)
        self._offered = attachment.features() | SERVER_FEATURES
        self._features = self._protocol = 0
        self._backchannel: socket.socket | None = None
        self._config_seen: bytes | None = None
        self.deadline: float | None = None  # when to call expire(), on the monotonic clock

    def close(self) -> None:
        if self._backchannel:
            self._backchannel.close()

    def handle(self, header: Header, payload: bytes, descriptors: Sequence[int]) -> bytes | None:
        """Carry out a message and return its answer, if one is due."""
        try:
            body = message.decode(header.request, payload, len(descriptors))
            arguments = [] if body is None else [body]
            outcome = HANDLERS[header.request](self, *arguments, *descriptors)
        except ProtocolError as error:
            raise ProtocolError(f"{header.request.name}: {error}") from None
        except OSError as error:
            raise ProtocolError(f"{header.request.name}: {error.strerror}") from None
        if isinstance(outcome, bytes):
            return outcome
        if header.need_reply and self._protocol & PROTOCOL_REPLY_ACK:
            return message.U64.pack(outcome is False)
        return None

    def detach_if_migrated(self, unused_rings: Sequence[int]) -> bool:
        """No message says that a VM has left, but it stops its rings with logging on if it does.

        So does one that is paused meanwhile. A VMM that starts a ring of ours from the beginning
        has not taken this VM over.
        """
        if not self._features & F_LOG_ALL or self._rings.any_active():
            return False
        if any(self._rings[index].base for index in unused_rings):
            return False
        self._device.detach()
        return True

    def pause(self) -> None:
        """Stop the rings, without the VMM's knowledge. All that was taken is completed."""
        try:
            self._rings.stop_all()
        except OSError:
            self.close_device()  # it is not known which rings still run
            raise

    def close_device(self) -> None:
        """Let go of the module until resume(). This ends a reservation by SCSI's RESERVE."""
        self._device.suspend()
        self._rings.forget_running()

    def resume(self) -> None:
        self._device.resume()
        self._start_rings()

    def _get_features(self) -> bytes:
        features = self._device.features() | SERVER_FEATURES
        self._offered |= features
        return message.U64.pack(features)

    def _check_features(self, features: int) -> None:
        if unknown := features & ~self._offered:
            raise ProtocolError(f"the features {unknown:#x} are not offered")
        # QEMU passes this feature on only for a virtual IOMMU. Cloud Hypervisor may for any
        # confidential guest, but has no channel on which addresses could be translated.
        if features & F_ACCESS_PLATFORM and self._protocol & PROTOCOL_BACKEND_REQ:
            raise ProtocolError(
                "a virtual IOMMU is not supported; take iommu_platform=on off this device"
            )
        if features & F_LOG_ALL and not self._memory.log and self._rings.any_running():
            raise ProtocolError("logging needs a log")

    def _set_features(self, features: int) -> None:
        self._check_features(features)
        self._device.set_features(features & ~SERVER_FEATURES)
        dropped, self._features = self._features & ~features, features
        if dropped & F_LOG_ALL:
            self._memory.forget_log()
            self._log_changed()
        if not features & F_PROTOCOL_FEATURES:
            for index in range(message.MAX_RINGS):
                if not self._rings[index].enabled:
                    self._set_enable(RingState(index, True))

    def _get_protocol_features(self) -> bytes:
        return message.U64.pack(PROTOCOL_FEATURES[self._endpoint.kind])

    def _set_protocol_features(self, features: int) -> None:
        if unknown := features & ~PROTOCOL_FEATURES[self._endpoint.kind]:
            raise ProtocolError(f"the features {unknown:#x} are not offered")
        self._protocol = features

    def _log_changed(self) -> None:
        self._device.set_log(self._memory.log)
        self._memory.unmap_unused()
        self._start_rings()

    def _set_log(self, area: LogArea, descriptor: int) -> bytes:
        if not self._protocol & PROTOCOL_LOG_SHMFD:
            raise ProtocolError("a log needs the protocol feature LOG_SHMFD")
        # The log need not cover memory that has been removed.
        if self.deadline is not None:
            self.expire()
        self._memory.replace_log(area, descriptor)
        self._log_changed()
        # QEMU takes any answer, and Cloud Hypervisor only this one.
        return message.LOG_AREA.pack(*area)

    def _config(self) -> bytes:
        if self._endpoint.kind != "blk":
            return b""
        config = bytearray(self._device.config())
        struct.pack_into("<H", config, CONFIG_NUM_QUEUES, message.MAX_RINGS)
        return bytes(config)

    def _get_config(self, wanted: ConfigRange) -> bytes:
        config = self._config()
        if wanted.offset + wanted.size > len(config):
            return b""  # the protocol's way to refuse
        self._config_seen = config
        return message.CONFIG_RANGE.pack(*wanted) + config[wanted.offset :][: wanted.size]

    def _set_backchannel(self, descriptor: int) -> None:
        borrowed = socket.socket(fileno=descriptor)
        try:
            self.close()
            self._backchannel = socket.socket(fileno=os.dup(descriptor))
        finally:
            borrowed.detach()

    def announce_config(self) -> None:
        """Ask the VMM to read the configuration space, unless it has the present one.

        A stopped device must not, one that is not attached hears of no change, and QEMU does
        not read it when it reconnects. So this is also tried whenever the first ring starts.
        """
        if not (self._backchannel and self._protocol & PROTOCOL_CONFIG):
            return
        if self._rings.any_running() and self._config() != self._config_seen:
            # If the socket is full, the VMM has enough of these to read.
            with contextlib.suppress(OSError):
                self._backchannel.send(
                    message.encode(message.BACKEND_CONFIG_CHANGE),
                    socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL,
                )

    def _check_block_size(self) -> None:
        """A guest that is not told the size would send requests that fail."""
        if self._endpoint.kind != "blk" or self._features & F_BLK_SIZE:
            return
        (size,) = struct.unpack_from("<I", self._config(), CONFIG_BLK_SIZE)
        if size > SECTOR_BYTES:
            raise ProtocolError(
                f"the disk has blocks of {size} bytes, but this VMM or guest assumes "
                f"{SECTOR_BYTES}; use `nvmetctl vhost set {self._endpoint.name} "
                f"--block-size {SECTOR_BYTES}`"
            )

    def _start_rings(self) -> None:
        ready = self._rings.ready()
        # A device that starts during a migration gets its log last.
        if not ready or (self._features & F_LOG_ALL and not self._memory.log):
            return
        first = not self._rings.any_running()
        if first:
            self._check_block_size()
            self._device.attach([index for index in ready if not self._rings[index].base])
            self._rings.set_bases()
        for index in ready:
            self._rings.start(index)
        if first:
            self.announce_config()

    def _ring_changed(self, index: int) -> None:
        ring = self._rings[index]
        ring.locate(self._memory)
        if ring.active and not ring.wanted:
            raise ProtocolError(
                f"ring {index} is not in memory that the VMM has shared; "
                "QEMU needs a memory backend with share=on"
            )
        self._rings.stop_changed()
        self._start_rings()

    def _set_size(self, state: RingState) -> None:
        self._rings[state.ring].size = state.value
        self._ring_changed(state.ring)

    def _set_address(self, address: RingAddress) -> None:
        self._rings[address.ring].address = address
        self._ring_changed(address.ring)
        self._rings.update_logging(address.ring)

    def _set_enable(self, state: RingState) -> None:
        self._rings[state.ring].enabled = bool(state.value)
        self._ring_changed(state.ring)

    def _set_base(self, state: RingState) -> None:
        self._rings[state.ring].base = state.value

    def _get_base(self, state: RingState) -> bytes:
        ring = self._rings[state.ring]
        ring.started = False
        self._ring_changed(state.ring)
        return message.RING_STATE.pack(state.ring, ring.base)

    def _set_eventfd(self, state: RingState, descriptor: int = -1, *, request: int) -> None:
        self._device.set_eventfd(request, state.ring, descriptor)

    def _set_kick(self, state: RingState, descriptor: int = -1) -> None:
        if descriptor == -1:
            raise ProtocolError("a ring needs an eventfd to wake its poller")
        self._device.set_eventfd(device.SET_VRING_KICK, state.ring, descriptor)
        self._rings[state.ring].started = True
        self._ring_changed(state.ring)

    def _memory_changed(self) -> None:
        """A ring whose own memory has gone waits for it to come back."""
        self._rings.locate(self._memory)
        self._rings.stop_changed()
        self._device.set_memory(self._memory.spans())
        self._memory.unmap_unused()
        self._start_rings()

    def _set_table(self, regions: list[Region], *descriptors: int) -> None:
        self._memory.replace(regions, descriptors)
        self._memory_changed()

    def _add_region(self, region: Region, descriptor: int) -> None:
        self._memory.add(region, descriptor)
        self._memory_changed()

    def _remove_region(self, region: Region, _descriptor: int = -1) -> None:
        self._memory.remove(region)
        self.deadline = time.monotonic() + LINGER_SECONDS

    def expire(self) -> None:
        """Let go of the memory that the VMM has removed."""
        self.deadline = None
        self._memory.forget_removed()
        self._memory_changed()


HANDLERS: dict[Request, Callable[..., Outcome]] = {
    Request.GET_FEATURES: Session._get_features,
    Request.SET_FEATURES: Session._set_features,
    Request.SET_OWNER: lambda _: None,
    Request.RESET_OWNER: lambda _: None,  # deprecated, and best ignored
    Request.SET_MEM_TABLE: Session._set_table,
    Request.SET_LOG_BASE: Session._set_log,
    Request.SET_LOG_FD: lambda *_: None,  # a VMM reads the log without being signalled
    Request.SET_VRING_NUM: Session._set_size,
    Request.SET_VRING_ADDR: Session._set_address,
    Request.SET_VRING_BASE: Session._set_base,
    Request.GET_VRING_BASE: Session._get_base,
    Request.SET_VRING_KICK: Session._set_kick,
    Request.SET_VRING_CALL: functools.partial(Session._set_eventfd, request=device.SET_VRING_CALL),
    Request.SET_VRING_ERR: functools.partial(Session._set_eventfd, request=device.SET_VRING_ERR),
    Request.GET_PROTOCOL_FEATURES: Session._get_protocol_features,
    Request.SET_PROTOCOL_FEATURES: Session._set_protocol_features,
    Request.GET_QUEUE_NUM: lambda _: message.U64.pack(message.MAX_RINGS),
    Request.SET_VRING_ENABLE: Session._set_enable,
    Request.SET_BACKEND_REQ_FD: Session._set_backchannel,
    Request.GET_CONFIG: Session._get_config,
    Request.SET_CONFIG: lambda *_: False,  # a guest can cause this, so it is not fatal
    Request.GET_MAX_MEM_SLOTS: lambda _: message.U64.pack(MAX_REGIONS),
    Request.ADD_MEM_REG: Session._add_region,
    Request.REM_MEM_REG: Session._remove_region,
}
