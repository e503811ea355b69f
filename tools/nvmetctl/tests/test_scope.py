# SPDX-License-Identifier: GPL-2.0
"""An export that reads a part of the target ends as one that reads all of it."""

import errno
import os
import pickle
import random
import shutil

import pytest
from nvmetctl.apply import converge, journal, scope
from nvmetctl.config import flat
from nvmetctl.kernel import netlink
from tests import large_targets
from tests.random_configs import KEYS, PSKS
from tests.rig import HOST, MIB, NQN, OTHER_HOST, OTHER_NQN, document, namespace, subsystem

NS, OTHER_NS = (f"subsystems/{nqn}/namespaces/1" for nqn in (NQN, OTHER_NQN))
FOLDERS = ("etc", "run", "var")


@pytest.fixture
def disks(rig):
    large_targets.dump_every_volume(rig.kernel)
    (rig.root / "dev/alias").symlink_to("disk0")
    rig.block("md", 20 * MIB, md__uuid="array")
    rig.block("md/md1", 4 * MIB, partition=1, start=2048)
    rig.block("md/md2", 4 * MIB, partition=2, start=10240)
    rig.block("loop0", loop__backing_file="/dev/disk1", loop__offset=0)
    for name in ("sda", "sdb"):
        rig.block(f"pci/{name}", wwid="same")
    rig.put("psk", PSKS[0])
    (rig.root / "srv/state").mkdir(parents=True)
    return rig


def outcome(rig, line):
    result = rig.attempt(line)
    seen = converge.Target(rig.kernel)
    files = {file.name: file.read_bytes() for file in rig.saved.parent.glob("*")}
    known = seen.state.pending, seen.state.roles, seen.state.on_standby
    return result.exit_code, result.output, flat.flatten(seen.intended()), known, files


def both_ways(rig, line):
    """Run an export both ways from the same start. Return its result, and the part that it read."""
    start, parts, real = pickle.dumps((rig.kernel.top, rig.kernel.keyring)), [], scope.part
    for folder in FOLDERS:
        (rig.root / folder).mkdir(exist_ok=True)
        shutil.copytree(rig.root / folder, rig.root / "start" / folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scope, "part", lambda *_: None)
        expected = outcome(rig, line)
        rig.kernel.top, rig.kernel.keyring = pickle.loads(start)
        for folder in FOLDERS:
            shutil.rmtree(rig.root / folder)
            (rig.root / "start" / folder).rename(rig.root / folder)
        patch.setattr(scope, "part", lambda *given: parts.append(real(*given)) or parts[0])
        assert outcome(rig, line) == expected, line
    return *expected[:2], parts[0] if parts else None


def by_another_tool(rig, path, nqn=OTHER_NQN, **files):
    name = f"subsystems/{nqn}/namespaces/1"
    rig.kernel.create(f"subsystems/{nqn}")
    rig.kernel.write(f"subsystems/{nqn}/attr_allow_any_host", "1")
    rig.kernel.create(name)
    for file, text in ({"device_path": path} | files).items():
        rig.kernel.write(f"{name}/{file}", text)


@pytest.mark.parametrize(
    ("theirs", "ours", "complaint"),
    [
        ("/dev/disk0", "/dev/alias", "exported already"),
        ("masked:/dev/disk0", "/dev/alias", "exported already"),
        ("masked:slice:1M:2M:/dev/disk0", "slice:2M:2M:/dev/alias", "overlaps"),
        ("/dev/md", "/dev/md1", "exported already"),
        ("/dev/loop0", "/dev/disk1", "exported already"),
        ("/dev/disk1", "/dev/loop0", "exported already"),
    ],
)
def test_a_disk_that_another_tool_serves_is_refused(disks, theirs, ours, complaint):
    by_another_tool(disks, theirs, enable="1")
    code, output, _ = both_ways(disks, f"export {ours} --any-host --nqn {NQN}")
    assert code == 1 and complaint in output and OTHER_NS in output


def test_a_disk_that_waits_or_that_a_vm_has_is_refused(disks):
    disks.kernel.claimed.add(disks.kernel.open_disk("/dev/disk0")[0])
    disks.apply(document(subsystem(OTHER_NQN)), 3)
    disks.run("vhost create /dev/disk2")
    for path in ("/dev/alias", "/dev/disk2"):
        code, output, _ = both_ways(disks, f"export {path} --any-host --nqn {NQN}")
        assert code == 1 and "exported already" in output


def test_a_standbys_disk_is_known_by_its_record(disks):
    disks.run(f"export /dev/disk0 --any-host --nqn {OTHER_NQN} --temporary")
    disks.run(f"pair standby {OTHER_NQN} --force")
    code, output, _ = both_ways(disks, "export slice:1M:1M:/dev/alias --any-host")
    assert code == 1 and f"overlaps {OTHER_NS}" in output


@pytest.mark.parametrize("replaced", [False, True])
def test_a_namespace_whose_disk_has_gone_is_found_by_its_path(disks, replaced):
    disks.run(f"export /dev/disk2 --any-host --nqn {OTHER_NQN} --temporary")
    disks.kernel.write(f"{OTHER_NS}/enable", "0")
    disks.rename("/dev/disk2", "/dev/gone")
    if replaced:
        disks.disk("/dev/disk2")
    code, output, _ = both_ways(disks, f"export /dev/disk2 --host {HOST}")
    assert code == 1 and f"{OTHER_NQN}: exists" in output


def test_a_masked_slice_that_lies_apart_is_not_read(disks):
    by_another_tool(disks, "masked:slice:0:2M:/dev/disk0", enable="1")
    code, _, part = both_ways(disks, "export slice:2M:2M:/dev/disk0 --any-host")
    assert code == 0 and part


def test_a_slice_relies_on_the_claim_of_a_partition_that_it_does_not_overlap(disks):
    by_another_tool(disks, "/dev/md1", enable="1")
    assert both_ways(disks, f"export slice:16M:1M:/dev/md --any-host --nqn {NQN}")[0] == 0
    assert disks.live.served()[NS].shared


def test_a_disabled_namespace_is_found_and_may_not_repeat_a_uuid(disks):
    disks.run(f"export /dev/disk2 --any-host --nqn {NQN}")
    by_another_tool(disks, "/dev/disk0", device_uuid=disks.live.served()[NS].uuid)
    code, output, _ = both_ways(disks, "export /dev/disk0 --any-host")
    assert code and "also belongs to" in output


def test_a_disabled_null_namespace_may_not_repeat_a_uuid(disks):
    disks.run(f"export /dev/disk2 --any-host --nqn {NQN}")
    by_another_tool(disks, "null:1G", device_uuid=disks.live.served()[NS].uuid)
    code, output, _ = both_ways(disks, f"export null:1G --any-host --nqn {OTHER_NQN}")
    assert code and "also belongs to" in output


def test_a_name_that_another_tool_gave_to_other_reservations_is_not_used(disks):
    line = f"export /dev/disk0 --any-host --nqn {NQN}"
    disks.run(line)
    name = disks.live.served()[NS].resv_id
    disks.run(f"unexport {NQN}")
    disks.run(f"export /dev/disk2 --any-host --nqn {OTHER_NQN}")
    disks.kernel.write(f"{OTHER_NS}/resv_id", name)
    assert both_ways(disks, line)[0] == 0
    assert disks.live.served()[NS].resv_id not in ("", name)


def test_the_saved_entry_of_a_namespace_that_has_another_disk_for_now_stays(disks):
    disks.run(f"export /dev/disk0 --any-host --nqn {OTHER_NQN}")
    disks.run(f"namespace set {OTHER_NQN} 1 --device /dev/disk2 --temporary")
    assert both_ways(disks, f"export /dev/alias --any-host --nqn {NQN}")[0] == 0
    assert OTHER_NS in disks.file.served()


def test_what_is_known_of_other_subsystems_stays(disks):
    waiting = subsystem(f"{NQN}-waiting", [namespace(1, "/dev/absent")])
    disks.apply(document(subsystem(OTHER_NQN, [namespace(1, "/dev/sda")]), waiting), 3)
    disks.run("save")
    disks.run(f"pair create {OTHER_NQN} --reservations-dir /srv/state")
    disks.run(f"pair standby {OTHER_NQN}")
    before = converge.Target(disks.kernel).state
    code, _, part = both_ways(disks, f"export /dev/disk0 --any-host --nqn {NQN}")
    after = converge.Target(disks.kernel).state
    assert code == 0 and part and after.disks.pop(NS)
    for field in ("pending", "disks", "pairs", "roles", "on_standby"):
        assert getattr(after, field) == getattr(before, field) and getattr(before, field)


def test_a_volume_that_waits_for_the_new_namespaces_name_is_tried_again(disks):
    halves = (subsystem(each, [namespace(1, "slice:0:2M:/dev/disk0")]) for each in (NQN, OTHER_NQN))
    disks.apply(document(*halves), 3)
    disks.kernel.remove(NS)
    assert both_ways(disks, f"export /dev/disk2 --any-host --nqn {NQN}")[0] == 0
    assert OTHER_NS in disks.live.served()


def test_a_module_that_does_not_say_what_it_has_open_leaves_the_paths_to_go_by(disks):
    by_another_tool(disks, "/dev/disk0", enable="1")
    disks.kernel.at(OTHER_NS)["backend"] = ""
    code, output, _ = both_ways(disks, f"export slice:0:1M:/dev/alias --any-host --nqn {NQN}")
    assert code == 1 and "overlaps" in output


def test_a_link_that_waits_is_tried_again(disks):
    disks.kernel.broken.add(link := f"ports/1/subsystems/{OTHER_NQN}")
    disks.apply(document(subsystem(OTHER_NQN)), 3)
    disks.kernel.broken.clear()
    assert both_ways(disks, f"export /dev/disk2 --any-host --nqn {NQN}")[0] == 0
    assert disks.kernel.has(link)


def test_tls_is_not_lowered_and_a_hosts_key_stays(disks):
    disks.run(f"export /dev/disk0 --host {HOST} --nqn {NQN} --psk-file psk")
    disks.run(f"namespace delete {NQN} 1")
    disks.kernel.write(f"hosts/{HOST}/dhchap_key", KEYS[0])
    disks.kernel.write(f"subsystems/{NQN}/require_tls", f"-{HOST}")
    line = f"export /dev/disk2 --host {HOST} --port 4421"
    code, output, part = both_ways(disks, f"{line} --nqn {NQN}")
    assert code == 1 and "without TLS" in output and part
    code, output, part = both_ways(disks, line)
    assert code == 1 and "without authenticating" in output and part
    code, _, part = both_ways(disks, f"{line} --temporary")
    assert code == 0 and part and disks.live.hosts[HOST].key == KEYS[0]


def test_a_failure_is_undone_and_the_others_stay(disks):
    disks.run(f"export /dev/disk0 --host {OTHER_HOST} --nqn {OTHER_NQN}")
    before = disks.live
    disks.kernel.broken.add(f"ports/1/subsystems/{NQN}")
    code, output, part = both_ways(disks, f"export /dev/disk2 --host {HOST} --nqn {NQN}")
    assert code == 1 and "was undone" in output and part and disks.live == before


def test_an_interrupted_export_is_finished_before_the_next_one(disks):
    def interrupt():
        raise KeyboardInterrupt

    disks.run(f"export /dev/disk0 --host {OTHER_HOST} --nqn {OTHER_NQN}")
    disks.kernel.after_change = interrupt
    disks.attempt(f"export /dev/disk2 --host {HOST} --nqn {NQN}")
    disks.kernel.after_change = lambda: None
    assert journal.is_unfinished()
    code, _, part = both_ways(disks, "export /dev/sda --any-host")
    assert code == 0 and part and len(disks.live.ports[1].subsystems) == 3
    assert len(disks.file.served()) == 3 and disks.json("show")["differences"] == []


def test_an_export_needs_no_netlink(disks, monkeypatch):
    def refuse():
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))

    by_another_tool(disks, "/dev/disk0", enable="1")
    monkeypatch.setattr(netlink, "volumes", refuse)
    assert "exported already" in disks.refused(f"export /dev/alias --any-host --nqn {NQN}", 1)
    disks.run(f"export /dev/disk2 --any-host --nqn {NQN}")


PATHS = (
    *(f"/dev/{name}" for name in ("disk0", "alias", "disk1", "loop0", "disk2")),
    *(f"/dev/{name}" for name in ("md", "md1", "md2", "sda", "sdb")),
    *(f"slice:{at}M:2M:/dev/{name}" for at in (0, 1, 2, 4) for name in ("disk0", "alias", "md")),
    *("null:1G", "null:2G", "/dev/absent"),
)
OPTIONS = ("--force", "--temporary", "--read-only", "--port 4421", "--reservations-dir /srv/state")


def disturb(rig, rng):
    """Change something else, with nvmetctl or as another tool."""
    if not (namespaces := list(rig.live.namespaces())):
        return
    nqn, nsid, _ = rng.choice(namespaces)
    name, temporary = f"subsystems/{nqn}/namespaces/{nsid}", rng.choice(("", "--temporary"))
    match rng.randrange(7):
        case 0:
            rig.attempt(f"namespace disable {nqn} {nsid} {temporary}")
        case 1:
            rig.attempt(f"namespace set {nqn} {nsid} --device {rng.choice(PATHS)} {temporary}")
        case 2:
            rig.attempt(f"unexport {nqn} {temporary}")
        case 3:
            rig.attempt(f"vhost create {rng.choice(PATHS)} {temporary}")
        case 4:
            rig.attempt(f"pair standby {nqn} --force")
        case 5:
            rig.kernel.write(f"{name}/enable", "0")
        case 6:
            rig.reboot(None)
            rig.attempt("apply")


@pytest.mark.parametrize("seed", range(4))
def test_random_exports_end_the_same(disks, seed):
    rng, in_part = random.Random(seed), 0
    for _ in range(25):
        words = ["export", rng.choice(PATHS), *(o for o in OPTIONS if rng.random() < 0.15)]
        words.append(rng.choice(("--any-host", f"--host {HOST}", f"--host {HOST} --psk-file psk")))
        words.append(rng.choice(("", "", f"--nqn {NQN}", f"--nqn {OTHER_NQN}")))
        code, _, part = both_ways(disks, " ".join(words))
        in_part += bool(part and not code)
        disturb(disks, rng)
    assert in_part
