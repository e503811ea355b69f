# SPDX-License-Identifier: GPL-2.0
"""Modules of different builds do not load together."""

import re

import pytest

from selftests.lab import host, kernels, root
from selftests.lib.overlay import MODULES
from selftests.lib.vhost import programs

NAMES = [module.rpartition("/")[2] for module in MODULES]
OTHER = "0123456789ab"
LOADED = "ls /sys/module | grep -E '^(blk|nvmet_|vhost_)fast' || :"


def transport_without_an_id():
    kernel = kernels.get("stable")
    source = '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nMODULE_DESCRIPTION("none");\n'

    def build(folder):
        (folder / "nvmet-fast-tcp.c").write_text(source)
        (folder / "Kbuild").write_text("obj-m := nvmet-fast-tcp.o\n")
        host.output(root.command("make", "-C", kernel.build_dir, f"M={folder}", "modules"))

    key = host.digest(str(kernel.image), source)
    return host.cached("no-build-id", key, build) / "nvmet-fast-tcp.ko"


def test_modules_of_another_build_are_refused(guest):
    builds = guest.run(f"""
        modprobe -a {" ".join(NAMES)}
        cat /sys/module/{{blkfast,nvmet_fast{{,_tcp,_rdma}},vhost_fast}}/parameters/build
        modinfo -F build {" ".join(NAMES)}
    """).split()
    (build,) = set(builds)
    assert len(builds) == 2 * len(NAMES) and re.fullmatch("[0-9a-f]{12}", build)

    for name in ("nvmet-fast-tcp", "nvmet-fast-rdma", "nvmet-fast", "vhost-fast"):
        guest.run(f"""
            rmmod {name}
            LC_ALL=C sed s/{build}/{OTHER}/g $(modinfo -n {name}) >/var/tmp/other.ko
        """)
        assert "Invalid module format" in guest.attempt("insmod /var/tmp/other.ko").output
        said = f" is of build {OTHER}, and the loaded blkfast of build {build}"
        assert name.replace("-", "_") + said in guest.run("dmesg")
    assert guest.attempt(f"insmod /var/tmp/other.ko build={build}").status
    assert guest.run(LOADED).split() == ["blkfast"]


@pytest.mark.kernels("stable")
def test_a_module_without_an_id_is_refused(guest):
    programs.upload(guest, transport_without_an_id(), "/var/tmp/other.ko")
    guest.run("modprobe nvmet-fast")
    assert guest.attempt("insmod /var/tmp/other.ko").status
    assert "nvmet_fast_tcp is of build unknown" in guest.run("dmesg")
