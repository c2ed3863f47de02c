# SPDX-License-Identifier: GPL-2.0
"""Large files end in aligned extents however they grow. See tests/README.md."""

import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from harness.extents import (
    DEFAULT_MKFS,
    NEW,
    RMAP,
    STACKED_DAX,
    age,
    aligned_share,
    allocated,
    ledger,
    misplaced,
    preallocates,
    wait_for_reclaim,
    wait_until_aligned,
)
from harness.posix import opened
from harness.probe import READ_WRITE, Probe, check_pattern, write_pattern
from hmlab import GIB, KIB, MIB, PAGE, WINDOW, evidence
from hmlab.mount import Mount
from hmlab.process import run, wait_for
from hmlab.volume import ALIGNED_GEOMETRY

MEASURED_MIB = os.environ.get("HUGEMAPFS_GROWTH_MIB")
SIZE = int(MEASURED_MIB or 16) * MIB
WINDOWS = SIZE // WINDOW
# As `hugemap mkfs` makes it.
STRIPED = (*ALIGNED_GEOMETRY, *RMAP)


def _fill_in_any_order(user):
    """Map the file, and store to all of it. Return the faults that took."""
    user.map(prot=READ_WRITE)
    order = random.Random(1).sample(range(user.length // WINDOW), user.length // WINDOW)
    return sum(user.visit(window * WINDOW, WINDOW, store=True).faults for window in order)


def _map_at_once(user):
    user.map()
    return user.verify().faults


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
    user.write(1, start=SIZE - 1, piece=1)
    return _fill_in_any_order(user)


def after_a_header(path, user):
    user.open(path, NEW)
    user.write(2 * PAGE, piece=PAGE)
    user.truncate(SIZE)
    return _fill_in_any_order(user)


def in_small_steps(path, user):
    """Its faults are not counted: a window that reaches past the end is never mapped huge."""
    step = 512 * KIB
    user.create(path, step)
    user.map(SIZE, prot=READ_WRITE)
    for start in range(0, SIZE, step):
        user.truncate(start + step)
        user.visit(start, step, store=True)


def by_large_writes(path, user):
    user.open(path, NEW)
    user.write(SIZE, piece=MIB)
    return _map_at_once(user)


def by_appends(path, user):
    user.open(path, NEW | os.O_APPEND)
    user.write(SIZE, piece=60 * KIB)
    return _map_at_once(user)


def by_cp(path, _user):
    source = write_pattern(path.with_name("source"), SIZE)
    run("cp", "--reflink=never", source, path)
    source.unlink()


def by_sendfile(path, _user):
    source = write_pattern(path.with_name("source"), SIZE)
    with opened(source, os.O_RDONLY) as old, opened(path, NEW) as new:
        assert os.sendfile(new, old, 0, 2 * SIZE) == SIZE
    source.unlink()


# With each, the windows that may be misplaced while it is in use. The first one can have small
# blocks before anything shows that the file will be large.
WITH_THE_MODULE = {
    by_ftruncate: 0,
    by_fallocate: 0,
    by_an_earlier_program: 0,
    by_a_write_at_the_end: 0,
    after_a_header: 1,
    in_small_steps: 1,
    by_large_writes: 0,
    by_appends: 1,
    by_cp: 1,
    by_sendfile: 1,
}
# FUSE alone hears nothing of a write.
UNSEEN = (by_a_write_at_the_end, by_large_writes, by_appends, by_cp, by_sendfile)
DIFFERENT_WITHOUT_IT = (after_a_header, in_small_steps, by_a_write_at_the_end, by_appends)


def _ways(setup):
    if setup.module:
        return WITH_THE_MODULE
    late = UNSEEN if preallocates(setup) else (*UNSEEN, in_small_steps)
    ways = WITH_THE_MODULE | dict.fromkeys(late, WINDOWS)
    return ways if MEASURED_MIB else {way: ways[way] for way in DIFFERENT_WITHOUT_IT}


def _read_huge(path):
    """Return the share of huge windows, and the faults."""
    with Probe() as reader:
        reader.open(path)
        faults = _map_at_once(reader)
        return reader.huge_share(), faults


def _grow(mount, grow, early):
    """Return the figures."""
    path, beneath = mount.path / grow.__name__, mount.lower / grow.__name__
    with Probe() as user:
        faults = grow(path, user)
        in_use = aligned_share(beneath)
        assert in_use >= 1 - early / WINDOWS, (grow.__name__, evidence.extents(beneath))
        assert (faults or 0) <= WINDOWS + 8 + early * 2 * WINDOW // PAGE, grow.__name__
        before = beneath.stat()
    at_once, _ = _read_huge(path)
    # The kernel may still remember the small pages of that one.
    assert at_once >= max(in_use, 0.5) or grow is in_small_steps, grow.__name__

    wait_until_aligned(beneath)
    wait_for_reclaim(mount)
    in_the_end, last_faults = _read_huge(path)
    assert in_the_end >= 0.99, grow.__name__
    assert last_faults <= WINDOWS + 4 + WINDOWS // 100 * WINDOW // PAGE, grow.__name__
    after = beneath.stat()
    assert (after.st_mtime_ns, after.st_ctime_ns) == (before.st_mtime_ns, before.st_ctime_ns)
    # But for the extent tree.
    assert after.st_size == SIZE <= allocated(beneath) <= SIZE + WINDOWS // 16 * PAGE, grow.__name__
    path.unlink()
    return f"{in_use:.1%} ({faults} faults) {at_once:.1%} {in_the_end:.1%} ({last_faults} faults)"


@STACKED_DAX
@pytest.mark.volume(size=4 * GIB, mkfs=STRIPED)
def test_every_way_of_growing_ends_aligned(setup, mounted, record_property):
    for grow, early in _ways(setup).items():
        record_property(grow.__name__, _grow(mounted, grow, early))


def _await_a_round(served):
    """Files are visited in order, so the earlier ones have been when a new one is aligned."""
    wait_until_aligned(misplaced(served.path / "later", 8 * MIB))
    (served.path / "later").unlink()


@pytest.mark.on("dax-nomodule")
@pytest.mark.volume(size=GIB // 2, mkfs=RMAP)
@pytest.mark.parametrize("way", ["mount", "watch"])
def test_out_of_the_path_a_file_is_aligned_after_its_last_use(request, way, control):
    served = request.getfixturevalue(way)()
    path, outside = served.path / "file", misplaced(control / "file")
    with Probe() as user:
        user.create(path, 16 * MIB)
        assert (allocated(path), ledger(served.lower)) == (0, [])
        misplaced(path, 16 * MIB)
        user.map(prot=READ_WRITE)
        user.close()
        _await_a_round(served)
        assert aligned_share(path) < 0.5
        before = path.stat()
    wait_until_aligned(path)
    assert (_read_huge(path)[0], path.stat().st_ctime_ns) == (1, before.st_ctime_ns)
    assert aligned_share(outside) < 0.5


@pytest.mark.on("dax-nomodule")
@pytest.mark.volume(size=GIB // 2, mkfs=DEFAULT_MKFS)
def test_file_that_has_left_or_cannot_be_rewritten_is_let_be(mounted, control):
    with opened(mounted.path / "leaving", os.O_RDONLY | os.O_CREAT):
        misplaced(mounted.path / "leaving")
        _await_a_round(mounted)
        (mounted.lower / "leaving").rename(control / "left")
    misplaced(mounted.path / "scattered", 96 * MIB)
    wait_for(lambda: mounted.counters()["files_left_misplaced"], "the daemon to give up")
    for _ in range(3):
        os.close(os.open(mounted.path / "scattered", os.O_WRONLY))
        _await_a_round(mounted)
    assert mounted.counters()["files_left_misplaced"] == 1
    assert aligned_share(control / "left") < 0.5


@pytest.mark.on("dax")
def test_file_that_grew_while_mapped_is_huge_afterwards_without_a_copy(mounted):
    path = mounted.path / "file"
    with Probe() as user:
        user.create(path, WINDOW)
        user.map(4 * WINDOW, prot=READ_WRITE)
        user.visit(0, WINDOW, store=True)
        for start in range(WINDOW, 4 * WINDOW, MIB):
            user.truncate(start + MIB)
            user.visit(start, MIB, store=True)
    wait_for_reclaim(mounted)
    assert (_read_huge(path)[0], mounted.counters()["windows_realigned"]) == (1, 0)


@pytest.mark.on("dax-fuse")
def test_slow_append_is_aligned_while_it_runs(setup, mounted, probe):
    if not preallocates(setup):
        pytest.skip("FUSE alone does not preallocate on this kernel")

    def has_block_at(offset):
        """The file's total would count the blocks that the daemon takes to steer XFS."""
        layout = evidence.extents(mounted.lower / "file")
        return any(0 <= offset - extent.offset < extent.length for extent in layout)

    writer, size = probe(), 32 * MIB
    writer.open(mounted.path / "file", os.O_WRONLY | os.O_CREAT)
    for start in range(0, size, MIB):
        writer.write(MIB, start=start)
        if start >= 2 * WINDOW:
            wait_for(partial(has_block_at, start + 3 * MIB - 1), "headroom")
    assert aligned_share(mounted.lower / "file") >= 1 - 3 * WINDOW / size


def _fill_four_at_once(mount, how):
    def fill(number):
        with Probe() as user:
            if how == "mapping":
                user.create(mount.path / f"{how}{number}", 2 * SIZE)
                _fill_in_any_order(user)
            else:
                user.open(mount.path / f"{how}{number}", os.O_WRONLY | os.O_CREAT)
                user.write(2 * SIZE, piece=64 * KIB)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    return [mount.lower / f"{how}{number}" for number in range(4)]


@pytest.mark.on("dax")
@pytest.mark.volume(size=6 * GIB, mkfs=STRIPED)
def test_four_files_filled_at_once(mounted, record_property):
    for how in ("mapping", "write"):
        paths = _fill_four_at_once(mounted, how)
        record_property(how, min(aligned_share(path) for path in paths))
        for path in paths:
            wait_until_aligned(path)
    check_pattern(path, 2 * SIZE)


def _coverage_on_xfs(directory):
    """Of a new file that is filled through a mapping, with the extent size hint."""
    run("xfs_io", "-c", "extsize 2m", directory)
    with Probe() as user:
        by_ftruncate(directory / "file", user)
        share = aligned_share(directory / "file")
    (directory / "file").unlink()
    run("xfs_io", "-c", "syncfs", directory)
    return share


def _realign_on_xfs(directory):
    """Return the coverage of a file that write() has made, before and after."""
    path = write_pattern(directory / "written", SIZE, piece=60 * KIB)
    before = aligned_share(path)
    run("hugemap", "realign", path)
    check_pattern(path, SIZE)
    after = aligned_share(path)
    assert before < 0.99 <= after
    path.unlink()
    run("xfs_io", "-c", "syncfs", directory)
    return before, after


def _coverage(mount):
    with Probe() as user:
        by_ftruncate(mount.path / "file", user)
        user.verify()
        share = aligned_share(mount.lower / "file")
        assert user.huge_share() == share
    return share


@STACKED_DAX
@pytest.mark.volume(size=max(2 * GIB, 16 * SIZE), mkfs=DEFAULT_MKFS)
def test_volume_without_a_stripe_unit(setup, mounted, control, record_property):
    if setup.module:
        record_property("realign", _realign_on_xfs(control))
    record_property("extsize 2m", _coverage_on_xfs(control))
    ours = _coverage(mounted)
    record_property("hugemapfs", ours)
    assert ours == 1
    if setup.module:
        for grow, early in {by_fallocate: 1, after_a_header: 2, by_large_writes: 1}.items():
            record_property(grow.__name__, _grow(mounted, grow, early))


def _share_in_use(directory):
    with Probe() as user:
        by_ftruncate(directory / "file", user)
        user.verify()
        return user.huge_share()


@pytest.mark.guest
@pytest.mark.parametrize("aged", [False, True], ids=["fresh", "aged"])
def test_no_worse_than_xfs_or_the_recipe(volumes, scratch, aged, record_property):
    """Each gets a new volume, as where a file falls depends on all that came before."""

    def share(*options, hint=False):
        with volumes.fresh("dax", size=GIB // 2 + 12 * SIZE, mkfs=STRIPED) as volume:
            if aged:
                age(volume.path, spare=[5 * MIB] * 2 * WINDOWS, crumbs=min(4 * SIZE, 256 * MIB))
            if hint:
                run("xfs_io", "-c", "extsize 2m", volume.path)
            if not options:
                return _share_in_use(volume.path)
            with Mount(volume.path, at, *options):
                in_use = _share_in_use(at)
                wait_until_aligned(volume.path / "file")
                assert _read_huge(at / "file")[0] >= 0.99
                return in_use

    at = Path(tempfile.mkdtemp(dir=scratch))
    shares = {"XFS": share(), "recipe": share(hint=True)}
    ways = ["module=on", "module=off", "module=off,extsize=2m"]
    if MEASURED_MIB:
        ways += ["module=on,extsize=2m", "fuse=on", "fuse=on,extsize=2m"]
    shares |= {way: share(way) for way in ways}
    for name, value in shares.items():
        record_property(name, f"{value:.1%}")
    assert shares["module=on"] >= shares["recipe"], shares
    assert shares["module=off,extsize=2m"] >= shares["recipe"], shares
    assert shares["module=off"] >= shares["XFS"], shares


@pytest.mark.on("dax")
@pytest.mark.volume(size=GIB // 2 + 12 * SIZE, mkfs=STRIPED)
def test_aged_volume(mounted, control, record_property):
    age(control.parent, spare=[5 * MIB] * 2 * WINDOWS, crumbs=4 * SIZE)
    record_property("realign", _realign_on_xfs(control))
    assert _coverage(mounted) == 1


@pytest.mark.on("dax")
@pytest.mark.volume(size=GIB // 2)
def test_volume_that_runs_out_of_aligned_space(mounted, control):
    size = 48 * MIB
    age(control.parent, spare=[5 * MIB], crumbs=128 * MIB)
    with Probe() as user, ThreadPoolExecutor(1) as pool:
        sizing = pool.submit(user.create, mounted.path / "file", size)
        while not sizing.done():
            (mounted.path / "other").touch()
        sizing.result()
        _fill_in_any_order(user)
        assert 0 < user.huge_share() == aligned_share(mounted.lower / "file") < 1
    wait_for(lambda: mounted.counters()["files_left_misplaced"], "the daemon to report it")
    check_pattern(mounted.path / "file", size)
