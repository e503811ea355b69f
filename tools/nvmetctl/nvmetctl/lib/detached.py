# SPDX-License-Identifier: GPL-2.0
"""A call that goes on to its end even if this process, or its whole group, is killed."""

import contextlib
import errno
import os
import pickle
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")


def _child(function: Callable[[], object], replies: int) -> None:
    os.setsid()
    reply: tuple[object, Exception | None]
    try:
        reply = (function(), None)
    except Exception as error:
        reply = (None, error)
    with contextlib.suppress(BrokenPipeError), open(replies, "wb") as sink:
        pickle.dump(reply, sink)


def call(function: Callable[[], R]) -> R:
    """The child shares our descriptors, and so our locks. ECHILD if it is killed itself."""
    replies, their_replies = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(replies)
            _child(function, their_replies)
        finally:
            os._exit(0)
    os.close(their_replies)
    with open(replies, "rb") as source:
        reply = source.read()
    if os.waitpid(pid, 0)[1] or not reply:
        raise OSError(errno.ECHILD, "nvmetctl's child process was killed")
    value: R
    value, error = pickle.loads(reply)
    if error:
        raise error
    return value
