# SPDX-License-Identifier: GPL-2.0
"""The steps of bench/lmdb_load.c."""

from pathlib import Path

from hmlab.process import LabError
from hmlab.worker import Step, Worker


class Lmdb(Worker):
    """A process that holds one LMDB database."""

    def __init__(self, build: Path) -> None:
        super().__init__(build / "bench" / "lmdb-load")

    def open(self, path: Path, map_size: int, *, writemap: bool = False) -> None:
        self.step("open", map_size, int(writemap), path)

    def append(self, records: int) -> int:
        """Add records of about 100 bytes, and return the bytes of the file now in use."""
        return self.step("append", records).value

    def get(self, count: int, seed: int = 0) -> Step:
        """Look up random keys, and check each value."""
        step = self.step("get", count, seed)
        if step.value:
            raise LabError(f"{step.value} of {count} LMDB lookups gave a wrong value")
        return step
