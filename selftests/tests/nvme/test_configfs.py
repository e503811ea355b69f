# SPDX-License-Identifier: GPL-2.0
"""The configfs tree has stock nvmet's names, defaults, errnos and read-back strings."""

import errno
import os
import re
import shlex

import pytest

from selftests.lib import backends
from selftests.lib import rawcommands as nvme
from selftests.lib.rawhost import Queue
from selftests.lib.target import DISCOVERY_NQN, link, port, subsystem, unlink, write

SUB, HOST, PORT = "subsystems/a", "hosts/h", "ports/1"
NS, REFERRAL = f"{SUB}/namespaces/1", f"{PORT}/referrals/r"
FOLDERS = f"mkdir {SUB} {NS} {HOST} {PORT} {REFERRAL} {PORT}/ana_groups/2"
UUID = "11111111-2222-4333-8444-555555555555"
KEY = "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:"
ERRNOS = {os.strerror(number): name for number, name in errno.errorcode.items()}
ERRNOS[os.strerror(errno.EOPNOTSUPP)] = "EOPNOTSUPP"

ADDRESS = {
    **dict.fromkeys(("addr_adrfam", "addr_traddr", "addr_trsvcid", "addr_trtype"), ""),
    "addr_treq": "not specified",
}
# Regular expressions, without the final newline.
DEFAULTS = {
    ".": {"discovery_nqn": DISCOVERY_NQN},
    "limits": {
        name + suffix: r"[1-9]\d*"
        for name in (
            *("host_buffer_bytes", "host_controllers", "host_queue_bytes", "host_queues"),
            *("unadmitted_connections", "unadmitted_per_address"),
        )
        for suffix in ("", "_default")
    },
    HOST: {
        "dhchap_key": "",
        "dhchap_ctrl_key": "",
        "dhchap_dhgroup": "null",
        "dhchap_hash": r"hmac\(sha256\)",
    },
    PORT: {
        **ADDRESS,
        "addr_tsas": "",
        "param_inline_data_size": "-1",
        "param_max_queue_size": "-1",
        "param_mdts": "-1",
        "param_pi_enable": "0",
        "param_serve_discovery": "0",
    },
    f"{PORT}/ana_groups/1": {"ana_state": "optimized"},
    f"{PORT}/ana_groups/2": {"ana_state": "inaccessible"},
    REFERRAL: {**ADDRESS, "addr_adrfam": "(pci)?", "addr_portid": "0", "enable": "0"},
    SUB: {
        "attr_allow_any_host": "0",
        "attr_cntlid_max": "65519",
        "attr_cntlid_min": "1",
        "attr_firmware": r"\d\.[ -~]{1,6}",
        "attr_ieee_oui": "0x000000",
        "attr_model": "Linux",
        "attr_pi_enable": "0",
        "attr_qid_max": "128",
        "attr_serial": "[0-9a-f]{20}",
        "attr_subsys_vendor_id": "0x0",
        "attr_vendor_id": "0x0",
        "attr_version": r"2\.1",
        "defer_revocation": "0",
    },
    NS: {
        "ana_grpid": "1",
        "backend": "",
        "buffered_io": "0",
        "device_block_size": "0",
        "device_hosts": "",
        "device_nguid": "00000000-0000-0000-0000-000000000000",
        "device_path": r"\(null\)",
        "device_qos": "",
        "device_read_only": "0",
        "device_shared": "0",
        "device_uuid": "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}",
        "enable": "0",
        "geometry": "",
        "offline": "",
        "p2pmem": "0",
        "resv_dir": "",
        "resv_enable": "0",
        "resv_id": "",
        "state": "disabled",
    },
    f"{SUB}/passthru": {
        **dict.fromkeys(("admin_timeout", "clear_ids", "enable", "io_timeout"), "0"),
        "device_path": r"\(null\)",
    },
}


def step(command, result="ok", attribute=None, reads=None):
    """A command, its errno or "ok", and what an attribute reads afterwards."""
    return command, attribute, (result, None if reads is None else f"{reads}\n")


def takes(attribute, text, reads=None):
    command = f"printf %s {shlex.quote(text)} >{attribute}"
    return step(command, "ok", attribute, text.removesuffix("\n") if reads is None else reads)


def refuses(attribute, *texts, error="EINVAL"):
    """Each write fails, and leaves the value as it was."""
    return [step(f"keeps {attribute} {shlex.quote(text)}", error) for text in texts]


def symlink(source, name, result="ok"):
    return step(f'/usr/bin/ln -sT "$PWD"/{source} {name}', result)


def play(target, *steps):
    """Run steps in order, in one guest command."""
    steps = [one for item in steps for one in (item if isinstance(item, list) else [item])]
    script = [
        "set +e",
        'keeps() { read -rd "" old <$1; printf %s "$2" >$1; read -rd "" new <$1; '
        '[ "$old" = "$new" ] || echo ": changed" >&2; }',
    ]
    for command, attribute, _ in steps:
        script.append(f"{{ {command}; }} 2>/tmp/error; read -rd '' error </tmp/error; value=")
        if attribute:
            script.append(f"IFS= read -rd '' value <{attribute}")
        script.append(r'printf "%s\0%s\0" "${error##*: }" "$value"')
    fields = target.configure(*script).split("\0")
    seen = [
        (ERRNOS.get(error, error or "ok"), value or None)
        for error, value in zip(fields[:-1:2], fields[1::2], strict=True)
    ]
    wrong = [
        f"{command[:120]}: {result}, not {expected}"
        for (command, _, expected), result in zip(steps, seen, strict=True)
        if result != expected
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.all_kernels
def test_names_and_defaults(target):
    listing = target.configure(FOLDERS, "find . -type f -printf '%p %m\\n'")
    modes = {path.removeprefix("./"): mode for path, mode in map(str.split, listing.splitlines())}
    expected = {
        f"{folder}/{name}".removeprefix("./"): pattern
        for folder, attributes in DEFAULTS.items()
        for name, pattern in attributes.items()
    }
    assert modes == {
        **{path: "444" if path.endswith("_default") else "644" for path in expected},
        f"{HOST}/dhchap_key": "600",
        f"{HOST}/dhchap_ctrl_key": "600",
        **{f"{NS}/{name}": "200" for name in ("expected_backend", "revalidate_size")},
        **{f"{NS}/{name}": "200" for name in ("clear_reservations", "standby")},
        **{f"{NS}/{name}": "444" for name in ("backend", "geometry", "reservations_file", "state")},
        **{f"{SUB}/{name}": "200" for name in ("disconnect", "require_tls")},
        f"{SUB}/tls_hosts": "444",
        f"{NS}/flush_error": "644",
    }
    values = target.configure(f"cat {' '.join(expected)}").splitlines()
    pairs = zip(expected.items(), values, strict=True)
    assert not {path: value for (path, pattern), value in pairs if not re.fullmatch(pattern, value)}


def test_folders_and_links(target):
    def mkdir(parent, result, *names):
        return [step(f"mkdir {parent}/{name}", result) for name in names]

    allowed = f"{SUB}/allowed_hosts"
    target.configure(FOLDERS)
    play(
        target,
        mkdir(".", "EPERM", "foo", f"{PORT}/subsystems/x"),
        mkdir("subsystems", "ok", "n" * 223),
        mkdir("subsystems", "EINVAL", "n" * 224, DISCOVERY_NQN),
        mkdir("hosts", "EINVAL", "n" * 224),
        mkdir(f"{SUB}/namespaces", "ok", "1025", "4294967294"),
        mkdir(f"{SUB}/namespaces", "EINVAL", "0", "abc", "01", "0x10", "4294967295"),
        mkdir("ports", "ok", "0", "65535"),
        mkdir("ports", "EINVAL", "abc", "01", "65536", "-1"),
        mkdir(f"{PORT}/ana_groups", "ok", "128"),
        mkdir(f"{PORT}/ana_groups", "EINVAL", "0", "129", "02"),
        step(f"rmdir {PORT}/ana_groups/1", "EPERM"),
        step(f"rmdir {SUB}", "ENOTEMPTY"),
        step(f"rmdir {PORT}", "ENOTEMPTY"),
        takes(f"{SUB}/attr_allow_any_host", "yes\n", "1"),
        symlink(HOST, f"{allowed}/h", "EINVAL"),
        takes(f"{SUB}/attr_allow_any_host", "off", "0"),
        symlink(HOST, f"{allowed}/h"),
        symlink(HOST, f"{allowed}/again", "EEXIST"),
        symlink(PORT, f"{allowed}/port", "EINVAL"),
        symlink(HOST, f"{PORT}/subsystems/h", "EINVAL"),
        refuses(f"{SUB}/attr_allow_any_host", "1", "2", "x"),
        step(f"rmdir {HOST}", "EBUSY"),
    )


def test_subsystem_and_host_attributes(target):
    target.configure(FOLDERS)
    play(
        target,
        refuses(f"{SUB}/attr_version", "1", "x"),
        takes(f"{SUB}/attr_version", "1.2.1"),
        takes(f"{SUB}/attr_version", "2.1\n"),
        takes(f"{SUB}/attr_serial", "a b\n", "a b".ljust(20)),
        takes(f"{SUB}/attr_serial", "x" * 20),
        refuses(f"{SUB}/attr_serial", "y" * 21, "\n", "é"),
        takes(f"{SUB}/attr_model", "x" * 40),
        takes(f"{SUB}/attr_model", "my model\n"),
        refuses(f"{SUB}/attr_model", "x" * 41, "\n"),
        takes(f"{SUB}/attr_firmware", "x" * 8),
        takes(f"{SUB}/attr_firmware", "1.0\n"),
        refuses(f"{SUB}/attr_firmware", "x" * 9, "\n"),
        refuses(f"{SUB}/attr_cntlid_min", "0", "65520", "x"),
        takes(f"{SUB}/attr_cntlid_min", "10"),
        refuses(f"{SUB}/attr_cntlid_max", "5", "0", "65536"),
        takes(f"{SUB}/attr_cntlid_max", "65535"),
        refuses(f"{SUB}/attr_qid_max", "0", "129", "x"),
        takes(f"{SUB}/attr_qid_max", "4"),
        refuses(f"{SUB}/attr_ieee_oui", "0x1000000"),
        takes(f"{SUB}/attr_ieee_oui", "123", "0x00007b"),
        takes(f"{SUB}/attr_vendor_id", "0x1b36"),
        refuses(f"{SUB}/attr_vendor_id", "65536"),
        refuses(f"{SUB}/attr_pi_enable", "2"),
        refuses(f"{SUB}/attr_pi_enable", "1", error="EOPNOTSUPP"),
        takes(f"{SUB}/passthru/device_path", "/dev/null"),
        refuses(f"{SUB}/passthru/enable", "1", error="EOPNOTSUPP"),
        refuses(f"{SUB}/passthru/io_timeout", "x"),
        refuses("discovery_nqn", "a"),
        takes("discovery_nqn", "nqn.2026-12.lab:discovery\n"),
        takes("discovery_nqn", DISCOVERY_NQN),
        takes(f"{HOST}/dhchap_key", f"{KEY}\n"),
        refuses(f"{HOST}/dhchap_key", "junk", "DHHC-1:00:AAAA:", KEY.replace(":00:", ":09:")),
        takes(f"{HOST}/dhchap_key", "\n"),
        takes(f"{HOST}/dhchap_ctrl_key", KEY),
        refuses(f"{HOST}/dhchap_hash", "sha256", "hmac(md5)"),
        takes(f"{HOST}/dhchap_hash", "hmac(sha512)\n"),
        refuses(f"{HOST}/dhchap_dhgroup", "junk"),
        takes(f"{HOST}/dhchap_dhgroup", "ffdhe2048\n"),
    )


def test_namespace_attributes(guest, target):
    def cannot_enable(attribute, text, error="EINVAL", folder=NS):
        return [
            takes(f"{folder}/{attribute}", text),
            *refuses(f"{folder}/enable", "1", error=error),
        ]

    twin, disk = f"{SUB}/namespaces/2", backends.ram(guest)
    target.configure(FOLDERS, f"mkdir {twin}", ": >/var/tmp/empty")
    play(
        target,
        refuses(f"{NS}/enable", "1", "2", "x"),
        takes(f"{NS}/enable", "0"),
        refuses(f"{NS}/device_path", "\n"),
        step(f"echo 1 >{NS}/revalidate_size", "EINVAL"),
        cannot_enable("device_path", "/nonexistent", "ENOENT"),
        cannot_enable("device_path", "/var/tmp", "EISDIR"),
        *(
            cannot_enable("device_path", path)
            for path in ("/dev/null", "/var/tmp/empty", "null:", "null:0", "null:1x", "null:100")
        ),
        takes(f"{NS}/device_path", f"{disk}\n"),
        refuses(f"{NS}/device_uuid", "junk", UUID.replace("-", ""), f"{UUID}junk"),
        takes(f"{NS}/device_uuid", "A" + UUID[1:], "a" + UUID[1:]),
        takes(f"{NS}/device_uuid", UUID),
        refuses(f"{NS}/device_nguid", "junk", "1234", f"{UUID}junk"),
        takes(f"{NS}/device_nguid", UUID.replace("-", ""), UUID),
        refuses(f"{NS}/ana_grpid", "0", "129", "x"),
        refuses(f"{NS}/buffered_io", "x"),
        refuses(f"{NS}/device_shared", "x"),
        refuses(
            f"{NS}/offline", "1", "0 512", "512", "1000 512", "4096 256", "-512 512", "512 512x"
        ),
        refuses(f"{NS}/offline", f"{1 << 63} 512", f"{(1 << 64) + 512} 512", "512 4294967808"),
        refuses(f"{NS}/device_block_size", "256", "1000", "x"),
        refuses(f"{NS}/p2pmem", "1", error="EOPNOTSUPP"),
        takes(f"{NS}/resv_enable", "1"),
        takes(f"{NS}/resv_enable", "0"),
        cannot_enable("device_qos", "gold"),
        takes(f"{NS}/device_qos", "\n"),
        takes(f"{NS}/enable", "1"),
        takes(f"{NS}/enable", "1"),
        refuses(f"{NS}/device_path", "/dev/ram1", error="EBUSY"),
        refuses(f"{NS}/device_uuid", UUID, error="EBUSY"),
        refuses(f"{NS}/device_nguid", UUID, error="EBUSY"),
        refuses(f"{NS}/device_block_size", "4096", error="EBUSY"),
        refuses(f"{NS}/device_shared", "1", error="EBUSY"),
        refuses(f"{NS}/offline", "4096 512", error="EBUSY"),
        refuses(f"{NS}/device_qos", "gold"),
        takes(f"{NS}/buffered_io", "1"),
        refuses(f"{NS}/resv_enable", "1"),
        takes(f"{NS}/ana_grpid", "7"),
        step(f"echo 0 >{NS}/revalidate_size", "EINVAL"),
        step(f"echo 1 >{NS}/revalidate_size"),
        takes(f"{twin}/device_path", disk),
        cannot_enable("device_nguid", UUID, folder=twin),
        takes(f"{twin}/device_nguid", "00000000-0000-0000-0000-000000000000"),
        cannot_enable("device_uuid", UUID, folder=twin),
        step(f"rmdir {NS}"),
        takes(f"{twin}/enable", "1"),
    )


def test_port_and_referral_attributes(target):
    def cannot_link(attribute, text):
        return [takes(f"{PORT}/{attribute}", text), symlink(SUB, linked, "EINVAL")]

    linked = f"{PORT}/subsystems/a"
    target.configure(FOLDERS, port(2, "127.0.0.1"), "echo 4420 >ports/2/addr_trsvcid")
    in_use = {
        **{"addr_traddr": "127.0.0.2", "addr_trsvcid": "4421", "addr_trtype": "tcp"},
        **{"addr_adrfam": "ipv4", "addr_treq": "not required", "addr_tsas": "none"},
        **{"param_inline_data_size": "4096", "param_max_queue_size": "64", "param_mdts": "5"},
        "param_pi_enable": "0",
    }
    play(
        target,
        symlink(SUB, linked, "EINVAL"),
        refuses(f"{PORT}/addr_trtype", "TCP", "junk"),
        *(cannot_link("addr_trtype", name) for name in ("fc", "loop", "rdma")),
        step(":", "ok", f"{PORT}/addr_tsas", "connected"),
        refuses(f"{PORT}/addr_tsas", "tls1.3", "datagram"),
        takes(f"{PORT}/addr_tsas", "connected"),
        cannot_link("addr_trtype", "tcp\n"),
        step(":", "ok", f"{PORT}/addr_tsas", "none"),
        refuses(f"{PORT}/addr_adrfam", "IPv4", "junk"),
        *(cannot_link("addr_adrfam", name) for name in ("ib", "fc", "loop", "ipv4\n")),
        takes(f"{PORT}/addr_traddr", "x" * 255),
        refuses(f"{PORT}/addr_traddr", "x" * 257),
        takes(f"{PORT}/addr_trsvcid", "x" * 32),
        refuses(f"{PORT}/addr_trsvcid", "y" * 33),
        takes(f"{PORT}/addr_trsvcid", "4420\n"),
        *(cannot_link("addr_traddr", text) for text in ("junk", "::1")),
        takes(f"{PORT}/addr_traddr", "127.0.0.1\n"),
        *(cannot_link("addr_trsvcid", text) for text in ("abc", "65536")),
        takes(f"{PORT}/addr_trsvcid", "4420"),
        # A mistyped demand for security keeps the port closed until it is corrected.
        refuses(f"{PORT}/addr_tsas", "tls13"),
        symlink(SUB, linked, "EINVAL"),
        takes(f"{PORT}/addr_tsas", "none"),
        refuses(f"{PORT}/addr_treq", "requierd"),
        symlink(SUB, linked, "EINVAL"),
        takes(f"{PORT}/addr_tsas", "tls1.3"),
        step(":", "ok", f"{PORT}/addr_treq", "required"),
        refuses(f"{PORT}/addr_treq", "not specified"),
        takes(f"{PORT}/addr_treq", "not required"),
        takes(f"{PORT}/addr_tsas", "none"),
        step(":", "ok", f"{PORT}/addr_treq", "not specified"),
        refuses(f"{PORT}/param_inline_data_size", "x"),
        takes(f"{PORT}/param_inline_data_size", "99999999"),
        takes(f"{PORT}/param_max_queue_size", "1"),
        refuses(f"{PORT}/param_mdts", "x", "256"),
        takes(f"{PORT}/param_mdts", "-1"),
        refuses(f"{PORT}/param_pi_enable", "1", error="EOPNOTSUPP"),
        refuses(f"{PORT}/ana_groups/2/ana_state", "junk"),
        symlink(SUB, linked),
        symlink(SUB, f"{PORT}/subsystems/again", "EEXIST"),
        symlink(SUB, "ports/2/subsystems/a", "EADDRINUSE"),
        step(":", "ok", f"{PORT}/param_mdts", "-1"),
        step(":", "ok", f"{PORT}/param_max_queue_size", "1"),
        *(refuses(f"{PORT}/{name}", text, error="EACCES") for name, text in in_use.items()),
        step(f"rm {linked}"),
        symlink(SUB, "ports/2/subsystems/a"),
        refuses(f"{REFERRAL}/addr_portid", "x", "65536"),
        takes(f"{REFERRAL}/addr_portid", "7"),
        takes(f"{REFERRAL}/enable", "1"),
        refuses(f"{REFERRAL}/addr_traddr", "127.0.0.1", error="EACCES"),
        step(f"rmdir {REFERRAL}"),
    )


def test_identity_is_fixed_once_a_host_has_seen_it(target, raw_host):
    target.configure(subsystem("a"), port(), link("a"))
    host = raw_host(nqn="a")
    host.admin.run(nvme.identify(1))
    host.close()
    values = {"serial": "S", "model": "M", "version": "1.4", "firmware": "2", "ieee_oui": "1"}
    play(
        target,
        *(refuses(f"{SUB}/attr_{name}", text) for name, text in values.items()),
        takes(f"{SUB}/attr_cntlid_min", "5"),
    )


def test_where_a_port_listens(guest, target):
    target.configure(subsystem(), port(1, "198.51.100.1"), link(), port(2, "::"), link(port_id=2))
    guest.run("""
        ip address add 198.51.100.1/32 dev lo
        trap 'ip address del 198.51.100.1/32 dev lo' EXIT
        : </dev/tcp/198.51.100.1/4420
        : </dev/tcp/::1/4421
    """)

    # In the network namespace of whoever links it, which may end before the port does.
    inside = target.script(link(port_id=3), "ip link set lo up", ": </dev/tcp/127.0.0.1/4422")
    target.configure(port(3), f"unshare --net bash -ec {shlex.quote(inside)}")
    with pytest.raises(ConnectionRefusedError):
        Queue(guest, 3)


def test_both_families_on_one_port_number(guest, target):
    def reached():
        """The port that answers at each loopback address."""
        found = guest.run("""
            for address in 127.0.0.1 ::1; do
                nvme discover -t tcp -a $address -s 4420 | grep -m1 portid || echo portid: 0
            done 2>/dev/null
        """)
        return [int(number) for number in re.findall(r"portid: *(\d+)", found)]

    target.configure(subsystem(), port(1), port(2, "::"), write("ports/2", addr_trsvcid=4420))
    guest.run("modprobe nvme-tcp")
    for order in ((1, 2), (2, 1)):
        target.configure(*(link(port_id=port_id) for port_id in order))
        assert reached() == [1, 2]
        target.configure(unlink(port_id=order[0]))
        assert reached() == ([2, 2] if order[0] == 1 else [1, 0])
        target.configure(unlink(port_id=order[1]))

    # Two ports of one family still exclude each other.
    target.configure(link(port_id=1), link(port_id=2))
    for port_id, address in ((3, "0.0.0.0"), (4, "::")):
        target.configure(port(port_id, address), write(f"ports/{port_id}", addr_trsvcid=4420))
        assert target.refusal(link(port_id=port_id)) == "Address already in use"
