# SPDX-License-Identifier: GPL-2.0
"""How much of the target an export has to read.

A disk that no volume has anything to do with concerns only its own subsystem. Here it is only
decided whether that is so. In any doubt the whole target is read, and the guards judge.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ..config import flat, identity, model, slices
from ..config.model import Config, Namespace, Record, Volume
from ..kernel import configfs, netlink
from ..kernel.configfs import Part, Tree
from ..lib import system
from ..local.survey import Survey
from . import draining, overlap, reservation_ids, state


class Export(NamedTuple):
    path: str
    nqn: str | None
    hosts: Collection[str]

    def subsystem(self, survey: Survey) -> str:
        """The NQN, unless the disk is exported already."""
        return self.nqn or identity.export_nqn(system.machine_id(), survey.fingerprint(self.path))


def _outlines(tree: Tree, known: state.State) -> Iterator[tuple[str, Volume]]:
    """Every volume, with just what says which bytes and which stored reservations it has."""
    dump = {draining.name_of(each): each for each in netlink.volumes() if each.state == "serving"}
    for name in configfs.volume_names(tree):
        if (served := dump.get(name)) and served.backend:
            path = served.path.removeprefix(model.MASK)
            volume: Volume = Namespace(path, enable=True, backend=served.backend)
            # The dump lacks this, and another tool can change it while the volume is served.
            volume.resv_id = tree.read(f"{name}/resv_id")
        else:
            volume = configfs.read_volume(tree, name)
        volume.record = known.last_record(name)
        yield name, volume


def _is_same_path(first: str, second: str) -> bool:
    return (slices.parse(first) or first) == (slices.parse(second) or second)


def _shares_disk(new: Volume, running: Mapping[str, Volume], saved: Config, survey: Survey) -> bool:
    """Under any name, or by a claim on the same disk. Only slices that lie apart do not count."""
    if not (extent := survey.extent(new.path)):
        return False
    for name, other in survey.open_extents(running).items():
        same_backend = running[name].backend == survey[new.path].backend
        if other.overlaps(extent) if same_backend else other.device == extent.device:
            return True
    by_name = Namespace(new.path)
    return any(
        overlap.by_record(new, each) or overlap.by_record(by_name, each)
        for _, each in (*running.items(), *saved.volumes())
    )


def _shares_reservations(new: Volume, running: Mapping[str, Volume]) -> bool:
    """Whether the name that its reservations would get is taken, as by a clone."""
    ours = reservation_ids.derived("", new)  # only a null disk's depends on the volume's name
    return any(reservation_ids.effective(name, each) == ours for name, each in running.items())


def part(export: Export, tree: Tree, saved: Config, survey: Survey) -> Part | None:
    """None for the whole target."""
    found, nqn, known = survey[export.path], export.subsystem(survey), state.load(tree)
    subsystem = f"subsystems/{nqn}"
    # Every edit tries again the links that wait, and the volumes that wait for what it changes.
    if found.problem or any(
        name.startswith("ports/") or flat.top(each.blocker) == subsystem
        for name, each in known.pending.items()
    ):
        return None
    try:
        running = dict(_outlines(tree, known))
    except OSError:
        return None
    for name, each in running.items():
        if each.enable and not each.backend:
            return None  # the module is too old to say what it has open
        if flat.top(name) == subsystem and _is_same_path(each.path, export.path):
            return None  # it may be a null disk, which no other check would recognise
    new = Namespace(export.path, record=Record(found.id))
    if _shares_disk(new, running, saved, survey) or _shares_reservations(new, running):
        return None
    return Part(nqn, export.hosts)
