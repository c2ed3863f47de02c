# SPDX-License-Identifier: GPL-2.0
"""Preallocation must not expose write() to Linux 7.3's fault. See docs/reliability.md."""

import mmap
import os
import random
import resource
from pathlib import Path

import pytest

from harness.extents import BOTH_DAX, DAX, FRAGILE_DAX, NEW
from harness.posix import opened
from harness.probe import READ_WRITE
from hmlab import KIB, MIB, PAGE, WINDOW

SIZE = 16 * MIB
TAINT_WARN = 1 << 9


@pytest.fixture(autouse=True)
def _no_kernel_warning():
    yield
    assert not int(Path("/proc/sys/kernel/tainted").read_text()) & TAINT_WARN


def _splice(fd, data, offset):
    reader, writer = os.pipe()
    try:
        os.write(writer, data)
        return os.splice(reader, fd, SIZE, offset_dst=offset)
    finally:
        os.close(reader)
        os.close(writer)


@BOTH_DAX
def test_write_from_a_hole_leaves_the_data_after_it_mapped(mounted, probe):
    """As on XFS. Had the kernel unmapped it, it would have dropped its folio first."""
    for name, write in (("write", os.pwrite), ("splice", _splice)):
        user = probe()
        user.create(mounted.path / name, SIZE)
        user.map(prot=READ_WRITE)
        huge, small = 3 * WINDOW, 5 * WINDOW + 9 * PAGE
        user.visit(huge, WINDOW, store=True)
        user.write(PAGE, start=small)
        user.sync()
        for start in (huge, small):
            user.visit(start, PAGE)
            with opened(user.path, os.O_RDWR) as fd:
                data = b"x" * PAGE + os.pread(fd, PAGE, start)
                assert write(fd, data, start - PAGE) == len(data)
                assert os.pread(fd, len(data), start - PAGE) == data
            faults = user.visit(start, PAGE).faults
            assert not (FRAGILE_DAX and faults), (name, start)


@BOTH_DAX
def test_random_writes_stores_and_loads(mounted):
    rng, model = random.Random(3), bytearray(SIZE)
    with opened(mounted.path / "file", NEW) as fd:
        os.ftruncate(fd, SIZE)
        with mmap.mmap(fd, 0) as mapped:
            for number in range(1, 150):
                length = rng.choice((100, 3 * PAGE, 40 * KIB, 40 * KIB, WINDOW + 1))
                near = rng.randrange(1, SIZE // WINDOW - 1) * WINDOW
                start = near + rng.randrange(-128 * KIB, 128 * KIB)
                data = rng.randbytes(16) * (length // 16) + bytes([number]) * (length % 16)
                model[start : start + length] = data
                if number % 10:
                    cut = rng.randrange(length)
                    assert os.pwritev(fd, [data[:cut], data[cut:]], start) == length
                else:
                    mapped[start : start + length] = data
                    mapped.flush()
                assert mapped[start : start + length : 512] == data[::512]
            assert mapped[:] == model


@DAX
def test_write_over_several_extents_stops_at_the_size_limit(mounted, probe):
    user, limit = probe(), WINDOW + 8 * PAGE
    user.create(mounted.path / "file", SIZE)
    user.write(PAGE, start=WINDOW)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with opened(user.path, os.O_RDWR) as fd:
        os.lseek(fd, WINDOW - PAGE, os.SEEK_SET)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        try:
            written = os.write(fd, b"x" * MIB)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert (written, os.lseek(fd, 0, os.SEEK_CUR)) == (9 * PAGE, limit)
        assert os.pread(fd, 2, limit - 1) == b"x\0"
