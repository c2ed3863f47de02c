# SPDX-License-Identifier: GPL-2.0
"""Memory cgroups, on either version of the interface."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hmlab.process import wait_for

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class MemoryCgroup:
    path: Path
    unified: bool

    def add(self, pid: int) -> None:
        """Charge what the process allocates from now on to this group."""
        (self.path / "cgroup.procs").write_text(str(pid))

    def cached_bytes(self) -> int:
        return self._field("memory.stat", "file" if self.unified else "cache")

    def oom_kills(self) -> int:
        return self._field("memory.events" if self.unified else "memory.oom_control", "oom_kill")

    def _field(self, file: str, name: str) -> int:
        lines = (self.path / file).read_text().splitlines()
        return int(dict(line.split() for line in lines)[name])


def _own_v1_group() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    return ROOT / "memory" / groups["memory"].lstrip("/")


def _remove_if_empty(path: Path) -> bool:
    """The daemon's helpers join a program's group, and may stay a moment longer than it does."""
    try:
        path.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


@contextmanager
def memory_cgroup(limit: int) -> Iterator[MemoryCgroup]:
    """A new group that may use `limit` bytes. Its processes must end before it does."""
    unified = (ROOT / "cgroup.controllers").exists()
    # Version 2 gives no controller to the children of a group that has processes, bar the root.
    parent = ROOT if unified else _own_v1_group()
    if unified:
        (ROOT / "cgroup.subtree_control").write_text("+memory")
    path = Path(tempfile.mkdtemp(prefix=f"hugemapfs-{os.getpid()}-", dir=parent))
    try:
        (path / ("memory.max" if unified else "memory.limit_in_bytes")).write_text(str(limit))
        yield MemoryCgroup(path, unified)
    finally:
        wait_for(lambda: _remove_if_empty(path), f"{path} to empty")
