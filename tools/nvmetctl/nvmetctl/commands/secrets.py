# SPDX-License-Identifier: GPL-2.0
"""nvmetctl keygen and nvmetctl psk"""

import os
from pathlib import Path

import click

from .. import keys, output, target, values
from ..errors import Error
from ..model import DISCOVERY_NQN, Psk, psk_name
from . import common

_pair = common.options(
    click.argument("host", type=common.NQN, shell_complete=common.complete_host),
    common.subsystem_argument,
)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--tls", is_flag=True, help="A TLS pre-shared key, not a DH-HMAC-CHAP key.")
@click.option(
    "--bits", type=click.Choice(["256", "384", "512"]), default="256", help="[default: 256]"
)
def keygen(file: Path, tls: bool, bits: str) -> None:
    """Write a random key to a new FILE, with mode 0600."""
    if file == Path("-"):
        raise click.UsageError("Keys are not printed; name a file.")
    if tls and bits == "512":
        raise click.UsageError("A TLS key has 256 or 384 bits.")
    key = keys.generate(keys.TLS if tls else keys.DHCHAP, int(bits) // 8)
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise Error(f"{file}: exists already; name a new file") from None
    with open(descriptor, "w", encoding="ascii") as stream:
        stream.write(key + "\n")


@click.group()
def psk() -> None:
    """TLS pre-shared keys: one for each host and subsystem."""


@psk.command("list")
@output.json_option
def list_psks(as_json: bool) -> None:
    """List who has a key. Keys are never shown."""
    records = [{"host": host, "subsystem": nqn} for host, nqn in target.read().live.psks]
    common.print_records(records, {"HOST": "host", "SUBSYSTEM": "subsystem"}, as_json)


@psk.command("set")
@_pair
@common.key_option("key", values.tls_key, "The key; - is standard input.", required=True)
def set_psk(host: str, nqn: str, key: str) -> None:
    """Give HOST a key for a subsystem, in place of the one it has."""
    with target.edit() as config:
        if nqn not in (config.discovery_nqn, DISCOVERY_NQN):
            common.find_subsystem(config, nqn)
        config.psks[host, nqn] = Psk(key)


@psk.command()
@_pair
def delete(host: str, nqn: str) -> None:
    """Delete a key. Connections that were made with it stay."""
    with target.edit() as config:
        if not config.psks.pop((host, nqn), None):
            raise Error(
                f"{psk_name(host, nqn)}: does not exist; `nvmetctl psk list` shows what does"
            )
