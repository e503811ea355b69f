# SPDX-License-Identifier: GPL-2.0
"""split and resize: commands on devices, whoever serves them."""

from collections.abc import Mapping
from typing import Any

import click

from ..apply import admission, resizing, servers, target
from ..apply.editing import Edit
from ..config import slices, values
from ..config.model import Namespace, Volume
from ..config.slices import Slice
from ..lib import output
from ..lib.errors import Error
from ..local import devices
from ..local.survey import Survey
from . import common, vhost, vmm
from .flags import json_option

MAX_SLICES = 1024


def _divide(
    survey: Survey, device: str, count: int, align: int | None, size: int | None
) -> list[Slice]:
    if not device.startswith("/"):
        raise Error(f"{device}: only a whole block device or file can be split")
    found = admission.require_present(survey, device)
    unit, start = (align, 0) if align else devices.alignment(device)
    room = max(found.size - start, 0)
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


def _require_free(
    survey: Survey, served: Mapping[str, Volume], parts: list[Slice], shared: bool
) -> None:
    """The slices lie end to end, so one check covers them all."""
    span = parts[0]._replace(size=sum(part.size for part in parts))
    admission.require_unused(
        served, Namespace(str(span), shared=shared), survey, common.is_forced()
    )


def _serve(edit: Edit, path: str, nqn: str | None, kind: str, settings: Any) -> dict[str, Any]:
    if not nqn:
        disk = admission.new_disk(edit, path, settings | {"enable": True})
        admission.note_disk(edit.survey, disk)
        return {"type": kind, "name": vhost.add_endpoint(edit, kind, None, disk)}
    namespaces = common.find_subsystem(edit.config, nqn).namespaces
    nsid = common.free_nsid(edit, nqn)
    namespaces[nsid] = common.update(Namespace(path, enable=True), settings)
    admission.note_disk(edit.survey, namespaces[nsid])
    return {"nqn": nqn, "nsid": nsid}


@click.command()
@click.argument("device", type=common.DEVICE)
@click.argument("count", metavar="N", type=click.IntRange(1, MAX_SLICES))
@click.option("--size", type=common.SIZE, help="The size of each slice. [default: an equal share]")
@click.option(
    "--align",
    type=common.SIZE,
    help="Start each slice at a multiple of this. [default: 1M, and the device's stripe]",
)
@click.option(
    "--nqn",
    type=common.NQN,
    shell_complete=common.complete_subsystem,
    help="Serve them as namespaces of this subsystem.",
)
@click.option("--vhost", "kind", type=vhost.TYPE, help="Serve each as a VM's disk.")
@common.volume_options
@common.force_option
@json_option
@common.temporary_option
def split(
    device: str,
    count: int,
    size: int | None,
    align: int | None,
    nqn: str | None,
    kind: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Divide DEVICE into N aligned slices, and print their paths.

    Nothing is written to the device. Without --nqn or --vhost nothing is served either: give
    the paths to export, namespace create or vhost create.

    There are at most 1024 slices, all of one size. With --nqn or --vhost each path is printed
    after its NSID or name. Slices that would overlap what is served are refused.
    """
    if nqn and kind:
        raise click.UsageError("Give either --nqn or --vhost.")
    given = {field for field, value in settings.items() if value is not None}
    if not (nqn or kind) and given - {"shared"}:
        raise click.UsageError("Settings are for slices that are served; give --nqn or --vhost.")
    if size == 0 or align == 0 or (align or 0) % 512:
        raise click.UsageError("--size and --align must be multiples of 512, and above 0.")
    survey, shared = Survey(), bool(settings["shared"])
    parts = _divide(survey, device, count, align, size)
    paths = [common.DEVICE(str(part)) for part in parts]
    if nqn or kind:
        with common.edit() as edit:
            admission.require_qos(edit.config, Namespace(qos=settings["qos"] or ""))
            _require_free(edit.survey, edit.config.served(), parts, shared)
            admission.require_identifiable(edit, device)
            admission.require_raw(edit.survey, paths[:1], edit.force)
            owners = [_serve(edit, path, nqn, str(kind), settings) for path in paths]
    else:
        # The same list may be asked for again when some of it is served.
        served = target.read().intended().served() if target.exists() else {}
        own = {part[:2] for part in parts}
        others = {
            name: each
            for name, each in served.items()
            if (slices.parse(each.path) or ())[:2] not in own
            or not admission.is_on(each, device, survey[device])
        }
        _require_free(survey, others, parts, shared)
        owners = [{}] * count

    if as_json:
        records = [{"path": str(p), "offset": p.offset, "size": p.size} for p in parts]
        output.print_json([record | owner for record, owner in zip(records, owners, strict=True)])
    else:
        for path, owner in zip(paths, owners, strict=True):
            output.say(f"{owner.get('nsid') or owner['name']} {path}" if owner else path)
    if kind and servers.are_managed(kind):
        vmm.start_servers(kind, [each["name"] for each in owners], vmm.Wishes(), is_new=True)


@click.command()
@click.argument("only", metavar="[DEVICE]...", type=common.DEVICE, nargs=-1)
@click.option("--block-devices", is_flag=True, help="Leave files alone.")
def resize(only: tuple[str, ...], block_devices: bool) -> None:
    """Tell hosts and guests the size of these devices, or of all.

    udev runs this when a block device changes. Run it yourself after resizing a file.
    """
    seen = target.read()
    volumes = seen.live.served()
    if block_devices:
        volumes = {n: each for n, each in volumes.items() if not each.backend.startswith("file")}
    seen.survey.look_at(only)
    chosen: dict[str, Volume] = {}
    for path in only:
        found = {n: v for n, v in volumes.items() if admission.is_on(v, path, seen.survey[path])}
        if not found:
            raise Error(f"{path} is not served; `nvmetctl show` lists what is")
        chosen |= found
    volumes = chosen if only else volumes
    resizing.announce(seen.tree, volumes)
