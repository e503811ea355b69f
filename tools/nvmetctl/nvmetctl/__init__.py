# SPDX-License-Identifier: GPL-2.0
"""Configure and watch the nvmet-fast target.

The packages are layers. Each imports only from those below it, which `make lint` checks.

    cli/         every command: its options, help and output
    bench/       the benchmark
    doctor/      checks of this machine
    monitor/     what `show`, `top`, `metrics` and `report` print
    reload/      replacing the loaded modules
    takeover/    standing in for the stock targets
    apply/       changing the target: guards, the lock, the journal and the saved file
    formats/     nvmetcli's, SPDK's and targetcli's files, and what QEMU and libvirt are given
    vhost_user/  the vhost-user server
    kernel/      configfs, netlink, the keyring and modules
    local/       this machine's disks, addresses and RDMA devices
    config/      a configuration as data, with its rules and plans; no I/O
    lib/         errors, printing, files and child processes
"""

from pathlib import Path

# The modules' version too. It is here because pip sees only this folder.
__version__ = Path(__file__).with_name("VERSION").read_text().strip()
