# SPDX-License-Identifier: GPL-2.0
"""nvmetctl limit"""

from collections.abc import Callable
from typing import Any

import click

from ..apply import target
from ..config import attributes, values
from ..config.model import Limits
from ..kernel import configfs
from ..lib import output
from . import common
from .flags import json_option

_MEANINGS = {
    "unadmitted_connections": "Connections that are not yet admitted.",
    "unadmitted_per_address": "Connections from one address that are not yet admitted.",
    "host_controllers": "One host's controllers.",
    "host_queues": "One host's I/O queues.",
    "host_queue_bytes": "One host's memory for controllers and queues.",
    "host_buffer_bytes": "One host's memory for data.",
    "vm_buffer_bytes": "One vhost device's memory for data.",
}


def _text(field: str, value: int | None) -> str:
    if value is None:
        return ""
    return values.format_size(value) if field.endswith("_bytes") else str(value)


def _option(field: str) -> Callable[[Any], Any]:
    parse = attributes.find(Limits, field).parse
    convert = common.parameter_type(
        lambda text: text if text == "default" else parse(text),
        "size" if field.endswith("_bytes") else "number",
    )
    return click.option(f"--{field.replace('_', '-')}", field, type=convert, help=_MEANINGS[field])


@click.group()
def limit() -> None:
    """Limits on what one host or VM can take."""


@limit.command("show")
@json_option
def show_limits(as_json: bool) -> None:
    """Print the limits, and their defaults on this machine.

    Most defaults follow the machine's memory. A limit whose module is not loaded, or is too old
    to have it, is shown as `-`, or in JSON as null.
    """
    seen = target.read()
    defaults = common.fields(seen.live.default_limits)
    record = {field: n or defaults[field] for field, n in common.fields(seen.live.limits).items()}
    if any(configfs.lacks(seen.tree, attribute.file) for attribute in attributes.of(Limits())):
        output.warn(f"some limits are not in effect: {configfs.TOO_OLD}")
    if as_json:
        output.print_json(record)
        return
    rows = [
        (field.replace("_", "-"), _text(field, record[field]), _text(field, default))
        for field, default in defaults.items()
    ]
    output.print_table(("LIMIT", "VALUE", "DEFAULT"), rows)


@limit.command("set")
@common.options(*map(_option, _MEANINGS))
@common.temporary_option
def set_limits(**settings: Any) -> None:
    """Change limits; the word `default` puts one back.

    A NUMBER is from 1 to 16777216, and a SIZE is above 0. A lower limit holds for new use.
    Hosts stay connected, and VMs keep their disks.
    """
    common.require_some(settings)
    with common.edit() as edit:
        limits = edit.update("limits", edit.config.limits, settings)
        for field in (field for field, value in settings.items() if value == "default"):
            setattr(limits, field, None)
