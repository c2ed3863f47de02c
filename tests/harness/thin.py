# SPDX-License-Identifier: GPL-2.0
"""A volume whose device can be made to fail the writes to one file."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.posix import PUNCH_HOLE, fallocate, opened
from hmlab import MIB, evidence
from hmlab.process import run


@contextmanager
def thin_volume(parent):
    """An XFS volume, and its fully allocated image on a tmpfs."""
    store, path = parent / "store", parent / "thin"
    with ExitStack() as stack:
        run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", store)
        stack.callback(run, "umount", "--lazy", store)
        image = store / "image"
        run("truncate", "-s", 300 * MIB, image)
        run("mkfs.xfs", "-q", image)
        run("fallocate", "-l", 300 * MIB, image)
        run("mount", "--mkdir", "-o", "loop", image, path)
        stack.callback(run, "umount", path)
        yield path, image


def fail_writes_to(file: Path, image: Path):
    """Take the file's blocks out of the image, and leave no room to bring them back."""
    with opened(image, os.O_WRONLY) as fd:
        for extent in evidence.extents(file):
            fallocate(fd, PUNCH_HOLE, extent.physical, extent.length)
    run("mount", "-o", f"remount,size={image.stat().st_blocks * 512}", image.parent)
