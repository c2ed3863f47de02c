# SPDX-License-Identifier: GPL-2.0
"""Running commands, calling libc and waiting for conditions."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

Word = str | int | Path

# Generous enough for an emulated guest on a loaded machine.
PATIENCE = 90.0
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class LabError(Exception):
    """A step of an experiment failed; the message says which."""


def run(
    *words: Word, check: bool = True, timeout: float = PATIENCE
) -> subprocess.CompletedProcess[str]:
    """Run a command and capture its output, which a failure's message includes."""
    argv = [str(word) for word in words]
    result = subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        check=False,
    )
    if check and result.returncode:
        raise LabError(
            f"{shlex.join(argv)} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


def libc(function: str, *arguments: object) -> None:
    """Make a call that Python lacks, and that returns 0 or sets errno."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        error = ctypes.get_errno()
        raise OSError(error, f"{function}: {os.strerror(error)}")


def unwind_when_stopped() -> None:
    """Make the signals that ask this process to end run its cleanup first."""

    def stop(number: int, _frame: object) -> None:
        # A second Ctrl-C must not cut the cleanup short.
        for other in STOP_SIGNALS:
            signal.signal(other, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)


def wait_for(condition: Callable[[], object], what: str, timeout: float = PATIENCE) -> float:
    """Poll until the condition holds, and return the seconds that took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > timeout:
            raise LabError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(0.02)
    return time.monotonic() - start
