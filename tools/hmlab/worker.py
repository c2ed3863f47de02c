# SPDX-License-Identifier: GPL-2.0
"""Drives a C program that takes its steps from standard input (bench/steps.h)."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from hmlab.process import LabError, Word

Self = TypeVar("Self", bound="Worker")


@dataclass(frozen=True)
class Step:
    """What one step returned, and what it cost its process."""

    value: int
    faults: int
    seconds: float


class Worker:
    def __init__(self, *command: Word) -> None:
        self._process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        self.pid = self._process.pid

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.exit()

    def send(self, *words: Word) -> None:
        """Start a step without waiting for it, so that several workers can run at once."""
        print(*words, file=self._requests, flush=True)

    def receive(self) -> Step:
        """Wait for the oldest unanswered step. A failed one raises OSError."""
        line = self._replies.readline()
        if not line:
            raise LabError(f"{self._process.args!r} ended with status {self._process.wait()}")
        reply = json.loads(line)
        self.pid = reply["pid"]
        if reply["errno"]:
            raise OSError(reply["errno"], f"{reply['step']}: {reply['error']}")
        return Step(reply["value"], reply["faults"], reply["nanoseconds"] / 1e9)

    def step(self, *words: Word) -> Step:
        self.send(*words)
        return self.receive()

    def exit(self) -> None:
        """End the program. On return it holds no file and no mapping."""
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        self._process.kill()
        self._process.wait()
        if self.pid != self._process.pid:
            # It forked, and the sandbox has made the orphan our child.
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid = self._process.pid
