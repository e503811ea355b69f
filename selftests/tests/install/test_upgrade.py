# SPDX-License-Identifier: GPL-2.0
"""From the previous release, which comes from git's history, while a host has a disk mounted."""

import subprocess

import pytest

from selftests.lab import host
from selftests.lab.vm import Guest, Machine
from selftests.lib import target
from selftests.lib.overlay import CCACHE, CHANGE_OVER, VERSION, WITH_CCACHE

RELEASE = "d30eb10"
COMPILE_SECONDS = 1800
CONFIG, PACKAGES = "/etc/nvmet-fast/config.json", "/var/cache/packages"
# How each method installs a checkout natively, and how it then upgrades the guest.
METHODS = {
    "packages": (
        f"rm -rf {PACKAGES}; make -C $checkout deb DIST={PACKAGES}; dpkg -i {PACKAGES}/*.deb",
        f"dpkg -i {PACKAGES}/*.deb",
    ),
    "source": ("make -C $checkout install KERNELS=$release", "make -C /src install"),
}


def check_out_release(folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", host.CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_mounted_host_and_the_saved_file_outlast_it(system, another_system, method):
    install, upgrade = METHODS[method]
    for each, checkout in (
        (system, check_out_release(system.folder / "release")),
        (another_system, "/src"),
    ):
        (release,) = each.keep_kernels("stable")
        each.run(f"checkout={checkout} release={release}; {install}")
    # An emulated compiler would take many minutes, so the second system has filled its cache.
    lent = (CCACHE, PACKAGES)
    files = {name: path for name, path in system.files().items() if not name.startswith(lent)}
    files |= {name: path for name, path in another_system.files().items() if name.startswith(lent)}

    with Guest(Machine("stable", product=False, systemd=True, files=files)) as guest:
        guest.wait_for("systemctl is-active multi-user.target", 240)
        guest.run(f"""
            /src/selftests/programs/trim-kernels {release}
            truncate -s 128M /var/lib/disk
            nvmetctl export /var/lib/disk --nqn {target.NQN} --host {target.HOST_NQN}
            nvmetctl save
        """)
        saved = guest.run(f"cat {CONFIG}")
        controller = target.connect(guest, ctrl_loss_tmo=1200, reconnect_delay=1)
        disk = controller.disk()
        identity = f"cat /sys/block/{disk.removeprefix('/dev/')}/{{wwid,size}}"
        known = guest.run(identity)
        guest.run(f"mke2fs -q -t ext4 -O ^has_journal {disk}; mount {disk} /mnt")
        writer = guest.start("""
            for ((n = 1; ; n++)); do
                echo $n | dd of=/mnt/log oflag=append conv=notrunc,fsync status=none
                [ ! -e /var/tmp/enough ] || break
                sleep 1
            done
            echo $n
        """)

        assert CHANGE_OVER in guest.run(f"{WITH_CCACHE}; {upgrade}", COMPILE_SECONDS)
        assert guest.run(f"cat {CONFIG}") == saved
        assert controller.read("state") == "live"
        # The new nvmetctl has to work with the old modules until they are reloaded.
        assert f"{target.HOST_NQN}  live" in guest.run("hash -r; nvmetctl show")
        assert 'state="enabled"' in guest.run("nvmetctl metrics")

        assert "no copy of the loaded modules" in guest.attempt(CHANGE_OVER, 300).output
        assert "have to reconnect" in guest.run(f"{CHANGE_OVER} --force 2>&1", 300)
        assert guest.run("cat /sys/module/blkfast/version").strip() == VERSION
        guest.run("touch /var/tmp/enough")
        written = int(writer.finish())
        assert guest.run(identity) == known
        log = guest.run(
            f"umount /mnt; e2fsck -fn {disk} &>/dev/null; mount {disk} /mnt; cat /mnt/log"
        )
        assert log.split() == [str(n) for n in range(1, written + 1)]
        guest.run("umount /mnt")
        controller.disconnect()
        guest.check_log()
