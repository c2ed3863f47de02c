# SPDX-License-Identifier: GPL-2.0
"""Chooses what runs where, and provides volumes, mounts and probes. See README.md.

This runs on each default setup, with policy=always and on bare XFS as its control:

    def test_mapping_outlives_its_descriptor(side, probe):
        user = probe()
        user.open(side.make_file(32 * MIB))
        user.map()
        user.close()
        side.expect_huge_mapping(user)

A test without a volume runs natively, or in the guests if it has the `guest` marker.
Property-based tests take their settings from harness.properties.seeded.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import BUILD, DEFAULT_SETUPS, GUEST, SETUPS, selection, tracepoints
from harness.actor import Actor
from harness.probe import Probe
from harness.side import Side
from harness.thin import thin_volume
from harness.volumes import Volumes
from hmlab.cgroup import io_cgroup, memory_cgroup
from hmlab.mount import Mount, Watch
from hmlab.process import run
from hmlab.sandbox import build_installed, sandbox

KHUGEPAGED_SLEEP_MS = Path("/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs")


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("on")
        names = marker.args if marker else DEFAULT_SETUPS
        metafunc.parametrize("setup", [SETUPS[name] for name in names], ids=names)


def _runs_here(item, all_ids):
    if not selection.needs_guest(item):
        return not GUEST
    if not GUEST:
        return False
    return not os.environ.get("HUGEMAPFS_SHARE") or GUEST in selection.kernels_for(item, all_ids)


def pytest_collection_modifyitems(config, items):
    all_ids = {item.nodeid for item in items}
    here = {item: _runs_here(item, all_ids) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not here[item]])
    items[:] = filter(here.get, items)


def pytest_terminal_summary(terminalreporter):
    """Show the figures that tests gave to record_property."""
    for report in terminalreporter.getreports("passed"):
        if report.user_properties:
            figures = ", ".join(f"{name} {value}" for name, value in report.user_properties)
            terminalreporter.line(f"{report.head_line}: {figures}")


def _new_directory(parent, prefix):
    path = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=parent))
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def scratch():
    """A directory in the suite's own mount namespace, where the build is installed."""
    with sandbox() as path, tracepoints.kept_registered(path):
        if GUEST:
            # 7.3's khugepaged collapses file mappings, and would do so in controls too.
            KHUGEPAGED_SLEEP_MS.write_text(str(24 * 3600 * 1000))
            run("modprobe", "hugemapfs")
            yield path
            # Fails if any test leaked a reference to the module.
            run("modprobe", "--remove", "hugemapfs")
        else:
            with build_installed(BUILD, path):
                yield path


@pytest.fixture(scope="session")
def sanitizer_logs(scratch):
    logs = _new_directory(scratch, "sanitizers")
    logs.chmod(0o1777)
    # Beside ASan, GCC's UBSan ignores log_path. It aborts instead, and ASan logs the abort.
    os.environ["ASAN_OPTIONS"] = f"log_path={logs}/report:handle_abort=1"
    os.environ["UBSAN_OPTIONS"] = f"log_path={logs}/report:halt_on_error=1:abort_on_error=1"
    return logs


@pytest.fixture(autouse=True)
def _no_sanitizer_report(sanitizer_logs):
    yield
    reports = []
    for log in sanitizer_logs.iterdir():
        reports.append(log.read_text(errors="replace"))
        log.unlink()
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(scope="session")
def volumes(scratch):
    with closing(Volumes(scratch)) as pool:
        yield pool


@pytest.fixture
def volume(request, setup, volumes):
    """The setup's XFS volume: a shared one, unless the test has the `volume` marker."""
    if marker := request.node.get_closest_marker("volume"):
        with volumes.fresh(setup.medium, **marker.kwargs) as fresh:
            yield fresh
    else:
        yield volumes.shared(setup.medium)


@pytest.fixture
def workspace(volume):
    """A directory on the volume that is removed after the test."""
    path = _new_directory(volume.path, "test")
    yield path
    shutil.rmtree(path)


@pytest.fixture
def lower(workspace):
    """The XFS directory beneath the test's mounts."""
    return _new_directory(workspace, "lower")


@pytest.fixture
def control(workspace):
    """A directory on the same XFS that no mount covers."""
    return _new_directory(workspace, "control")


@pytest.fixture
def cleanup(workspace):
    """Undoes the test's mounts, cgroups and probes, newest first."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def mount(setup, lower, scratch, cleanup):
    """mount(*options, lower=, at=) returns a Mount. module= follows the setup unless given."""

    def make(*options, lower=lower, at=None):
        if setup.watch:
            return cleanup.enter_context(Watch(lower, *options))
        if not any("module=" in option for option in options):
            options = ("module=on" if setup.module else "module=off", *options)
        if setup.fuse:
            options = ("fuse=on", *options)
        return cleanup.enter_context(Mount(lower, at or _new_directory(scratch, "mnt"), *options))

    return make


@pytest.fixture
def watch(lower, cleanup):
    """watch(*options, path=) returns a Watch."""
    return lambda *options, path=lower: cleanup.enter_context(Watch(path, *options))


@pytest.fixture
def mounted(mount):
    """A mount with the default policy."""
    return mount()


@pytest.fixture
def huge(mount):
    """A mount with policy=always."""
    return mount("policy=always")


@pytest.fixture
def sides(setup, control, huge):
    """The control and a mount with policy=always, for tests that compare the two."""
    return (
        Side(setup, control, control),
        Side(setup, huge.path, huge.lower),
    )


@pytest.fixture(params=["xfs", "hugemapfs"])
def side(request, setup, mount, lower):
    """Runs the test twice: on bare XFS as its control, and on a mount with policy=always."""
    path = mount("policy=always").path if request.param == "hugemapfs" else lower
    return Side(setup, path, lower)


@pytest.fixture
def thin(workspace, cleanup):
    """A volume's path and image, for harness.thin.fail_writes_to."""
    return cleanup.enter_context(thin_volume(workspace))


@pytest.fixture
def cgroup(cleanup):
    """cgroup(limit) returns a new MemoryCgroup."""
    return lambda limit: cleanup.enter_context(memory_cgroup(limit))


@pytest.fixture
def throttle(volume, cleanup):
    """An IoCgroup for the volume's device."""
    return cleanup.enter_context(io_cgroup(volume.device))


@pytest.fixture
def probe(cleanup):
    """probe(cgroup=) starts a Probe."""

    def start(cgroup=None):
        started = cleanup.enter_context(Probe())
        if cgroup:
            cgroup.add(started.pid)
        return started

    return start


@pytest.fixture
def actor(cleanup):
    """actor() starts an Actor."""
    return lambda: cleanup.enter_context(closing(Actor()))
