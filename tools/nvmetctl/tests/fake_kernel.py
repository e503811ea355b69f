# SPDX-License-Identifier: GPL-2.0
"""The rules of the kernel's configfs tree, in memory, in place of configfs.Tree.

It shares no table with nvmetctl. In a guest, in_guest.py runs random plans on this and on
the real kernel, and holds the two together step by step.
"""

import contextlib
import errno
import os
import re
import struct
import time
import uuid
import zlib
from dataclasses import replace

from nvmetctl.kernel import reservation_files
from nvmetctl.lib import system
from nvmetctl.lib.worker import GaveUp
from tests import observe_samples

ZERO = "00000000-0000-0000-0000-000000000000"
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
ADDRESS = dict.fromkeys(("addr_trtype", "addr_adrfam", "addr_traddr", "addr_trsvcid"), "")
ADDRESS["addr_treq"] = "not specified"
FIXED_ONCE_CONNECTED = {
    "attr_serial",
    "attr_model",
    "attr_firmware",
    "attr_version",
    "attr_ieee_oui",
}
NEVER_EMPTY = {*FIXED_ONCE_CONNECTED, "addr_trtype", "addr_adrfam", "device_path", "discovery_nqn"}
NEVER_EMPTY.add("serial")
VOLUME = {"device_path": "(null)", "device_block_size": "0", "device_qos": "", "buffered_io": "0"}
VOLUME |= {"enable": "0", "revalidate_size": None, "expected_backend": None}
VOLUME |= {"device_shared": "0", "backend": "", "geometry": "", "offline": ""}
VOLUME |= {"resv_dir": "", "resv_id": "", "clear_reservations": None, "reservations_file": ""}
VM_DISK = VOLUME | {"read_only": "0", "charge_cgroup": "0"}
RESERVATIONS = "/var/lib/nvmet-fast/reservations"
LIMITS = {"unadmitted_connections": 1024, "unadmitted_per_address": 512, "host_controllers": 16384}
LIMITS |= {"host_queues": 262144, "host_queue_bytes": 128 << 20, "host_buffer_bytes": 64 << 20}
WHILE_SERVING = ("enable", "device_qos", "buffered_io", "ana_grpid", "device_hosts")
WHILE_SERVING += ("resv_dir", "resv_id")
WHILE_OFFLINE = (*WHILE_SERVING, "device_path", "device_shared", "expected_backend", "offline")


class Folder(dict):
    def __init__(self, **members):
        super().__init__(members)
        self.users = 0  # links to it
        self.connected = False
        self.tsas_refused = False
        self.holder = None  # of the reservation on a volume's disk


def _new(kind):
    match kind:
        case "hosts":
            return Folder(
                dhchap_key="", dhchap_ctrl_key="", dhchap_hash="hmac(sha256)", dhchap_dhgroup="null"
            )
        case "subsystems":
            return Folder(
                attr_allow_any_host="0",
                attr_serial=uuid.uuid4().hex[:20],
                attr_model="Linux",
                attr_firmware="6.12.0",
                attr_version="2.1",
                attr_ieee_oui="0x000000",
                attr_vendor_id="0x0",
                attr_subsys_vendor_id="0x0",
                attr_cntlid_min="1",
                attr_cntlid_max="65519",
                attr_qid_max="128",
                defer_revocation="0",
                disconnect=None,
                require_tls=None,
                tls_hosts="",
                allowed_hosts=Folder(),
                namespaces=Folder(),
            )
        case "namespaces":
            return Folder(
                **VOLUME,
                device_hosts="",
                device_uuid=str(uuid.uuid4()),
                device_nguid=ZERO,
                device_read_only="0",
                resv_enable="0",
                standby=None,
                ana_grpid="1",
            )
        case "scsi":
            return Folder(luns=Folder(), attached="0")
        case "luns":
            return Folder(**VM_DISK, serial=uuid.uuid4().hex[:16], resv_enable="1", lio_model="")
        case "blk":
            return Folder(**VM_DISK, serial=uuid.uuid4().hex[:16], attached="0")
        case "qos":
            return Folder(iops="0", read_bps="0", write_bps="0")
        case "ports":
            return Folder(
                **ADDRESS,
                addr_tsas="",
                param_inline_data_size="-1",
                param_max_queue_size="-1",
                param_mdts="-1",
                param_serve_discovery="0",
                subsystems=Folder(),
                referrals=Folder(),
                ana_groups=Folder(**{"1": Folder(ana_state="optimized")}),
            )
        case "ana_groups":
            return Folder(ana_state="inaccessible")
        case "referrals":
            return Folder(**ADDRESS, addr_portid="0", enable="0")
    raise AssertionError(kind)


def _refuse_if(condition, code=errno.EINVAL):
    if condition:
        raise OSError(code, os.strerror(code))


def _limits(defaults):
    return Folder(**{n + end: str(v) for n, v in defaults.items() for end in ("", "_default")})


def _bytes(text):
    return int(text.rstrip("KMGT")) << 10 * ("KMGT".find(text[-1]) + 1)


def _is_volume(name):
    return re.fullmatch(r"subsystems/[^/]+/namespaces/\d+|vhost/(blk|scsi/[^/]+/luns)/[^/]+", name)


def _reservations_file(volume):
    default = f"path-{zlib.crc32(volume['device_path'].removeprefix('masked:').encode()):08x}"
    return f"{volume['resv_dir'] or RESERVATIONS}/{volume['resv_id'] or default}"


def _copies(volume):
    return [system.path(f"{_reservations_file(volume)}.{number}") for number in (0, 1)]


def _load_holder(volume):
    """A state file here has the real header, and then only the holder's name."""
    _refuse_if(volume["resv_dir"] and not system.path(volume["resv_dir"]).is_dir(), errno.ENOENT)
    copies = [] if system.is_real() else _copies(volume)
    for copy in copies:
        if copy.exists() and (content := copy.read_bytes()).startswith(b"BLKFRESV"):
            return content[48:].decode() or None
    _refuse_if(copies and copies[1].exists(), errno.EUCLEAN)
    return None


def _save_holder(volume):
    name = (volume.holder or "").encode()
    header = (b"BLKFRESV", zlib.crc32(name), 1, time.monotonic_ns(), bool(name))
    for copy in _copies(volume):
        if not volume["resv_dir"]:
            copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(struct.pack("<8sI4xI4xQ8xH6x", *header) + name)


def _listens(port):
    return bool(port["subsystems"]) or port["param_serve_discovery"] == "1"


class FakeKernel:
    def __init__(self, open_disk=None):
        self.open_disk = open_disk  # gives a path's backend, size and own block size
        self.claimed = set()  # backends that something else holds exclusively
        self.hung = {}  # by a volume's name, the host whose writes its backend does not finish
        self.last_disk = {}  # by a volume's name, what it had open when it was disabled
        self.seconds = None
        self.loads = 0
        self.operations = []  # those that changed something
        self.reads = 0
        self.broken = set()  # names on which every change fails
        self.after_change = lambda: None
        self.reload()

    def reload(self):
        self.loads += 1
        self.top = Folder(
            discovery_nqn=DISCOVERY,
            hosts=Folder(),
            subsystems=Folder(),
            ports=Folder(),
            pollers=Folder(
                cpus="", spin_us="50", latency_histograms="0", nic_polling="1", balance="1"
            ),
            qos=Folder(),
            limits=_limits(LIMITS),
            vhost=Folder(
                scsi=Folder(), blk=Folder(), limits=_limits({"vm_buffer_bytes": 32 << 20})
            ),
        )
        self.keyring = {}
        self.connections = []
        self.hung_since = time.monotonic() - 60

    @contextlib.contextmanager
    def bounded(self, _seconds):
        yield

    def connect(self, host, nqn, port=1, tls=False):
        number = max((each.id for each in self.connections), default=0) + 1
        fields = {"host": host, "target": nqn, "port": port, "tls": tls}
        new = observe_samples.connection(id=number, controller=number, **fields)
        assert self._admits(new)
        self.connections.append(new)

    def connected(self):
        return {each.host for each in self.connections if each.state == "live"}

    def _admits(self, each):
        subsystem = self.top["subsystems"].get(each.target)
        if not self.has(f"ports/{each.port}/subsystems/{each.target}"):
            return False
        if not each.tls and each.host in subsystem["tls_hosts"].split("\n"):
            return False
        anyone = "1" in (subsystem["attr_allow_any_host"], subsystem["defer_revocation"])
        return anyone or each.host in subsystem["allowed_hosts"]

    def _is_stuck(self, each):
        folder = f"subsystems/{each.target}/"
        return any(
            name.startswith(folder) and host == each.host for name, host in self.hung.items()
        )

    def _end(self, doomed):
        """End these controllers, and say whether the wait for their writes would hang."""
        ending = [each for each in self.connections if each.state == "live" and doomed(each)]
        self.connections = [each for each in self.connections if each not in ending]
        stuck = [replace(each, state="draining") for each in ending if self._is_stuck(each)]
        self.connections += stuck
        return bool(stuck)

    def snapshot(self):
        age = int((time.monotonic() - self.hung_since) * 1e9)
        records = [
            replace(each, in_flight=2, oldest_ns=age) if self._is_stuck(each) else each
            for each in self.connections
            if each.state == "live" or self._is_stuck(each)
        ]
        for name in self.hung:
            _, nqn, _, nsid = name.split("/")
            state = "serving" if self.has(name) and self.at(name)["enable"] == "1" else "draining"
            fields = {"target": nqn, "unit": int(nsid), "in_flight": 2, "state": state}
            records.append(observe_samples.volume(**fields | self.last_disk.get(name, {})))
        for number, (name, volume) in enumerate(self._named_volumes(), 100):
            if volume["enable"] == "1" and volume.holder:
                kind, target, *_, unit = f"{name}/0".removeprefix("vhost/").split("/")[:4]
                fields = {"frontend": kind.replace("subsystems", "nvme"), "unit": int(unit)}
                fields |= {"resv_type": "write-exclusive", "resv_holder": volume.holder}
                fields |= {"resv_registrants": 1, "resv_generation": 1, "resv_persistent": True}
                records.append(observe_samples.volume(id=number, target=target, **fields))
        return observe_samples.snapshot(*records, seconds=time.monotonic())

    def registrants(self):
        reserved = (each for each in self.snapshot().volumes if each.resv_holder)
        return [observe_samples.registrant(volume=v.id, name=v.resv_holder) for v in reserved]

    def _on_same_disk(self, volume):
        def start(each):
            return each["backend"], re.findall(r"slice:(\w+)", each["device_path"])

        if volume["backend"] == "null":
            return [volume]
        return [each for each in self._volumes() if start(each) == start(volume)]

    def reserve(self, name, holder):
        """As a host would through this volume. None clears the reservation."""
        assert self.at(name)["enable"] == "1"
        for volume in self._on_same_disk(self.at(name)):
            volume.holder = holder
            if not system.is_real():
                _save_holder(volume)

    def holder(self, name):
        assert self.at(name)["enable"] == "1"
        return self.at(name).holder

    def copy(self, old, new):
        reservation_files.copy(old, new)

    def at(self, name):
        node = self.top
        for part in filter(None, name.split("/")):
            _refuse_if(part not in node, errno.ENOENT)
            node = node[part]
        return node

    def _begin(self, name):
        _refuse_if(name in self.broken, errno.ENOMEM)
        parent, _, leaf = name.rpartition("/")
        return parent, self.at(parent), leaf

    def _done(self, *operation, hangs=False):
        hangs |= self._end(lambda each: not self._admits(each))
        self.operations.append(operation)
        self.after_change()
        if hangs:
            raise GaveUp(self.seconds)

    def instance(self):
        return self.loads

    def has(self, name):
        try:
            self.at(name)
        except FileNotFoundError:
            return False
        return True

    def psks(self):
        return dict(self.keyring)

    def _named_volumes(self):
        folders = [f"subsystems/{nqn}/namespaces" for nqn in self.top["subsystems"]]
        folders += [f"vhost/scsi/{wwpn}/luns" for wwpn in self.at("vhost/scsi")]
        for folder in (*folders, "vhost/blk"):
            yield from ((f"{folder}/{leaf}", each) for leaf, each in self.at(folder).items())

    def _volumes(self):
        return (volume for _, volume in self._named_volumes())

    def _change_key(self, action, name, *text):
        _refuse_if(name in self.broken, errno.ENOMEM)
        self.keyring.pop(name.removeprefix("psks/"), None)
        self.keyring.update((name.removeprefix("psks/"), key) for key in text)
        self._done(action, name, *text)

    def children(self, name):
        self.reads += 1
        return sorted(self.at(name))

    def links(self, name):
        return {link: link for link in self.children(name)}

    def read(self, name):
        self.reads += 1
        value, (parent, _, file) = self.at(name), name.rpartition("/")
        return _reservations_file(self.at(parent)) if file == "reservations_file" else value

    def create(self, name):
        parent, folder, leaf = self._begin(name)
        _refuse_if(leaf in folder, errno.EEXIST)
        _refuse_if(parent == "subsystems" and leaf in (DISCOVERY, self.top["discovery_nqn"]))
        if parent.endswith("/namespaces"):
            _refuse_if(not 0 < int(leaf) < 0xFFFFFFFF)
            _refuse_if(len(folder) >= 4096, errno.ENOSPC)
        folder[leaf] = _new(parent.rpartition("/")[2])
        self._done("create", name)

    def remove(self, name):
        if name.startswith("psks/"):
            return self._change_key("remove", name)
        parent, folder, leaf = self._begin(name)
        doomed = self.at(name)
        if parent == "qos":
            members = (each for each in self._volumes() if each["device_qos"] == leaf)
            _refuse_if(any(each["enable"] == "1" for each in members), errno.EBUSY)
        _refuse_if(name.endswith("/ana_groups/1"), errno.EPERM)
        _refuse_if(doomed.users, errno.EBUSY)
        for label, child in doomed.items():
            built_in = label == "ana_groups"
            _refuse_if(isinstance(child, Folder) and len(child) > built_in, errno.ENOTEMPTY)
        del folder[leaf]
        self._done("remove", name, hangs=name in self.hung)

    def _listen(self, port):
        _refuse_if(port["addr_trtype"] not in ("tcp", "rdma") or port.tsas_refused)
        tls = port["addr_tsas"] == "tls1.3"
        insecure = port["addr_trtype"] != "tcp" if tls else port["addr_treq"] == "required"
        _refuse_if(insecure, errno.EOPNOTSUPP)
        _refuse_if(not port["addr_traddr"] or not port["addr_trsvcid"].isdigit())
        _refuse_if(port["addr_adrfam"] != ("ipv6" if ":" in port["addr_traddr"] else "ipv4"))
        for other in self.top["ports"].values():
            addresses = {port["addr_traddr"], other["addr_traddr"]}
            overlap = len(addresses) == 1 or "0.0.0.0" in addresses
            same = all(port[f] == other[f] for f in ("addr_trtype", "addr_adrfam", "addr_trsvcid"))
            _refuse_if(_listens(other) and same and overlap, errno.EADDRINUSE)

    def link(self, name, target):
        parent, folder, leaf = self._begin(name)
        owner, linked = self.at(parent.rpartition("/")[0]), self.at(target)
        _refuse_if(leaf in folder, errno.EEXIST)
        if name.startswith("subsystems/"):
            _refuse_if(owner["attr_allow_any_host"] == "1")
        elif not _listens(owner):
            self._listen(owner)
        folder[leaf] = linked
        linked.users += 1
        self._done("link", name)

    def unlink(self, name):
        _, folder, leaf = self._begin(name)
        self.at(name).users -= 1
        del folder[leaf]
        self._done("unlink", name)

    def _open(self, volume):
        """The backend, the size, and the block sizes that it needs and has by default."""
        path, size = volume["device_path"].removeprefix("masked:"), None
        _refuse_if(path in ("", "(null)"))
        if path.startswith("slice:"):
            _refuse_if(not (match := re.fullmatch(r"slice:(\d+[KMGT]?):(\d+[KMGT]?):(.*)", path)))
            start, size, path = _bytes(match[1]), _bytes(match[2]), match[3]
        if path.startswith("null:"):
            backend, whole, least, default = "null", _bytes(path[5:]), 512, 4096
        else:
            _refuse_if(not self.open_disk or not path.startswith("/"), errno.ENOENT)
            backend, whole, least = self.open_disk(path)
            default = least if backend.startswith("block") else 4096
            if volume["buffered_io"] == "1":
                least, default = 512, 4096
        _refuse_if(size is not None and start + size > whole)
        return backend, size or whole, least, default

    def _enable(self, volume):
        expected, volume["expected_backend"] = volume["expected_backend"], None
        _refuse_if(volume["device_qos"] and volume["device_qos"] not in self.top["qos"])
        backend, size, least, default = self._open(volume)
        _refuse_if(backend in self.claimed and volume["device_shared"] == "0", errno.EBUSY)
        _refuse_if(expected not in (None, backend), errno.ESTALE)
        block_size = int(volume["offline"].rpartition(" ")[2] or volume["device_block_size"])
        block_size = block_size or default
        _refuse_if(block_size < least)
        volume.holder = _load_holder(volume)
        if volume["offline"] and block_size != default:
            volume["device_block_size"] = str(block_size)
        volume.update(backend=backend, offline="")
        volume["geometry"] = f"{size - size % block_size} {block_size}"

    def _check_showing(self, name, volume):
        _refuse_if(volume["device_path"] == "(null)")
        _refuse_if(name in self.hung, errno.EBUSY)
        _refuse_if(volume.get("device_hosts") and not volume["device_path"].startswith("masked:"))
        siblings = () if "/blk/" in name else self.at(name.rpartition("/")[0]).values()
        for other in (other for other in siblings if other["geometry"]):
            for each in {"device_uuid", "device_nguid", "serial"} & other.keys():
                _refuse_if(ZERO != other[each] == volume[each])

    def _write_path(self, volume, text):
        path, _, hosts = text.partition("\n")
        old, shown = volume["device_path"], bool(volume["geometry"])
        _refuse_if(path == "masked:")
        only_mask = "device_hosts" in volume and (
            f"masked:{old}" == path or old == f"masked:{path}"
        )
        _refuse_if(volume["enable"] == "1" and not only_mask, errno.EBUSY)
        unmasks = old.startswith("masked:") and not path.startswith("masked:")
        _refuse_if(shown and unmasks and not only_mask, errno.EBUSY)
        volume["device_path"] = path
        if hosts or (shown and "device_hosts" in volume and not path.startswith("masked:")):
            volume["device_hosts"] = hosts

    def _write_volume(self, name, volume, file, text):
        """Returns whether the write would hang."""
        if file == "device_path":
            self._write_path(volume, text)
            return name in self.hung and "\n" in text
        serving, shown = volume["enable"] == "1", bool(volume["geometry"])
        if file == "revalidate_size":
            _refuse_if(not serving)
            with contextlib.suppress(OSError):
                if (found := self._open(volume))[0] == volume["backend"]:
                    volume["geometry"] = f"{found[1]} {volume['geometry'].split()[1]}"
            return False
        if file == "clear_reservations":
            _refuse_if(not serving)
            self.reserve(name, None)
            return False
        if file in ("resv_dir", "resv_id") and serving:
            _refuse_if(file == "resv_dir" and text and not system.path(text).is_dir(), errno.ENOENT)
            volume[file] = text
            if volume.holder:
                _save_holder(volume)
        if file == "standby":
            _refuse_if(not shown)
            if serving:
                self.last_disk[name] = {"path": volume["device_path"], "backend": volume["backend"]}
            volume.update(enable="0", backend="", offline=volume["geometry"])
            return name in self.hung
        _refuse_if(shown and file == "resv_enable")
        _refuse_if(shown and file not in (WHILE_SERVING if serving else WHILE_OFFLINE), errno.EBUSY)
        _refuse_if(file == "serial" and len(text) > (36 if "/luns/" in name else 20))
        if not shown and (file == "offline" or (file, text) == ("enable", "1")):
            self._check_showing(name, volume)
        if file == "device_hosts":
            _refuse_if(shown and text and not volume["device_path"].startswith("masked:"))
        elif file == "offline":
            _refuse_if(volume["device_block_size"] not in ("0", text.split()[1]))
            _refuse_if(shown and text != volume["offline"], errno.EBUSY)
            volume["geometry"] = text
        elif file == "device_qos" and serving:
            _refuse_if(text and text not in self.top["qos"])
        elif file == "buffered_io" and serving:
            _, _, least, default = self._open(volume | {file: text})
            _refuse_if((in_use := int(volume["geometry"].split()[1])) < least)
            if in_use != default:
                volume["device_block_size"] = str(in_use)
        elif (file, text) == ("enable", "0"):
            self.last_disk[name] = {"path": volume["device_path"], "backend": volume["backend"]}
            volume.update(backend="", geometry="", offline="")
        elif file == "enable" and not serving:
            self._enable(volume)
        volume[file] = text
        return name in self.hung and ((file, text) == ("enable", "0") or file == "device_hosts")

    def _trigger(self, nqn, subsystem, file, text):
        if file == "require_tls":
            hosts = set(subsystem["tls_hosts"].split("\n")) - {"", text[1:]}
            subsystem["tls_hosts"] = "\n".join(
                sorted(hosts | ({text[1:]} if text[0] == "+" else set()))
            )
            return False

        def named(each):
            return each.target == nqn and text in (f"host {each.host}", f"controller {each.id}")

        _refuse_if(
            not any(each.state == "live" and named(each) for each in self.connections), errno.ENOENT
        )
        return self._end(named)

    def _check_subsystem(self, subsystem, file, text):
        _refuse_if(file in FIXED_ONCE_CONNECTED and subsystem.connected)
        _refuse_if(file == "attr_allow_any_host" and text == "1" and subsystem["allowed_hosts"])
        after = {**subsystem, file: text}
        _refuse_if(int(after["attr_cntlid_min"]) > int(after["attr_cntlid_max"]))

    def _write_port(self, port, file, text):
        if file == "param_serve_discovery":
            if text == "1" and not _listens(port):
                self._listen(port)
            return
        _refuse_if(_listens(port), errno.EACCES)
        if file == "addr_tsas":
            port.tsas_refused = port["addr_trtype"] == "rdma" and port["addr_tsas"] != "tls1.3"
            _refuse_if(port.tsas_refused)
            if text == "none" and port["addr_tsas"] == "tls1.3":
                port["addr_treq"] = "not specified"
            elif text == "tls1.3" and port["addr_treq"] == "not specified":
                port["addr_treq"] = "required"
        elif file == "addr_treq":
            _refuse_if(text == "not specified" and port["addr_tsas"] == "tls1.3")

    def write(self, name, text):
        if name.startswith("psks/"):
            return self._change_key("write", name, text)
        parent, folder, file = self._begin(name)
        _refuse_if(file not in folder, errno.ENOENT)
        _refuse_if(file in NEVER_EMPTY and not text)
        if _is_volume(parent):
            hangs = self._write_volume(parent, folder, file, text)
            return self._done("write", name, text, hangs=hangs)
        if file in ("require_tls", "disconnect"):
            hangs = self._trigger(parent.partition("/")[2], folder, file, text)
            return self._done("write", name, text, hangs=hangs)
        if parent in ("limits", "vhost/limits"):
            _refuse_if(not text.isdigit() or not int(text))
        elif parent.startswith("subsystems/"):
            self._check_subsystem(folder, file, text)
        elif re.fullmatch(r"ports/\d+", parent):
            self._write_port(folder, file, text)
        elif "/referrals/" in parent:
            _refuse_if(file != "enable" and folder["enable"] == "1", errno.EACCES)
        elif file == "discovery_nqn":
            _refuse_if(text in self.top["subsystems"])
        folder[file] = text.ljust(20) if file == "attr_serial" else text
        self._done("write", name, text)
