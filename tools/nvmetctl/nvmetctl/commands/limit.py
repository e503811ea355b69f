# SPDX-License-Identifier: GPL-2.0
"""nvmetctl limit"""

from collections.abc import Callable
from typing import Any

import click

from .. import attributes, configfs, output, target, values
from ..model import Limits
from . import common

_MEANINGS = {
    "unadmitted_connections": "Connections that are not yet admitted.",
    "unadmitted_per_address": "Those from one address.",
    "host_controllers": "One host's controllers.",
    "host_queues": "One host's I/O queues.",
    "host_buffer_bytes": "One host's memory for data.",
    "vm_buffer_bytes": "One vhost device's memory for data.",
}


def _text(field: str, value: int | None) -> str:
    if value is None:
        return ""
    return values.format_size(value) if field.endswith("_bytes") else str(value)


def _option(field: str) -> Callable[[Any], Any]:
    default, parse = getattr(Limits(), field), attributes.find(Limits, field).parse
    convert = common.parameter_type(
        lambda text: default if text == "default" else parse(text),
        "size" if field.endswith("_bytes") else "number",
    )
    text = f"{_MEANINGS[field]} [default: {_text(field, default)}]"
    return click.option(f"--{field.replace('_', '-')}", field, type=convert, help=text)


@click.group()
def limit() -> None:
    """Limits on what one host or VM can take."""


@limit.command("show")
@output.json_option
def show_limits(as_json: bool) -> None:
    """Print the limits, and their defaults."""
    seen = target.read()
    record = common.fields(seen.live.limits)
    if lacking := [a.field for a in attributes.of(Limits()) if configfs.lacks(seen.tree, a.file)]:
        record |= dict.fromkeys(lacking)
        output.warn(f"some limits are not in effect: {configfs.TOO_OLD}")
    if as_json:
        output.print_json(record)
        return
    rows = [
        (field.replace("_", "-"), _text(field, record[field]), _text(field, default))
        for field, default in common.fields(Limits()).items()
    ]
    output.print_table(("LIMIT", "VALUE", "DEFAULT"), rows)


@limit.command("set")
@common.options(*map(_option, _MEANINGS))
def set_limits(**settings: Any) -> None:
    """Change limits; the word `default` puts one back.

    A lower limit holds for new use. Hosts stay connected, and VMs keep their disks.
    """
    common.require_some(settings)
    with target.edit() as config:
        common.update(config.limits, settings)
