# SPDX-License-Identifier: GPL-2.0
"""Installing other builds, and VMs that verify their data."""

import pytest

from selftests.lib import reloading


@pytest.fixture
def installation(guest):
    installed = reloading.Installation(guest)
    yield installed
    if guest.alive:
        installed.close()


@pytest.fixture
def vms(guest):
    started = []

    def start(kind, device):
        started.append(reloading.Vm(guest, kind, device))
        return started[-1]

    yield start
    if guest.alive:
        guest.run("pkill -KILL -f '[v]host_user_in_guest|[v]host serve' || :")
        guest.wait_for("! ls -l /proc/[0-9]*/fd 2>/dev/null | grep -q /dev/vhost-fast")
