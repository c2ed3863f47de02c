# SPDX-License-Identifier: GPL-2.0
"""What the tests of extents share. Paths are on XFS unless a Mount is given."""

import errno
import os

import pytest

from harness import GUEST
from harness.posix import PUNCH_HOLE, fallocate, opened
from hmlab import KIB, MIB, WINDOW, evidence
from hmlab.process import wait_for

DEFAULT_MKFS = ("-m", "rmapbt=0")
# Only with this can a file of many extents be rewritten.
RMAP = ("-m", "rmapbt=1")
LEDGER = "trusted.hugemapfs."
NEW = os.O_RDWR | os.O_CREAT
DAX = pytest.mark.on("dax")
BOTH_DAX = pytest.mark.on("dax", "dax-nomodule")
# A write() from unwritten DAX blocks into mapped ones harms the kernel.
FRAGILE_DAX = GUEST != "6.12"


def preallocates(setup):
    """Whether a DAX file that is in use gets blocks before it needs them."""
    return setup.module or not FRAGILE_DAX


def aligned_share(path, device_start=0):
    """The share of whole windows that lie in one extent, from a 2 MiB boundary."""
    whole = path.stat().st_size // WINDOW
    aligned = 0
    for extent in evidence.extents(path):
        if (device_start + extent.physical - extent.offset) % WINDOW == 0:
            end = min((extent.offset + extent.length) // WINDOW, whole)
            aligned += max(end + -extent.offset // WINDOW, 0)
    return aligned / whole


def allocated(path):
    return path.stat().st_blocks * 512


def data_ranges(path):
    """What SEEK_DATA and SEEK_HOLE show."""
    ranges, end = [], 0
    with opened(path, os.O_RDONLY) as fd:
        while True:
            try:
                start = os.lseek(fd, end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return ranges
                raise
            end = os.lseek(fd, start, os.SEEK_HOLE)
            ranges.append((start, end))


def ledger(directory):
    return [name for name in os.listxattr(directory) if name.startswith(LEDGER)]


def wait_for_reclaim(mount):
    wait_for(lambda: not ledger(mount.lower), "the ledger to empty")


def wait_until_aligned(path):
    wait_for(lambda: aligned_share(path) >= 0.99, f"{path} to be aligned")


def wait_until_placed(path):
    """The same for a file with holes, of which only the windows that are full can be."""

    def is_placed():
        full = sum(max(end // WINDOW + -start // WINDOW, 0) for start, end in data_ranges(path))
        return round(aligned_share(path) * (path.stat().st_size // WINDOW)) >= full

    wait_for(is_placed, f"{path} to be aligned")


def age(directory, *, spare=()):
    """Leave the free space in 64 KiB pieces, and in longer ones of the `spare` sizes.

    One file that is filled and punched does what thousands of small ones would.
    """
    piece = 64 * KIB
    space = os.statvfs(directory)
    size = space.f_bavail * space.f_frsize - 4 * MIB
    with opened(directory / "ballast", os.O_RDWR | os.O_CREAT) as fd:
        os.posix_fallocate(fd, 0, size)
        at = 0
        for length in (*spare, *[piece] * (64 * MIB // piece)):
            fallocate(fd, PUNCH_HOLE, at + piece, length)
            at += piece + length
        os.fsync(fd)
