# SPDX-License-Identifier: GPL-2.0
"""The module's fault path: what it reads, what it keeps, and why it falls back.

The daemon would promote what a fault left small, so it is paused wherever a test counts.
"""

import ctypes
import mmap
import multiprocessing
import os
import random
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import GUEST
from harness.module import module_counters
from harness.posix import PUNCH_HOLE, fallocate, opened
from harness.probe import READ_WRITE, check_pattern, write_pattern
from harness.properties import seeded
from hmlab import MIB, PAGE, WINDOW, evidence
from hmlab.process import run, wait_for
from hmlab.volume import SECTOR, evict, xfs_volume

pytestmark = pytest.mark.on("nvme")

WINDOWS = 16
SIZE = WINDOWS * WINDOW
LIBC = ctypes.CDLL(None)
MAPPER_NAME = "hugemapfs-test"


@contextmanager
def _counting(mount):
    """Yields a Counter, which on exit holds the module's counters that rose."""
    before, risen = Counter(module_counters(mount)), Counter()
    yield risen
    risen.update(Counter(module_counters(mount)) - before)


@contextmanager
def _mapped(path, *args, **kwargs):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), *args or (0,), **kwargs) as mapping:
        yield mapping


def _address(mapping):
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


def _huge_bytes(mapping):
    return evidence.huge_mapped(os.getpid(), _address(mapping), _address(mapping) + len(mapping))


def _read_directly(path):
    with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
        return os.preadv(descriptor, [mmap.mmap(-1, PAGE)], 0)


@pytest.fixture
def cold(huge):
    path = write_pattern(huge.path / "file", SIZE)
    evict(path)
    return path


@pytest.fixture
def small(huge):
    """A file that is dirty in 4 KiB folios."""
    return write_pattern(huge.path / "file", SIZE, piece=PAGE)


@pytest.fixture
def scan(huge, probe):
    """scan(path) maps and checks a file, and insists that all of it is huge."""

    def read(path):
        with probe() as user:
            user.open(path)
            user.map()
            with huge.paused():
                user.verify()
                assert user.huge_share() == 1

    return read


def test_cached_file_is_huge_to_its_end_in_the_next_mapping(cold, scan):
    scan(cold)
    scan(cold)


def test_scan_is_read_ahead(huge, cold, volume, scan):
    before = volume.bytes_read()
    with _counting(huge) as counts:
        scan(cold)
    assert (counts["windows_read"], counts["windows_readahead"]) == (2, WINDOWS - 2)
    assert (counts["faults_2m"], counts["faults_4k"]) == (WINDOWS, 0)
    assert SIZE <= volume.bytes_read() - before < SIZE + MIB


@pytest.mark.parametrize(
    ("advice", "windows"), [(mmap.MADV_NORMAL, (9, 3, 6, 7)), (mmap.MADV_RANDOM, (0, 1, 2, 3))]
)
def test_other_faults_read_only_their_window(huge, cold, advice, windows):
    with _mapped(cold) as mapping, huge.paused():
        mapping.madvise(advice)
        for window in windows:
            mapping[window * WINDOW]
        cached = evidence.cached_bytes(huge.lower / cold.name)
        assert cached == _huge_bytes(mapping) == len(windows) * WINDOW


def test_small_folios_are_copied_and_not_reread(huge, small, volume, scan, record_property):
    before = volume.bytes_read()
    with _counting(huge) as counts:
        scan(small)
    record_property("windows copied of 16", counts["windows_copied"])
    # A window is read if one of its folios stays referenced through both attempts.
    assert counts["windows_copied"] >= WINDOWS * 3 // 4
    assert volume.bytes_read() - before <= SIZE // 4 + MIB
    evict(small)
    check_pattern(small, SIZE)


def test_other_mappings_survive_the_change_of_folio(huge, small, scan):
    beneath = huge.lower / small.name
    with _mapped(beneath) as shared, _mapped(beneath, flags=mmap.MAP_PRIVATE) as private:
        original = shared[:PAGE]
        shared[:PAGE] = original
        private[:7] = b"private"
        scan(small)
        assert (shared[:PAGE], private[:7]) == (original, b"private")
        shared[:6] = b"shared"
    evict(small)
    assert small.read_bytes()[:PAGE] == b"shared" + original[6:]


def test_locked_memory_is_left_in_place(huge, small):
    with _mapped(huge.lower / small.name, PAGE) as locked, _mapped(small) as mapping:
        assert LIBC.mlock(ctypes.c_void_p(_address(locked)), PAGE) == 0
        with huge.paused(), _counting(huge) as counts:
            assert mapping[0] == locked[0]
            mapping[WINDOW]
            huge_bytes = _huge_bytes(mapping)
        assert (counts["fallback_busy"], huge_bytes) == (1, WINDOW)


def test_populate_gets_past_a_window_that_stays_small(huge, small, probe):
    with _mapped(huge.lower / small.name, PAGE) as locked, probe() as user:
        assert LIBC.mlock(ctypes.c_void_p(_address(locked)), PAGE) == 0
        user.open(small)
        with huge.paused():
            user.map(SIZE, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)
            assert user.huge_share() == (WINDOWS - 1) / WINDOWS
            user.verify()


@pytest.mark.on("nvme", "dax")
def test_each_fallback_has_its_reason(huge):
    path, beneath = huge.path / "file", huge.lower / "file"
    with path.open("wb") as file:
        file.truncate(2 * WINDOW)

    def reasons(mapping, offset):
        with _counting(huge) as counts:
            mapping[offset] = 1
        assert (counts["faults_4k"], counts["faults_2m"]) == (1, 0)
        return [name for name in counts if name.startswith("fallback_")]

    with _mapped(path, PAGE) as mapping, huge.paused():
        assert reasons(mapping, 0) == ["fallback_alignment"]
    with _mapped(path, flags=mmap.MAP_PRIVATE) as mapping, huge.paused():
        assert reasons(mapping, 0) == ["fallback_cow"]
    with _mapped(path) as mapping, huge.paused():
        mapping.madvise(mmap.MADV_NOHUGEPAGE)
        assert reasons(mapping, 0) == ["fallback_advice"]
    with _mapped(path) as mapping, huge.paused():
        os.truncate(beneath, WINDOW + PAGE)
        assert reasons(mapping, WINDOW) == ["fallback_eof"]
        os.truncate(beneath, 2 * WINDOW)
        assert reasons(mapping, 2 * WINDOW - 1) == ["fallback_page_table"]


@pytest.fixture
def mapper_device(control, cleanup):
    """A device-mapper device, and a function that makes one page of it unreadable."""
    name, sectors = MAPPER_NAME, 512 * MIB // SECTOR
    image = control / "image"
    with image.open("wb") as file:
        file.truncate(sectors * SECTOR)
    run("modprobe", "dm-mod")
    loop = run("losetup", "--find", "--show", image).stdout.strip()
    cleanup.callback(run, "losetup", "--detach", loop)
    run("dmsetup", "create", "--noudevsync", name, "--table", f"0 {sectors} linear {loop} 0")
    cleanup.callback(run, "dmsetup", "remove", "--noudevsync", "--retry", name)
    run("dmsetup", "mknodes", name)

    def spoil(offset):
        bad, after = offset // SECTOR, (offset + PAGE) // SECTOR
        table = control / "table"
        table.write_text(
            f"0 {bad} linear {loop} 0\n{bad} {after - bad} error\n"
            f"{after} {sectors - after} linear {loop} {after}\n"
        )
        run("dmsetup", "load", name, table)
        run("dmsetup", "resume", "--noudevsync", name)

    return Path("/dev/mapper") / name, spoil


@pytest.fixture
def on_mapper(mapper_device, control, mount, cleanup):
    volume = cleanup.enter_context(xfs_volume(mapper_device[0], control / "volume"))
    return mount("policy=always", lower=volume.path)


@pytest.mark.parametrize("way", ["same mount", "other mount", "lower path"])
def test_store_does_not_undo_a_direct_write_to_its_window(on_mapper, mount, way):
    path = on_mapper.path / "file"
    if way == "other mount":
        directory = mount("policy=never", lower=on_mapper.lower).path
    else:
        directory = on_mapper.path if way == "same mount" else on_mapper.lower
    descriptor = os.open(directory / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    # Unwritten blocks can be read while the device is suspended.
    os.posix_fallocate(descriptor, 0, WINDOW)
    os.fsync(descriptor)
    aligned = mmap.mmap(-1, PAGE)
    aligned[:6] = b"direct"
    writer = threading.Thread(target=os.pwrite, args=(descriptor, aligned, 0))
    with _mapped(path) as mapping, on_mapper.paused():
        mapping.madvise(mmap.MADV_RANDOM)
        run("dmsetup", "suspend", "--nolockfs", MAPPER_NAME)
        try:
            writer.start()
            stack = Path(f"/proc/self/task/{writer.native_id}/stack")
            wait_for(lambda: "iomap_dio_rw" in stack.read_text(), "the write to be submitted")
            mapping[MIB : MIB + 6] = b"mapped"
        finally:
            run("dmsetup", "resume", "--noudevsync", MAPPER_NAME)
            writer.join()
            os.close(descriptor)
    data = path.read_bytes()
    assert (data[:6], data[MIB : MIB + 6]) == (b"direct", b"mapped")


@pytest.mark.parametrize(("flags", "huge_bytes"), [(os.O_RDONLY, WINDOW), (os.O_RDWR, 0)])
def test_direct_read_is_suspect_only_if_the_file_has_a_writer(
    huge, lower, probe, actor, throttle, flags, huge_bytes
):
    evict(write_pattern(lower / "file", SIZE))
    user, reader = probe(), actor()
    user.open(huge.path / "file", flags)
    user.map()
    throttle.add(reader.pid)
    throttle.limit("read", 2)
    try:
        reader.start(_read_directly, lower / "file")
        stack = Path(f"/proc/{reader.pid}/stack")
        wait_for(lambda: "iomap_dio" in stack.read_text(), "the read to be in flight")
        with huge.paused():
            user.visit(4 * WINDOW, PAGE)
            assert user.huge_share() * SIZE == huge_bytes
    finally:
        throttle.limit("read", None)
    assert reader.result() == PAGE


def test_bad_sector_spares_the_rest_of_its_window(mapper_device, on_mapper):
    huge, (_, spoil) = on_mapper, mapper_device
    path = write_pattern(huge.path / "file", 2 * WINDOW)
    expected = path.read_bytes()
    evict(path)
    spoil(evidence.extents(path)[0].physical + WINDOW - PAGE)
    with _mapped(path) as mapping, huge.paused():
        # Stock readahead would take in the bad page too.
        mapping.madvise(mmap.MADV_RANDOM)
        with _counting(huge) as counts:
            assert mapping[:PAGE] == expected[:PAGE]
            assert mapping[WINDOW:] == expected[WINDOW:]
    assert (counts["fallback_io"], counts["faults_2m"]) == (1, 1)


def test_never_reads_what_xfs_reads(mount, control):
    never = mount("policy=never")
    cached = []
    for directory in (control, never.path):
        path = write_pattern(directory / "file", SIZE)
        evict(path)
        with _mapped(path) as mapping:
            mapping[SIZE // 2]
            cached.append((evidence.cached_bytes(path), _huge_bytes(mapping)))
    assert cached[0] == cached[1]
    assert never.counters()["fallback_policy"] == 1


@pytest.mark.skipif(
    GUEST == "6.18", reason="Linux 6.18 kills it on bare XFS too, with MADV_HUGEPAGE"
)
def test_small_cgroup_is_not_killed(huge, cold, probe, cgroup):
    user = probe(cgroup(12 * MIB))
    user.open(cold, os.O_RDWR)
    user.map(prot=READ_WRITE)
    user.verify()
    user.fill(seed=2)
    user.verify(seed=2)
    assert huge.counters()["faults_2m"] > 0


@pytest.mark.on("nvme", "dax")
def test_write_from_a_mapping_of_the_same_file(cold):
    """The fault comes with XFS's IOLOCK held."""
    expected = cold.read_bytes()[:WINDOW]
    for flags in (0, os.O_DIRECT):
        descriptor = os.open(cold, os.O_WRONLY | flags)
        with _mapped(cold, WINDOW) as mapping:
            assert os.pwrite(descriptor, mapping, WINDOW) == WINDOW
        os.close(descriptor)
        assert cold.read_bytes()[: 2 * WINDOW] == 2 * expected
        evict(cold)


MODEL_SIZE = 3 * WINDOW
STEPS = st.tuples(
    st.sampled_from(["write", "direct", "store", "load", "read", "punch", "cut", "evict"]),
    st.integers(0, MODEL_SIZE // PAGE - 1).map(lambda page: page * PAGE),
    st.sampled_from([PAGE, 16 * PAGE, WINDOW]),
)


def _apply(path, model, step, data):
    action, start, length = step
    end = min(start + length, len(model))
    data = data * (end - start)
    flags = os.O_RDWR | (os.O_DIRECT if action == "direct" else 0)
    with os.fdopen(os.open(path, flags), "r+b", 0) as file, _mapped(path) as mapping:
        if action in ("write", "direct"):
            with closing(mmap.mmap(-1, len(data))) as aligned:
                aligned[:] = model[start:end] = data
                os.pwrite(file.fileno(), aligned, start)
        elif action == "store":
            mapping[start:end] = model[start:end] = data
        elif action == "load":
            assert mapping[start:end] == model[start:end]
        elif action == "read":
            assert os.pread(file.fileno(), end - start, start) == model[start:end]
        elif action == "punch":
            fallocate(file.fileno(), PUNCH_HOLE, start, end - start)
            model[start:end] = bytes(end - start)
        elif action == "cut":
            file.truncate(start)
            file.truncate(len(model))
            model[start:] = bytes(len(model) - start)
        else:
            evict(path)


@seeded
@given(steps=st.lists(STEPS, min_size=4, max_size=16))
def test_any_history_reads_back(huge, steps):
    path, model = huge.path / "file", bytearray(MODEL_SIZE)
    with path.open("wb") as file:
        file.truncate(MODEL_SIZE)
    for number, step in enumerate(steps, 1):
        _apply(path, model, step, bytes([number]))
    with _mapped(path) as mapping:
        assert mapping[:] == model
    evict(path)
    assert path.read_bytes() == model


RACERS = ("write", "direct", "store", "punch")
RACE_SIZE = 2 * WINDOW
RACE_ROUNDS = 120


def _race(plain, direct, beneath, lane):
    """Change this lane's pages in one way, and read them back. Return what they should hold."""
    action, rng, expected = RACERS[lane], random.Random(lane), {}
    offsets = range(lane * PAGE, RACE_SIZE, 64 * len(RACERS) * PAGE)
    aligned = mmap.mmap(-1, PAGE)
    for number in range(1, RACE_ROUNDS):
        offset = rng.choice(offsets)
        aligned[:] = expected[offset] = bytes([number]) * PAGE
        with mmap.mmap(plain, RACE_SIZE) as mapping:
            mapping.madvise(mmap.MADV_RANDOM)
            if action == "store":
                mapping[offset : offset + PAGE] = aligned
            else:
                os.pwrite(direct if action == "direct" else plain, aligned, offset)
            if action == "punch" and number % 2:
                fallocate(beneath, PUNCH_HOLE, offset, PAGE)
                expected[offset] = bytes(PAGE)
            offset = rng.choice(list(expected))
            assert mapping[offset : offset + PAGE] == expected[offset], action
        # Back to small folios, for the next fault to replace.
        os.posix_fadvise(plain, 0, 0, os.POSIX_FADV_DONTNEED)
        os.pread(plain, WINDOW, rng.randrange(2) * WINDOW)
    return expected


def test_racing_writers_lose_nothing(huge, cleanup, record_property):
    path = write_pattern(huge.path / "file", RACE_SIZE, piece=PAGE)
    beneath = huge.lower / path.name
    model = bytearray(path.read_bytes())
    plain = os.open(path, os.O_RDWR)
    descriptors = plain, os.open(path, os.O_RDWR | os.O_DIRECT), os.open(beneath, os.O_RDWR)
    for descriptor in descriptors:
        cleanup.callback(os.close, descriptor)
    # XFS's own large folios can lose a direct write, so its readahead must make none.
    os.posix_fadvise(plain, 0, 0, os.POSIX_FADV_RANDOM)
    fork = multiprocessing.get_context("fork")
    with huge.paused(), ProcessPoolExecutor(len(RACERS), fork) as pool:
        for expected in pool.map(partial(_race, *descriptors), range(len(RACERS))):
            for offset, page in expected.items():
                model[offset : offset + PAGE] = page
    evict(path)
    assert path.read_bytes() == model
    counters = huge.counters()
    for name in ("windows_copied", "windows_read", "fallback_busy"):
        record_property(name, counters[name])
    assert counters["windows_copied"] + counters["windows_read"] > 2
