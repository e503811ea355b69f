# SPDX-License-Identifier: GPL-2.0
"""Large targets on the fake kernel, and counting what a command does to one."""

import sys
from dataclasses import replace

from tests import observe_samples
from tests.random_configs import PSKS


def nqn(number):
    return f"nqn.2026-12.test:disk{number}"


def host(number):
    return f"nqn.2026-12.test:host{number}"


def dump_every_volume(kernel):
    """By itself the fake kernel lists only the volumes that hang or are reserved."""

    def snapshot():
        found = type(kernel).snapshot(kernel)
        listed = {(each.frontend, each.target, each.unit) for each in found.volumes}
        volumes = list(found.volumes)
        for number, (name, volume) in enumerate(kernel._named_volumes(), 1 << 20):
            kind, target, *_, unit = f"{name}/0".removeprefix("vhost/").split("/")[:4]
            label = kind.replace("subsystems", "nvme"), target, int(unit)
            if volume["geometry"] and label not in listed:
                fields = dict(zip(("frontend", "target", "unit"), label, strict=True))
                fields |= {"path": volume["device_path"], "backend": volume["backend"] or None}
                state = "serving" if volume["enable"] == "1" else "offline"
                volumes.append(observe_samples.volume(id=number, state=state, **fields))
        return replace(found, volumes=volumes)

    kernel.snapshot = snapshot


def _port(kernel, portid):
    kernel.create(f"ports/{portid}")
    address = {"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1"}
    for file, text in (address | {"trsvcid": str(4419 + portid)}).items():
        kernel.write(f"ports/{portid}/addr_{file}", text)


def build(kernel, subsystems, namespaces, hosts, ports=1, keys=False, path=lambda _: "null:1G"):
    """As another tool would. The namespaces, hosts and ports are dealt out to the subsystems.

    Each host has a controller. `path` is given a namespace's number in the whole target.
    """
    dump_every_volume(kernel)
    for portid in range(1, ports + 1):
        _port(kernel, portid)
    for number in range(subsystems):
        name = f"subsystems/{nqn(number)}"
        kernel.create(name)
        kernel.link(f"ports/{number % ports + 1}/subsystems/{nqn(number)}", name)
    for number in range(namespaces):
        name = f"subsystems/{nqn(number % subsystems)}/namespaces/{number // subsystems + 1}"
        kernel.create(name)
        # A write to `enable` compares the namespace with each of its siblings, which is slow.
        kernel.at(name).update(device_path=path(number), enable="1")
        kernel._enable(kernel.at(name))
    for number in range(hosts):
        kernel.create(f"hosts/{host(number)}")
        name = f"subsystems/{nqn(number % subsystems)}/allowed_hosts/{host(number)}"
        kernel.link(name, f"hosts/{host(number)}")
        if keys:
            kernel.write(f"psks/{host(number)}/{nqn(number % subsystems)}", PSKS[0])
    for number in range(hosts):
        target = number % subsystems
        fields = {"host": host(number), "target": nqn(target), "port": target % ports + 1}
        kernel.connections.append(
            observe_samples.connection(id=number + 1, controller=number + 1, **fields)
        )


def steps(function, *arguments):
    """Count the lines of nvmetctl that a call runs. Each turn of a loop counts."""
    count = 0

    def line(_frame, _event, _argument):
        nonlocal count
        count += 1
        return line

    def call(frame, _event, _argument):
        return line if frame.f_globals.get("__name__", "").startswith("nvmetctl.") else None

    earlier = sys.gettrace()
    sys.settrace(call)
    try:
        function(*arguments)
    finally:
        sys.settrace(earlier)
    return count
