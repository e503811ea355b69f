# SPDX-License-Identifier: GPL-2.0
"""split and resize: commands on devices, whoever serves them."""

from collections.abc import Mapping
from typing import Any

import click

from .. import devices, model, output, resizing, slices, target, values
from ..errors import Error
from ..model import Config, Disk, Namespace, Volume
from ..slices import Slice
from . import admission, common, vhost

MAX_SLICES = 1024


def _divide(device: str, count: int, align: int | None, size: int | None) -> list[Slice]:
    if not device.startswith("/"):
        raise Error(f"{device}: only a whole block device or file can be split")
    admission.require_present(device)
    unit, start = (align, 0) if align else devices.alignment(device)
    room = max(devices.size(device) - start, 0)
    if size and size % unit:
        multiple = values.format_size(unit)
        raise Error(f"{device}: --size must be a multiple of {multiple}, or give --align")
    size = size or room // count // unit * unit
    if not size or size * count > room:
        each = values.format_size(size or unit)
        raise Error(
            f"{device}: its {room} bytes do not hold {count} slices of {each}; ask for less"
        )
    return [Slice(start + index * size, size, device) for index in range(count)]


def _require_free(served: Mapping[str, Volume], parts: list[Slice], force: bool) -> None:
    """The slices lie end to end, so one check covers them all."""
    span = parts[0]._replace(size=sum(part.size for part in parts))
    admission.require_unused(served, Namespace(str(span)), force)


def _as_namespaces(config: Config, nqn: str, paths: list[str], settings: Any) -> list[Any]:
    namespaces, records = common.find_subsystem(config, nqn).namespaces, []
    for path in paths:
        nsid = common.free_number(namespaces, model.MAX_NSID, f"subsystems/{nqn}/namespaces")
        namespaces[nsid] = common.update(Namespace(path, enable=True), settings)
        records.append({"nqn": nqn, "nsid": nsid})
    return records


def _as_disks(config: Config, kind: str, paths: list[str], settings: Any) -> list[Any]:
    disks = (common.update(Disk(path, enable=True), settings) for path in paths)
    return [{"type": kind, "name": vhost.add_endpoint(config, kind, None, d)} for d in disks]


@click.command()
@click.argument("device", type=common.DEVICE)
@click.argument("count", metavar="N", type=click.IntRange(1, MAX_SLICES))
@click.option("--size", type=common.SIZE, help="Of each slice. [default: an equal share]")
@click.option("--align", type=common.SIZE, help="[default: 1M, and the device's stripe]")
@click.option(
    "--nqn",
    type=common.NQN,
    shell_complete=common.complete_subsystem,
    help="Serve them as namespaces of this subsystem.",
)
@click.option("--vhost", "kind", type=vhost.TYPE, help="Serve each as a VM's disk.")
@common.volume_options
@common.force_option
@output.json_option
def split(
    device: str,
    count: int,
    size: int | None,
    align: int | None,
    nqn: str | None,
    kind: str | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Divide DEVICE into N aligned slices, and print their paths.

    Nothing is written to the device. Without --nqn or --vhost nothing is served either:
    give the paths to export, namespace create or vhost create.
    """
    if nqn and kind:
        raise click.UsageError("Give either --nqn or --vhost.")
    if not (nqn or kind) and any(value is not None for value in settings.values()):
        raise click.UsageError("Settings are for slices that are served; give --nqn or --vhost.")
    if size == 0 or align == 0 or (align or 0) % 512:
        raise click.UsageError("--size and --align must be multiples of 512, and above 0.")
    parts = _divide(device, count, align, size)
    paths = [common.DEVICE(str(part)) for part in parts]
    if nqn or kind:
        with target.edit() as config:
            admission.require_qos(config, Namespace(qos=settings["qos"] or ""))
            _require_free(config.served(), parts, force)
            if nqn:
                owners = _as_namespaces(config, nqn, paths, settings)
            else:
                owners = _as_disks(config, str(kind), paths, settings)
    else:
        # The same list may be asked for again when some of it is served.
        own, served = set(map(devices.key, paths)), target.intended_if_loaded().served()
        others = {name: each for name, each in served.items() if devices.key(each.path) not in own}
        _require_free(others, parts, force)
        owners = [{}] * count

    if as_json:
        records = [{"path": str(p), "offset": p.offset, "size": p.size} for p in parts]
        output.print_json([record | owner for record, owner in zip(records, owners, strict=True)])
        return
    for path, owner in zip(paths, owners, strict=True):
        output.say(f"{owner.get('nsid') or owner['name']} {path}" if owner else path)


@click.command()
@click.argument("only", metavar="[DEVICE]...", type=common.DEVICE, nargs=-1)
def resize(only: tuple[str, ...]) -> None:
    """Tell hosts and guests the size of these devices, or of all.

    udev runs this when a block device changes. Run it yourself after resizing a file.
    """
    seen = target.read()
    volumes = seen.live.served()
    if only:
        keys = {name: devices.key(slices.base(volume.path)) for name, volume in volumes.items()}
        wanted = {devices.key(slices.base(path)): path for path in only}
        for key in wanted.keys() - keys.values():
            raise Error(f"{wanted[key]} is not served; `nvmetctl show` lists what is")
        volumes = {name: volume for name, volume in volumes.items() if keys[name] in wanted}
    resizing.announce(seen.tree, volumes)
