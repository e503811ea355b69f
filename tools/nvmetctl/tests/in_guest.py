# SPDX-License-Identifier: GPL-2.0
"""The parts of selftests/tests/nvmetctl/test_config*.py that run inside a guest.

Starting Python takes seconds under emulation, so these start it once.
"""

import copy
import gc
import json
import os
import random
import shlex
import signal
import sys
import time

from click.testing import CliRunner
from nvmetctl.apply import execute
from nvmetctl.apply.converge import complete
from nvmetctl.cli import cli
from nvmetctl.config import plan
from nvmetctl.config.model import Config
from nvmetctl.kernel import configfs, kmod
from nvmetctl.local.survey import Survey

CHOSEN_BY_THE_KERNEL = {"attr_serial", "attr_firmware", "device_uuid", "serial"}


def _run(line):
    result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
    return result.exit_code, result.output


def batch(*lines):
    """Print each command's exit code and output."""
    print(json.dumps([_run(line) for line in lines]))


def with_short_timeout(*lines):
    execute.TIMEOUT_SECONDS = 2
    batch(*lines)


def measure(*lines):
    """Print each command's exit code, output, reads of configfs attributes, and seconds."""
    reads, real, results = 0, configfs.Tree.read, []

    def read(*arguments):
        nonlocal reads
        reads += 1
        return real(*arguments)

    configfs.Tree.read = read
    for line in lines:
        reads, start = 0, time.monotonic()
        results.append((*_run(line), reads, time.monotonic() - start))
    print(json.dumps(results))


def killed(changes, line):
    """Die after so many changes to configfs."""
    left, real = int(changes), configfs.Tree._change

    def change(*arguments):
        nonlocal left
        real(*arguments)
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    configfs.Tree._change = change
    _run(line)


def race(count, *lines):
    """Run the commands in that many processes at once; {} is a process's number."""
    for line in lines:
        cli.get_command(None, line.split()[0])
    gc.freeze()  # or each child copies the whole heap
    children = []
    for number in range(int(count)):
        if child := os.fork():
            children.append(child)
            continue
        for line in lines:
            code, output = _run(line.format(number))
            if code:
                print(output, flush=True)
                os._exit(code)
        os._exit(0)
    statuses = [os.waitpid(child, 0)[1] for child in children]
    sys.exit(any(statuses))


class Twins:
    """The real tree, with each change made to the fake one too. Both must give the same errno."""

    def __init__(self, real, fake):
        self.real, self.fake, self.refusals = real, fake, 0
        for folder in ("limits", "vhost/limits"):
            fake.at(folder).update({n: real.read(f"{folder}/{n}") for n in real.children(folder)})

    def bounded(self, seconds):
        return self.real.bounded(seconds)

    def has(self, name):
        return self.real.has(name)

    def __getattr__(self, action):
        def change(name, *arguments):
            errors = []
            for tree in (self.real, self.fake):
                try:
                    getattr(tree, action)(name, *arguments)
                    errors.append(None)
                except OSError as error:
                    errors.append(error)
            codes = [error and error.errno for error in errors]
            assert codes[0] == codes[1], (action, name, arguments, errors)
            if errors[0]:
                self.refusals += 1
                raise errors[0]
            if action == "create":
                for file in CHOSEN_BY_THE_KERNEL & {*self.fake.at(name)}:
                    self.fake.at(name)[file] = self.real.read(f"{name}/{file}")

        return change


def converge(seed, rounds):
    """Apply random configurations, now and then after a plan in the wrong order."""
    from tests import random_configs
    from tests.fake_kernel import FakeKernel

    real = configfs.open_tree(load=True)
    kmod.load_module("vhost-fast")
    twins, rng, wanted = Twins(real, FakeKernel()), random.Random(seed), None

    def steps_to(config):
        live = configfs.read(real)
        faked = configfs.read(twins.fake)
        assert live == faked
        for (_, one), (_, other) in zip(live.volumes(), faked.volumes(), strict=True):
            assert (one.backend, one.geometry) == (other.backend, other.geometry)
        config = copy.deepcopy(config)
        complete(config, live, Survey())
        return plan.steps(live, config)

    for number in range(int(rounds)):
        wanted = random_configs.config(rng, near=wanted)
        if number % 2:
            steps = [step._replace(needs=()) for step in steps_to(wanted)]
            execute.run(twins, rng.sample(steps, len(steps)), {})
        assert execute.run(twins, steps_to(wanted), {}) == []
        assert steps_to(wanted) == []
        live = configfs.read(real)
        assert live == random_configs.with_identities_of(live, wanted)
    assert execute.run(twins, steps_to(Config()), {}) == []
    assert twins.refusals
    assert not list(real.root.glob("*/*/")) and not real.psks()


if __name__ == "__main__":
    parts = (batch, with_short_timeout, measure, killed, race, converge)
    {each.__name__: each for each in parts}[sys.argv[1]](*sys.argv[2:])
