# SPDX-License-Identifier: GPL-2.0
"""Every command, and nothing but its options, help and output.

A new command goes into a module here and into COMMANDS, which imports it only when it is used.
"""

import importlib
from typing import Any

import click

from .. import __version__
from ..lib import output
from ..lib.errors import Error, Unavailable

# command: (module, name in it)
COMMANDS = {
    "export": ("export", "export"),
    "unexport": ("export", "unexport"),
    "split": ("volumes", "split"),
    "resize": ("volumes", "resize"),
    "apply": ("applying", "apply"),
    "restore": ("applying", "restore"),
    "retry": ("applying", "retry"),
    "save": ("files", "save"),
    "clear": ("applying", "clear"),
    "reload": ("reload", "reload"),
    "import-spdk": ("files", "import_spdk"),
    "import-lio": ("files", "import_lio"),
    "subsystem": ("subsystem", "subsystem"),
    "namespace": ("namespace", "namespace"),
    "reservation": ("reservation", "reservation"),
    "pair": ("pair", "pair"),
    "port": ("port", "port"),
    "referral": ("referral", "referral"),
    "host": ("host", "host"),
    "disconnect": ("disconnect", "disconnect"),
    "psk": ("secrets", "psk"),
    "keygen": ("secrets", "keygen"),
    "vhost": ("vhost", "vhost"),
    "qos": ("qos", "qos"),
    "discovery": ("settings", "discovery"),
    "poller": ("settings", "poller"),
    "limit": ("limit", "limit"),
    "show": ("monitor", "show"),
    "top": ("monitor", "top"),
    "events": ("monitor", "events"),
    "metrics": ("monitor", "metrics"),
    "doctor": ("monitor", "doctor"),
    "report": ("monitor", "report"),
    "is-exported": ("udev", "is_exported"),
    "release-disks": ("udev", "release_disks"),
    "keep-modules": ("reload", "keep_modules"),
    "takeover": ("takeover", "takeover"),
    "bench": ("bench", "bench"),
}

EPILOG = """
Run nvmetctl as root. Commands that set something up load the modules if necessary. Only
`takeover` and `bench` change the stock targets. Results go to standard output, and warnings
and errors to standard error. Keys are never printed.

Changes are made one at a time, under a lock. `apply`, `retry` and `clear` do as much as they
can, and every other change is made wholly or undone. If a command is killed, the next one
finishes its change.

Without --force, nvmetctl refuses a change that would, as a side effect, take a disk from a
connected host or from a running or paused VM, or let a host do without TLS or its key. A
removal succeeds only when none of the writes that it stops can still land. After 30 s
nvmetctl gives up, and names the stuck requests.

A DEVICE is a block device, a regular file, a part of either as `slice:OFFSET:SIZE:PATH`, or
`null:SIZE`, which reads zeros and drops writes. A SIZE or OFFSET is in bytes, or ends in K, M,
G or T (powers of 1024).

A device that is mounted, used as swap, part of another device or open in stock nvmet or LIO,
itself or through a partition, is refused without --shared. A device that is exported already,
holds an image such as qcow2, or has neither an identifier nor a name that outlasts a reboot
is refused without --force. A slice may not overlap anything else that is served, unless both
are read-only.
"""


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name]
        command: click.Command = getattr(importlib.import_module(f".{module}", __name__), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            import difflib

            for near in difflib.get_close_matches(args[0], COMMANDS, 1, cutoff=0.7):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except Error as error:
            failure = error
        except MemoryError:
            failure = Error("out of memory")
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            message = f"{place}{error.strerror or error}"
            if isinstance(error, PermissionError):
                failure = Unavailable(f"{message}; run this as root")
            else:
                failure = Error(message)
        output.note(str(failure))
        ctx.exit(failure.exit_code)


@click.group(cls=Root, epilog=EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="nvmetctl %(version)s")
def cli() -> None:
    """Configure and watch nvmet-fast: NVMe over Fabrics, and disks for VMs.

    Start with `nvmetctl export DEVICE --host NQN`. A change takes effect at once, and is also
    made in the saved file, which is applied at boot, unless --temporary is given.
    """


def main() -> None:
    cli(prog_name="nvmetctl")
