# SPDX-License-Identifier: GPL-2.0
"""Large files end in aligned extents however they grow, and nothing else about them changes."""

import mmap
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.extents import (
    DEFAULT_MKFS,
    RMAP,
    age,
    aligned_share,
    allocated,
    data_ranges,
    ledger,
    wait_for_reclaim,
    wait_until_aligned,
)
from harness.posix import KEEP_SIZE, fallocate, opened
from harness.probe import READ_WRITE, Probe, check_pattern, write_pattern
from hmlab import GIB, KIB, MIB, PAGE, WINDOW, evidence
from hmlab.process import run, wait_for
from hmlab.volume import ALIGNED_GEOMETRY

SIZE = 16 * MIB
WINDOWS = SIZE // WINDOW
NEW = os.O_RDWR | os.O_CREAT
DAX = pytest.mark.on("dax")
BOTH_DAX = pytest.mark.on("dax", "dax-nomodule")


def _fill_in_any_order(user):
    """Map the file, and store to all of it. Return the faults that took."""
    user.map(prot=READ_WRITE)
    order = random.Random(1).sample(range(user.length // WINDOW), user.length // WINDOW)
    return sum(user.visit(window * WINDOW, WINDOW, store=True).faults for window in order)


def by_ftruncate(path, user):
    user.create(path, SIZE)
    return _fill_in_any_order(user)


def by_fallocate(path, user):
    with opened(path, NEW) as fd:
        os.posix_fallocate(fd, 0, SIZE)
    user.open(path, os.O_RDWR)
    return _fill_in_any_order(user)


def by_an_earlier_program(path, user):
    run("truncate", "-s", SIZE, path)
    wait_for(lambda: allocated(path) == 0, "the preallocation to come back")
    user.open(path, os.O_RDWR)
    return _fill_in_any_order(user)


def by_a_write_at_the_end(path, user):
    user.open(path, NEW)
    user.write(8, start=SIZE - 8, piece=8)
    return _fill_in_any_order(user)


def after_a_header(path, user):
    user.open(path, NEW)
    user.write(2 * PAGE, piece=PAGE)
    user.truncate(SIZE)
    return _fill_in_any_order(user)


def in_small_steps(path, user):
    step = 512 * KIB
    user.create(path, step)
    user.map(SIZE, prot=READ_WRITE)
    for start in range(0, SIZE, step):
        user.truncate(start + step)
        user.visit(start, step, store=True)


def by_appends(path, user):
    user.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    user.write(SIZE, piece=64 * KIB)


def by_cp(path, _user):
    source = write_pattern(path.with_name("source"), SIZE)
    run("cp", "--reflink=never", source, path)
    source.unlink()


def _check_huge(path):
    with Probe() as reader:
        reader.open(path)
        reader.map()
        assert reader.verify().faults <= WINDOWS + 4
        assert reader.huge_share() == 1


# With each, the windows that have small blocks before anything shows that the file will be large.
GROWTH = {
    by_ftruncate: 0,
    by_fallocate: 0,
    by_an_earlier_program: 0,
    by_a_write_at_the_end: 1,
    after_a_header: 1,
    in_small_steps: 1,
    by_appends: WINDOWS,
    by_cp: WINDOWS,
}


def _grow_every_way(mount, ways):
    for grow, early in ways.items():
        path, beneath = mount.path / grow.__name__, mount.lower / grow.__name__
        with Probe() as user:
            faults = grow(path, user)
            assert aligned_share(beneath) >= 1 - early / WINDOWS, grow.__name__
            assert (faults or 0) <= WINDOWS + 8 + early * 2 * WINDOW // PAGE, grow.__name__
            before = beneath.stat()
        wait_until_aligned(beneath)
        _check_huge(path)
        wait_for_reclaim(mount)
        after = beneath.stat()
        assert (after.st_mtime_ns, after.st_ctime_ns) == (before.st_mtime_ns, before.st_ctime_ns)
        assert (after.st_size, allocated(beneath)) == (SIZE, SIZE), grow.__name__


@BOTH_DAX
def test_every_way_of_growing_ends_aligned(setup, mounted):
    # FUSE alone hears nothing of a write.
    unseen = {by_a_write_at_the_end: WINDOWS, after_a_header: 1}
    _grow_every_way(mounted, GROWTH if setup.module else unseen)


@DAX
def test_long_append_is_aligned_while_it_runs(mounted, probe):
    writer = probe()
    writer.open(mounted.path / "file", os.O_WRONLY | os.O_CREAT)
    for start in range(0, 2 * SIZE, MIB):
        writer.write(MIB, start=start)
        if start >= 2 * WINDOW:
            ahead = start + 3 * MIB
            wait_for(lambda: allocated(mounted.lower / "file") >= ahead, "a lead")  # noqa: B023
    assert aligned_share(mounted.lower / "file") >= 1 - 3 / (2 * WINDOWS)


def _fill_four_at_once(mount, how):
    size = 2 * SIZE

    def fill(number):
        with Probe() as user:
            if how == "mapping":
                user.create(mount.path / f"{how}{number}", size)
                _fill_in_any_order(user)
            else:
                user.open(mount.path / f"{how}{number}", os.O_WRONLY | os.O_CREAT)
                user.write(size, piece=64 * KIB)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    return [mount.lower / f"{how}{number}" for number in range(4)]


@pytest.mark.volume(size=2 * GIB, mkfs=(*ALIGNED_GEOMETRY, *RMAP))
def test_four_files_filled_at_once(setup, mounted):
    for path in _fill_four_at_once(mounted, "mapping") + _fill_four_at_once(mounted, "write"):
        if setup.dax:
            wait_until_aligned(path)
        assert aligned_share(path) >= 0.99, (evidence.extents(path), mounted.counters())
    check_pattern(path, 2 * SIZE)


@pytest.mark.on("loop", "nvme")
def test_dense_mapping_stays_aligned_through_early_writeback(huge, probe):
    user, beneath, size = probe(), huge.lower / "file", 4 * SIZE
    user.create(huge.path / "file", size)
    user.map(prot=READ_WRITE)
    user.visit(0, 4 * WINDOW, store=True)
    wait_for(lambda: allocated(beneath) >= size, "the rest to be preallocated")
    for window in range(size // WINDOW - 1, 3, -3):
        user.visit(window * WINDOW + MIB, PAGE, store=True)
        user.sync()
    user.exit()
    written = beneath.read_bytes()

    wait_for_reclaim(huge)
    assert allocated(beneath) < size * 0.6
    assert beneath.read_bytes() == written
    assert huge.counters()["windows_misplaced"] == 0


@BOTH_DAX
def test_holes_are_those_of_xfs(mounted, control):
    seen = []
    for directory in (control, mounted.path):
        path = directory / "snapshot"
        with opened(path, NEW) as fd:
            os.ftruncate(fd, 64 * MIB)
            for page in (0, 5, 6, 700, 4096, 16383):
                os.pwrite(fd, b"x" * PAGE, page * PAGE)
            os.pread(fd, 4 * MIB, 0)
            with mmap.mmap(fd, 0) as mapped:
                assert sum(mapped[:: 64 * KIB]) == 2 * ord("x")
                seen.append(data_ranges(path))
    assert allocated(control / "snapshot") == 6 * PAGE
    assert seen[0] == seen[1]
    wait_for_reclaim(mounted)
    assert data_ranges(mounted.lower / "snapshot") == seen[0]
    assert allocated(mounted.lower / "snapshot") == 6 * PAGE


@pytest.mark.on("loop", "nvme")
def test_holes_in_the_page_cache_are_those_of_xfs(huge, control):
    seen = []
    for directory in (control, huge.path):
        with opened(directory / "snapshot", NEW) as fd:
            os.ftruncate(fd, 64 * MIB)
            for page in (0, 5, 6, 700, 4096, 16383):
                os.pwrite(fd, b"x" * PAGE, page * PAGE)
            os.fsync(fd)
            with mmap.mmap(fd, 0) as mapped:
                assert sum(mapped[:: 64 * KIB]) == 2 * ord("x")
                seen.append(data_ranges(directory / "snapshot"))
    assert seen[0] == seen[1]


@pytest.mark.on("loop", "dax")
def test_small_files_stay_small(setup, mounted):
    count = 100 if setup.in_guest else 1000
    for number in range(count):
        with opened(mounted.path / str(number), NEW) as fd:
            os.write(fd, b"x" * KIB)
    assert sum(allocated(mounted.lower / str(number)) for number in range(count)) == count * PAGE
    assert not ledger(mounted.lower)


@DAX
def test_never_leaves_extents_to_xfs(mount, probe):
    mounted = mount("policy=never")
    probe().create(mounted.path / "file", SIZE)
    assert allocated(mounted.lower / "file") == 0


@BOTH_DAX
def test_only_the_daemons_space_comes_back_and_only_after_the_last_use(mounted, probe):
    path, beneath = mounted.path / "file", mounted.lower / "file"
    user = probe()
    user.create(path, 2 * SIZE)
    with opened(path, os.O_RDWR) as fd:
        fallocate(fd, 0, 3 * MIB, 2 * MIB)
        fallocate(fd, KEEP_SIZE, 2 * SIZE, 4 * MIB)
    user.map(prot=READ_WRITE)
    user.close()
    assert ledger(mounted.lower)
    assert not ledger(mounted.path)

    # The daemon visits files in order, so it has been to the mapped one when this is done.
    run("truncate", "-s", SIZE, mounted.path / "later")
    wait_for(lambda: allocated(mounted.lower / "later") == 0, "the other file's space")
    assert allocated(beneath) == 2 * SIZE + 4 * MIB
    user.visit(SIZE, WINDOW, store=True)
    user.exit()

    wait_for_reclaim(mounted)
    assert allocated(beneath) == 2 * MIB + WINDOW + 4 * MIB
    reader = probe()
    reader.open(path)
    reader.map()
    reader.visit(SIZE, WINDOW)


@DAX
def test_space_comes_back_after_a_crash_and_at_unmount(mount, lower, probe):
    first = mount()
    with Probe() as user:
        user.create(first.path / "file", SIZE)
        user.write(PAGE, piece=PAGE)
        first.kill()
    first.unmount()
    assert allocated(lower / "file") == SIZE

    second = mount()
    wait_for_reclaim(second)
    assert allocated(lower / "file") == PAGE

    os.truncate(second.path / "file", 2 * SIZE)
    second.unmount()
    assert (allocated(lower / "file"), ledger(lower)) == (PAGE, [])


@DAX
def test_write_from_a_preallocated_window_into_a_mapped_one(mounted, probe):
    """On XFS itself, Linux 7.3 warns of a folio that it has taken apart while it was mapped."""
    user = probe()
    user.create(mounted.path / "file", SIZE)
    user.map(prot=READ_WRITE)
    user.visit(3 * WINDOW, WINDOW, store=True)
    user.sync()
    user.write(2 * PAGE, start=3 * WINDOW - PAGE, piece=2 * PAGE, seed=2)
    user.visit(3 * WINDOW - PAGE, 2 * PAGE, seed=2)
    user.visit(3 * WINDOW + PAGE, WINDOW - PAGE)


@DAX
def test_capabilities_survive(mounted):
    net_raw = bytes.fromhex("0100000200200000000000000000000000000000")
    with opened(mounted.path / "file", NEW) as fd:
        os.ftruncate(fd, SIZE)
        os.setxattr(fd, "security.capability", net_raw)
    wait_for_reclaim(mounted)
    assert os.getxattr(mounted.lower / "file", "security.capability") == net_raw


@BOTH_DAX
def test_opens_and_writes_that_race_the_daemon_lose_nothing(mounted):
    """Each close sets off a punch and a rewrite, and the next open lands somewhere in them."""
    path, rng = mounted.path / "file", random.Random(2)
    expected = bytearray(write_pattern(path, SIZE // 2, piece=64 * KIB).read_bytes()) + bytes(SIZE)
    os.truncate(path, len(expected))
    for number in range(15):
        time.sleep(rng.uniform(0.045, 0.09))
        at = rng.randrange(len(expected) - 8)
        expected[at : at + 8] = b"%8d" % number
        with opened(path, os.O_RDWR | os.O_NONBLOCK) as fd:
            os.pwrite(fd, expected[at : at + 8], at)
    wait_for_reclaim(mounted)
    assert path.read_bytes() == expected


@pytest.mark.on("loop", "dax")
@pytest.mark.volume(size=GIB // 2)
def test_giant_sparse_file_follows_its_data(setup, mounted, probe):
    def store(name, size):
        user = probe()
        user.create(mounted.path / name, 1 << 40)
        user.map(prot=READ_WRITE)
        user.visit(0, size, store=True)
        return user

    user = store("roomy", 10 * MIB)
    assert allocated(mounted.lower / "roomy") <= 24 * MIB
    user.exit()

    space = os.statvfs(mounted.lower)
    run("fallocate", "-l", space.f_bavail * space.f_frsize - MIB, mounted.lower / "ballast")
    before = mounted.counters()["windows_preallocated"]
    store("tight", 128 * KIB).sync()
    assert mounted.counters()["windows_preallocated"] == before


@DAX
@pytest.mark.volume(size=GIB // 2, options="dax=inode,uquota")
def test_only_dax_files_are_preallocated_and_within_their_quota(volume, mounted, cleanup):
    run("xfs_quota", "-x", "-c", "limit bhard=20m 1", volume.path)
    (mounted.lower / "dax").mkdir()
    run("xfs_io", "-c", "chattr +x", mounted.lower / "dax")
    for name, owner, expected in (("cached", 0, 0), ("dax/a", 0, SIZE), ("dax/b", 1, 8 * MIB)):
        fd = cleanup.enter_context(opened(mounted.path / name, NEW))
        os.fchown(fd, owner, 0)
        os.ftruncate(fd, SIZE)
        assert allocated(mounted.lower / name) == expected, name


def _coverage(mount, control):
    """Of a new file that is filled through a mapping: hand-tuned XFS's, and the mount's."""
    run("xfs_io", "-c", "extsize 2m", control)
    with Probe() as tuned, Probe() as user:
        by_ftruncate(control / "file", tuned)
        shares = [aligned_share(control / "file")]
        tuned.exit()
        (control / "file").unlink()
        run("xfs_io", "-c", "syncfs", control)
        by_ftruncate(mount.path / "file", user)
        user.verify()
        assert user.huge_share() == aligned_share(mount.lower / "file")
        return (*shares, user.huge_share())


@DAX
@pytest.mark.volume(size=GIB, mkfs=DEFAULT_MKFS)
def test_volume_without_a_stripe_unit(mounted, control, record_property):
    tuned, ours = _coverage(mounted, control)
    record_property("aligned with extsize 2m", tuned)
    record_property("aligned with hugemapfs", ours)
    assert ours == 1
    _grow_every_way(mounted, {by_fallocate: 1, after_a_header: 2})


@DAX
@pytest.mark.volume(size=GIB // 2)
def test_aged_volume(mounted, control, record_property):
    age(control.parent, spare=[5 * MIB] * WINDOWS)
    tuned, ours = _coverage(mounted, control)
    record_property("aligned with su=2m and extsize 2m", tuned)
    record_property("aligned with hugemapfs", ours)
    assert ours == 1

    # Now aligned space runs out.
    with Probe() as user:
        user.create(mounted.path / "last", 2 * SIZE)
        _fill_in_any_order(user)
        assert user.huge_share() == aligned_share(mounted.lower / "last") < 1
    wait_for(lambda: mounted.counters()["files_left_misplaced"], "the daemon to report it")
    check_pattern(mounted.path / "last", 2 * SIZE)
