# SPDX-License-Identifier: GPL-2.0
"""Hands out volumes. A guest has one device of each kind, so its volumes take turns."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hmlab import GIB
from hmlab.volume import loop_device, xfs_volume

GUEST_DEVICES = {"nvme": Path("/dev/nvme0n1"), "dax": Path("/dev/pmem0")}
LOOP_SIZE = 8 * GIB


class Volumes:
    def __init__(self, scratch):
        self._scratch = scratch
        self._shared = {}
        self._cleanup = defaultdict(ExitStack)

    def shared(self, medium):
        if medium not in self._shared:
            self._shared[medium] = self._cleanup[medium].enter_context(self.fresh(medium))
        return self._shared[medium]

    @contextmanager
    def fresh(self, medium, size=None, **settings):
        self._release(medium)
        if medium == "dax":
            settings.setdefault("options", "dax=always")
        with ExitStack() as stack:
            device = GUEST_DEVICES.get(medium) or stack.enter_context(
                loop_device(size or LOOP_SIZE)
            )
            with xfs_volume(device, self._scratch / medium, size=size, **settings) as volume:
                yield volume

    def close(self):
        for medium in list(self._shared):
            self._release(medium)

    def _release(self, medium):
        self._shared.pop(medium, None)
        self._cleanup[medium].close()
