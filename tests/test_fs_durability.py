# SPDX-License-Identifier: GPL-2.0
"""fsync reaches the device, and reports its failures as XFS does."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.posix import EVERY_LAYER, PUNCH_HOLE, fallocate, opened, outcome
from harness.probe import write_pattern
from hmlab import MIB, evidence
from hmlab.process import run

pytestmark = EVERY_LAYER


def test_fsync_reaches_the_device(mounted, volume):
    before = volume.bytes_written()
    path = write_pattern(mounted.path / "file", 8 * MIB)
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)
    assert volume.bytes_written() - before >= 8 * MIB

    before = volume.bytes_written()
    (mounted.path / "name").touch()
    with opened(mounted.path, os.O_RDONLY) as fd:
        os.fsync(fd)
    assert volume.bytes_written() > before


@pytest.fixture
def thin(workspace, cleanup):
    """An XFS volume, and its fully allocated image on a tmpfs."""
    store, path = workspace / "store", workspace / "thin"
    run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", store)
    cleanup.callback(run, "umount", "--lazy", store)
    image = store / "image"
    run("truncate", "-s", 300 * MIB, image)
    run("mkfs.xfs", "-q", image)
    run("fallocate", "-l", 300 * MIB, image)
    run("mount", "--mkdir", "-o", "loop", image, path)
    cleanup.callback(run, "umount", path)
    return path, image


def fail_writes_to(file: Path, image: Path):
    """Take the file's blocks out of the image, and leave no room to bring them back."""
    with opened(image, os.O_WRONLY) as fd:
        for extent in evidence.extents(file):
            fallocate(fd, PUNCH_HOLE, extent.physical, extent.length)
    run("mount", "-o", f"remount,size={image.stat().st_blocks * 512}", image.parent)


def test_each_open_file_hears_of_a_failed_write_once(mount, thin):
    lower, image = thin
    mounted = mount(lower=lower)

    def scenario(path):
        below = lower / path.name
        with ExitStack() as stack:
            fds = [
                stack.enter_context(opened(p, os.O_CREAT | os.O_RDWR)) for p in (below, path, path)
            ]
            os.pwrite(fds[1], bytes(MIB), 0)
            os.fsync(fds[1])
            fail_writes_to(below, image)
            os.pwrite(fds[1], b"x" * MIB, 0)
            fds += fds
            return [outcome(os.fsync, fd) for fd in fds]

    results = scenario(mounted.path / "file")
    assert results == scenario(lower / "control")
    assert [result is not None for result in results] == [True] * 3 + [False] * 3
