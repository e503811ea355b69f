# SPDX-License-Identifier: GPL-2.0
"""The RPM packages, under Debian's rpm and DKMS. No RHEL or Fedora system is involved."""

import re

import pytest

from selftests.lib.overlay import CHANGE_OVER, LOAD_ANOTHER_BUILD, TAKEOVER, VERSION

UNITS = "nvmet-fast nvmet-fast-release nvmet-fast-metrics"


def build(checkout):
    return f"rm -rf /tmp/dist; make -C {checkout} rpm DIST=/tmp/dist"


def install(checkout):
    """Debian's packages satisfy the requirements, but rpm does not know of them."""
    return f"{build(checkout)}; rpm -U --nodeps /tmp/dist/*.noarch.rpm"


def test_rpmlint_finds_nothing(system):
    system.run(build("/src"))
    found = system.run("rpmlint --strict --config /src/packaging/rpmlint.toml /tmp/dist/*.rpm")
    assert "3 packages and 0 specfiles checked; 0 errors, 0 warnings" in found


@pytest.mark.slow
def test_install_upgrade_and_erase(system):
    (release,) = system.keep_kernels("stable")
    checkout = system.miniature()
    assert CHANGE_OVER not in system.run(install(checkout))
    assert system.run("dkms status") == f"nvmet-fast/{VERSION}, {release}, x86_64: installed\n"
    enabled = system.run(f"systemctl is-enabled {UNITS}")
    assert enabled.split() == ["enabled", "enabled", "disabled"]
    assert "installed as a package" in system.refusal(f"make -C {checkout} install")
    system.run("systemctl disable nvmet-fast; nvmetctl takeover on --next-boot")

    (checkout / "VERSION").write_text("99.0\n")
    system.run(LOAD_ANOTHER_BUILD)
    assert CHANGE_OVER in system.run(install(checkout))
    system.run("rm -r /sys/module")
    assert system.run("dkms status") == f"nvmet-fast/99.0, {release}, x86_64: installed\n"
    assert system.run("nvmetctl --version") == "nvmetctl 99.0\n"
    assert system.refusal("systemctl is-enabled nvmet-fast") == "disabled\n"
    assert TAKEOVER in system.files()

    system.run("rpm -e nvmetctl nvmet-fast-dkms; rm -r /tmp/dist")
    ours = re.compile("nvmet(ctl|-fast)|blkfast|vhost-fast").search
    assert not [name for name in system.files() if ours(name) and not name.startswith("/run/")]
