# SPDX-License-Identifier: GPL-2.0
"""blkfast's settings and statistics in a guest."""

import json
from typing import Any

from selftests.lab.image import SITE_PACKAGES
from selftests.lab.vm import Guest
from selftests.lib.target import make, write

ROOT = "/sys/kernel/config/blkfast"


def configure(guest: Guest, **attributes: object) -> None:
    guest.run(write(ROOT, **attributes))


def pin(guest: Guest, connection: int | str, cpu: int | str) -> None:
    configure(guest, pin=f"{connection} {cpu}")


def pin_newest(guest: Guest, cpu: int) -> None:
    pin(guest, max(each["id"] for each in dump(guest, "connections")), cpu)


def group(name: str, **limits: int) -> str:
    """Script that makes a QoS group."""
    return make(f"{ROOT}/qos/{name}", **limits)


def limit(name: str, **limits: int) -> str:
    return write(f"{ROOT}/qos/{name}", **limits)


def dump(guest: Guest, kind: str) -> list[dict[str, Any]]:
    """The records of one netlink dump: pollers, connections, volumes or qos."""
    script = (
        "import dataclasses, json; from nvmetctl.kernel import netlink; "
        f"print(json.dumps(list(map(dataclasses.asdict, netlink.snapshot().{kind}))))"
    )
    records: list[dict[str, Any]] = json.loads(
        guest.run(f"PYTHONPATH=/{SITE_PACKAGES} python3 -c '{script}'")
    )
    return records
