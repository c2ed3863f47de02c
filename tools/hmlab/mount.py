# SPDX-License-Identifier: GPL-2.0
"""hugemapfs mounts, made and removed as a user would."""

import json
import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hmlab.process import PATIENCE, LabError, run


def filesystem_types(path: Path) -> list[str]:
    """The types of the mounts on a path, lowest first."""
    return run("findmnt", "-n", "-o", "FSTYPE", "--mountpoint", path, check=False).stdout.split()


class Mount:
    """A mount and its daemon. Needs the sandbox, which makes the daemon our child."""

    def __init__(self, lower: Path, path: Path, *options: str) -> None:
        self.lower = lower
        self.path = path
        self.mounted = True
        run("mount", "-t", "hugemapfs", "-o", ",".join(options) or "defaults", lower, path)
        try:
            self.pid: int = self.status()["pid"]
        except BaseException:
            run("umount", path)
            raise
        self._daemon: int | None = os.pidfd_open(self.pid)

    def __enter__(self) -> "Mount":
        return self

    def __exit__(self, *_: object) -> None:
        if self.mounted:
            self.unmount()

    def status(self) -> dict[str, Any]:
        (status,) = json.loads(run("hugemap", "status", "--json", self.path).stdout)
        return dict(status)

    def counters(self) -> dict[str, int]:
        return dict(self.status()["counters"])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the daemon still. Only calls that bypass it, such as mmap and faults, return."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED)
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        """Kill the daemon and leave the mount in place."""
        os.kill(self.pid, signal.SIGKILL)
        self.wait_for_daemon()

    def unmount(self) -> None:
        """Unmount, and insist that the daemon then ends by itself and without error."""
        self.mounted = False
        try:
            run("umount", self.path)
        except LabError:
            run("umount", "--lazy", self.path, check=False)
            raise
        if self._daemon is not None and (status := self.wait_for_daemon()):
            raise LabError(f"the daemon of {self.path} ended with status {status}")

    def wait_for_daemon(self) -> int:
        """Wait for the daemon's end. Return its exit code, or the negated fatal signal."""
        if self._daemon is None:
            raise LabError(f"the daemon of {self.path} has ended already")
        ended, _, _ = select.select([self._daemon], [], [], PATIENCE)
        os.close(self._daemon)
        self._daemon = None
        if not ended:
            os.kill(self.pid, signal.SIGKILL)
            raise LabError(f"the daemon of {self.path} did not end")
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
