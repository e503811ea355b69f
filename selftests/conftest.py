# SPDX-License-Identifier: GPL-2.0
"""The `guest` fixture: one guest serves many tests, and is reset and checked after each."""

import pytest

from selftests.lab import host, kernels
from selftests.lab.vm import Guest, Machine
from selftests.lib.target import SIW

NEXT_TEST = pytest.StashKey()


def _machine(item):
    """The guest that a test needs, or None."""
    if item is None or "guest" not in item.fixturenames:
        return None
    marker = item.get_closest_marker("machine")
    return Machine(item.callspec.params["guest"], **(marker.kwargs if marker else {}))


def pytest_addoption(parser):
    parser.addoption(
        "--kernel", choices=kernels.ALL_NAMES, help="run each guest test on this alone"
    )
    parser.addoption("--no-leak-scan", action="store_true", help="leave out the slow leak scans")
    parser.addoption("--short", action="store_true", help="no slow tests, and few on `debug`")


def _kernels(test, options):
    if chosen := options("--kernel"):
        return (chosen,)
    if test.get_closest_marker("all_kernels"):
        # Nearly all other tests of the short run use 6.12.
        return ("backports",) if options("--short") else kernels.NAMES
    if marker := test.get_closest_marker("kernels"):
        return marker.args[:1] if options("--short") else marker.args
    return ("stable" if options("--short") else "debug",)


def pytest_generate_tests(metafunc):
    if "guest" in metafunc.fixturenames:
        names = _kernels(metafunc.definition, metafunc.config.getoption)
        metafunc.parametrize("guest", names, indirect=True)


def _wanted(item, short):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # Only the debug kernel has siw, and it is too slow there for the short run.
    if parameters.get("fabric") == SIW:
        return parameters["guest"] == "debug" and not short
    return not (short and item.get_closest_marker("slow"))


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own
def pytest_collection_modifyitems(config, items):
    """Run tests that need no guest first, and those that can share one together."""

    def order(item):
        machine = _machine(item)
        if machine is None:
            return (-1, False, "")
        special = machine != Machine(machine.kernel)
        return (kernels.ALL_NAMES.index(machine.kernel), special, repr(machine))

    short = config.getoption("--short")
    config.hook.pytest_deselected(items=[item for item in items if not _wanted(item, short)])
    items[:] = sorted((item for item in items if _wanted(item, short)), key=order)
    for item in items:
        machine = _machine(item)
        # One worker takes a whole group. For a folder, that means one boot and one leak scan.
        group = f"{item.path.parent.name}-{host.digest(repr(machine))[:4]}"
        item.add_marker(pytest.mark.xdist_group(group if machine else item.path.stem))


def pytest_runtest_protocol(item, nextitem):
    item.stash[NEXT_TEST] = nextitem


@pytest.fixture(scope="session")
def running_guests():
    guests = []
    yield guests
    for guest in guests:
        guest.close()


@pytest.fixture
def guest(request, running_guests):
    """A guest in which no module of ours or of a test's is loaded.

    Afterwards everything is taken down and unloaded, and the kernel's log must be
    clean. The leak scan is slow, so it follows the last test of each folder, or in the short run
    the guest's last test.
    """
    machine = _machine(request.node)
    if running_guests and not (running_guests[0].alive and running_guests[0].machine == machine):
        running_guests.pop().close()
    if not running_guests:
        running_guests.append(Guest(machine))
    guest = running_guests[0]
    yield guest
    if not guest.alive:
        return
    following = request.node.stash[NEXT_TEST]
    try:
        guest.run(". /src/selftests/lab/guest/reset")
        print(guest.check_log())
        last = _machine(following) != machine
        if not last and not request.config.getoption("--short"):
            last = following.path.parent != request.node.path.parent
        if last and not request.config.getoption("--no-leak-scan"):
            guest.check_leaks()
    except BaseException:
        guest.close()
        raise
