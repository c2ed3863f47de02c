# SPDX-License-Identifier: GPL-2.0
"""The module's rule under the default policy: scans, random misses, sparse stores, and shortages.

The daemon is paused wherever the rule alone is to be judged.
"""

import mmap
import os
import shutil
from pathlib import Path

import pytest

from harness import CAN_COLLAPSE
from harness.memory import fragmented_memory
from harness.module import module_counters
from harness.probe import READ_WRITE, check_pattern, write_pattern
from hmlab import KIB, MIB, PAGE, WINDOW, evidence
from hmlab.process import run, wait_for
from hmlab.volume import evict

pytestmark = pytest.mark.on("nvme")

LARGE = 256 * MIB
SMALL = 32 * MIB
# The pages that one miss earns for the purse.
INCOME = 3


@pytest.fixture
def mapper(probe):
    def start(path, *, advice=None, cgroup=None):
        user = probe(cgroup)
        user.open(path, os.O_RDWR)
        user.map(prot=READ_WRITE)
        if advice is not None:
            user.advise(advice)
        return user

    return start


@pytest.fixture
def cold(lower):
    path = write_pattern(lower / "file", SMALL)
    evict(path)
    return path


@pytest.fixture
def cached_huge(cold, mapper):
    """Made so by XFS alone."""
    with mapper(cold, advice=mmap.MADV_HUGEPAGE) as user:
        user.verify()
        assert user.huge_share() == 1
    return cold


def holes(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def allocated(path):
    return path.stat().st_blocks * 512


def cache_small(path):
    evict(path)
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        while file.read(MIB):
            pass


def test_scans_end_huge(mounted, lower, mapper, volume, record_property):
    beneath = lower / "file"

    def scan(name, action):
        with mapper(mounted.path / "file") as user, mounted.paused():
            before = volume.bytes_read()
            action(user)
            share = user.huge_share()
        record_property(f"{name}: % huge", round(100 * share, 1))
        assert share >= 0.95, name
        return volume.bytes_read() - before

    holes(beneath, LARGE)
    scan("fill by 4 threads", lambda user: user.fill(threads=4))
    evict(beneath)
    assert scan("cold read", lambda user: user.verify()) < LARGE + WINDOW
    evict(beneath)
    scan("backwards", lambda user: user.retreat(LARGE))
    scan("rewrite in backward pieces", lambda user: user.retreat(MIB + PAGE, store=True))
    evict(beneath)
    scan("read in backward pieces", lambda user: user.retreat(WINDOW + PAGE))
    scan("rewrite", lambda user: user.fill(seed=2))
    cache_small(beneath)
    assert scan("read, cached small", lambda user: user.verify(seed=2)) < LARGE / 4


@pytest.mark.parametrize(("prefix", "waste"), [(0, 0), (2, 7), (10, 23)])
def test_strided_stores_leave_holes(mounted, lower, mapper, prefix, waste):
    path = holes(lower / "file", LARGE)
    user = mapper(mounted.path / "file")
    with mounted.paused():
        user.visit(0, prefix * WINDOW, store=True)
        for at in range(prefix * WINDOW, LARGE, WINDOW):
            user.visit(at, PAGE, store=True)
        user.sync()
    assert allocated(path) < (prefix + waste + 1) * WINDOW


@pytest.mark.parametrize("stride", [WINDOW, 2 * WINDOW])
def test_scan_that_turns_sparse_is_no_longer_read_ahead(mounted, lower, mapper, stride):
    path = holes(lower / "file", LARGE)
    user = mapper(mounted.path / "file")
    with mounted.paused():
        user.step("visit", 0, 0, 3 * WINDOW, 0)
        for at in range(3 * WINDOW, LARGE, stride):
            user.step("visit", 0, at, PAGE, 0)
    assert 3 * WINDOW < evidence.cached_bytes(path) < 16 * WINDOW


def test_random_misses_read_a_page_each(mounted, lower, mapper, cgroup, volume, record_property):
    path = write_pattern(lower / "file", LARGE)
    for name, limit, lookups in (("cold", None, 1000), ("small cgroup", 8 * MIB, 3000)):
        read = []
        for directory in (lower, mounted.path):
            evict(path)
            with mapper(directory / "file", cgroup=limit and cgroup(limit)) as user:
                before = volume.bytes_read()
                user.load(lookups)
                read.append(volume.bytes_read() - before)
        record_property(f"{name}: KiB on XFS and here", [size // KIB for size in read])
        # XFS gives up reading around after enough misses, so the gap closes with their number.
        assert read[1] <= min(read[0], 1.1 * lookups * PAGE)


def test_what_a_miss_read_ahead_is_no_reason_to_read_more(mounted, cold, mapper):
    user = mapper(mounted.path / cold.name)
    with mounted.paused():
        # A short run, which is guessed to go on, and then scattered touches beyond the guess.
        user.visit(WINDOW, 3 * PAGE)
        guessed = evidence.cached_bytes(cold) // PAGE
        for touch in range(16):
            user.visit(WINDOW + (64 + touch * 24) * PAGE, PAGE)
        assert guessed > 3
        assert evidence.cached_bytes(cold) // PAGE == guessed + 16


def test_guesses_that_are_never_used_stay_within_the_purse(mounted, lower, mapper):
    """Each window looks busy, and is then left for good."""
    path = holes(lower / "file", SMALL)
    user = mapper(mounted.path / "file")
    touched = [
        window + page * PAGE for window in range(0, SMALL, WINDOW) for page in range(0, 42, 2)
    ]
    with mounted.paused():
        for at in touched:
            user.touch(at, PAGE)
        guessed = evidence.cached_bytes(path) // PAGE - len(touched)
    assert 0 < guessed <= INCOME * len(touched)


def test_dense_random_reader_pays_few_misses(mounted, lower, mapper, record_property):
    """With no guess it would pay 512 for each window, and no rule can tell before about 17."""
    size = 32 * WINDOW
    path = write_pattern(lower / "file", size)
    evict(path)
    user = mapper(mounted.path / "file")
    with mounted.paused():
        user.load(size // PAGE)
        misses = module_counters(mounted)["small_reads"] * WINDOW / size
    record_property("misses for each window", misses)
    assert evidence.cached_bytes(path) == size
    assert misses <= 32


def test_programs_that_scan_in_step_share_the_scan(mounted, lower, mapper):
    path = write_pattern(lower / "file", LARGE)
    evict(path)
    users = [mapper(mounted.path / "file") for _ in range(2)]
    with mounted.paused():
        for window, at in enumerate(range(0, LARGE, WINDOW)):
            for user in users[:: 1 if window % 3 else -1]:
                user.visit(at, WINDOW)
        assert min(user.huge_share() for user in users) >= 0.95


def test_thinly_spread_lookups_read_little(mounted, lower, mapper, record_property):
    path = holes(lower / "file", 4 * LARGE)
    user = mapper(mounted.path / "file")
    with mounted.paused():
        # Not load(), which wants the pattern.
        user.step("load", 1, 5000)
        cached = evidence.cached_bytes(path)
    record_property("MiB for 5,000 lookups in 1 GiB", round(cached / MIB, 1))
    assert 4500 * PAGE < cached <= 30 * MIB


def test_misses_that_are_not_random_ramp_up(mounted, cold, mapper):
    def misses(user, start, size, stride=None):
        before = module_counters(mounted)["small_reads"]
        for at in range(start, start + size, stride or size):
            user.visit(at, PAGE if stride else size)
        return module_counters(mounted)["small_reads"] - before

    user = mapper(mounted.path / cold.name)
    with mounted.paused():
        assert 0 < misses(user, WINDOW + 40 * PAGE, 128 * KIB) <= 4
        assert evidence.cached_bytes(cold) <= 256 * KIB
        assert misses(user, 4 * WINDOW, WINDOW) <= 10
        assert misses(user, 8 * WINDOW, WINDOW, stride=4 * PAGE) <= 24


def test_code_is_read_around_as_on_xfs(mounted, cold, probe):
    cached = []
    for path in (cold, mounted.path / cold.name):
        evict(cold)
        with probe() as user:
            user.open(path)
            user.map(prot=mmap.PROT_READ | mmap.PROT_EXEC, flags=mmap.MAP_PRIVATE)
            user.visit(WINDOW + MIB, PAGE)
            cached.append(evidence.cached_bytes(cold))
    assert PAGE < cached[0] == cached[1]


def test_advice_is_obeyed_from_the_first_touch(mounted, cold, mapper):
    for advice, size, huge in (
        (mmap.MADV_HUGEPAGE, PAGE, WINDOW),
        (mmap.MADV_SEQUENTIAL, PAGE, WINDOW),
        (mmap.MADV_NOHUGEPAGE, 3 * WINDOW, 0),
    ):
        evict(cold)
        with mapper(mounted.path / cold.name, advice=advice) as user, mounted.paused():
            user.visit(2 * WINDOW, size)
            assert user.huge_share() * SMALL == huge


def test_rule_for_a_range_sets_what_a_miss_reads(mounted, cold, mapper):
    run("hugemap", "set", mounted.path, "--rule", "r", "path=*", "range=4M-8M", "iosize=64k")
    user = mapper(mounted.path / cold.name)
    cached = []
    with mounted.paused():
        for window in (1, 2, 4):
            user.visit(window * WINDOW + 5 * PAGE, PAGE)
            cached.append(evidence.cached_bytes(cold) // PAGE)
    assert cached == [1, 17, 18]


@pytest.mark.parametrize("policy", ["auto", "never"])
def test_scattered_loads_map_every_cached_huge_folio_whole(mount, cached_huge, mapper, policy):
    mounted = mount(f"policy={policy}")
    user = mapper(mounted.path / cached_huge.name)
    with mounted.paused():
        for window in reversed(range(SMALL // WINDOW)):
            user.visit(window * WINDOW + MIB, PAGE)
        assert user.huge_share() == 1


@pytest.mark.parametrize("mapped", ["untouched", "huge", "misaligned"])
def test_sparse_store_to_a_huge_folio_dirties_a_page(mounted, cached_huge, probe, volume, mapped):
    model = bytearray(cached_huge.read_bytes())
    user = probe()
    user.open(mounted.path / cached_huge.name, os.O_RDWR)
    user.map(prot=READ_WRITE, skew=PAGE if mapped == "misaligned" else None)
    with mounted.paused():
        if mapped != "untouched":
            user.verify()
            assert user.huge_share() == (mapped == "huge")
        read, written = volume.bytes_read(), volume.bytes_written()
        user.store(WINDOW, seed=2)
        user.sync()
        assert volume.bytes_written() - written < MIB
        cached = cached_huge.read_bytes()
        assert volume.bytes_read() - read < WINDOW
        user.unmap()
    for at in range(0, SMALL, WINDOW):
        assert cached[at : at + 8] != model[at : at + 8]
        model[at : at + 8] = cached[at : at + 8]
    evict(cached_huge)
    assert cached == model == cached_huge.read_bytes()


def test_dense_rewrites_keep_their_huge_pages(mounted, cached_huge, mapper):
    user = mapper(mounted.path / cached_huge.name)
    with mounted.paused():
        for seed in (2, 3, 4):
            user.fill(seed=seed)
            user.sync()
        # The first window, and one that checks the scan.
        assert user.huge_share() * SMALL == SMALL - 2 * WINDOW
        user.unmap()
    evict(cached_huge)
    check_pattern(cached_huge, SMALL, seed=4)


def test_dense_random_reader_is_huge_by_its_second_run(mounted, lower, mapper):
    path = write_pattern(lower / "file", 64 * WINDOW)
    evict(path)

    def first_touches_are_huge():
        with mapper(mounted.path / "file") as second, mounted.paused():
            second.load(2000)
            return second.huge_share() >= 0.95

    first = mapper(mounted.path / "file")
    with first.working():
        if CAN_COLLAPSE:
            wait_for(lambda: first.huge_share() >= 0.95, "the first run to turn huge")
        else:
            wait_for(lambda: evidence.cached_bytes(path) == 64 * WINDOW, "the file to be read")
            wait_for(first_touches_are_huge, "the daemon to learn the habit")


@pytest.mark.volume(size=320 * MIB)
@pytest.mark.parametrize("policy", ["auto", "always"])
def test_nearly_full_volume_takes_the_stores_that_xfs_takes(mount, lower, control, mapper, policy):
    mounted = mount(f"policy={policy}")
    for directory in (lower, control):
        holes(directory / "file", 1 << 40)
    with (control / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(control).free - MIB)

    for path in (control / "file", mounted.path / "file"):
        user = mapper(path)
        if path.parent == mounted.path:
            # This load makes huge folios.
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
                view.madvise(mmap.MADV_SEQUENTIAL)
                assert view[0] == 0
        for window in (0, 1, 1000, 500_000):
            user.visit(window * WINDOW, 2 * PAGE, store=True)
        user.sync()
    assert allocated(lower / "file") < 128 * KIB
    assert policy == "auto" or module_counters(mounted)["fallback_space"] >= 4


@pytest.mark.volume(size=320 * MIB, options="uquota")
def test_quota_that_refuses_a_window_allows_a_page(huge, lower, mapper, volume):
    path = holes(lower / "file", SMALL)
    os.chown(path, 65534, -1)
    run("xfs_quota", "-x", "-c", "limit bhard=1m 65534", volume.path)
    user = mapper(huge.path / "file")
    with huge.paused():
        user.store(WINDOW)
        user.sync()
    assert allocated(path) < MIB
    assert module_counters(huge)["windows_split"] == SMALL // WINDOW


@pytest.mark.parametrize("change", ["windows_read", "windows_copied", "windows_split"])
def test_cgroup_over_its_high_mark_sleeps_without_the_files_locks(
    mounted, cached_huge, mapper, probe, cgroup, change
):
    split, group = change == "windows_split", cgroup(LARGE)
    hog = probe(group)
    hog.open(cached_huge)
    hog.map(8 * MIB, prot=READ_WRITE, flags=mmap.MAP_PRIVATE)
    hog.fill()
    if change == "windows_copied":
        cache_small(cached_huge)
    elif change == "windows_read":
        evict(cached_huge)
    advice = None if split else mmap.MADV_HUGEPAGE
    user = mapper(mounted.path / cached_huge.name, advice=advice, cgroup=group)

    def sleeps_after_the_change():
        changed = module_counters(mounted)[change]
        stack = Path(f"/proc/{user.pid}/stack").read_text()
        assert changed or "over_high" not in stack or "hugemapfs_window" not in stack
        return changed and "over_high" in stack

    with mounted.paused():
        (group.path / "memory.high").write_text(str(MIB))
        try:
            user.send("visit", 1, 8 * WINDOW, PAGE, int(split))
            wait_for(sleeps_after_the_change, "the program to be throttled")
        finally:
            (group.path / "memory.high").write_text("max")
        user.receive()


def compaction_stalls():
    return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["compact_stall"])


def test_fragmented_memory_falls_back_without_a_stall(mounted, cold, mapper, record_property):
    user = mapper(mounted.path / cold.name)
    with mounted.paused(), fragmented_memory():
        stalls = compaction_stalls()
        user.verify()
        assert compaction_stalls() == stalls
        small = round((1 - user.huge_share()) * SMALL / WINDOW)
    fallbacks = module_counters(mounted)["fallback_memory"]
    record_property("windows without memory, of 16", fallbacks)
    assert 0 < fallbacks < small


def test_write_from_a_cold_mapping_of_the_same_file(mounted):
    """write() faults on its buffer with XFS's IOLOCK held, so a miss must not wait for that."""
    evict(write_pattern(mounted.lower / "file", SMALL))
    with (
        (mounted.path / "file").open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as mapping,
        memoryview(mapping) as view,
    ):
        source = slice(5 * WINDOW, 5 * WINDOW + 64 * PAGE)
        assert os.pwrite(file.fileno(), view[source], PAGE) == 64 * PAGE
        assert os.pread(file.fileno(), 64 * PAGE, PAGE) == mapping[source]
