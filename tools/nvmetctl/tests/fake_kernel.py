# SPDX-License-Identifier: GPL-2.0
"""The rules of the kernel's configfs tree, in memory, in place of configfs.Tree.

It shares no table with nvmetctl. In a guest, in_guest.py runs random plans on this and on
the real kernel, and holds the two together step by step.
"""

import errno
import os
import re
import uuid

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
VOLUME |= {"enable": "0", "revalidate_size": None}


class Folder(dict):
    def __init__(self, **members):
        super().__init__(members)
        self.users = 0  # links to it
        self.connected = False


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
                attr_version="1.3",
                attr_ieee_oui="0x000000",
                attr_vendor_id="0x0",
                attr_subsys_vendor_id="0x0",
                attr_cntlid_min="1",
                attr_cntlid_max="65519",
                attr_qid_max="128",
                allowed_hosts=Folder(),
                namespaces=Folder(),
            )
        case "namespaces":
            return Folder(
                **VOLUME,
                device_hosts="",
                device_uuid=str(uuid.uuid4()),
                device_nguid=ZERO,
                resv_enable="0",
                ana_grpid="1",
            )
        case "scsi":
            return Folder(luns=Folder(), attached="0")
        case "luns":
            return Folder(**VOLUME, serial=uuid.uuid4().hex[:16], read_only="0")
        case "blk":
            return Folder(**_new("luns"), attached="0")
        case "qos":
            return Folder(iops="0", read_bps="0", write_bps="0")
        case "ports":
            return Folder(
                **ADDRESS,
                addr_tsas="",
                param_inline_data_size="-1",
                param_max_queue_size="-1",
                param_mdts="-1",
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


class FakeKernel:
    def __init__(self):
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
            pollers=Folder(cpus="", spin_us="50", latency_histograms="0"),
            qos=Folder(),
            limits=Folder(
                unadmitted_connections="16384",
                unadmitted_per_address="8192",
                host_controllers="16384",
                host_queues="262144",
                host_buffer_bytes="4294967296",
            ),
            vhost=Folder(scsi=Folder(), blk=Folder(), limits=Folder(vm_buffer_bytes="536870912")),
        )
        self.keyring = {}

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

    def _done(self, *operation):
        self.operations.append(operation)
        self.after_change()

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

    def _volumes(self):
        for subsystem in self.top["subsystems"].values():
            yield from subsystem["namespaces"].values()
        for target in self.at("vhost/scsi").values():
            yield from target["luns"].values()
        yield from self.at("vhost/blk").values()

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
        return self.at(name)

    def create(self, name):
        parent, folder, leaf = self._begin(name)
        _refuse_if(leaf in folder, errno.EEXIST)
        _refuse_if(parent == "subsystems" and leaf in (DISCOVERY, self.top["discovery_nqn"]))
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
        self._done("remove", name)

    def _listen(self, port):
        _refuse_if(port["addr_trtype"] not in ("tcp", "rdma"))
        tls = port["addr_tsas"] == "tls1.3"
        _refuse_if(port["addr_trtype"] != "tcp" if tls else port["addr_treq"] == "required")
        _refuse_if(not port["addr_traddr"] or not port["addr_trsvcid"].isdigit())
        _refuse_if(port["addr_adrfam"] != ("ipv6" if ":" in port["addr_traddr"] else "ipv4"))
        for other in self.top["ports"].values():
            addresses = {port["addr_traddr"], other["addr_traddr"]}
            overlap = len(addresses) == 1 or "0.0.0.0" in addresses
            same = all(port[f] == other[f] for f in ("addr_trtype", "addr_adrfam", "addr_trsvcid"))
            _refuse_if(other["subsystems"] and same and overlap, errno.EADDRINUSE)

    def link(self, name, target):
        parent, folder, leaf = self._begin(name)
        owner, linked = self.at(parent.rpartition("/")[0]), self.at(target)
        _refuse_if(leaf in folder, errno.EEXIST)
        if name.startswith("subsystems/"):
            _refuse_if(owner["attr_allow_any_host"] == "1")
        elif not folder:
            self._listen(owner)
        folder[leaf] = linked
        linked.users += 1
        self._done("link", name)

    def unlink(self, name):
        _, folder, leaf = self._begin(name)
        self.at(name).users -= 1
        del folder[leaf]
        self._done("unlink", name)

    def _check_enable(self, volume, path):
        _refuse_if(path in ("", "(null)"))
        _refuse_if(volume["device_qos"] and volume["device_qos"] not in self.top["qos"])
        if path.startswith("slice:"):
            _refuse_if(not re.fullmatch(r"slice:(\d+[KMGT]?:){2}(/|null:).*", path))

    def _check_disk(self, name, disk, file, text):
        _refuse_if(file != "enable" and disk["enable"] == "1", errno.EBUSY)
        _refuse_if(file == "serial" and len(text) > (36 if "/luns/" in name else 20))
        if (file, text, disk["enable"]) != ("enable", "1", "0"):
            return
        self._check_enable(disk, disk["device_path"])
        for other in self.at(name.rpartition("/")[0]).values() if "/luns/" in name else ():
            _refuse_if(other["enable"] == "1" and other["serial"] == disk["serial"])

    def _write_path(self, namespace, text):
        path, _, hosts = text.partition("\n")
        old, enabled = namespace["device_path"], namespace["enable"] == "1"
        _refuse_if(path == "masked:")
        _refuse_if(enabled and "masked:" + min(old, path, key=len) not in (old, path), errno.EBUSY)
        _refuse_if(enabled and old == path, errno.EBUSY)
        namespace["device_path"] = path
        if hosts or enabled:
            namespace["device_hosts"] = hosts

    def _check_namespace(self, name, namespace, file, text):
        if file not in ("enable", "ana_grpid", "device_hosts"):
            _refuse_if(namespace["enable"] == "1", errno.EBUSY)
        after = {**namespace, file: text}
        path = after["device_path"].removeprefix("masked:")
        _refuse_if(
            after["enable"] == "1" and after["device_hosts"] and path == after["device_path"]
        )
        if (file, text, namespace["enable"]) != ("enable", "1", "0"):
            return
        self._check_enable(namespace, path)
        for other in self.at(name.rpartition("/")[0]).values():
            for each in ("device_uuid", "device_nguid"):
                _refuse_if(other["enable"] == "1" and ZERO != other[each] == namespace[each])

    def _check_subsystem(self, subsystem, file, text):
        _refuse_if(file in FIXED_ONCE_CONNECTED and subsystem.connected)
        _refuse_if(file == "attr_allow_any_host" and text == "1" and subsystem["allowed_hosts"])
        after = {**subsystem, file: text}
        _refuse_if(int(after["attr_cntlid_min"]) > int(after["attr_cntlid_max"]))

    def _write_port(self, port, file, text):
        _refuse_if(port["subsystems"], errno.EACCES)
        if file == "addr_tsas":
            _refuse_if(port["addr_trtype"] == "rdma" and port["addr_tsas"] != "tls1.3")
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
        if file == "revalidate_size":
            _refuse_if(folder["enable"] != "1")
            return self._done("write", name, text)
        if re.fullmatch(r"subsystems/[^/]+/namespaces/\d+", parent):
            if file == "device_path":
                self._write_path(folder, text)
                return self._done("write", name, text)
            self._check_namespace(parent, folder, file, text)
        elif parent in ("limits", "vhost/limits"):
            _refuse_if(not text.isdigit() or not int(text))
        elif parent.startswith("vhost/"):
            self._check_disk(parent, folder, file, text)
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
