# SPDX-License-Identifier: GPL-2.0
"""One torture run in a guest: start the load, take steps, and judge what each has left."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from selftests.lab.host import LabError
from selftests.lab.image import SITE_PACKAGES
from selftests.lab.vm import TROUBLE, Guest, Job
from selftests.lib import backends, target
from selftests.lib.target import MIB, RXE
from selftests.lib.vhost import programs

from . import layout, load
from .disturbances import Harm
from .layout import MULTIPATH, NAMESPACES, RAW, VMS, VOLUMES, Leg, Volume
from .load import Report
from .rawload import RawLoad
from .relay import Relay
from .schedule import Step

FUNCTIONS = "/src/selftests/torture/functions.sh"
VERIFIER = "/usr/local/bin/verifier"
MOVER = f"env PYTHONPATH=/{SITE_PACKAGES} python3 /src/selftests/programs/mover.py"
TRANSPORTS = {"tcp", "rdma", "vhost-scsi", "vhost-blk"}
REPORTS = "/var/tmp/torture"
TIMEOUT_SECONDS = 180
INITIATOR = "/sys/module/nvme_core/parameters"
# A command that the target loses must look like a hang, and not be mended by a timeout. But the
# initiator also waits out an admin command's timeout if it loses a connection while resetting.
INITIATOR_SETTINGS = {"io_timeout": 600, "admin_timeout": 15, "iopolicy": "round-robin"}
# Two queues that each serve every CPU. The initiator cannot connect a queue whose CPUs are
# offline, and a CPU cannot go offline while a queue that has no other waits for the target.
QUEUES = {"nr_io_queues": 1, "nr_write_queues": 1, "queue_size": 32}
# The kernel prints a trace for some of the allocations that are made to fail.
FAILED_ALLOCATION = re.compile(
    r"(vmalloc error|page allocation failure|percpu: allocation failed).*\n"
    r"(.*\n){0,8}?.*Call Trace:"
)
LEGS = [(volume, leg) for volume in NAMESPACES for leg in volume.legs]


def rxe_failed_by_itself(log: str, controller: str) -> bool:
    """When a starved rxe retransmits, it repeats the host's memory registrations, which fail.

    The host's work is then flushed while it is still connected. If the target had hung up, the
    host would know that first; if it had sent something wrong, it would report a remote error.
    """
    flushed = re.search(rf"nvme {controller}: \w+ for CQE \w+ failed with status WR flushed", log)
    return bool(flushed) and not re.search(r"disconnected: .*remote", log)


class Failure(LabError):
    """The torture has found something."""


@dataclass(frozen=True)
class Controller:
    name: str
    state: str
    number: int  # the target gives each association a new one
    completed: int


@dataclass(frozen=True)
class View:
    reports: dict[str, Report]  # by volume
    controllers: dict[int, Controller]  # by service

    def live(self) -> bool:
        return [each.state for each in self.controllers.values()] == ["live"] * len(LEGS)

    def lagging(self, earlier: "View") -> list[str]:
        """The volumes that have not recovered since then, on each of their paths."""

        def used(leg: Leg) -> bool:
            now, then = self.controllers.get(leg.service), earlier.controllers.get(leg.service)
            if not now or not then or now.state != "live":
                return False
            return now.completed not in (0, then.completed)  # a new path counts from 0 again

        return [
            volume.name
            for volume in VOLUMES
            if not self.reports[volume.name].recovered_since(earlier.reports[volume.name])
            or not all(map(used, volume.legs))
        ]


class Session:
    def __init__(self, guest: Guest, seed: int) -> None:
        self.guest, self.seed = guest, seed
        self.disturbances: Counter[str] = Counter()
        self.injected: Counter[str] = Counter()
        self.moves: Counter[str] = Counter()
        self.rxe_failures = 0
        self._variables: dict[str, object] = {}
        self._verifiers: dict[str, Job] = {}
        self._reconnected: set[str] = set()  # volumes whose controller the initiator gave up
        self._log = ""
        self._relay = Relay(guest, [leg.service for _, leg in LEGS if leg.relayed])
        self._raw = RawLoad(guest, seed)
        self._raw_judged = 0, 0  # its errors and reconnections

    def close(self) -> None:
        self._raw.stop(wait=False)
        self._relay.close()

    def _run(self, script: str) -> str:
        variables = " ".join(f"{name}={value}" for name, value in self._variables.items())
        return self.guest.run(f". {FUNCTIONS}\n{variables}\n{script}", TIMEOUT_SECONDS)

    def _make_disks(self) -> None:
        guest = self.guest
        ram = backends.ram(guest)
        disks = {
            "ram": ram,
            "dm": backends.linear(guest, ram, layout.DM_NAME, layout.DM_SECTORS * 512),
            "polled": backends.pci_nvme(guest, poll_queues=1),
            "scsi": backends.scsi(guest, dev_size_mb=layout.VOLUME_BYTES // MIB),
        }
        self._variables |= {name: path.removeprefix("/dev/") for name, path in disks.items()}
        self._run(f"""
            put /sys/block/$scsi/device/timeout {layout.STRAND_SECONDS}
            put /sys/block/$scsi/queue/scheduler none
        """)

    def _measure_modules(self) -> None:
        symbols = self.guest.run(
            rf"grep -E ' [tT] .*\[({'|'.join(layout.MODULES)})\]' /proc/kallsyms"
        )
        for module in layout.MODULES:
            found = re.findall(rf"^(\w+) .*\[{module}\]$", symbols, re.MULTILINE)
            self._variables[f"text_{module}"] = int(max(found), 16) - int(min(found), 16)

    def start(self) -> None:
        programs.upload(self.guest, load.verifier(), VERIFIER)
        self._make_disks()
        settings = "\n".join(f'echo {name}="$(<{INITIATOR}/{name})"' for name in INITIATOR_SETTINGS)
        self._defaults = dict(line.split("=") for line in self.guest.run(settings).splitlines())
        self._run(f"""
            {target.write(INITIATOR, **INITIATOR_SETTINGS)}
            modprobe dummy numdummies=0
            ip link add {layout.RDMA_INTERFACE} up mtu 9000 type dummy
            ip address add {layout.RDMA_ADDRESS}/24 dev {layout.RDMA_INTERFACE}
            {RXE.add_device(layout.RDMA_INTERFACE)}
            mkdir {REPORTS}
            mount -t tmpfs reports {REPORTS}
            mkfifo {REPORTS}/pipe
        """)
        self._run("\n".join(layout.EXPORT.values()))
        self._measure_modules()
        for volume, leg in LEGS:
            self._connect(volume, leg)
        for number, volume in enumerate(VOLUMES, 1):
            self._start_verifier(number, volume)
        self._raw.start()
        # The initiator's workers have this priority, and would make the disturbances crawl.
        self.guest.exchange("renice -n -20 $$")
        self._mover = self.guest.start(f"exec {MOVER} {self.seed}")
        self.view = self._look()
        self._recover(Step(()))

    def _connect(self, volume: Volume, leg: Leg) -> None:
        options: dict[str, Any] = {"fabric": leg.fabric, "ctrl_loss_tmo": -1, **QUEUES}
        if leg.digests:
            options |= {"hdr_digest": True, "data_digest": True}
        target.connect(self.guest, volume.nqn, leg.port_id, leg.address, **options)

    def _start_verifier(self, number: int, volume: Volume) -> None:
        report = f"{REPORTS}/{volume.name}"
        words = (
            *(volume.kind, volume.address, number, layout.VOLUME_BYTES),
            *(f"/dev/{self._variables[volume.disk]}", volume.offset, self.seed),
            *(layout.REST_MS if volume == MULTIPATH else 0, report),
        )
        self.guest.run(f"echo 0 0 0 0 0 0 0 0 >{report}")
        job = self.guest.start(f"exec nice {VERIFIER} {' '.join(map(str, words))}")
        self._verifiers[volume.name] = job
        self._variables[f"verifier_{volume.name}"] = job.pid

    def _check_raw(self) -> None:
        if self._raw.fault:
            raise Failure(f"{RAW.name}: {self._raw.fault}")

    def _look(self) -> View:
        self._check_raw()
        script = [
            f"""kill -0 {job.pid} 2>/dev/null || echo ended {name}
            echo report {name} "$(<{REPORTS}/{name})" """
            for name, job in self._verifiers.items()
        ]
        view = View({}, {})
        for line in self._run("\n".join([*script, "controllers"])).splitlines():
            kind, name, *words = line.split()
            if kind == "ended":
                raise Failure(f"{name}: {self._verifiers[name].wait().output}")
            if kind == "report":
                view.reports[name] = Report.parse(" ".join(words))
            else:
                service, state, number, completed = words
                view.controllers[int(service)] = Controller(
                    name, state, int(number), int(completed)
                )
        return view

    def _wait(self, step: Step, what: str, done: Callable[[View], bool]) -> View:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not done(view := self._look()):
            if time.monotonic() > deadline:
                self.guest.run("echo w >/proc/sysrq-trigger")
                state = [*view.reports.items(), *view.controllers.items()]
                lines = "\n".join(f"{name}: {value}" for name, value in state)
                raise Failure(f"hang: {what} within {TIMEOUT_SECONDS} s\n{lines}")
            for volume, leg in LEGS:
                if leg.service not in view.controllers:
                    self._replace_controller(step, volume, leg)
            time.sleep(0.3)
        return view

    def _replace_controller(self, step: Step, volume: Volume, leg: Leg) -> None:
        if Harm.REMOVAL not in step.excuses(volume.name):
            raise Failure(f"{volume.name}: the initiator gave up its controller without a cause")
        self._reconnected.add(volume.name)
        # An RDMA port takes a moment to follow its device.
        with contextlib.suppress(LabError):
            self._connect(volume, leg)

    def _recover(self, step: Step) -> None:
        """Wait until every path works again, and fail if the step cannot explain what was seen."""
        self._reconnected.clear()
        # The first of these may have begun before the healing.
        raw_goal = self._raw.done.total() + 2
        stale = self._wait(step, "not every controller was live", View.live)

        # A report may be from before the healing, and the next is not.
        def renewed(view: View) -> bool:
            return view.live() and all(view.reports[n] != r for n, r in stale.reports.items())

        mark = self._wait(step, "not every volume made progress", renewed)
        view = self._wait(step, "not every path recovered", lambda view: not view.lagging(mark))
        if self._raw.done.total() < raw_goal:
            what = "the raw hosts did not recover"
            view = self._wait(step, what, lambda _: self._raw.done.total() >= raw_goal)
        self._judge_raw(step.excuses(RAW.name))
        for volume in VOLUMES:
            self._judge(volume, step.excuses(volume.name), view)
        self.view = view
        self._check_log()

    def _judge(self, volume: Volume, excuses: Harm, view: View) -> None:
        now, before = view.reports[volume.name], self.view.reports[volume.name]
        excused = Harm.ERRORS in excuses or volume.name in self._reconnected
        if now.errors > before.errors and not excused:
            count = now.errors - before.errors
            raise Failure(
                f"{volume.name}: {count} errors without a cause, such as {now.last_error}"
            )
        for leg in volume.legs:
            numbers = {each.controllers[leg.service].number for each in (view, self.view)}
            if len(numbers) == 1 or Harm.RECONNECT in excuses:
                continue
            if not rxe_failed_by_itself(self.recent_log(), view.controllers[leg.service].name):
                raise Failure(f"{volume.name}: {leg.fabric.name} reconnected without a cause")
            self.rxe_failures += 1

    def _judge_raw(self, excuses: Harm) -> None:
        errors, reconnections = self._raw_judged
        self._raw_judged = self._raw.errors, self._raw.reconnections
        if self._raw.errors > errors and not excuses & (Harm.ERRORS | Harm.REMOVAL):
            raise Failure(f"{RAW.name}: an error without a cause, such as {self._raw.last_error}")
        if self._raw.reconnections > reconnections and Harm.RECONNECT not in excuses:
            raise Failure(f"{RAW.name}: reconnected without a cause: {self._raw.last_error}")

    def _check_log(self) -> None:
        self._log = self.guest.run("dmesg --read-clear")
        if TROUBLE.search(FAILED_ALLOCATION.sub("", self._log)):
            raise Failure("the kernel reported a fault")

    def recent_log(self) -> str:
        """The kernel's messages during the last two steps."""
        return self._log + self.guest.run("dmesg") if self.guest.alive else ""

    def take(self, step: Step) -> None:
        for _, leg in LEGS:
            self._variables[f"controller_{leg.port_id}"] = self.view.controllers[leg.service].name
        try:
            output = self._run(step.script())
        except LabError:
            if self.guest.alive:
                self._look()  # a verifier that has ended is the better explanation
            raise
        for name, count in re.findall(r"^injected (\w+) (\d+)$", output, re.MULTILINE):
            self.injected[name] += int(count)
        self._recover(step)
        self.disturbances.update(event.kind for event in step.events)

    def _stop_mover(self) -> None:
        self._mover.kill()
        output = self._mover.wait(TIMEOUT_SECONDS).output
        for transport, count in re.findall(r"^moved (\S+) (\d+)$", output, re.MULTILINE):
            self.moves[transport] = int(count)
        if self.moves.keys() != TRANSPORTS:
            raise Failure(f"not every kind of queue has moved: {output}")

    def finish(self) -> None:
        """Read everything back, and undo what the lab's reset does not know of."""
        what = "the raw hosts had not done each of their operations"
        self._wait(Step(()), what, lambda _: self._raw.tried_everything())
        self._raw.stop()
        self._stop_mover()
        self._check_raw()
        self._judge_raw(Harm.NONE)
        self.guest.run(f"kill {' '.join(str(job.pid) for job in self._verifiers.values())}")
        for name, job in self._verifiers.items():
            if (result := job.wait(TIMEOUT_SECONDS)).status:
                raise Failure(f"{name}: {result.output}")
            self.view.reports[name] = Report.parse(self.guest.run(f'echo "$(<{REPORTS}/{name})"'))
        self._run(f"""
            put {RAW.folder}/clear_reservations 1
            for controller in /sys/class/nvme-fabrics/ctl/nvme*; do
                put $controller/delete_controller 1
            done
            {RXE.remove_device(layout.RDMA_INTERFACE)}
            ip link delete {layout.RDMA_INTERFACE}
            umount {REPORTS}
            {target.write(INITIATOR, **self._defaults)}
        """)
        self.guest.exchange("renice -n 0 $$")
        self._check_log()

    def summary(self) -> str:
        def counts(counter: Counter[str]) -> str:
            return ", ".join(f"{name} {count:,}" for name, count in sorted(counter.items()))

        logged = Counter({vm.name: self.view.reports[vm.name].logged_reads for vm in VMS})
        lines = [
            f"disturbances: {counts(self.disturbances)}",
            f"injected faults: {counts(self.injected) or 'none'}",
            f"moves between pollers: {counts(self.moves)}",
            f"connections that the host's rxe broke by retransmitting: {self.rxe_failures}",
            f"reads found in a dirty log: {counts(logged)}",
            f"verified by the raw hosts: {counts(self._raw.done)}",
            f"their excused errors: {self._raw.errors}, reconnections: {self._raw.reconnections}",
            f"{'volume':10}{'writes':>12}{'verified reads':>16}{'MiB':>10}{'excused errors':>16}",
        ]
        for name, report in self.view.reports.items():
            lines.append(
                f"{name:10}{report.writes:12,}{report.reads:16,}"
                f"{report.bytes_verified // MIB:10,}{report.errors:16,}"
            )
        return "\n".join(lines)
