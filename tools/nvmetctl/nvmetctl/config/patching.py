# SPDX-License-Identifier: GPL-2.0
"""Repeating an edit of the running configuration in the saved one, which may differ from it."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from . import flat, validate
from .flat import Flat
from .model import DISCOVERY_NQN, Config, Pollers

SHARED = ("hosts/", "ports/", "qos/")
# Each flag with the list of hosts that it governs. The two are always saved together.
SWITCHES = {"allow_any_host": "allowed_hosts", "masked": "hosts"}


class Named:
    """What a command has named. The file gets that even if the kernel needed no change."""

    def __init__(self) -> None:
        self.fields: dict[str, set[str]] = {}  # a link, or an object that goes, has none
        self.whole: set[str] = set()  # objects that the command describes in full

    def add(self, name: str, *fields: str) -> None:
        self.fields.setdefault(name, set()).update(fields)


def port_numbers(saved: Config, *running: Config) -> dict[str, str]:
    """The file's name for each running port. A number may mean another address there."""
    ports = {n: port for config in reversed(running) for n, port in config.ports.items()}
    unmatched = {n: validate.socket_key(port) for n, port in saved.ports.items()}
    free = (n for n in itertools.count(1) if n not in saved.ports and n not in ports)
    numbers = {n: n for n, port in ports.items() if unmatched.get(n) == validate.socket_key(port)}
    spare = defaultdict(list)
    for number, key in unmatched.items():
        if number not in numbers:
            spare[key].append(number)
    for number in ports.keys() - numbers.keys():
        if same := spare[validate.socket_key(ports[number])]:
            numbers[number] = same.pop(0)
    taken = set(numbers.values())
    for number in ports.keys() - numbers.keys():
        theirs, ours = saved.ports.get(number), running[0].ports.get(number)
        # A port that was moved with --temporary is recognised by its subsystems.
        moved = theirs and ours and theirs.subsystems & ours.subsystems
        keeps = not theirs or (moved and number not in taken)
        numbers[number] = number if keeps else next(free)
    return {f"ports/{ours}": f"ports/{theirs}" for ours, theirs in numbers.items()}


def renamed(name: str, ports: Mapping[str, str]) -> str:
    top = flat.top(name)
    return ports.get(top, top) + name.removeprefix(top)


class _Patch:
    """The difference from `old` to `new`, made in `file`."""

    def __init__(self, file: Flat, old: Flat, new: Flat) -> None:
        self.original, self.old, self.new = file, old, new
        self.file = {name: dict(fields) for name, fields in file.items()}

    def _drop(self, directory: str) -> None:
        for name in [name for name in self.file if flat.is_within(name, directory)]:
            del self.file[name]

    def _drop_references(self, name: str) -> None:
        """Drop links and keys too, or they would admit a host again if the name were reused."""
        kind, _, key = name.partition("/")
        for other in list(self.file):
            parts = other.split("/")
            if kind == "subsystems" and parts[0] in ("ports", "psks") and parts[-1] == key:
                if parts[0] == "psks" or parts[2] == "subsystems":
                    del self.file[other]
            elif kind == "hosts" and (
                parts[:2] == ["psks", key] or parts[2:] == ["allowed_hosts", key]
            ):
                del self.file[other]

    def _in_use(self, name: str) -> bool:
        """Whether entries of the file that are not in effect still need this."""
        kind, _, key = name.partition("/")
        if kind == "qos":
            return any(fields.get("qos") == key for fields in self.file.values())
        if kind == "hosts":
            return any(other.endswith(f"/allowed_hosts/{key}") for other in self.file)
        return kind == "ports" and any(n.startswith(f"{name}/subsystems/") for n in self.file)

    def remove(self, name: str, explicit: bool) -> None:
        is_top = name == flat.top(name)
        if is_top and not explicit and self._in_use(name):
            return
        self.file.pop(name, None)
        if is_top and name.startswith(("subsystems/", "hosts/")):
            self._drop_references(name)

    def create(self, name: str) -> None:
        kind, fields = name.partition("/")[0], self.new[name]
        if name in self.file and fields:
            if kind == "hosts" and self.file[name]["key"] and not fields["key"]:
                return
            if kind in ("subsystems", "vhost"):
                self._drop(name)
                self._drop_references(name)
        self.file[name] = dict(fields)

    def modify(self, name: str, named: set[str]) -> None:
        old, new = self.old[name], self.new[name]
        if name == "pollers":
            self.file.setdefault(name, vars(Pollers()))
        if name in self.file:
            self.file[name] |= {f: new[f] for f in new if f in named or new[f] != old[f]}

    def copy_list(self, name: str, switch: str) -> None:
        directory = f"{name}/{SWITCHES[switch]}"
        self._drop(directory)
        self.file[name][switch] = self.new[name][switch]
        self.file |= {link: {} for link in self.new if flat.is_within(link, directory)}

    def _copy_missing(self, *names: str) -> None:
        for name in names:
            if name in self.new and name not in self.file:
                self.file[name] = dict(self.new[name])

    def add_dependencies(self) -> None:
        """Add the hosts, keys, ports and QoS groups that the file's new entries refer to."""
        for name in flat.changed(self.original, self.file) & self.file.keys():
            match name.split("/"):
                case ["psks", _, nqn] if f"subsystems/{nqn}" not in self.file:
                    if nqn not in (DISCOVERY_NQN, self.new[""]["discovery_nqn"]):
                        del self.file[name]
                case ["subsystems", nqn, "allowed_hosts", host] if flat.top(name) in self.file:
                    tls = f"subsystems/{nqn}/tls_hosts/{host}"
                    self._copy_missing(f"hosts/{host}", f"psks/{host}/{nqn}", tls)
                case ["ports", _, "subsystems", nqn] if f"subsystems/{nqn}" in self.file:
                    if (port := flat.top(name)) not in self.file:
                        self._copy_missing(
                            port, *(n for n in self.new if f"{port}/ana_groups/" in n)
                        )
                case _ if flat.top(name) in self.file and self.file[name].get("qos"):
                    self._copy_missing(f"qos/{self.file[name]['qos']}")
        for name in [n for n in self.file if n.startswith("ports/") and n == flat.top(n)]:
            self.file.setdefault(f"{name}/ana_groups/1", {"state": "optimized"})


def patched(file: Flat, old: Flat, new: Flat, named: Named) -> tuple[Flat, set[str]]:
    """The file with the edit, and the names that the edit is about."""
    patch = _Patch(file, old, new)
    names = flat.changed(old, new) | named.fields.keys() | named.whole
    for name in sorted(names & new.keys(), key=lambda name: name.count("/")):
        adopted = name in named.whole and name not in patch.file
        if name not in old or adopted or not new[name]:
            patch.create(name)
        else:
            patch.modify(name, named.fields.get(name, set()))
    gone = names - new.keys()
    # Hosts, ports and groups last, since whether they are still needed depends on the rest.
    for name in sorted(gone, key=lambda n: n == flat.top(n) and n.startswith(SHARED)):
        patch.remove(name, name in named.fields)
    parents = {name.rsplit("/", 2)[0] for name in names}
    for name in (names | parents) & old.keys() & new.keys() & patch.file.keys():
        for switch in SWITCHES.keys() & new[name].keys():
            listed = any(n.startswith(f"{name}/{SWITCHES[switch]}/") for n in names)
            set_anew = (
                switch in named.fields.get(name, ()) or old[name][switch] != new[name][switch]
            )
            if set_anew or (listed and patch.file[name][switch] != new[name][switch]):
                patch.copy_list(name, switch)
    patch.add_dependencies()
    return patch.file, names
