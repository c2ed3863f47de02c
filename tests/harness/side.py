# SPDX-License-Identifier: GPL-2.0
"""One side of a comparison: a directory on bare XFS, or a mount with policy=always."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Setup
from harness.extents import wait_until_placed
from harness.probe import Probe
from hmlab import MIB, PAGE
from hmlab.process import PATIENCE, run
from hmlab.volume import evict

# With THP set to "always", khugepaged may collapse a few of a control's windows.
MOSTLY_SMALL = 0.5


@dataclass(frozen=True)
class Side:
    setup: Setup
    path: Path
    lower: Path

    @property
    def is_control(self):
        return self.path == self.lower

    def beneath(self, path):
        """The XFS file behind one of this side's paths."""
        return self.lower / path.relative_to(self.path)

    def make_file(self, size, cache="cold", name="file"):
        """A file of the probe's pattern, left "cold", cached by "cat", or just "written" small."""
        path = self.path / name
        with Probe() as writer:
            writer.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            if self.setup.dax:
                writer.truncate(size)
            writer.write(size, piece=PAGE if cache == "written" else MIB)
        if cache != "written":
            evict(self.beneath(path))
        if cache == "cat":
            run("sh", "-c", 'cat "$0" >/dev/null', path)
        return path

    def put_away(self, path):
        """Leave a program's closed file uncached, and let the daemon finish aligning it."""
        if self.setup.dax and not self.is_control:
            wait_until_placed(self.beneath(path))
        evict(self.beneath(path))

    def expect_huge(self, work, share, *, at_least=1.0, small_on_xfs=True):
        """Call work(), which checks its own results, and then judge share().

        Where the daemon has to find the mapping, the work goes on until it has.
        The control must stay small, unless stock XFS may manage huge pages too.
        """
        work()
        if self.is_control:
            if small_on_xfs and not self.setup.dax:
                assert share() < MOSTLY_SMALL, "the control is huge, so the test proves nothing"
            return
        if not self.setup.huge_at_first_touch:
            deadline = time.monotonic() + PATIENCE
            while share() < at_least and time.monotonic() < deadline:
                work()
        reached = share()
        assert reached >= at_least
        work()

    def expect_huge_mapping(self, probe, **expectations):
        """expect_huge() for a probe that has mapped the pattern."""
        self.expect_huge(probe.verify, probe.huge_share, **expectations)
