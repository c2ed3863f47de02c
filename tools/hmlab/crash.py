# SPDX-License-Identifier: GPL-2.0
"""Crashes under the load of tests/probes/crashprobe.c. See tests/README.md."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hmlab import MIB
from hmlab.mount import Mount
from hmlab.process import PATIENCE, LabError, run, wait_for
from hmlab.volume import Volume

VOLUME_SIZE = 512 * MIB
MAPPED_FILES = ("dense", "sparse", "loaded")
METHODS = ("msync", "fsync", "fdatasync", "O_SYNC", "rename")
POLICIES = ("always", "auto")
LONGEST_LIFE = 0.4
KILLS_PER_SHUTDOWN = 4
# The daemon's work that a crash should interrupt.
WORK = ("windows_filled", "windows_collapsed", "windows_demoted", "windows_written")


class DataLost(LabError):
    """A file lacks something that the filesystem had acknowledged."""


class Writer:
    """A running crashprobe, and what it has acknowledged."""

    def __init__(self, process: subprocess.Popen[bytes], ledger: Path, start: int) -> None:
        self._process = process
        self._ledger = ledger
        self._position = start

    def news(self) -> bytes:
        """The ledger's whole lines since the last call."""
        if (status := self._process.poll()) is not None:
            raise LabError(f"the writer ended with status {status}")
        with self._ledger.open("rb") as ledger:
            ledger.seek(self._position)
            text = ledger.read()
        lines = text[: text.rfind(b"\n") + 1]
        self._position += len(lines)
        return lines

    def stop(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def await_acknowledged(self, methods: tuple[str, ...] = METHODS) -> None:
        """Wait until each of these ways to sync has worked once more."""
        self.news()
        missing = set(methods)

        def all_seen() -> bool:
            missing.difference_update(self.news().decode().split())
            return not missing

        wait_for(all_seen, f"the writer to get answers to {', '.join(methods)}")


class Load:
    """A directory that is written and checked, and the ledger of what it must hold."""

    def __init__(self, build: Path, directory: Path, ledger: Path, seed: object, epoch: int = 0):
        self.directory = directory
        self.ledger = ledger
        self.random = random.Random(str(seed))
        self._program = build / "tests" / "crashprobe"
        self._epoch = epoch
        ledger.touch()

    @contextmanager
    def writing(self, *, honestly: bool = True) -> Iterator[Writer]:
        self._epoch += 1
        arguments = ["write" if honestly else "lie", self.directory, self._epoch]
        command = [str(word) for word in (self._program, *arguments, self.random.getrandbits(31))]
        with self.ledger.open("ab") as ledger:
            start = ledger.tell()
            process = subprocess.Popen(command, stdout=ledger)
        try:
            writer = Writer(process, self.ledger, start)
            yield writer
            writer.news()
        finally:
            process.kill()
            process.wait(PATIENCE)

    def check(self) -> int:
        """Return how many acknowledged pages there are, all of them whole."""
        with self.ledger.open("rb") as ledger:
            result = subprocess.run(
                [self._program, "check", self.directory],
                stdin=ledger,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
                check=False,
            )
        if result.returncode:
            raise (DataLost if result.returncode == 1 else LabError)(result.stderr)
        return int(result.stdout)

    def steer(self, command: str) -> subprocess.Popen[bytes]:
        """Start `hugemap warm` or `evict`. Either may fail on files that are in use."""
        files = [self.directory / name for name in MAPPED_FILES]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(["hugemap", command, *files], stdout=quiet, stderr=quiet)


def mount_options(module: bool, policy: str) -> tuple[str, ...]:
    return (f"module={'on' if module else 'off'}", f"policy={policy}", "dirty_high=2M")


def _is_unused(device: Path) -> bool:
    try:
        os.close(os.open(device, os.O_RDONLY | os.O_EXCL))
    except OSError:
        return False
    return True


@contextmanager
def _unmounted(volume: Volume) -> Iterator[None]:
    volume.unmount()
    try:
        wait_for(lambda: _is_unused(volume.device), f"the last user of {volume.device} to go")
        yield
    finally:
        volume.mount()


def check_metadata(volume: Volume) -> None:
    with _unmounted(volume):
        run("xfs_repair", "-n", volume.device)


def shut_down(volume: Volume, writer: Writer) -> None:
    """Have XFS forget its dirty pages and its unwritten log. The writer would get SIGBUS."""
    writer.stop()
    run("xfs_io", "-x", "-c", "shutdown", volume.path)


def replay_log(volume: Volume) -> None:
    with _unmounted(volume):
        pass


def _kill_and_recover(load: Load, mount: Mount, to_shut_down: Volume | None) -> Counter[str]:
    """Kill the daemon under load, and see the work go on under the next."""
    chance = load.random
    # A cold file gives the daemon windows to fill, and a warm one windows to split.
    load.steer(chance.choice(["evict", "warm"])).wait(PATIENCE)
    with load.writing() as writer:
        writer.await_acknowledged(("msync",))
        time.sleep(chance.uniform(0, LONGEST_LIFE))
        counters = mount.counters()
        steering = load.steer(chance.choice(["evict", "warm"]))
        time.sleep(chance.uniform(0, LONGEST_LIFE / 10))
        work = Counter({name: counters[name] for name in WORK})
        mount.kill()
        steering.wait(PATIENCE)
        writer.await_acknowledged()
        if to_shut_down:
            shut_down(to_shut_down, writer)
    return work


def kill_daemons(load: Load, volume: Volume, *, module: bool, kills: int) -> Counter[str]:
    """Check the data after each kill and the metadata at the end. Return a tally."""
    tally: Counter[str] = Counter()
    for done in range(kills + 1):
        options = mount_options(module, load.random.choice(POLICIES))
        # The page cache outlives a daemon, and would cover for a sync that did nothing.
        doomed = volume if done % KILLS_PER_SHUTDOWN == 0 else None
        with Mount(volume.path, load.directory, *options) as mount:
            tally.update(pages_checked=load.check())
            if done == kills:
                break
            tally.update(_kill_and_recover(load, mount, doomed), kills=1)
        if doomed:
            replay_log(volume)
            tally.update(shutdowns=1)
    check_metadata(volume)
    return tally
