# SPDX-License-Identifier: GPL-2.0
"""tools/dev bench: prepare this machine and the guests for bench/hmbench, and run it there."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from . import build, cost, kernels, packages
from .host import TOP, Command, DevError, as_root, run

INSTRUCTIONS = "instructions"
PLACES = ["native", *kernels.PACKAGED, INSTRUCTIONS]
QUICK_PLACES = ["native", "7.3"]
PAGE = TOP / "docs/performance.md"
DEFAULT_OUT = TOP / "build-bench"
ENVIRONMENT = ["env", f"PYTHONPATH={TOP / 'bench'}:{TOP / 'tools'}"]


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of 1 or more")
    return int(text)


def add_arguments(job: argparse.ArgumentParser) -> None:
    add = job.add_argument
    add("names", nargs="*", metavar="NAME", help="run only these, and by default only natively")
    add("--list", action="store_true", help="list the workloads")
    add("--quick", action="store_true", help="the main workloads, on smaller files")
    add("--only", action="append", choices=PLACES, help="run only here")
    add("--sides", metavar="SIDE,...", help="compare only these, such as xfs,hugemapfs")
    add("--rounds", type=_positive, metavar="N", help="run each side this often")
    add("--minutes", type=_positive, metavar="N", help="natively, start no third round after this")
    add("--dir", type=Path, metavar="XFS_DIR", help="work here, not on a loop image")
    add("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="default: build-bench")
    add("--from", dest="source", type=Path, metavar="RESULTS", help="run nothing; report these")
    add("--publish", action="store_true", help="also rewrite docs/performance.md")
    job.set_defaults(job=bench)


def _driver(python: str | Path, *arguments: str | Path) -> Command:
    return [*ENVIRONMENT, python, "-m", "hmbench", *arguments]


def _options(args: argparse.Namespace, *names: str) -> list[str]:
    return [f"--{name}={value}" for name in names if (value := getattr(args, name))]


def _command(place: str, args: argparse.Namespace, python: Path, build_dir: Path) -> Command:
    options = [f"--build={build_dir}", *_options(args, "sides", "rounds"), *args.names]
    if place == "native":
        scale = f"--scale={'quick' if args.quick else 'full'}"
        driver = _driver(python, "measure", scale, *_options(args, "dir", "minutes"), *options)
        # With this variable the driver would format a guest's devices.
        return as_root(["env", "-u", "HUGEMAPFS_GUEST", *driver])
    scale = f"--scale={'guest-quick' if args.quick else 'guest'}"
    guest: Command = [sys.executable, TOP / "tools/dev", "vm", "--kernel", place, "--"]
    return [*guest, *_driver(python, "measure", scale, *options)]


@contextmanager
def _measuring(command: Command, runs: list[Any]) -> Iterator[subprocess.Popen[bytes]]:
    """Keep whatever the driver reports, even if this process is told to stop."""
    output: IO[bytes]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
            output.seek(0)
            if report := output.read():
                runs += json.loads(report)["runs"]


def _measure(commands: list[Command], runs: list[Any]) -> bool:
    """Run the commands at once, and return whether all went well."""
    with ExitStack() as stack:
        # The stack collects their results last to first.
        processes = [stack.enter_context(_measuring(each, runs)) for each in reversed(commands)]
        statuses = [process.wait() for process in processes]
    return not any(statuses)


def _commit() -> str:
    """What is measured. Changes to the docs, such as earlier results, do not alter that."""
    try:
        commit = run(["git", "rev-parse", "--short", "HEAD"], cwd=TOP).stdout.strip()
        changes = run(["git", "status", "--porcelain", ":!docs", ":!*.md"], cwd=TOP).stdout
    except (DevError, FileNotFoundError):
        return "unknown"
    return f"{commit} with changes" if changes else commit


def _report(results: Path, *, publish: bool) -> int:
    python = packages.venv("bench") / "python"
    page = [f"--page={PAGE}"] if publish else []
    return subprocess.call(_driver(python, "report", *page, results.absolute()))


def bench(args: argparse.Namespace) -> int:
    began = time.monotonic()
    if args.source:
        return _report(args.source, publish=args.publish)
    if args.publish and (args.names or args.sides or args.quick):
        raise DevError("--publish takes a whole run: no NAME, --sides or --quick")

    # Wrong names are refused before anything is installed.
    listing = _driver(sys.executable, "list", *_options(args, "sides", "dir"), *args.names)
    status = subprocess.call(listing, stdout=None if args.list else subprocess.DEVNULL)
    if status or args.list:
        return status
    args.out.mkdir(parents=True, exist_ok=True)

    places = args.only or (["native"] if args.names else QUICK_PLACES if args.quick else PLACES)
    packages.require(packages.BUILD, packages.TEST, packages.BENCH if "native" in places else "")
    python = packages.venv("bench") / "python"
    commit = _commit()
    build_dir = build.build()
    commands = {
        place: _command(place, args, python, build_dir) for place in places if place != INSTRUCTIONS
    }
    results = args.out / "results.json"
    runs: list[Any] = []
    try:
        # Guests only count, so they may share the machine with each other.
        fine = _measure([commands.pop("native")] if "native" in commands else [], runs)
        fine &= _measure(list(commands.values()), runs)
        if INSTRUCTIONS in places:
            with ThreadPoolExecutor() as pool:
                runs += pool.map(cost.count, kernels.PACKAGED)
    finally:
        results.write_text(
            json.dumps({"runs": [each | {"commit": commit} for each in runs]}) + "\n"
        )
    fine &= not _report(results, publish=args.publish)
    print(
        f"\nWrote {os.path.relpath(results)} and the plots, {time.monotonic() - began:.0f} s in all"
    )
    return int(not fine)
