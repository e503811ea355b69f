# SPDX-License-Identifier: GPL-2.0
"""The Debian packages. dpkg and DKMS run natively; a guest then boots what they installed."""

import json
import re

from selftests.lab import host, kernels, modules
from selftests.lab.vm import Guest, Machine
from selftests.lib import overlay, target
from selftests.lib.overlay import CCACHE, CHANGE_OVER, LOAD_ANOTHER_BUILD, TAKEOVER, VERSION

CONFIG = "/etc/nvmet-fast/config.json"
NAMES = [module.rpartition("/")[2] for module in (*overlay.MODULES, overlay.LIO_MODULE)]
UNIT = "nvmet-fast.service"
SAVED = {
    "subsystems": [
        {
            "nqn": target.NQN,
            "attr": {"allow_any_host": "1"},
            "namespaces": [
                {"nsid": 1, "enable": 1, "device": {"path": "/var/lib/disk"}},
                {"nsid": 2, "enable": 1, "device": {"path": "/dev/ram0"}},
            ],
        }
    ],
    "ports": [
        {
            "portid": 1,
            "addr": {"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "4420"},
            "subsystems": [target.NQN],
        }
    ],
    "vhost": {"blk": [{"name": "vm", "enable": 1, "device": {"path": "null:1M"}}]},
}


def install(checkout):
    return f"""
        rm -rf /tmp/dist
        setpriv --reuid=65534 make -C {checkout} deb DIST=/tmp/dist
        dpkg -i /tmp/dist/*.deb
    """


def test_a_machine_with_the_packages_boots_into_its_configuration(system):
    system.keep_kernels("stable")
    system.run(f"""
        {install("/src")}
        nvmetctl takeover on --next-boot
        truncate -s 8M /var/lib/disk
        mkdir -p /etc/nvmet-fast
        echo '{json.dumps(SAVED)}' >{CONFIG}
    """)
    files = {name: path for name, path in system.files().items() if not name.startswith(CCACHE)}

    with Guest(Machine("stable", product=False, systemd=True, files=files)) as guest:
        guest.wait_for(f"[ -L /sys/kernel/config/nvmet/ports/1/subsystems/{target.NQN} ]", 400)
        status = json.loads(guest.run("/usr/sbin/nvmetctl takeover status --json"))
        assert status == {"takeover": True, "holder": "nvmet-fast"}
        guest.run("modprobe -a nvmet nvmet-tcp; [ ! -d /sys/module/nvmet ]")
        plain_make = modules.make(kernels.get("stable"))[0] / "build-id.h"
        build = guest.run("cat /sys/module/blkfast/parameters/build").strip()
        assert f'"{build}"' in plain_make.read_text()
        shown = guest.run(f"modinfo -F version {' '.join(NAMES)}; /usr/sbin/nvmetctl --version")
        assert shown.split() == [*[VERSION] * len(NAMES), "nvmetctl", VERSION]
        controller = target.connect(guest)
        target.verify(guest, controller.disk(1), backend="/var/lib/disk")

        guest.run("modprobe brd rd_nr=1 rd_size=8192")
        guest.wait_for(
            f"grep -qx 1 /sys/kernel/config/nvmet/{target.namespace_path(2)}/enable", 300
        )
        target.verify(guest, controller.disk(2), backend="/dev/ram0")

        guest.run("modinfo nvmet-fast-rdma; systemctl start vhost-fast-blk@vm", 300)
        guest.run("[ -S /run/vhost-fast/vm.sock ]")
        guest.check_log()


def test_lintian_finds_nothing_and_the_manual_is_there(system):
    system.run("setpriv --reuid=65534 make -C /src deb DIST=/tmp/dist")
    assert system.run("setpriv --reuid=65534 lintian /tmp/dist/*.deb") == ""
    listing = system.run("dpkg --contents /tmp/dist/nvmetctl_*.deb")
    page = (host.CHECKOUT / "tools/nvmetctl/data/nvmetctl.8").read_text()
    assert f" ./usr/{re.search(r'share/doc/[a-z/]+.rst', page)[0]}\n" in listing
    # Stopping or restarting a unit would take their disks from hosts and VMs.
    scripts = system.run("dpkg --ctrl-tarfile /tmp/dist/nvmetctl_*.deb | tar -xO")
    assert "deb-systemd-helper" in scripts and "deb-systemd-invoke" not in scripts


def test_upgrade_and_purge(system):
    (release,) = system.keep_kernels("stable")
    checkout = system.miniature()
    system.folder.chmod(0o755)
    assert CHANGE_OVER not in system.run(install(checkout))
    assert system.run(f"systemctl is-enabled {UNIT}") == "enabled\n"
    assert system.refusal("systemctl is-enabled nvmet-fast-metrics") == "disabled\n"
    for name in ("63-nvmet-fast.rules", "90-nvmet-fast.rules"):
        assert f"/usr/lib/udev/rules.d/{name}" in system.files()
    assert system.run("head -n 1 /usr/sbin/nvmetctl") == "#!/usr/bin/python3 -I\n"
    assert 'name="head"' in system.run("/usr/lib/ocf/resource.d/nvmet-fast/head meta-data")
    # The lab's dpkg leaves documents out.
    damage = system.run("dpkg --verify nvmet-fast-dkms nvmetctl").splitlines()
    assert not [line for line in damage if "/usr/share/doc/" not in line]
    assert "installed as a package" in system.refusal(f"make -C {checkout} install")
    system.run(f"""
        systemctl disable {UNIT}
        nvmetctl vhost takeover on --next-boot
        nvmetctl takeover on --next-boot
        mkdir -p /etc/nvmet-fast
        echo '{{}}' >{CONFIG}
    """)

    (checkout / "VERSION").write_text("99.0\n")
    system.run(LOAD_ANOTHER_BUILD)
    assert CHANGE_OVER in system.run(install(checkout))
    system.run("rm -r /sys/module")
    assert system.run("dkms status") == f"nvmet-fast/99.0, {release}, x86_64: installed\n"
    assert system.refusal(f"systemctl is-enabled {UNIT}") == "disabled\n"
    assert "alias nvmet-rdma nvmet-fast-rdma\n" in system.files()[TAKEOVER].read_text()

    system.run("dpkg --purge nvmetctl nvmet-fast-dkms; rm -r /tmp/dist")
    left = [
        name for name in system.files() if re.search("nvmet(ctl|-fast)|blkfast|vhost-fast", name)
    ]
    assert [name for name in left if not name.startswith("/run/")] == [CONFIG]
