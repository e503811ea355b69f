# SPDX-License-Identifier: GPL-2.0
"""`make install` and `make uninstall` with real DKMS, natively and on empty modules."""

import fnmatch
import re

from selftests.lab import kernels
from selftests.lib.overlay import CCACHE, CHANGE_OVER, LOAD_ANOTHER_BUILD, MODULES, TAKEOVER

CONFIG = "/etc/nvmet-fast/config.json"
RESERVATIONS = "/var/lib/nvmet-fast/reservations/disk.0"
UNIT = "nvmet-fast.service"
# What depmod, DKMS and the compiler cache keep for themselves.
NOT_OURS = re.compile(rf"/usr/lib/modules/[^/]+/modules\.|/var/lib/dkms/mok\.|{CCACHE}/")


def make(checkout, target):
    # The kernel that runs here is none of the root's. Posing as an older one makes all of
    # those candidates for the next boot.
    return f"setarch --uname-2.6 make -C {checkout} {target}"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_install_repeat_upgrade_and_uninstall(system):
    releases = system.keep_kernels("stable", "backports")
    checkout = system.miniature()
    source = checkout / "drivers/blkfast/blkfast.c"
    retired = checkout / "tools/nvmetctl/nvmetctl/retired.py"
    retired.touch()
    before = set(system.files())

    def installed():
        status = system.run("dkms status").splitlines()
        assert [line.endswith(": installed") for line in status] == [True, True]
        script = "; ".join(f"modinfo -k {release} -F description blkfast" for release in releases)
        return system.run(script).split()

    system.run(f"umask 077; {make(checkout, 'install')}")
    assert installed() == ["first", "first"]
    added = [name for name in system.files().keys() - before if not NOT_OURS.match(name)]
    assert not [name for name in added if re.search("(dist|site)-packages", name)]
    assert "/usr/local/share/man/man8/nvmetctl.8" in added
    assert "/usr/local/share/bash-completion/completions/nvmetctl" in added
    for name in ("63-nvmet-fast.rules", "90-nvmet-fast.rules"):
        assert f"/usr/local/lib/udev/rules.d/{name}" in added
    for name in (
        "vhost-fast-blk@.service",
        "vhost-fast-scsi@.service",
        "nvmet-fast-resize.service",
        "tlshd.service.d/*.conf",
        "rtslib-fb-targetctl.service.d/*.conf",
        "target.service.d/*.conf",
    ):
        assert fnmatch.filter(added, f"/usr/local/lib/systemd/system/{name}")
    assert 'name="head"' in system.run("/usr/lib/ocf/resource.d/nvmet-fast/head meta-data")
    assert not fnmatch.filter(added, "/etc/systemd/*/vhost-fast-*")
    assert system.run("systemctl is-enabled nvmet-fast-metrics || true") == "disabled\n"
    for name in ("alerts.yml", "dashboard.json"):
        assert f"/usr/local/share/nvmet-fast/{name}" in added
    assert "Usage: nvmetctl " in system.run("setpriv --reuid=65534 nvmetctl --help")
    assert system.run(f"systemctl is-enabled {UNIT}") == "enabled\n"

    system.run(f"""
        systemctl disable {UNIT}
        nvmetctl vhost takeover on --next-boot
        nvmetctl takeover on --next-boot
        mkdir -p /etc/nvmet-fast
        echo '{{}}' >{CONFIG}
        install -D /dev/null {RESERVATIONS}
    """)
    assert "Building" not in system.run(make(checkout, "install"))

    edit(source, '"first"', "mistake")
    assert "nothing was changed" in system.refusal(make(checkout, "install"))
    assert installed() == ["first", "first"]
    assert "mistake" in system.run("cat /var/log/nvmet-fast-make.log")

    # Naming one kernel does not take the modules from the other.
    edit(source, "mistake", '"second"')
    retired.unlink()
    system.run(LOAD_ANOTHER_BUILD)
    assert CHANGE_OVER in system.run(make(checkout, f"install KERNELS={releases[0]}"))
    system.run("rm -r /sys/module")
    assert installed() == ["second", "second"]
    assert not [name for name in system.files() if "retired" in name]
    assert "alias nvmet-rdma nvmet-fast-rdma\n" in system.files()[TAKEOVER].read_text()
    assert system.refusal(f"systemctl is-enabled {UNIT}") == "disabled\n"

    system.run(f"make -C {checkout} deb")
    for package in ("nvmet-fast-dkms", "nvmetctl"):
        refusal = system.refusal(f"dpkg -i {checkout}/dist/{package}_*.deb")
        assert "run 'make uninstall' first" in refusal

    system.run(f"systemctl enable {UNIT}")
    system.run(f"{make(checkout, 'uninstall')}; {make(checkout, 'uninstall')}")
    left = {name for name in system.files().keys() - before if not NOT_OURS.match(name)}
    kept = {name for name in left if "dpkg" not in name and "/run/" not in name}
    assert kept == {CONFIG, RESERVATIONS}
    ours = "-name '*nvmetctl*' -o -name '*nvmet-fast*' -o -name '*.service.d'"
    assert system.run(f"find /usr/local /usr/src /usr/lib/ocf {ours}") == ""


def test_a_kernel_without_rdma_or_lio_gets_the_other_modules(system):
    release = kernels.get("stable").release
    modules = f"kernelver={release}; . /src/dkms.conf; echo ${{BUILT_MODULE_NAME[@]}}"
    every = set(system.run(modules).split())
    system.run(f"sed -i /CONFIG_INFINIBAND/d /lib/modules/{release}/build/.config")
    assert every - set(system.run(modules).split()) == {"nvmet-fast-rdma"}
    assert system.run(modules.replace("${B", "${!B")).split() == list("01234")
    system.run(f"sed -i /CONFIG_TARGET_CORE/d /lib/modules/{release}/build/.config")
    assert every - set(system.run(modules).split()) == {"nvmet-fast-rdma", "vhost-fast-lio"}
    sources = {name.rpartition("/")[2] for name in MODULES}
    assert every == sources | {"vhost-fast-lio"}


def test_missing_prerequisites_are_named_together(system):
    release = kernels.get("stable").release
    system.run(
        f"rm -r /usr/sbin/dkms /lib/modules/{release}/build /lib/python3/dist-packages/click"
    )
    refusal = system.refusal(make("/src", f"install KERNELS={release}"))
    assert f"apt install dkms linux-headers-{release} python3-click\n" in refusal
    assert not system.files()


def test_old_kernels_and_other_users_are_refused(system):
    assert "6.12 or later, not 6.9.1" in system.refusal(make("/src", "install KERNELS=6.9.1"))
    system.run("rm /lib/modules/*/build")
    assert "Install a newer kernel" in system.refusal(make("/src", "install"))
    for target in ("install", "uninstall"):
        assert "needs root" in system.refusal(f"setpriv --reuid=65534 {make('/src', target)}")
    assert not system.files()


def test_destdir_stages_sources_only(system):
    checkout = system.miniature()
    products = ["blkfast.o", "blkfast.ko", "blkfast.mod", "blkfast.mod.c", ".blkfast.o.cmd"]
    for name in products:
        (checkout / "drivers/blkfast" / name).touch()
    system.run(make(checkout, "install DESTDIR=/stage"))
    staged = system.files()
    assert all(name.startswith("/stage/usr/") for name in staged)
    assert [path.name for name, path in staged.items() if "drivers/blkfast/" in name] == [
        "blkfast.c"
    ]
    assert "Usage: nvmetctl " in system.run("/stage/usr/local/sbin/nvmetctl --help")
