# SPDX-License-Identifier: GPL-2.0
"""The part of `tools/dev crash` that runs as root: natively, or as one boot of a guest.

Standard output carries ledger lines, "tally NAME COUNT" lines, and the cue to cut the power.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from hmlab import MIB, crash
from hmlab.mount import Mount
from hmlab.process import PATIENCE, LabError, run
from hmlab.sandbox import build_installed, sandbox
from hmlab.volume import ALIGNED_GEOMETRY, Volume, loop_device, xfs_volume

CUE = "cut the power"
PHASES = ("realign", "promotion", "writes")
GUEST_VOLUMES = (
    Volume(Path("/dev/nvme0n1"), Path("/mnt/nvme"), "defaults"),
    Volume(Path("/dev/pmem0"), Path("/mnt/pmem"), "dax=always"),
)
KILLS_PER_VOLUME = 25
EPOCHS_PER_BOOT = 16
LONGEST_LOAD = 1.5
SCATTERED_PIECE = MIB


def _report(tally: Mapping[str, int]) -> None:
    for name, count in tally.items():
        print("tally", name, count, flush=True)


def _native(args: argparse.Namespace, scratch: Path) -> None:
    (scratch / "mount").mkdir()
    with build_installed(args.build, scratch), loop_device(crash.VOLUME_SIZE) as device:
        for done in range(0, args.kills, KILLS_PER_VOLUME):
            ledger = scratch / f"ledger-{done}"
            load = crash.Load(args.build, scratch / "mount", ledger, (args.seed, done))
            kills = min(KILLS_PER_VOLUME, args.kills - done)
            with xfs_volume(device, scratch / "xfs") as volume:
                _report(crash.kill_daemons(load, volume, module=False, kills=kills))


def _scatter() -> None:
    """Write each mapped file again, into blocks that were allocated back to front."""
    for volume, name in itertools.product(GUEST_VOLUMES, crash.MAPPED_FILES):
        contents = (volume.path / name).read_bytes()
        with (volume.path / name).open("wb") as file:
            for offset in reversed(range(0, len(contents), SCATTERED_PIECE)):
                os.posix_fallocate(file.fileno(), offset, SCATTERED_PIECE)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())


class Boot:
    """Checks what the last cut left, then works until the next one."""

    def __init__(self, args: argparse.Namespace, scratch: Path, stack: ExitStack) -> None:
        self._args = args
        self._stack = stack
        self._random = random.Random(f"{args.seed} {args.boot}")
        self._writers: list[crash.Writer] = []
        self._loads = [self._load(Path(f"{v.path}-mount"), scratch) for v in GUEST_VOLUMES]
        self._control = self._load(GUEST_VOLUMES[0].path / "control", scratch)

    def _load(self, directory: Path, scratch: Path) -> crash.Load:
        ledger = Path(shutil.copy(self._args.ledger, scratch / directory.name))
        epoch = self._args.boot * EPOCHS_PER_BOOT
        return crash.Load(self._args.build, directory, ledger, self._random.random(), epoch)

    def _format(self, volume: Volume) -> None:
        """XFS swaps extents in one way with reverse mapping, and in another without."""
        mkfs = (*ALIGNED_GEOMETRY, "-m", f"rmapbt={GUEST_VOLUMES.index(volume)}")
        self._stack.enter_context(
            xfs_volume(
                volume.device,
                volume.path,
                size=crash.VOLUME_SIZE,
                mkfs=mkfs,
                options=volume.options,
            )
        )

    def recover(self) -> None:
        for volume, load in zip(GUEST_VOLUMES, self._loads, strict=True):
            load.directory.mkdir()
            if self._args.boot:
                volume.path.mkdir()
                volume.mount()
                crash.check_metadata(volume)
            else:
                self._format(volume)
            options = crash.mount_options(self._args.module, self._random.choice(crash.POLICIES))
            self._stack.enter_context(Mount(volume.path, load.directory, *options))
            _report({"pages_checked": load.check()})
        if self._args.boot == 1:
            try:
                self._control.check()
            except crash.DataLost:
                return
            raise LabError("writes that were never synced outlived the cut, so it proves nothing")

    def _relay(self, seconds: float) -> None:
        """Get the acknowledgements out of the guest, where they will outlive it."""
        deadline = time.monotonic() + seconds
        while True:
            sys.stdout.buffer.write(b"".join(writer.news() for writer in self._writers))
            sys.stdout.buffer.flush()
            if time.monotonic() >= deadline:
                return
            time.sleep(0.005)

    def _start_writers(self) -> None:
        starts = [load.ledger.stat().st_size for load in self._loads]
        self._writers = [self._stack.enter_context(load.writing()) for load in self._loads]
        if not self._args.boot:
            self._control.directory.mkdir()
            self._writers.append(self._stack.enter_context(self._control.writing(honestly=False)))
        deadline = time.monotonic() + PATIENCE
        for load, start in zip(self._loads, starts, strict=True):
            while not set(crash.METHODS) <= set(load.ledger.read_text()[start:].split()):
                if time.monotonic() > deadline:
                    raise LabError(f"the writer in {load.directory} hangs")
                self._relay(0.05)
        self._relay(self._random.uniform(0, LONGEST_LOAD))

    def _run_for(self, seconds: float, command: list[str | Path]) -> subprocess.Popen[bytes]:
        deadline = time.monotonic() + seconds
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        while process.poll() is None and time.monotonic() < deadline:
            self._relay(0.005)
        return process

    def _interrupt(self, prepare: Callable[[], object], command: list[str | Path]) -> bytes:
        """Time the command once. Return what it printed, at a random point of a second run."""
        prepare()
        began = time.monotonic()
        output, _ = self._run_for(PATIENCE, command).communicate(timeout=1)
        seconds = time.monotonic() - began
        prepare()
        second = self._run_for(seconds * self._random.uniform(0.1, 0.8), command)
        _report({f"cuts_inside_{command[1]}": int(second.poll() is None)})
        return output

    def work(self) -> None:
        files = [load.directory / name for load in self._loads for name in crash.MAPPED_FILES]
        if self._args.phase == "realign":
            output = self._interrupt(_scatter, ["hugemap", "realign", *files])
            if b"windows realigned" not in output:
                raise LabError(f"hugemap realign moved nothing: {output!r}")
        else:
            self._start_writers()
        if self._args.phase == "promotion":
            evict = partial(run, "hugemap", "evict", *files, check=False)
            self._interrupt(evict, ["hugemap", "warm", *files])
        print(CUE, flush=True)
        self._relay(PATIENCE)
        raise LabError("the power was not cut")


def _guest(args: argparse.Namespace, scratch: Path) -> None:
    with ExitStack() as stack:
        boot = Boot(args, scratch, stack)
        boot.recover()
        if args.phase:
            boot.work()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("build", type=Path)
    parser.add_argument("seed")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--boot", type=int)
    parser.add_argument("--ledger", type=Path)
    parser.add_argument("--module", type=int)
    parser.add_argument("--phase", choices=PHASES)
    args = parser.parse_args()
    with sandbox() as scratch:
        (_native if args.boot is None else _guest)(args, scratch)


if __name__ == "__main__":
    main()
