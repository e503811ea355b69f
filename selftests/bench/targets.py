# SPDX-License-Identifier: GPL-2.0
"""The two targets, which serve side by side with their default settings."""

from dataclasses import dataclass

from selftests.lab.qemu import GUEST_ADDRESS
from selftests.lab.vm import Guest


@dataclass(frozen=True)
class Target:
    name: str
    core: str  # its module, and its folder in configfs
    port: int

    @property
    def nqn(self) -> str:
        return f"nqn.2026-12.lab:{self.name}"

    def export(self, guest: Guest, device: str) -> None:
        subsystem = f"subsystems/{self.nqn}"
        guest.run(f"""
            test -b {device}
            modprobe {self.core}-tcp
            cd /sys/kernel/config/{self.core}
            mkdir {subsystem} {subsystem}/namespaces/1 ports/1
            echo 1 >{subsystem}/attr_allow_any_host
            echo {device} >{subsystem}/namespaces/1/device_path
            echo 1 >{subsystem}/namespaces/1/enable
            echo tcp >ports/1/addr_trtype
            echo ipv4 >ports/1/addr_adrfam
            echo {GUEST_ADDRESS} >ports/1/addr_traddr
            echo {self.port} >ports/1/addr_trsvcid
            ln -s "$PWD/{subsystem}" ports/1/subsystems/
        """)


STOCK = Target("stock", "nvmet", 4420)
OURS = Target("ours", "nvmet-fast", 4421)
TARGETS = {target.name: target for target in (STOCK, OURS)}
