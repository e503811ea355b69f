# SPDX-License-Identifier: GPL-2.0
"""This machine's files and tools. Tests move the files under the directory in $NVMETCTL_ROOT."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

CONFIG_FILE = "/etc/nvmet-fast/config.json"
LEARNED_FILE = "/etc/nvmet-fast/disks.json"
RUN_DIRECTORY = "/run/nvmet-fast"
RELOAD_FILE = f"{RUN_DIRECTORY}/reload.json"  # exists while a reload has the target down


def is_real() -> bool:
    return not os.environ.get("NVMETCTL_ROOT")


def path(absolute: str) -> Path:
    return Path(os.environ.get("NVMETCTL_ROOT", "") + absolute)


def read(file: Path) -> str:
    """The text of a small file such as sysfs has, or "" if there is none."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""


@contextlib.contextmanager
def _beside(file: Path, content: bytes) -> Iterator[Path]:
    """A temporary file. Its name is fixed, so that one left by a killed command goes next time."""
    temporary = file.with_name(f".{file.name}.new")
    try:
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        yield temporary
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(file: Path, content: bytes) -> None:
    """Give file this content and mode 0600. A crash leaves either the old or the new."""
    with _beside(file, content) as temporary:
        temporary.replace(file)
        sync_directory(file.parent)


def require_space(file: Path, size: int) -> None:
    """Fail now as replace_file would later."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with _beside(file, os.urandom(size)):
        pass


def run(*command: str) -> tuple[str, str]:
    """Return a system tool's output, and its error message if it failed."""
    import subprocess

    if not is_real():
        return "", "not run, because NVMETCTL_ROOT is set"
    search = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin:" + os.environ.get("PATH", "")}
    try:
        done = subprocess.run(
            command, env=search, capture_output=True, text=True, errors="replace", check=False
        )
    except FileNotFoundError:
        return "", f"{command[0]} is not installed"
    complaint = done.stderr.strip() or f"exit code {done.returncode}"
    return done.stdout.strip(), complaint if done.returncode else ""


def machine_id() -> str:
    return read(path("/etc/machine-id")) or os.uname().nodename
