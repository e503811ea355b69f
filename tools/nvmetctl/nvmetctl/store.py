# SPDX-License-Identifier: GPL-2.0
"""Writing a configuration file without losing the one that is there."""

import hashlib
from pathlib import Path

from . import combine, fileformat, jsonfile, output, system
from .errors import Error, Invalid, itemize
from .model import Config


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def backup_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.bak")


def current(file: Path) -> bytes:
    """The content that is about to be replaced."""
    if not file.exists():
        return b""
    if not file.is_file():
        raise Error(f"{file}: is not a regular file; name a file to write")
    return jsonfile.read(file)


def write(file: Path, content: bytes) -> None:
    """Replace file, which is not a link, and keep what it held."""
    old = current(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    if old and old != content:
        system.replace_file(backup_of(file), old)
    system.replace_file(file, content)


def check_losses(file: Path, running: Config, loaded_digest: str | None, force: bool) -> None:
    """Refuse to drop entries that were never in effect: nobody chose to remove those."""
    old = current(file)
    if not old or digest(old) == loaded_digest:
        return
    try:
        saved = fileformat.parse(old, str(file))
        lost = combine.losses(saved.config, running) + saved.unsupported
    except Invalid as error:
        lost = [f"all of it, since {error}"]
    if not lost:
        return
    if not force:
        raise Error(
            itemize(f"{file} has entries that are not in effect, and saving would drop them:", lost)
            + f"\nKeep them with `nvmetctl apply --merge {file}` first, or drop them with --force."
        )
    output.warn(itemize(f"dropping from {file} (kept in {backup_of(file)}):", lost))
