# SPDX-License-Identifier: GPL-2.0
"""Run the unit tests, the linters, and the test suite natively and in each guest."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

from . import build, kernels, packages, vm
from .host import JOBS, TOP, DevError, as_root, run
from .step import Ended, Step, started

UNIT = "unit"
SUBJECTS = sorted({path.parent.name for path in TOP.glob("tests/*/test_*.*")})
DEFAULT_PLACES = ["native", *kernels.SOURCES]
PLACES = ["native", *vm.KERNELS]
# Its share is small enough for the time that the native tests leave.
EARLY_GUEST = "6.18"

DEV = [sys.executable, "tools/dev"]
PYTEST = ["pytest", "-c", "tests/pytest.ini", "--rootdir=."]
NO_TESTS_SELECTED = 5
# pytest prints something after each test, and gives a test 180 s if it can interrupt it.
GUEST_SILENCE = 420
# Loading comes first so that the check holds even if the suite has unloaded the module.
THEN_UNLOAD = """
"$@"
status=$?
modprobe hugemapfs && rmmod hugemapfs && exit $status
echo "the module did not unload cleanly" >&2
exit 1
"""

Start = Callable[[], AbstractContextManager[Step]]


def _unit() -> AbstractContextManager[Step]:
    directory = build.build(sanitize=True)
    return started(["meson", "test", "--no-rebuild", "--print-errorlogs", "-C", directory])


def _native(pytest: Sequence[str]) -> AbstractContextManager[Step]:
    packages.require(packages.BUILD, packages.TEST)
    environment = ["env", "-u", "HUGEMAPFS_GUEST", f"PATH={packages.test_path()}"]
    environment.append(f"HUGEMAPFS_BUILD={build.build(sanitize=True)}")
    # SIGTERM would end pytest before it has freed its loop devices.
    return started(as_root(["unshare", "--mount", *environment, *pytest]), stoppable=False)


def _compile(pytest: Sequence[str]) -> None:
    """Leave bytecode for the guests, each of which would take 20 s to make its own."""
    environment = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PATH={packages.test_path()}"]
    # The guests report whatever is wrong.
    with suppress(DevError):
        run([*environment, *pytest, "--collect-only"], cwd=TOP)


def _guest(
    series: str, pytest: Sequence[str], *, share: bool, prefix: Sequence[str] = ()
) -> AbstractContextManager[Step]:
    """With share, it runs only what tests/harness/selection.py gives its kernel."""
    guest = [*prefix, *DEV, "vm", f"--kernel={series}", f"--silence={GUEST_SILENCE}"]
    environment = ["env", "HUGEMAPFS_SHARE=1"] if share else []
    return started([*guest, "--", "sh", "-c", THEN_UNLOAD, "sh", *environment, *pytest])


def _lint() -> AbstractContextManager[Step]:
    return started(["chrt", "--idle", "0", *DEV, "lint"])


def _power_cut() -> AbstractContextManager[Step]:
    return started(["nice", *DEV, "crash", "--kills=0", "--cuts=1"])


def _heading(name: str) -> None:
    print(f"\n##### {name}", flush=True)


def _at_once(steps: Mapping[str, Start], most: int | None = None) -> dict[str, Ended]:
    """The first prints as it goes, the others when their turn comes."""
    results = {}
    running: dict[str, Step] = {}
    with ExitStack() as stack:
        for name in steps:
            for other in [other for other in steps if other not in results][:most]:
                if other not in running:
                    running[other] = stack.enter_context(steps[other]())
            _heading(name)
            results[name] = running[name].follow()
    return results


def _crates() -> dict[str, Ended]:
    """Without them, only the tests that run them fail."""
    began = time.monotonic()
    try:
        packages.require(packages.BUILD)
        packages.require_crates()
    except DevError as error:
        print(error, flush=True)
        return {"crates": Ended(1, "", time.monotonic() - began)}
    return {}


def count(output: str) -> Counter[str]:
    """Return how many tests passed, failed and so on, by Meson's or pytest's own account."""
    counts: Counter[str] = Counter()
    if closing := re.findall(r"(?m)^(?:=+ )?(\d+ [a-z].*) in \d+\.\d+s\b", output):
        for number, word in re.findall(r"(\d+) (passed|failed|skipped|error)", closing[-1]):
            counts[word.replace("error", "failed")] += int(number)
        return counts
    # Meson lists a program that fails a second time.
    programs = re.findall(r"(?m)^ *\d+/\d+ (\S+) +([A-Z]+) +[\d.]+s *(\d*)", output)
    for _name, verdict, passed in set(programs):
        counts.update({"passed": int(passed or 0)} if verdict == "OK" else {"failed": 1})
    return counts


def _words(counts: Counter[str]) -> list[str]:
    return [f"{counts[word]} {word}" for word in ("failed", "passed", "skipped") if counts[word]]


def summarize(results: Mapping[str, Ended], seconds: float, *, narrowed: bool) -> int:
    """Arguments may select no test in some places, as long as they select one somewhere."""
    verdicts = {0: "ok"}
    if narrowed and any(results[place].status == 0 for place in PLACES if place in results):
        verdicts[NO_TESTS_SELECTED] = "no tests selected"
    total: Counter[str] = Counter()
    _heading("summary")
    for name, ended in results.items():
        counts = count(ended.output)
        total += counts
        verdict = verdicts.get(ended.status, f"FAILED (status {ended.status})")
        print(f"{name}: {', '.join([verdict, *_words(counts)])}, {ended.seconds:.0f} s")
    failed = [name for name, ended in results.items() if ended.status not in verdicts]
    closing = f"{', '.join(_words(total)) or 'no tests ran'} in {seconds:.0f}s"
    print(f"{closing}; FAILED: {', '.join(failed)}" if failed else closing)
    return int(bool(failed))


def test(subjects: list[str], only: list[str] | None, arguments: list[str]) -> int:
    if unknown := sorted(set(subjects) - set(SUBJECTS)):
        raise DevError(
            f"no subject is named '{unknown[0]}'; there are {', '.join(SUBJECTS)}. "
            "pytest's arguments follow --"
        )
    began = time.monotonic()
    places = only or DEFAULT_PLACES
    narrowed = bool(subjects or arguments)
    paths = [f"tests/{name}" for name in subjects or SUBJECTS if name != UNIT]
    pytest = [*PYTEST, "-o", f"testpaths={' '.join(paths)}", *arguments]

    results: dict[str, Ended] = {}
    if UNIT in subjects or ("native" in places and not narrowed):
        results |= _at_once({UNIT: _unit})
    if paths:
        results |= _crates()
        guests = [name for name in vm.KERNELS if name in places]
        if guests:
            _compile(pytest)
        # The native tests mostly wait, and these three take only the time that they leave.
        # The other guests need a whole CPU each, so they come afterwards.
        steps: dict[str, Start] = {"native": partial(_native, pytest)} if "native" in places else {}
        if not only and not narrowed:
            early = partial(_guest, EARLY_GUEST, pytest, share=True, prefix=["nice"])
            steps |= {"lint": _lint, "power cut": _power_cut, EARLY_GUEST: early}
        results |= _at_once(steps)
        steps = {
            name: partial(_guest, name, pytest, share=not only)
            for name in guests
            if name not in results
        }
        results |= _at_once(steps, most=JOBS)
    return summarize(results, time.monotonic() - began, narrowed=narrowed)
