# SPDX-License-Identifier: GPL-2.0
"""Carry out a plan as far as it goes, without opening access to anything half-built."""

import errno
from collections.abc import Mapping
from typing import NamedTuple

from .configfs import TOO_OLD, Tree
from .observe import netlink
from .plan import IDENTITY, Step


class Failure(NamedTuple):
    step: Step
    reason: str
    skipped: bool = False

    @property
    def can_wait(self) -> bool:
        """All is in place, and only enabling the volume or linking the port was refused."""
        return bool(self.step.subject) and not self.skipped

    def __str__(self) -> str:
        if self.step.subject:
            return f"{self.step.owner}: not served: {self.reason}"
        return f"{self.step.name}: cannot {self.step.action} it: {self.reason}"


def is_enable(step: Step) -> bool:
    return bool(step.subject) and step.action == "write"


def is_port_link(step: Step) -> bool:
    return bool(step.subject) and step.action == "link"


def _changes_identity(step: Step) -> bool:
    return step.attribute is not None and step.attribute.field in IDENTITY


def _remedy(step: Step, error: OSError) -> str:
    if _changes_identity(step):
        return "keep the old value, or delete the subsystem (its hosts lose it) and set it up again"
    if error.errno == errno.ENOENT and step.attribute and step.attribute.optional:
        return TOO_OLD
    if error.errno == errno.EADDRINUSE:
        tool = "rdma resource show cm_id" if step.subject.startswith("rdma") else "ss -ltnp"
        return f"`{tool}` shows what listens there; stop that or choose another port"
    if is_port_link(step):
        return "change the port with `nvmetctl port set`, or in the file"
    if is_enable(step) and step.owner.startswith("vhost/"):
        return "change the disk with `nvmetctl vhost set`, or in the file"
    if is_enable(step):
        return "change the namespace with `nvmetctl namespace set`, or in the file"
    if step.name.startswith("qos/") and error.errno == errno.EBUSY:
        return "`nvmetctl qos list` shows its members; take them out first"
    return "correct that and try again"


def _perform(tree: Tree, step: Step) -> None:
    match step.action:
        case "create":
            tree.create(step.name)
        case "remove":
            tree.remove(step.name)
        case "write":
            tree.write(step.name, step.value)
        case "link":
            tree.link(step.name, step.value)
        case "unlink":
            tree.unlink(step.name)


def run(tree: Tree, steps: list[Step], obstacles: Mapping[str, str]) -> list[Failure]:
    """`obstacles` has the volumes that must not be enabled, each with the reason."""
    failures: list[Failure] = []
    wrong: set[str] = set()
    if not steps:
        return failures
    with netlink.RefusalListener() as refusals:
        for step in steps:
            if cause := next((name for name in step.needs if name in wrong), None):
                failures.append(Failure(step, f"{cause} could not be set up", skipped=True))
            elif is_enable(step) and step.owner in obstacles:
                failures.append(Failure(step, obstacles[step.owner]))
            else:
                try:
                    _perform(tree, step)
                except OSError as error:
                    reason = refusals.reason() or error.strerror
                    if step.subject:
                        reason = f"{step.subject}: {reason}"
                    failures.append(Failure(step, f"{reason}; {_remedy(step, error)}"))
                    if not _changes_identity(step):
                        wrong.update((step.owner, step.guards))
    return failures
