# SPDX-License-Identifier: GPL-2.0
"""nvmetctl poller and nvmetctl discovery: the settings that exist once."""

import errno
from typing import Any

import click

from ..apply import target
from ..config import values
from ..config.model import Pollers
from ..kernel import configfs, netlink
from ..lib import output
from ..lib.errors import Error
from . import common
from .flags import json_option


@click.group()
def poller() -> None:
    """Pollers: the kernel threads that do the I/O."""


@poller.command("show")
@json_option
def show_pollers(as_json: bool) -> None:
    """Print the pollers' settings. `nvmetctl top` shows their load."""
    record = common.fields(target.read().live.pollers)
    if as_json:
        output.print_json(record)
    else:
        columns = {"CPUS": "cpus", "SPIN (US)": "spin_us", "HISTOGRAMS": "latency_histograms"}
        columns |= {"NIC POLLING": "nic_polling", "BALANCE": "balance"}
        common.print_records([record | {"cpus": record["cpus"] or "all"}], columns, as_json)


@poller.command("set")
@click.option(
    "--cpus",
    type=common.parameter_type(lambda text: values.cpu_list("" if text == "all" else text), "list"),
    help="The CPUs to poll on, such as 0-3,8; or all, which leaves out isolated CPUs.",
)
@common.setting(Pollers, "spin_us", "us", "How long to spin before sleeping; max: for ever.")
@common.switch("nic_polling", "Poll the NIC's queues while spinning.")
@common.switch("balance", "Move queues between pollers as their load changes.")
@common.switch("latency_histograms", "Measure each I/O's latency.")
@common.temporary_option
def set_pollers(**settings: Any) -> None:
    """Change the pollers' settings. Hosts stay connected."""
    common.require_some(settings)
    with common.edit() as edit:
        edit.update("pollers", edit.config.pollers, settings)


@poller.command("queues")
@json_option
def list_queues(as_json: bool) -> None:
    """List the queues of hosts and VMs, each with its id and its poller."""
    configfs.open_tree()
    columns = {"ID": "id", "CPU": "poller", "PINNED": "pinned_cpu", "MOVES": "moves"}
    columns |= {"TRANSPORT": "transport", "HOST": "host", "TARGET": "target", "QUEUE": "queue"}
    records = [
        {field: getattr(each, field) for field in columns.values()}
        for each in netlink.snapshot().connections
    ]
    common.print_records(records, columns, as_json)


def _pin(queue: str, cpu: str) -> None:
    tree = configfs.open_tree()
    if configfs.lacks(tree, "pollers/pin"):
        raise Error(f"cannot pin queues: {configfs.TOO_OLD}")
    try:
        tree.write("pollers/pin", f"{queue} {cpu}")
    except FileNotFoundError:
        raise Error(f"there is no queue {queue}; `nvmetctl poller queues` lists them") from None
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise Error(f"CPU {cpu} has no poller; `nvmetctl top` lists those that have") from None


_queue_argument = click.argument(
    "queue",
    type=common.parameter_type(
        lambda text: text if text == "all" else str(values.number(1, 2**31 - 1)(text)), "id"
    ),
)


@poller.command("pin")
@_queue_argument
@click.argument("cpu", type=common.parameter_type(values.number(0, 2**31 - 1), "cpu"))
def pin(queue: str, cpu: int) -> None:
    """Move a queue to the poller of CPU, and keep it there.

    QUEUE is an id from `nvmetctl poller queues`, or all. A pin ends with its connection. A VM's
    queue also loses it when the VM is paused or reset, and at a reload.
    """
    _pin(queue, str(cpu))


@poller.command("unpin")
@_queue_argument
def unpin(queue: str) -> None:
    """Let a queue, or all, move again."""
    _pin(queue, "none")


@click.group()
def discovery() -> None:
    """The discovery service, which every port offers."""


@discovery.command("show")
@json_option
def show_discovery(as_json: bool) -> None:
    """Print its NQN."""
    nqn = target.read().live.discovery_nqn
    if as_json:
        output.print_json({"nqn": nqn})
    else:
        output.say(nqn)


@discovery.command("set")
@click.option("--nqn", type=common.NQN, required=True, help="The standard NQN works as well.")
@common.temporary_option
def set_discovery(nqn: str) -> None:
    """Give it an NQN of its own."""
    with common.edit() as edit:
        edit.update("", edit.config, {"discovery_nqn": nqn})
