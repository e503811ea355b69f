# SPDX-License-Identifier: GPL-2.0
"""Controllers outside the modules: the ioctls of ABI/testing/dev-nvmet-fast-handover."""

import ctypes
import errno
import fcntl
import os
import struct
from typing import NamedTuple

from ..lib import ioctl, system
from ..lib.errors import Error

NODE = "/dev/nvmet-fast-handover"
MAX_SOCKETS = 129
PAUSE_ADMIN = 1
FIRST_STATE_BYTES = 1 << 15
GROWTH = 8

PAUSE_ARGUMENT = struct.Struct("=II")
CONTROLLER = struct.Struct(f"=QII224sI{MAX_SOCKETS}i")
PAUSE = ioctl.number(ioctl.WRITE, ord("N"), 0xE0, PAUSE_ARGUMENT.size)
SAVE = ioctl.number(ioctl.READ | ioctl.WRITE, ord("N"), 0xE1, CONTROLLER.size)
RESTORE = ioctl.number(ioctl.WRITE, ord("N"), 0xE2, CONTROLLER.size)


class Saved(NamedTuple):
    """Its host stays connected for as long as the sockets are open."""

    state: bytes
    sockets: tuple[int, ...]

    def close(self) -> None:
        for socket in self.sockets:
            os.close(socket)


def is_supported() -> bool:
    """Whether nvmet-fast is loaded, and can hand its controllers over."""
    return system.path("/sys/class/misc/nvmet-fast-handover").exists()


def _argument(
    state: "ctypes.Array[ctypes.c_char]", id_: int, nqn: bytes, *sockets: int
) -> bytearray:
    padding = [0] * (MAX_SOCKETS - len(sockets))
    header = (ctypes.addressof(state), len(state), id_, nqn, len(sockets))
    return bytearray(CONTROLLER.pack(*header, *sockets, *padding))


class Device:
    """While it is open no host can connect. Closing it resumes all that has not been saved."""

    def __init__(self) -> None:
        try:
            self._descriptor = os.open(system.path(NODE), os.O_RDWR)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise Error(
                "nothing was changed, because a port listens in another network namespace, "
                "in which it could not be set up again"
            ) from None

    def close(self) -> None:
        os.close(self._descriptor)

    def pause(self, admin: bool, seconds: float) -> int:
        """Return the number of queues that have not paused in that time."""
        argument = bytearray(PAUSE_ARGUMENT.pack(PAUSE_ADMIN * admin, round(seconds * 1000)))
        return int(fcntl.ioctl(self._descriptor, PAUSE, argument))

    def save(self, nqn: str, controller: int) -> Saved:
        size = FIRST_STATE_BYTES
        while True:
            state = ctypes.create_string_buffer(size)
            argument = _argument(state, controller, os.fsencode(nqn))
            try:
                fcntl.ioctl(self._descriptor, SAVE, argument)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                size *= GROWTH
            else:
                _, size, _, _, count, *sockets = CONTROLLER.unpack(argument)
                return Saved(state.raw[:size], tuple(sockets[:count]))

    def restore(self, saved: Saved) -> None:
        state = ctypes.create_string_buffer(saved.state, len(saved.state))
        fcntl.ioctl(self._descriptor, RESTORE, _argument(state, 0, b"", *saved.sockets))
