# SPDX-License-Identifier: GPL-2.0
"""1 GiB mappings. Zeroing a span is slow in a guest, so the tests share a volume and a file."""

import errno
import fcntl
import mmap
import os
import signal
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from harness.actor import Actor
from harness.pages_1g import FICLONE, SIZE, UNSAFE_KERNEL, User, make_file, stamps, xfs_io
from harness.posix import KEEP_SIZE, PUNCH_HOLE, fallocate, load_aligned, opened, repeating
from harness.probe import MAP_SHARED_VALIDATE, MAP_SYNC, READ, READ_WRITE
from harness.reports import mapping_of, ranges, report
from hmlab import GIB, PAGE, WINDOW, evidence
from hmlab.mount import Mount
from hmlab.process import run
from hmlab.volume import GIGANTIC_GEOMETRY

pytestmark = [
    pytest.mark.guest,
    pytest.mark.skipif(UNSAFE_KERNEL, reason="the module refuses 1 GiB pages on this kernel"),
]

LAST = GIB - WINDOW
FEW_FAULTS = 8
WINDOWS = GIB // WINDOW
# QEMU's pci-testdev.
TEST_DEVICE = "0x0005\n"
TRACING = Path("/sys/kernel/tracing")


def first_page(path):
    with path.open("rb", buffering=0) as file:
        return file.read(PAGE)


def swap_extents(target, donor):
    """XFS_IOC_SWAPEXT. Returns the error, which xfs_io does not show in its status."""
    return run("xfs_io", "-c", f"swapext {donor}", target, check=False).stderr


def has_whole_span(lower):
    found = evidence.extents(lower) if lower.exists() else []
    return found and found[0].physical % GIB == found[0].offset == 0 and found[0].length >= GIB


@pytest.fixture(scope="module")
def pmem(volumes):
    with volumes.fresh("dax", mkfs=GIGANTIC_GEOMETRY) as volume:
        yield volume


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def mount_with(pmem, scratch, stack):
    point = scratch / "mount_1g"
    point.mkdir(exist_ok=True)
    return lambda *options: stack.enter_context(Mount(pmem.path, point, "module=on", *options))


@pytest.fixture
def mount_1g(mount_with):
    return mount_with("maxpage=1g")


@pytest.fixture
def path(mount_1g):
    """The shared file, made anew if the last test took it apart."""
    lower = mount_1g.lower / "span"
    if not has_whole_span(lower) or lower.stat().st_size != SIZE:
        lower.unlink(missing_ok=True)
        make_file(mount_1g.path / "span")
    return mount_1g.path / "span"


@pytest.fixture
def lower_path(mount_1g, path):
    return mount_1g.lower / path.name


@pytest.fixture
def user(path, stack):
    """A process that has stamped the span with seed 1, through a 1 GiB page."""
    started = stack.enter_context(User(path))
    assert started.stamp(1) <= FEW_FAULTS
    return started


@pytest.fixture
def flushed(stack):
    """flushed() gives how many pages the kernel has flushed from the CPU's caches since."""
    if not (TRACING / "instances").exists():
        run("mount", "-t", "tracefs", "tracefs", TRACING)
    instance = TRACING / "instances/mount_1g"
    instance.mkdir()
    stack.callback(instance.rmdir)
    (instance / "events/fs_dax/dax_writeback_one/enable").write_text("1")

    def count():
        lines = (instance / "trace").read_text().splitlines()
        (instance / "trace").write_text("")
        return sum(int(line.split("pglen ")[1], 16) for line in lines if "pglen " in line)

    return count


def test_new_file_takes_one_fault_and_survives_a_crash(pmem, mount_1g, record_property):
    path = make_file(mount_1g.path / "span")
    with User(path) as user:
        assert user.address % GIB == 0
        assert user.check(0) <= FEW_FAULTS
        faults = user.stamp(1)
        assert user.stamp(1, GIB, SIZE) == 3
        assert evidence.mappings(user.pid, path)
        user.step("sync", 0, SIZE)
    record_property("faults to store to every window", faults)
    assert faults <= FEW_FAULTS
    assert mount_1g.status()["maxpage"] == "1g"
    assert mount_1g.counters()["spans_prepared"] == 1

    run("xfs_io", "-x", "-c", "shutdown", pmem.path)
    mount_1g.unmount()
    pmem.unmount()
    pmem.mount()
    assert stamps(pmem.path / "span", 0, SIZE) == {1}


def test_default_mount_maps_the_same_file_in_windows_until_a_rule_asks(mount_1g, path, mount_with):
    mount_1g.unmount()
    plain = mount_with()
    with User(path) as user:
        assert user.stamp(1) >= WINDOWS
    run("hugemap", "set", plain.path, "--rule", "big", "path=span", "pagesize=1g")
    with User(path) as user:
        assert user.stamp(2) <= FEW_FAULTS


def test_page_sizes_are_shown_to_whoever_may_read_pagemap(user, path, lower_path):
    user.stamp(1, GIB, SIZE)
    # Periodic writeback may take the entries down just then.
    for _ in range(10):
        user.check(1, 0, SIZE)
        if (found := user.mapped(path)) == (GIB, 2 * WINDOW, PAGE):
            break
    assert found == (GIB, 2 * WINDOW, PAGE)
    with pytest.raises(PermissionError):
        user.mapped(path, proof="self")
    with User(lower_path) as ordinary:
        ordinary.check(1, 0, WINDOW)
        assert ordinary.mapped(path) == (0, 0, 0)


def test_inspect_and_top_give_the_share_of_each_size(mount_1g, path, lower_path):
    xfs_io(lower_path, f"falloc {GIB} {2 * WINDOW}")
    (file,) = report("inspect", path)
    assert ranges(file["prediction"]) == [
        ("first_touch_1g", 0, GIB),
        ("first_touch", GIB, SIZE - PAGE),
        ("end_of_file", SIZE - PAGE, SIZE),
    ]
    with User(path) as user:
        # Periodic writeback may take the entries down just then.
        for _ in range(10):
            user.stamp(1, 0, GIB + 1)
            user.stamp(1, SIZE - PAGE, SIZE)
            mapping, text = mapping_of(user), run("hugemap", "inspect", path).stdout
            (row,) = report("top", "-n1", "-d0.01", mount_1g.path)["mappings"]
            if row["mapped_1g"]:
                break
    for found in (mapping, row):
        assert [found[f"mapped_{size}"] for size in ("1g", "2m", "4k")] == [GIB, WINDOW, PAGE]
    assert ranges(mapping) == [
        ("gigantic", 0, GIB),
        ("huge", GIB, GIB + WINDOW),
        ("untouched", GIB + WINDOW, SIZE - PAGE),
        ("end_of_file", SIZE - PAGE, SIZE),
    ]
    assert "99% at 1 GiB (1G), 0% at 2 MiB (2M), 0% at 4 KiB (4K)" in text
    assert " 2M at 1G-1026M: " in text
    assert f" {'G' * 32}+  (32M each)" in text


def test_inspect_names_a_hole_beside_a_1_gib_page(path, lower_path):
    xfs_io(lower_path, f"fpunch {GIB} {WINDOW}")
    with User(path) as user:
        user.step("check", 0, GIB, GIB + 1)
        assert ("small_beside_1g", GIB, GIB + WINDOW) in ranges(mapping_of(user))


def test_address_hint_is_taken_if_it_suits(path):
    with User(path, hint=64 * GIB) as suited, User(path, hint=64 * GIB + WINDOW) as skewed:
        assert suited.address == 64 * GIB
        assert skewed.address % GIB == 0


def test_threads_fault_one_span_at_once(mount_1g, path):
    with User(path) as user, user.racing():
        assert user.stamp(1) <= FEW_FAULTS
        assert user.step("child", 1, 0, GIB).value == 0
    assert mount_1g.counters()["faults_1g"] >= 2


def test_fork_and_exit(user, lower_path):
    assert user.step("child", 1, 0, GIB).value == 0
    assert user.check(2) <= FEW_FAULTS
    user.exit()
    assert stamps(lower_path) == {2}


def test_mprotect(user, path):
    user.step("protect", 0, SIZE, 0)
    assert user.mapped(path) == (0, 0, 0)
    for prot in (READ, READ_WRITE):
        user.step("protect", 0, SIZE, prot)
        user.check(1)
    assert user.stamp(2) <= FEW_FAULTS
    user.step("protect", WINDOW, PAGE, READ)
    user.check(2)
    user.stamp(3, 2 * WINDOW)
    assert os.WTERMSIG(user.step("child", 2, WINDOW, 2 * WINDOW).value) == signal.SIGSEGV


def test_partial_munmap(user, lower_path):
    user.step("unmap", LAST - PAGE, PAGE)
    assert user.check(1) >= WINDOWS - 1
    user.stamp(2)
    assert stamps(lower_path) == {2}


def test_split_mapping_is_still_taken_down(user, lower_path):
    user.step("advise", WINDOW, WINDOW, mmap.MADV_DONTFORK)
    xfs_io(lower_path, "fsync")
    user.check(1)


def test_mremap(user):
    user.step("move", SIZE, 0)
    assert user.check(1) <= FEW_FAULTS
    with pytest.raises(OSError, match=os.strerror(errno.EFAULT)):
        user.step("move", 2 * GIB, 0)
    for seed, skew in enumerate((WINDOW, PAGE), start=1):
        user.step("move", SIZE, skew)
        user.check(seed)
        user.stamp(seed + 1)


def test_private_and_read_only_mappings(mount_1g, user, path):
    with User(path, flags=mmap.MAP_PRIVATE) as private:
        private.check(1)
        private.stamp(2, 0, WINDOW)
    assert mount_1g.counters()["no_1g_private"] == 1
    with User(path, writable=False) as reader:
        assert reader.check(1) <= FEW_FAULTS
        with pytest.raises(PermissionError):
            reader.step("protect", 0, SIZE, READ_WRITE)


def test_every_kind_of_sync_flushes_what_was_stored(path, lower_path, flushed):
    with User(path, flags=MAP_SHARED_VALIDATE | MAP_SYNC) as user:
        xfs_io(lower_path, "fsync")
        for sync in (
            lambda: user.step("sync", 0, GIB),
            lambda: xfs_io(path, "fsync"),
            lambda: xfs_io(lower_path, "fsync"),
        ):
            flushed()
            assert 1 <= user.stamp(1) <= FEW_FAULTS
            sync()
            assert flushed() >= GIB // PAGE

        user.stamp(2)
        user.step("sync", 0, PAGE)
        assert flushed() >= 1
        assert 1 <= user.stamp(3) <= FEW_FAULTS


def test_synchronous_store_to_a_dirty_span_of_a_busy_inode(mount_1g, user, path, lower_path):
    """While the inode is in the log, each window's write fault flushes that window."""
    with (
        User(path, flags=MAP_SHARED_VALIDATE | MAP_SYNC) as second,
        repeating(lambda: os.utime(lower_path)),
    ):
        faults = second.stamp(2)
    assert mount_1g.counters()["no_1g_busy"] == 0
    assert faults <= FEW_FAULTS


@pytest.mark.parametrize("offset", [0, GIB, SIZE - PAGE], ids=["1g", "2m", "4k"])
def test_first_store_after_a_load_moves_mtime(path, offset):
    with User(path) as user:
        user.stamp(1, offset, offset + 1)
        user.step("sync", offset, PAGE)
        user.check(1, offset, offset + 1)
        os.utime(path, (0, 0))
        user.stamp(2, offset, offset + 1)
    assert path.stat().st_mtime > 0


def _load_from_a_new_mapping(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=READ) as mapping:
        return mapping[:8]


def test_freeze_holds_stores_and_nothing_else(mount_1g, user, path, lower_path, stack):
    run("fsfreeze", "--freeze", mount_1g.lower)
    try:
        user.check(1)
        user.send("stamp", 2, 0, GIB)
        calls = Path(f"/proc/{user.pid}/stack")
        while "hugemapfs_" not in calls.read_text():
            assert stamps(lower_path, 0, WINDOW) == {1}
        reader = stack.enter_context(closing(Actor()))
        assert reader(_load_from_a_new_mapping, path) == first_page(lower_path)[:8]
        assert stamps(lower_path) == {1}
    finally:
        run("fsfreeze", "--unfreeze", mount_1g.lower)
    user.receive()
    assert stamps(lower_path) == {2}


def test_io_with_its_buffer_in_the_same_file(user, path, lower_path):
    for name in (path, lower_path):
        for write in (1, 0):
            user.stamp(1)
            # So that the buffer faults while the call holds the inode's lock.
            xfs_io(lower_path, f"falloc 0 {PAGE}")
            source, target = (0, WINDOW) if write else (WINDOW, 0)
            assert user.step("transfer", write, source, PAGE, target, name).value == PAGE
            assert stamps(lower_path, WINDOW, 2 * WINDOW) == {1 - WINDOW}


def test_second_mapping_writes_and_fsync_race_with_stores(user, path, lower_path):
    with User(lower_path) as ordinary, user.racing():
        for seed, name in enumerate((path, lower_path), start=2):
            ordinary.stamp(seed)
            user.check(seed)
            ordinary.step("sync", 0, 16 * WINDOW)
            xfs_io(name, f"pwrite -q {PAGE} {PAGE}", f"falloc 0 {PAGE}", f"truncate {SIZE}")
            user.step("lap")
        xfs_io(path, "fsync")
    user.stamp(4)
    assert stamps(lower_path) == {4}


def test_mmu_notifier_is_registered_while_the_file_is_flushed(path, lower_path):
    """That locks every mapping of the process by rising address, here XFS's last."""
    device = Path("/dev/hmm_dmirror0")
    if not device.exists():
        device = Path("/dev/kvm")
        run("modprobe", "-a", "kvm-amd", "kvm-intel", check=False)
    if not device.exists():
        pytest.skip("this guest cannot run KVM")
    with User(path, hint=64 * GIB) as user:
        assert user.step("map-too", lower_path).value > user.address
        assert user.step("notify", 10, device).value == 0


def test_vfio_refuses_it(user):
    """It would go on using the blocks once they were freed."""
    groups = list(Path("/sys/kernel/iommu_groups").glob("*/devices/*"))
    spare = [device for device in groups if (device / "device").read_text() == TEST_DEVICE]
    if not spare:
        pytest.skip("needs tools/dev vm --iommu")
    run("modprobe", "vfio_iommu_type1", "allow_unsafe_interrupts=1")
    run("modprobe", "vfio-pci", "ids=1b36:0005")
    user.step("assign", f"/dev/vfio/{spare[0].parent.parent.name}")
    for offset in (0, GIB - PAGE, GIB + PAGE, SIZE - PAGE):
        # With no entry there yet, and with one.
        user.step("child", 1, 0, 0)
        for _ in range(2):
            with pytest.raises(OSError, match=os.strerror(errno.EFAULT)):
                user.step("dma", offset)
            user.stamp(1, offset, offset + 1)


def test_mapping_outlives_the_daemon(mount_1g, user, lower_path):
    mount_1g.kill()
    user.step("sync", 0, PAGE)
    assert user.stamp(2) <= FEW_FAULTS
    assert stamps(lower_path) == {2}


def test_overlay_on_top_keeps_the_pages(mount_1g, path, scratch, stack):
    empty, merged = scratch / "empty", scratch / "merged"
    for directory in (empty, merged):
        directory.mkdir(exist_ok=True)
    run("mount", "-t", "overlay", "-o", f"lowerdir={mount_1g.path}:{empty}", "overlay", merged)
    with closing(Actor()) as reader:
        try:
            assert reader(load_aligned, merged / path.name, GIB) == first_page(path)[:8]
        finally:
            run("umount", "--lazy", merged)
        assert mount_1g.counters()["faults_1g"] == 1


def test_reflink_and_realign_are_refused_while_stores_go_on(mount_1g, user, path, lower_path):
    copy = make_file(lower_path.with_name("copy"), WINDOW)
    with user.racing(safe_end=GIB, end=GIB):
        # This misplaces the windows after the span, which gives realign work.
        xfs_io(path, f"fcollapse {GIB} {PAGE}", f"truncate {SIZE}")
        for directory in (mount_1g.path, mount_1g.lower):
            with (
                (directory / path.name).open("r+b") as one,
                (directory / copy.name).open("r+b") as other,
            ):
                for target, source in ((one, other), (other, one)):
                    with pytest.raises(OSError, match=os.strerror(errno.EOPNOTSUPP)):
                        fcntl.ioctl(target, FICLONE, source.fileno())
            refusal = run("hugemap", "realign", directory / path.name, check=False)
            assert "skipped: it is open, mapped or running" in refusal.stderr
        xfs_io(lower_path, f"finsert {GIB} {PAGE}", f"truncate {SIZE}")
    copy.unlink()
    assert user.check(1) <= FEW_FAULTS


def test_swapped_extents_take_the_mapping_with_them(user, lower_path):
    other = make_file(lower_path.with_name("swapped"))
    with user.racing(safe_end=0, end=2 * WINDOW):
        # XFS refuses if a store moves the target's mtime meanwhile. It does not check the donor's.
        if refusal := swap_extents(lower_path, other):
            assert os.strerror(errno.EBUSY) in refusal
            user.check(1)
            # A target must have as many extents as its donor.
            xfs_io(other, *(f"falloc {(8 + n) * WINDOW} {PAGE}" for n in range(6)))
            assert not swap_extents(other, lower_path)
        before = first_page(other), first_page(lower_path)
        user.step("lap")
        assert first_page(other) == before[0]
        assert first_page(lower_path) != before[1]
    user.check(0, LAST)
    user.stamp(2, LAST)
    assert (stamps(other), stamps(lower_path, LAST)) == ({1}, {2})
    other.rename(lower_path)


@contextmanager
def other_file_on(volume, start, end):
    """Give freed blocks to another file, which must keep what it writes. Yields where they lie."""
    other = volume / "other"
    other.touch()
    space = os.statvfs(volume)
    piece = GIB // 16
    try:
        with other.open("r+b", buffering=0) as file:
            for at in range(0, space.f_bavail * space.f_frsize - 2 * piece, piece):
                os.posix_fallocate(file.fileno(), at, piece)
            physical, offset = next(
                (window, extent.offset + window - extent.physical)
                for extent in evidence.extents(other)
                for window in range(start, end, WINDOW)
                if extent.physical <= window < extent.physical + extent.length
            )
            os.pwrite(file.fileno(), b"\xa5" * PAGE, offset)
            yield physical
            assert os.pread(file.fileno(), PAGE, offset) == b"\xa5" * PAGE
    finally:
        os.truncate(other, 0)
        other.unlink()


@pytest.mark.parametrize(
    ("operation", "through"),
    [
        ("fpunch", "mount"),
        ("fpunch", "lower"),
        ("truncate", "mount"),
        ("truncate", "lower"),
        ("fcollapse", "lower"),
    ],
)
def test_freed_blocks_are_never_touched(mount_1g, user, operation, through):
    directory = mount_1g.path if through == "mount" else mount_1g.lower
    lower = mount_1g.lower / "span"
    base = evidence.extents(lower)[0].physical
    kept, freed = GIB // 4, GIB - GIB // 4
    command = {
        "fpunch": f"fpunch {kept} {freed}",
        "truncate": f"truncate {kept}",
        "fcollapse": f"fcollapse {kept} {freed}",
    }[operation]

    with user.racing(safe_end=kept, end=kept + 2 * WINDOW):
        xfs_io(directory / lower.name, command)
    with other_file_on(mount_1g.lower, base + kept + 4 * WINDOW, base + GIB) as physical:
        at = physical - base
        user.check(1, 0, kept)
        if operation != "fpunch":
            assert os.WTERMSIG(user.step("child", 0, at, at + 1).value) == signal.SIGBUS
            os.truncate(lower, SIZE)
        user.check(0, at, at + 1)
        user.stamp(2, at, at + 1)
        assert stamps(lower, at, at + 1) == {2}


def test_spans_of_a_file_that_was_just_deleted_are_used_again(mount_1g):
    """The volume has three spans, and XFS frees a deleted file's in the background."""
    path = mount_1g.path / "span"
    for _ in range(2):
        path.unlink(missing_ok=True)
        with opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
            fallocate(descriptor, KEEP_SIZE, 0, 2 * GIB)
        found = evidence.extents(mount_1g.lower / path.name)
        assert [(extent.physical - extent.offset) % GIB for extent in found] in ([0], [0, 0])
        # It frees a file from the end, so these extents hold up the spans.
        with opened(mount_1g.lower / path.name, os.O_RDWR) as descriptor:
            fallocate(descriptor, KEEP_SIZE, 2 * GIB, 4000 * PAGE)
            for page in range(0, 4000, 2):
                fallocate(descriptor, PUNCH_HOLE, 2 * GIB + page * PAGE, PAGE)
    path.unlink()


def test_zeroing_keeps_what_is_written_meanwhile(mount_1g):
    path, lower_path = make_file(mount_1g.path / "span", 0), mount_1g.lower / "span"
    sizing = threading.Thread(target=xfs_io, args=(path, f"falloc 0 {SIZE}"))
    sizing.start()
    try:
        while lower_path.stat().st_size < SIZE:
            assert sizing.is_alive() or lower_path.stat().st_size == SIZE
        with User(lower_path) as writer:
            for at in range(LAST, -1, -16 * WINDOW):
                writer.stamp(1, at, at + 1)
    finally:
        sizing.join()
    assert all(stamps(lower_path, at, at + 1) == {1} for at in range(LAST, -1, -16 * WINDOW))
    with User(path) as user:
        assert user.stamp(2) <= FEW_FAULTS


def test_shifted_and_zeroed_ranges_race_with_stores(user, path, lower_path):
    with user.racing(safe_end=LAST, end=GIB):
        xfs_io(path, f"finsert {LAST} {WINDOW}")
        user.check(1, 0, LAST)
        assert stamps(lower_path, GIB, GIB + WINDOW) == {1 - WINDOW}
        user.check(0, LAST)
        xfs_io(path, f"fcollapse {LAST} {WINDOW}")
    with User(path) as again, again.racing(safe_end=LAST, end=GIB):
        assert again.check(1) <= FEW_FAULTS
        xfs_io(path, f"fzero {LAST} {WINDOW}")
        again.check(1, 0, LAST)
        again.check(0, LAST)


def test_sparse_file_stays_sparse_and_ordinary(mount_1g):
    path = make_file(mount_1g.path / "sparse", 1024 * GIB)
    assert path.stat().st_blocks * 512 < GIB
    with User(path, 8 * GIB) as user:
        user.stamp(1, 0, 4 * WINDOW)
        # A mapping with 1 GiB pages would refuse this.
        user.step("advise", 0, WINDOW, mmap.MADV_DONTNEED)
    assert stamps(path, 0, 4 * WINDOW) == {1}
    counters = mount_1g.counters()
    assert (counters["no_1g_space"], counters["no_1g_extent"]) == (1, 1)
    path.unlink()
