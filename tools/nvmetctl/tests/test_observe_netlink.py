# SPDX-License-Identifier: GPL-2.0
"""Messages go through the real libnl; only the socket is a stand-in."""

import ctypes
import errno
import json
import os
import signal
import struct
from ctypes import c_int, c_void_p

import pytest
from click.testing import CliRunner
from nvmetctl.cli import cli
from nvmetctl.kernel import libnl, netlink, records

FAMILY = 30
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLM_F_MULTI, NLM_F_DUMP_INTR = 0x2, 0x10
CONNECT, DISCONNECT, REFUSAL = range(3)
LOST = OSError(errno.ENOBUFS, "lost")


def attribute(kind, value):
    if isinstance(value, int):
        value = struct.pack("=I", value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def frame(kind, payload, flags=0):
    return struct.pack("=IHHII", 16 + len(payload), kind, flags, 0, 0) + payload


def message(command, attributes, family=FAMILY, flags=0):
    body = b"".join(attribute(*pair) for pair in attributes.items())
    return frame(family, struct.pack("=BBH", command, 1, 0) + body, flags)


def done(error=0, flags=0):
    return frame(NLMSG_DONE, struct.pack("=i", -error), flags | NLM_F_MULTI)


def poller(cpu):
    counters = {kind: struct.pack("=Q", kind << 40) for kind in (*range(6, 11), 12)}
    return message(
        1,
        {1: b"", 2: cpu, 3: 77, 5: 2, **counters, 11: struct.pack("=10Q", *range(10))},
        flags=NLM_F_MULTI,
    )


def refusal(reason, pid=None):
    return message(4, {1: REFUSAL, 2: "ports/1", 3: reason, 6: pid or os.getpid()})


def unloaded(name):
    return message(netlink.CTRL_CMD_DELFAMILY, {2: name}, netlink.GENL_ID_CTRL)


@pytest.fixture
def incoming(monkeypatch, tmp_path):
    """The datagrams, or errors, that the kernel has queued."""
    queue = []

    nl, libc = libnl._library(), ctypes.CDLL(None)
    libc.malloc.restype = c_void_p

    @ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, ctypes.POINTER(c_void_p), c_void_p)
    def receive(_socket, _sender, buffer, _credentials):
        if callable(datagram := queue.pop(0)):
            datagram = datagram()
        if datagram is LOST:
            return -libnl.NLE_NOMEM
        buffer[0] = libc.malloc(len(datagram))
        ctypes.memmove(buffer[0], datagram, len(datagram))
        return len(datagram)

    class Socket(libnl.Socket):
        def __init__(self):
            self._nl, self._handle = nl, nl.nl_socket_alloc()
            nl.nl_socket_disable_auto_ack(self._handle)

        def _nothing(self, *_):
            pass

        group = join = set_queue_bytes = _request_dump = _nothing

        def family(self, name):
            return FAMILY

        def _is_readable(self, wait):
            assert queue or not wait
            return bool(queue)

        def _receive(self, callbacks):
            nl.nl_cb_overwrite_recv(c_void_p(callbacks), receive)
            return super()._receive(callbacks)

    monkeypatch.setattr(libnl, "Socket", Socket)
    monkeypatch.setenv("NVMETCTL_ROOT", str(tmp_path))
    return queue


def test_a_dump_spans_datagrams(incoming):
    incoming += [poller(0) + poller(1), poller(2) + done(), done(), done(), done()]
    found = netlink.snapshot()
    assert [each.cpu for each in found.pollers] == [0, 1, 2]
    assert found.pollers[0].busy_ns == 6 << 40
    assert found.pollers[0].batches == tuple(range(10))
    assert (found.connections, found.volumes) == ([], [])


def interrupted(datagram):
    def arrive():
        signal.raise_signal(signal.SIGINT)
        return datagram

    return arrive


def test_ctrl_c_during_a_dump_is_not_swallowed(incoming):
    incoming += [poller(0), interrupted(poller(1)), done(), done(), done(), done()]
    with pytest.raises(KeyboardInterrupt):
        netlink.snapshot()


def test_a_real_dump_of_the_kernels_families():
    get_family = 3
    with libnl.Socket() as socket:
        for _ in range(2):
            found = socket.dump(socket.family("nlctrl"), get_family, 1)
            assert b"nlctrl\0" in [each.attributes[netlink.CTRL_ATTR_FAMILY_NAME] for each in found]


@pytest.mark.parametrize(
    ("datagram", "code"),
    [
        (poller(0) + done(errno.ENOMEM), errno.ENOMEM),
        (poller(0) + done(flags=NLM_F_DUMP_INTR), errno.EAGAIN),
        (frame(NLMSG_ERROR, struct.pack("=i16x", -errno.EPERM)), errno.EPERM),
        (message(1, {2: 0}) + done(), errno.EBADMSG),
        (message(1, {2: b"\1"}) + done(), errno.EBADMSG),
    ],
    ids=["cut short", "inconsistent", "refused", "attribute missing", "attribute too short"],
)
def test_a_faulty_dump_is_an_error_and_not_a_short_list(incoming, datagram, code):
    incoming.append(datagram)
    with pytest.raises(OSError) as caught:
        netlink.snapshot()
    assert caught.value.errno == code


def test_what_a_newer_kernel_adds_is_tolerated(incoming):
    incoming += [message(9, {1: 1}), message(4, {1: 17, 2: b"a\xff\0", 40: "new", 900: "newer"})]
    assert list(netlink.Events().read(wait=False)) == [
        records.Event(type="unknown", object="a\\xff")
    ]


def test_listener_gives_our_latest_refusal_once(incoming):
    with netlink.RefusalListener() as listener:
        assert listener.reason() is None
        incoming += [refusal("old"), refusal("ours"), refusal("theirs", os.getpid() + 1)]
        incoming.append(message(4, {1: REFUSAL, 2: "subsystems/a", 3: "a host's"}))
        assert listener.reason() == "ours"
        assert listener.reason() is None


def test_listener_gives_no_reason_when_a_later_one_may_be_lost(incoming):
    with netlink.RefusalListener() as listener:
        incoming += [LOST, refusal("old")]
        assert listener.reason() is None
        incoming.append(refusal("new"))
        assert listener.reason() == "new"


@pytest.fixture
def no_libnl(monkeypatch):
    monkeypatch.setattr(libnl, "LIBRARY", "libnl-absent.so")
    libnl._library.cache_clear()


def test_listener_works_without_libnl(no_libnl):
    with netlink.RefusalListener() as listener:
        assert listener.reason() is None


@pytest.mark.parametrize("command", ["top", "events", "metrics"])
def test_commands_name_the_missing_library(no_libnl, command):
    result = CliRunner().invoke(cli, [command])
    assert result.exit_code == 5
    assert "install libnl-genl-3-200" in result.output


def test_events_as_json_report_an_overrun(incoming):
    incoming += [message(4, {1: CONNECT, 2: "subsystems/a", 4: "h", 5: "192.0.2.9:1"}), LOST]
    incoming += [refusal("no"), interrupted(refusal("too late"))]
    result = CliRunner().invoke(cli, ["events", "--json"])
    assert result.exit_code == 0
    events = [json.loads(line) for line in result.output.splitlines() if line.startswith("{")]
    assert [each["type"] for each in events] == ["connect", "overrun", "refusal"]
    assert list(events[0]) == ["time", "type", "object", "reason", "host", "address", "pid"]
    assert events[0]["host"] == "h"


def test_an_event_stays_on_one_line(incoming):
    incoming.append(message(4, {1: DISCONNECT, 2: "subsystems/a", 3: "gone", 4: "h\n\x1b[2J"}))
    result = CliRunner().invoke(cli, ["events", "--count", "1"])
    assert result.output.endswith("  disconnect  subsystems/a  host h\\n\\x1b[2J  gone\n")


def test_events_end_with_the_module(incoming):
    incoming += [unloaded("other"), refusal("seen"), unloaded("blkfast")]
    result = CliRunner().invoke(cli, ["events"])
    assert result.exit_code == 5
    assert "seen" in result.output
    assert "not loaded" in result.output
