# SPDX-License-Identifier: GPL-2.0
"""What the module takes straight to XFS, and how it follows the lower tree."""

import ctypes
import fcntl
import mmap
import os
import re
import shutil
import stat
import struct
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.posix import opened, outcome
from harness.probe import check_pattern, write_pattern
from hmlab import MIB, PAGE, evidence
from hmlab.process import libc, run, wait_for
from hmlab.volume import evict

pytestmark = pytest.mark.on("nvme")

NOBODY = 65534
FAN_CLOSE_WRITE, FAN_MARK_ADD, FAN_NONBLOCK = 0x08, 0x01, 0x02
IN_ACCESS, IN_CLOSE_WRITE = 0x01, 0x08
RWF_NOAPPEND = 0x20
STATX_ATTR_DAX = 0x200000
WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
LIBC = ctypes.CDLL(None)
TAKE_LOCK = {
    "flock": lambda file: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB),
    "posix": lambda file: fcntl.fcntl(file, fcntl.F_SETLK, WHOLE_FILE),
    "ofd": lambda file: fcntl.fcntl(file, fcntl.F_OFD_SETLK, WHOLE_FILE),
}


def _is_locked(path, kind):
    """An OFD lock conflicts with a POSIX lock even in the process that holds it."""
    with path.open("r+b") as file:
        try:
            TAKE_LOCK["flock" if kind == "flock" else "ofd"](file)
        except BlockingIOError:
            return True
    return False


def _is_dax(path):
    buffer = ctypes.create_string_buffer(256)
    assert LIBC.statx(-100, bytes(path), 0, 0, buffer) == 0
    (attributes,) = struct.unpack_from("Q", buffer, 8)
    return bool(attributes & STATX_ATTR_DAX)


def _as_nobody(*words):
    return subprocess.run(
        words, user=NOBODY, group=NOBODY, capture_output=True, text=True, check=True
    ).stdout.strip()


@pytest.fixture
def file(mounted):
    """One file of a page: through the mount, and on the lower path."""
    (mounted.path / "file").write_bytes(bytes(PAGE))
    return mounted.path / "file", mounted.lower / "file"


@pytest.mark.parametrize("kind", TAKE_LOCK)
def test_locks_exclude_the_lower_path(file, kind):
    for holder, rival in (file, reversed(file)):
        with holder.open("r+b") as held:
            TAKE_LOCK[kind](held)
            assert _is_locked(rival, kind)
        assert not _is_locked(rival, kind)


def test_a_mapping_keeps_its_flock(file):
    upper, lower = file
    with upper.open("r+b") as held:
        TAKE_LOCK["flock"](held)
        LIBC.mmap.restype = ctypes.c_void_p
        address = LIBC.mmap(None, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, held.fileno(), 0)
    assert _is_locked(lower, "flock")
    LIBC.munmap(ctypes.c_void_p(address), PAGE)
    assert not _is_locked(lower, "flock")


@pytest.mark.on("dax")
@pytest.mark.volume(size=512 * MIB)
@pytest.mark.any_kernel
def test_fallocate_can_take_most_of_the_volume(mounted):
    """Once the daemon has placed it, XFS has too little left to grant it again."""
    path, size = mounted.path / "file", shutil.disk_usage(mounted.path).free * 7 // 10
    with path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)
    assert path.stat().st_blocks * 512 >= path.stat().st_size == size


def _can_lease(path, kind):
    with opened(path, os.O_RDONLY) as descriptor:
        return outcome(fcntl.fcntl, descriptor, fcntl.F_SETLEASE, kind) == 0


@pytest.mark.parametrize(
    ("flags", "lease"), [(os.O_RDWR, fcntl.F_RDLCK), (os.O_RDONLY, fcntl.F_WRLCK)]
)
def test_a_mapping_keeps_its_file_in_use(mounted, probe, flags, lease):
    path, writes = Path(shutil.copy("/usr/bin/true", mounted.path)), flags == os.O_RDWR
    user = probe()
    user.open(path, flags)
    user.map()
    user.close()
    with os.fdopen(LIBC.inotify_init1(os.O_NONBLOCK), "rb", 0) as events:
        assert LIBC.inotify_add_watch(events.fileno(), bytes(mounted.path), IN_CLOSE_WRITE) > 0
        user.sync()
        user.remap(4 * MIB)
        assert not _can_lease(path, lease)
        assert outcome(subprocess.call, path) == ("ETXTBSY" if writes else 0)
        assert not events.read(PAGE)
        user.unmap()
        assert bool(events.read(PAGE)) == writes
    assert _can_lease(path, lease)
    run(path)


def test_a_watcher_of_the_lower_path_hears_only_of_reads_that_return_data(file):
    path, lower = file
    with (
        os.fdopen(LIBC.inotify_init1(os.O_NONBLOCK), "rb", 0) as events,
        opened(path, os.O_RDONLY) as fd,
    ):
        assert LIBC.inotify_add_watch(events.fileno(), bytes(lower), IN_ACCESS) > 0
        assert not os.pread(fd, 1, os.fstat(fd).st_size)
        assert not events.read(PAGE)
        assert os.pread(fd, 1, 0)
        assert events.read(PAGE)


def test_mapping_of_a_fanotify_descriptor_causes_no_event(file):
    LIBC.mmap.restype = ctypes.c_void_p
    mask = ctypes.c_uint64(FAN_CLOSE_WRITE)
    path, _ = file
    with os.fdopen(LIBC.fanotify_init(FAN_NONBLOCK, os.O_RDWR), "rb", 0) as events:
        assert LIBC.fanotify_mark(events.fileno(), FAN_MARK_ADD, mask, -1, bytes(path)) == 0
        path.open("r+b").close()
        (descriptor,) = struct.unpack_from("i", events.read(PAGE), 16)
        address = LIBC.mmap(None, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        os.close(descriptor)
        assert LIBC.munmap(ctypes.c_void_p(address), PAGE) == 0
        assert not events.read(PAGE)


def test_lock_granted_after_its_close_is_dropped(file):
    upper, lower = file
    descriptor = os.open(upper, os.O_RDWR)
    waiter = threading.Thread(target=LIBC.fcntl, args=(descriptor, fcntl.F_SETLKW, WHOLE_FILE))
    with lower.open("r+b") as held:
        TAKE_LOCK["ofd"](held)
        waiter.start()
        wait_for(lambda: "->" in Path("/proc/locks").read_text(), "the lock to be waited for")
        os.close(descriptor)
        # Opened now, because its close would drop this process's locks.
        witness = os.open(lower, os.O_RDWR)
    waiter.join()
    try:
        TAKE_LOCK["ofd"](witness)
    finally:
        os.close(witness)


def test_setuid_follows_writes_and_the_lower_path(mounted):
    program = mounted.path / "id"
    shutil.copy("/usr/bin/id", program)
    program.chmod(0o4777)
    assert _as_nobody(program, "-u") == "0"

    _as_nobody("sh", "-c", 'echo >>"$0"', program)
    assert stat.S_IMODE(program.stat().st_mode) == 0o777
    assert _as_nobody(program, "-u") == str(NOBODY)

    os.chown(mounted.lower / "id", 1, 1)
    (mounted.lower / "id").chmod(0o4755)
    assert _as_nobody(program, "-u") == "1"


def test_ftruncate_clears_a_setuid_bit_that_was_set_below(file):
    upper, lower = file
    with upper.open("r+b") as handle:
        lower.chmod(0o4777)
        os.seteuid(NOBODY)
        try:
            handle.truncate(1)
        finally:
            os.seteuid(0)
    assert stat.S_IMODE(lower.stat().st_mode) == 0o777


def test_attributes_are_never_stale(file):
    upper, lower = file
    upper.stat()
    os.truncate(lower, MIB)
    os.utime(lower, (1, 2))
    lower.chmod(0o640)
    seen, actual = upper.stat(), lower.stat()
    assert seen[:2] + seen[3:] == actual[:2] + actual[3:]
    assert seen.st_dev == upper.parent.stat().st_dev != actual.st_dev


def test_names_follow_the_lower_path(mounted, file):
    upper, lower = file
    lower.unlink()
    assert not upper.exists()
    lower.write_text("new")
    with upper.open("a+") as appended:
        appended.seek(0)
        assert appended.read() == "new"

    (mounted.path / "old").mkdir()
    (mounted.lower / "old").rename(mounted.lower / "new")
    assert not (mounted.path / "old").exists()
    assert sorted(entry.name for entry in mounted.path.iterdir()) == ["file", "new"]
    assert (mounted.path / "new").is_dir()


@pytest.mark.parametrize("change", ["unlink", "rename"])
def test_change_that_waited_spares_a_file_that_was_renamed_below(mounted, file, actor, change):
    program, (upper, lower) = actor(), file
    with mounted.paused():
        program.start(getattr(os, change), upper, *[upper.with_name("new")] * (change == "rename"))
        _wait_for_holdup_or_result(program)
        lower.rename(lower.with_name("moved"))
    assert program.result() == "ENOENT"
    assert os.listdir(mounted.lower) == ["moved"]


def test_deleted_file_stays_usable_and_then_frees_its_blocks(mounted):
    def free():
        return shutil.disk_usage(mounted.lower).free

    path = write_pattern(mounted.path / "file", 32 * MIB)
    before = free()
    handle = os.open(path, os.O_PATH)
    path.unlink()
    Path(f"/proc/self/fd/{handle}").chmod(0o600)
    assert os.fstat(handle).st_nlink == 0
    check_pattern(Path(f"/proc/{os.getpid()}/fd/{handle}"), 32 * MIB)
    os.close(handle)
    wait_for(lambda: free() >= before + 31 * MIB, "the blocks to be freed")


def test_tmpfile_can_be_linked(mounted):
    with os.fdopen(os.open(mounted.path, os.O_TMPFILE | os.O_RDWR), "wb", 0) as unnamed:
        unnamed.write(b"data")
        assert os.fstat(unnamed.fileno()).st_nlink == 0
        run("ln", "-L", f"/proc/{os.getpid()}/fd/{unnamed.fileno()}", mounted.path / "named")
    assert (mounted.lower / "named").read_bytes() == b"data"


def test_maps_show_the_users_path_and_device(file):
    upper, _ = file
    device = upper.stat().st_dev
    with upper.open("rb") as handle, mmap.mmap(handle.fileno(), 0, prot=mmap.PROT_READ):
        (line,) = [x for x in Path("/proc/self/maps").read_text().splitlines() if "/file" in x]
    name = f"{os.major(device):02x}:{os.minor(device):02x}"
    assert line.split()[3:] == [name, str(upper.stat().st_ino), str(upper)]


@pytest.mark.on("nvme", "dax")
def test_xfs_answers_for_its_extents(setup, mounted):
    upper = mounted.path / "file"
    with upper.open("wb", buffering=0) as sparse:
        os.pwrite(sparse.fileno(), bytes(PAGE), 8 * MIB)
        assert 0 < os.lseek(sparse.fileno(), 0, os.SEEK_DATA) <= 8 * MIB
        assert os.lseek(sparse.fileno(), 0, os.SEEK_END) == sparse.tell() == 8 * MIB + PAGE
        assert evidence.extents(upper) == evidence.extents(mounted.lower / "file") != []

    assert _is_dax(upper) == setup.dax


@pytest.mark.on("dax")
@pytest.mark.volume(size=512 * MIB, options="dax=inode")
def test_change_of_the_dax_flag_takes_effect(file):
    def takes_effect(path, before, after):
        # XFS tells only the dentries that exist, so a lookup at the wrong moment undoes an attempt.
        run("xfs_io", "-r", f"-cchattr {before}", f"-cchattr {after}", path)
        _is_dax(file[0])
        time.sleep(0.5)
        return _is_dax(file[0]) == (after == "+x")

    wait_for(lambda: takes_effect(file[0], "-x", "+x"), "XFS to load the inode with DAX")
    wait_for(lambda: takes_effect(file[1], "+x", "-x"), "XFS to load the inode without DAX")


@pytest.mark.parametrize("commands", ["fsync", "syncfs", "sync_range -w 0 0;sync_range -a 0 0"])
def test_syncs_reach_the_device(mounted, volume, commands):
    before = volume.bytes_written()
    path = write_pattern(mounted.path / "file", 4 * MIB)
    run("xfs_io", *(f"-c{command}" for command in commands.split(";")), path)
    assert volume.bytes_written() - before >= 4 * MIB


def test_fadvise_reaches_the_cache(mounted):
    evict(write_pattern(mounted.path / "file", 4 * MIB))
    assert evidence.cached_bytes(mounted.lower / "file") == 0


@pytest.mark.parametrize("engine", ["libaio", "io_uring"])
def test_asynchronous_direct_io(mounted, engine):
    job = "--name=job --rw=randwrite --size=2m --direct=1 --iodepth=8 --fallocate=none"
    check = "--verify=crc32c --verify_state_save=0"
    run("fio", *job.split(), *check.split(), f"--ioengine={engine}", f"--directory={mounted.path}")
    assert (mounted.path / "job.0.0").stat().st_size == 2 * MIB


def test_flags_set_later_reach_xfs(file):
    upper, lower = file
    with upper.open("r+b", buffering=0) as handle:
        fcntl.fcntl(handle, fcntl.F_SETFL, os.O_APPEND)
        handle.write(b"end")
    assert lower.read_bytes() == bytes(PAGE) + b"end"


def _overwrite_after_setfl(descriptor):
    fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
    os.pwrite(descriptor, b"new", 0)


def _overwrite_with_noappend(descriptor):
    os.pwritev(descriptor, [b"new"], 0, RWF_NOAPPEND)


def _map_for_writing(descriptor):
    # Python's own would call fstat first.
    libc("mmap", None, PAGE, mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, ctypes.c_long(0))


def test_file_that_is_made_append_only_below_cannot_be_overwritten(file):
    for overwrite, error in (
        (_overwrite_after_setfl, "EPERM"),
        (_overwrite_with_noappend, "EPERM"),
        (_map_for_writing, "EACCES"),
        (lambda descriptor: os.ftruncate(descriptor, 0), "EPERM"),
    ):
        for path in reversed(file):
            with opened(path, os.O_RDWR | os.O_APPEND) as descriptor:
                run("chattr", "+a", file[1])
                try:
                    assert outcome(overwrite, descriptor) == error
                    assert os.pwritev(descriptor, [b"end"], 0, os.RWF_APPEND) == 3
                finally:
                    run("chattr", "-a", file[1])
    assert file[1].read_bytes() == bytes(PAGE) + 8 * b"end"


@pytest.mark.volume(size=512 * MIB, mkfs=("-m", "reflink=1"))
@pytest.mark.parametrize("how", ["reflink", "copy_file_range", "sendfile"])
def test_copies_inside_the_kernel(mounted, how):
    source, copy = write_pattern(mounted.path / "source", MIB), mounted.path / "copy"
    with source.open("rb") as reader, copy.open("wb") as writer:
        if how == "reflink":
            fcntl.ioctl(writer, 0x40049409, reader.fileno())
        elif how == "copy_file_range":
            os.copy_file_range(reader.fileno(), writer.fileno(), MIB)
        else:
            os.sendfile(writer.fileno(), reader.fileno(), 0, MIB)
    check_pattern(copy, MIB)


def test_swapon_is_refused(mounted):
    path = write_pattern(mounted.path / "swap", 4 * MIB)
    path.chmod(0o600)
    run("mkswap", path)
    assert "Invalid argument" in run("swapon", path, check=False).stderr


@contextmanager
def _frozen(path):
    run("fsfreeze", "--freeze", path)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", path)


def _write_without_waiting(descriptor):
    return os.pwritev(descriptor, [mmap.mmap(-1, PAGE)], 0, os.RWF_NOWAIT)


def _wait_for_holdup_or_result(writer):
    stack = Path(f"/proc/{writer.pid}/stack")
    waits = "percpu_rwsem_wait|hugemapfs_begin_change"
    wait_for(
        lambda: writer.has_result() or re.search(waits, stack.read_text()),
        "the call to end, or to be held up",
    )


@pytest.mark.on("nvme", "dax")
def test_write_that_must_not_wait_does_not_wait_for_a_thaw(mounted, file, actor):
    writer = actor()
    descriptor = writer(os.open, file[0], os.O_WRONLY | os.O_DIRECT)
    with _frozen(mounted.lower):
        writer.start(_write_without_waiting, descriptor)
        _wait_for_holdup_or_result(writer)
        assert writer.has_result()
    assert writer.result() == "EAGAIN"


def _allocate(path):
    with opened(path, os.O_WRONLY) as descriptor:
        os.posix_fallocate(descriptor, 0, MIB)


def _make_unnamed(directory):
    os.close(os.open(directory, os.O_TMPFILE | os.O_RDWR))


@pytest.mark.parametrize("through", ["path", "lower"])
def test_changes_wait_for_a_thaw_and_hold_up_no_reader(mounted, file, actor, through):
    def fresh(name):
        """A file in a directory of its own, so that no change waits for another."""
        (mounted.path / name).mkdir()
        (mounted.path / name / "file").touch()
        return mounted.path / name / "file"

    changes = [
        (os.mkdir, fresh("mkdir").with_name("new")),
        (os.unlink, fresh("unlink")),
        (os.rename, old := fresh("rename"), old.with_name("new")),
        (os.chmod, fresh("chmod"), 0o600),
        (os.setxattr, fresh("setxattr"), "user.name", b"value"),
        (_allocate, fresh("fallocate")),
        (_make_unnamed, fresh("tmpfile").parent),
    ]
    writers, reader = [actor() for _ in changes], actor()
    with _frozen(getattr(mounted, through)):
        for writer, change in zip(writers, changes, strict=True):
            writer.start(*change)
            _wait_for_holdup_or_result(writer)
            assert not writer.has_result()
        assert "mkdir" in reader(os.listdir, mounted.path)
        assert reader(Path.read_bytes, file[0]) == bytes(PAGE)
        assert reader(os.listdir, mounted.path / "mkdir") == ["file"]
        assert reader(os.listdir, mounted.path / "rename") == ["file"]
        assert not reader(Path.exists, mounted.path / "unlink/absent")
    assert [writer.result() for writer in writers] == [None] * len(changes)
