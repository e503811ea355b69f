# SPDX-License-Identifier: GPL-2.0
"""For tests of `nvmetctl reload`."""

import json
import re
import time
from typing import Any

from selftests.lab import image
from selftests.lab.shell import Result
from selftests.lab.vm import Guest
from selftests.lib import rawcommands as nvme
from selftests.lib.rawhost import Queue, Reply
from selftests.lib.target import NQN, make
from selftests.lib.vhost import endpoints

OTHER_BUILD = "0123456789ab"
LOADED_BUILD = "cat /sys/module/blkfast/parameters/build"
# It changes when the module is loaded again.
LOADING = "stat -c %i /sys/module/blkfast"
FILES = "{blkfast,nvmet-fast,nvmet-fast-tcp,nvmet-fast-rdma,vhost-fast}.ko"
PYTHON = f"PYTHONPATH=/{image.SITE_PACKAGES}:/src/tools/nvmetctl python3"
SCENARIO = f"{PYTHON} -m tests.vhost_user_in_guest"
HANDOVER = f"{PYTHON} /src/selftests/programs/handover.py {NQN}"
# What the stock initiator says when a connection, a command or a keep-alive fails.
HOST_TROUBLE = re.compile(
    r"nvme\d.*(reset|recovery|[Rr]econnect|timeout|failed|Removing|digest)|I/O error"
)


def reload(guest: Guest, options: str = "") -> dict[str, Any]:
    command = f"nvmetctl reload --json {options} 2>/tmp/notes || {{ cat /tmp/notes; false; }}"
    outcome: dict[str, Any] = json.loads(guest.run(command, 300))
    return outcome


def refusal(guest: Guest, options: str = "") -> str:
    loading = guest.run(LOADING)
    result = guest.attempt(f"nvmetctl reload {options}", 300)
    assert result.status == 1 and "nothing was changed" in result.output, result.output
    assert guest.run(LOADING) == loading
    return result.output


def patched(guest: Guest, patch: str) -> str:
    """The command line of a reload that runs after a change to one of its functions."""
    guest.run(f"""cat >/var/tmp/patched.py <<'END'
import os
from nvmetctl.cli import main
from nvmetctl.kernel import builds, handover
{patch}
main()
END""")
    return f"{PYTHON} /var/tmp/patched.py reload"


class Held:
    """A reload that waits each time that it is about to call a function."""

    def __init__(self, guest: Guest, function: str, patch: str = "") -> None:
        self._guest = guest
        patch += f"""
import time
from nvmetctl.apply import rebuilding
from nvmetctl.reload import procedure
def held(*given, function={function}):
    open("/var/tmp/held", "w").close()
    while os.path.exists("/var/tmp/held"):
        time.sleep(0.05)
    return function(*given)
{function} = held"""
        self.job = guest.start(patched(guest, patch))
        self.wait()

    def wait(self) -> None:
        self._guest.wait_for("[ -e /var/tmp/held ]", 300)

    def go_on(self) -> None:
        self._guest.run("rm /var/tmp/held")

    def end(self) -> Result:
        self.go_on()
        return self.job.wait(300)


def flush_until_one_is_held(queue: Queue) -> list[Reply]:
    """Wait for a queue to start pausing. The last of the replies is outstanding."""
    replies = queue.submit(nvme.flush())
    while not queue.quiet(5):
        queue.wait(replies[-1])
        time.sleep(0.5)
        replies += queue.submit(nvme.flush())
    return replies


def assert_hosts_noticed_nothing(guest: Guest) -> None:
    log = guest.run("dmesg")
    assert not HOST_TROUBLE.search(log), log


class Installation:
    """Two builds in /var/tmp, of which one at a time is mounted where modprobe looks."""

    def __init__(self, guest: Guest) -> None:
        self._guest, self._folder = guest, f"/usr/lib/modules/{guest.kernel.release}/updates"
        self.first = guest.run("modinfo -F build blkfast").strip()
        guest.run(f"""
            mkdir /var/tmp/{self.first} /var/tmp/{OTHER_BUILD}
            cp {self._folder}/{FILES} /var/tmp/{self.first}
            cp {self._folder}/{FILES} /var/tmp/{OTHER_BUILD}
            mount --bind /var/tmp/{self.first} {self._folder}
        """)
        self.rename_other()

    def rename_other(self) -> None:
        self._guest.run(f"""
            build=$(modinfo -F build /var/tmp/{OTHER_BUILD}/blkfast.ko)
            LC_ALL=C sed -i s/$build/{OTHER_BUILD}/g /var/tmp/{OTHER_BUILD}/*
        """)

    def install(self, build: str) -> None:
        """As udev would, this first keeps the modules that are loaded."""
        self._guest.run(
            f"""
            [ -d /run/nvmet-fast/modules/$({LOADED_BUILD}) ] || nvmetctl keep-modules
            umount {self._folder}
            mount --bind /var/tmp/{build} {self._folder}
            """,
            300,
        )

    def close(self) -> None:
        self._guest.run(f"umount {self._folder}")


def add_endpoint(guest: Guest, kind: str, device: str) -> None:
    """Make the endpoint `vm`, which the scenarios use."""
    folder = f"{endpoints.ROOT}/{kind}/vm"
    disk = f"{folder}/luns/0" if kind == "scsi" else folder
    guest.run(f"""
        modprobe vhost-fast
        {f"mkdir {folder}" * (kind == "scsi")}
        {make(disk, device_path=device, enable=1)}
    """)


class Vm:
    """A model of QEMU that verifies data through a `vhost serve` of its own."""

    def __init__(self, guest: Guest, kind: str, device: str) -> None:
        self._guest, self._rounds = guest, f"/var/tmp/rounds-{kind}"
        add_endpoint(guest, kind, device)
        guest.run(f": >{self._rounds}")
        self._job = guest.start(f"{SCENARIO} until_stopped {kind}")
        self.progress()

    def progress(self) -> None:
        goal = len(self._guest.run(f"cat {self._rounds}")) + 2
        ended = f"! kill -0 {self._job.pid} 2>/dev/null"
        self._guest.wait_for(f"{ended} || (($(stat -c %s {self._rounds}) >= {goal}))", 300)
        assert self._job.running(), self._job.wait().output

    def finish(self) -> None:
        self.progress()
        self._guest.run(": >/var/tmp/stop")
        self._job.finish()


class SteppedVm:
    """A SCSI guest that takes the steps of the scenario `steps`, one at a time."""

    def __init__(self, guest: Guest, device: str, *steps: str) -> None:
        self._guest, self._taken = guest, 0
        add_endpoint(guest, "scsi", device)
        self._job = guest.start(f"exec env {SCENARIO} steps {' '.join(steps)}")
        guest.wait_for("[ -e /var/tmp/senses ]", 300)

    def step(self) -> str:
        """Return the sense key and codes, in hexadecimal."""
        self._taken += 1
        self._guest.run(f"kill -USR1 {self._job.pid}")
        self._guest.wait_for(f"(($(wc -l </var/tmp/senses) == {self._taken}))", 300)
        return self._guest.run("tail -1 /var/tmp/senses").strip()
