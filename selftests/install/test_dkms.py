# SPDX-License-Identifier: GPL-2.0
"""`make install` in a guest, as a user would run it."""

import pytest

from selftests import target
from selftests.install.overlay import CCACHE, WITH_CCACHE
from selftests.lab.vm import Guest, Machine

COMPILE_SECONDS = 1800


@pytest.mark.slow
def test_install_serve_and_uninstall(system):
    # An emulated compiler would take many minutes, so a native run fills its cache.
    (release,) = system.keep_kernels("stable")
    system.run(f"make -C /src install KERNELS={release}")
    files = {CCACHE: system.upper / CCACHE.lstrip("/")}

    with Guest(Machine("stable", product=False, files=files)) as guest:
        guest.run(f"/src/selftests/install/trim-kernels {release}")
        guest.run(f"{WITH_CCACHE}; make -C /src install", COMPILE_SECONDS)
        assert not guest.attempt("[ ! -d /sys/module/blkfast ]").status

        connect = guest.run("""
            truncate -s 16M /var/tmp/disk
            modprobe nvme-tcp
            nvmetctl export /var/tmp/disk --any-host --address 127.0.0.1 2>/dev/null
        """)
        guest.run(f"{connect.strip()} --keep-alive-tmo=120; nvmetctl save")
        controller = target.Controller(guest, "nvme0")
        disk = controller.disk()
        target.verify(guest, disk, backend="/var/tmp/disk")

        assert "keeps running" in guest.run("make -C /src uninstall", COMPILE_SECONDS)
        target.verify(guest, disk)
        assert guest.run("dkms status; find /usr/local /usr/src -name '*nvmetctl*'") == ""
        assert guest.attempt("modinfo blkfast").status
        assert "/var/tmp/disk" in guest.run("cat /etc/nvmet-fast/config.json")

        controller.disconnect()
        guest.run("/src/selftests/lab/guest/reset")
        guest.check_log()
