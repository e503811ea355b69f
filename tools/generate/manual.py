# SPDX-License-Identifier: GPL-2.0
"""nvmetctl's reference page and man page, from the help of its commands.

Help marks literal text with backticks, and has no other markup.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import click
from nvmetctl.cli import cli
from nvmetctl.config import model
from nvmetctl.lib import errors, system

NOTICE = "Do not edit: `make generate` writes this from nvmetctl's help."
SEE_ALSO = (
    "`nvme-connect`(1), and the manual, which starts at share/doc/nvmetctl/manual/index.rst in "
    "/usr or /usr/local."
)
PURPOSE = "configure and watch the nvmet-fast NVMe over Fabrics and vhost target"

FILES = {
    system.CONFIG_FILE: "The saved configuration. At boot nvmet-fast.service applies it, beside "
    "whatever other tools have set up. Reloading that unit makes the target match the file. "
    "Stopping it clears the target, except for the disks of running and paused VMs.",
    system.LEARNED_FILE: "What has been learned about the saved volumes' disks.",
    f"{model.RESERVATIONS_DIRECTORY}/": "The disks' stored reservations.",
    f"{system.RUN_DIRECTORY}/": "The lock, the change under way, what is waiting to be served, "
    "this head's role in each pair, and copies of the loaded modules for `reload`.",
    "/run/vhost-fast/NAME.sock": "The socket of `nvmetctl vhost serve`. NAME.lock is its lock, "
    "and `reload` pauses the server through a hidden socket beside it.",
    "/run/vhost-fast/scsi/WWPN.sock": "The same for a SCSI target. A WWPN of more than 81 "
    "characters is shortened.",
    "/etc/nvmet-fast/vhost/NAME.env": "May set OPTIONS for `vhost-fast-blk@NAME.service`.",
    "/etc/nvmet-fast/vhost/scsi/WWPN.env": "May set OPTIONS for `vhost-fast-scsi@WWPN.service`.",
    "/etc/modprobe.d/nvmet-fast-takeover.conf": "Written by `nvmetctl takeover on`.",
    "/etc/systemd/system/nvmet.service.d/nvmet-fast-takeover.conf": "Written with it.",
    "/etc/modprobe.d/vhost-fast-takeover.conf": "Written by `nvmetctl vhost takeover on`.",
}
EXAMPLES = {
    "Serve a disk to one host, now and after every boot": (
        "nvmetctl export /dev/vg0/db1 --host nqn.2026-12.org.example:db1",
    ),
    "Divide a volume among eight VMs that share 200,000 IOPS": (
        "nvmetctl qos create tenants --iops 200000",
        "nvmetctl split /dev/vg0/vms 8 --vhost scsi --qos tenants",
    ),
    "Completion for bash, zsh and fish is installed with nvmetctl. After an installation with "
    "pip, add this to `~/.bashrc`": ('eval "$(_NVMETCTL_COMPLETE=bash_source nvmetctl)"',),
}


class Heading(NamedTuple):
    level: int
    text: str


class Definition(NamedTuple):
    term: str
    text: str


class Literal(NamedTuple):
    lines: tuple[str, ...]


Block = Heading | Definition | Literal | str  # a string is a paragraph


def _describe(context: click.Context) -> Iterator[Block]:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield Literal((usage,))
    for text in (command.help, command.epilog):
        yield from filter(None, inspect.cleandoc(text or "").split("\n\n"))
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            yield Definition(*record)


def _commands(parent: click.Context) -> Iterator[Block]:
    if not isinstance(group := parent.command, click.Group):
        return
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command
        context = click.Context(command, parent, name)
        yield Heading(2 if parent.parent else 1, context.command_path.partition(" ")[2])
        yield from _describe(context)
        yield from _commands(context)


def _blocks() -> Iterator[Block]:
    root = click.Context(cli, info_name="nvmetctl")
    yield Heading(0, "Description")
    yield from _describe(root)
    yield Heading(0, "Commands")
    yield from _commands(root)
    yield Heading(0, "Exit status")
    meanings = {0: "The command succeeded.", 2: "The command line is wrong."}
    for kind in (errors.Error, errors.Incomplete, errors.Invalid, errors.Unavailable):
        meanings[kind.exit_code] = str(kind.__doc__)
    yield from (Definition(str(code), text) for code, text in sorted(meanings.items()))
    yield Heading(0, "Files")
    yield from (Definition(*each) for each in FILES.items())
    yield Heading(0, "Examples")
    for purpose, lines in EXAMPLES.items():
        yield from (f"{purpose}:", Literal(lines))


def _inline(text: str, literal: str) -> str:
    return re.sub(r"`([^`]+)`", lambda match: literal.format(match[1]), " ".join(text.split()))


def _rst_text(text: str, indent: str = "") -> str:
    # Sphinx would print the two hyphens of an option as a dash.
    text = re.sub(r"`[^`]+`|(--[a-z][a-z-]*|'')", lambda m: f"`{m[1]}`" if m[1] else m[0], text)
    lines = textwrap.wrap(_inline(text, "``{}``"), 100 - len(indent), break_on_hyphens=False)
    return "\n".join(indent + line for line in lines)


def _rst(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{text}\n{'=-~'[level] * len(text)}"
        case Definition(term, text):
            marked = term if term.isdigit() else f"``{term}``"
            return f"{marked}\n{_rst_text(text, '    ')}"
        case Literal(lines):
            return "::\n\n" + "\n".join(f"    {line}" for line in lines)
        case _:
            return _rst_text(block)


def _roff_text(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", _inline(escaped, r"\fB{}\fP"))


def _roff(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f".SS {_roff_text(text)}" if level else f".SH {text.upper()}"
        case Definition(term, text):
            return f".TP\n{_roff_text(f'`{term}`')}\n{_roff_text(text)}"
        case Literal(lines):
            return "\n".join([".PP", ".nf", *(_roff_text(f"`{line}`") for line in lines), ".fi"])
        case _:
            return f".PP\n{_roff_text(block)}"


def files() -> dict[str, str]:
    """Each file's content by its name."""
    blocks, licence = list(_blocks()), "SPDX-License-Identifier: GPL-2.0"
    rst = [f".. {licence}", f".. {NOTICE}", "========\nnvmetctl\n========"]
    rst += [".. contents::\n   :local:\n   :depth: 2", *map(_rst, blocks)]
    roff = [rf".\" {licence}", rf".\" {NOTICE}"]
    roff += ['.TH NVMETCTL 8 "" nvmet-fast "System Administration"', ".SH NAME"]
    roff += [_roff_text(f"nvmetctl - {PURPOSE}"), *map(_roff, blocks), ".SH SEE ALSO"]
    roff.append(_roff_text(SEE_ALSO))
    return {
        "Documentation/reference/nvmetctl.rst": "\n\n".join(rst) + "\n",
        "tools/nvmetctl/data/nvmetctl.8": "\n".join(roff) + "\n",
    }
