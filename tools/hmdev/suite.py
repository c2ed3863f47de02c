# SPDX-License-Identifier: GPL-2.0
"""Run the linters, then the test suite natively and in each guest."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from . import build, crash, kernels, lint, packages, vm
from .host import TOP, DevError, as_root

DEFAULT_PLACES = ["native", *kernels.SOURCES]
PLACES = ["native", *vm.KERNELS]
PYTEST = ["pytest", "-c", "tests/pytest.ini", "--rootdir=.", "-o", "testpaths=tests"]
NO_TESTS_SELECTED = 5
# Loading comes first so that the check holds even if the suite has unloaded the module.
THEN_UNLOAD = """
"$@"
status=$?
modprobe hugemapfs && rmmod hugemapfs && exit $status
echo "the module did not unload cleanly" >&2
exit 1
"""


def _heading(name: str) -> None:
    print(f"\n##### {name}", flush=True)


def _crates() -> int:
    """Without them, only the tests that run them fail."""
    try:
        packages.require(packages.BUILD)
        packages.require_crates()
    except DevError as error:
        print(error, flush=True)
        return 1
    return 0


def _native(arguments: list[str]) -> int:
    try:
        packages.require(packages.BUILD, packages.TEST)
        path = f"PATH={packages.test_path()}"
        environment = ["env", "-u", "HUGEMAPFS_GUEST", path]
        environment.append(f"HUGEMAPFS_BUILD={build.build(sanitize=True)}")
    except DevError as error:
        print(error, flush=True)
        return 1
    command = as_root(["unshare", "--mount", *environment, *PYTEST, *arguments])
    # Interrupted, subprocess.call would kill pytest before it has freed its loop devices.
    with subprocess.Popen(command, cwd=TOP, stdin=subprocess.DEVNULL) as process:
        return process.wait()


@contextmanager
def _guest(
    series: str, arguments: list[str], log: IO[bytes] | None
) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "tools/dev", "vm", "--kernel", series, "--"]
    command += ["sh", "-c", THEN_UNLOAD, "sh", *PYTEST, *arguments]
    with subprocess.Popen(command, cwd=TOP, stdout=log, stderr=subprocess.STDOUT) as process:
        try:
            yield process
        finally:
            process.terminate()


def _guests(series: list[str], arguments: list[str]) -> dict[str, int]:
    """Run the guests at once. The first prints as it goes, the others when their turn comes."""
    statuses = {}
    with ExitStack() as stack:
        logs = {name: stack.enter_context(tempfile.TemporaryFile()) for name in series[1:]}
        guests = {s: stack.enter_context(_guest(s, arguments, logs.get(s))) for s in series}
        for name, process in guests.items():
            _heading(f"guest {name}")
            statuses[name] = process.wait()
            if log := logs.get(name):
                log.seek(0)
                shutil.copyfileobj(log, sys.stdout.buffer)
    return statuses


def verdicts(statuses: dict[str, int], *, narrowed: bool) -> dict[str, str]:
    """Arguments may select no test in some places, as long as they select one somewhere."""
    words = {0: "ok"}
    if narrowed and any(statuses.get(place, NO_TESTS_SELECTED) == 0 for place in PLACES):
        words[NO_TESTS_SELECTED] = "no tests selected"
    return {
        name: words.get(status, f"FAILED (status {status})") for name, status in statuses.items()
    }


def test(only: list[str] | None, arguments: list[str]) -> int:
    began = time.monotonic()
    places = only or DEFAULT_PLACES
    statuses = {}
    if not only:
        _heading("lint")
        statuses["lint"] = lint.lint()
    if _crates():
        statuses["crates"] = 1
    if "native" in places:
        _heading("native, with ASan and UBSan")
        statuses["native"] = _native(arguments)
    statuses |= _guests([series for series in vm.KERNELS if series in places], arguments)

    if not only and not arguments:
        _heading("a power cut")
        statuses["power cut"] = crash.crash(kills=0, cuts=1, seed=1)

    _heading(f"summary, after {time.monotonic() - began:.0f} s")
    results = verdicts(statuses, narrowed=bool(arguments))
    for name, verdict in results.items():
        print(f"{name}: {verdict}")
    return int(any(verdict.startswith("FAILED") for verdict in results.values()))
