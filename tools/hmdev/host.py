# SPDX-License-Identifier: GPL-2.0
"""Paths, locks and child processes on the development machine."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]


class DevError(Exception):
    """A failure whose message is all that the user needs to see."""


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


TOP = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "hugemapfs"
CHECKOUT_CACHE = CACHE / "checkouts" / digest(str(TOP))
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
JOBS = len(os.sched_getaffinity(0))


def progress(message: str) -> None:
    """Explain a wait to a person, but keep a captured stderr clean."""
    if sys.stderr.isatty():
        print(f"tools/dev: {message}", file=sys.stderr)


def run(
    command: Command, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command silently. If it fails, raise an error that holds its output."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        output = (result.stdout + result.stderr).rstrip()
        name = textwrap.shorten(shlex.join(map(str, command)), 160, placeholder=" ...")
        raise DevError(f"failed: {name}\n{output}")
    return result


def as_root(command: Command) -> Command:
    if os.geteuid() == 0:
        return command
    # Root must leave no files of its own in the user's checkout.
    return ["sudo", "env", "PYTHONDONTWRITEBYTECODE=1", *command]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep every other tools/dev, in any checkout, away from a path in the cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(directory: Path, fill: Callable[[Path], object]) -> Path:
    """Fill a directory once. What an interrupted attempt left is thrown away."""
    complete = directory / ".complete"
    with locked(directory):
        if not complete.exists():
            progress(f"preparing {directory}")
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            fill(directory)
            complete.touch()
    return directory
