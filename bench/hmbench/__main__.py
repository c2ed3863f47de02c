# SPDX-License-Identifier: GPL-2.0
"""The driver's own commands. tools/dev bench prepares the machines and calls them."""

import argparse
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

from hmbench import answers, catalog, results, runner, tables
from hmbench.lab import lab_on, volume_of
from hmbench.scale import SCALES
from hmbench.sides import GIGANTIC, MODULE, SIDES, Side
from hmlab import GIB
from hmlab.process import LabError, unwind_when_stopped
from hmlab.sandbox import build_installed, sandbox
from hmlab.volume import ALIGNED_GEOMETRY, GIGANTIC_GEOMETRY, Volume, loop_device, xfs_volume

LOOP_SIZE = 24 * GIB
GUEST_MEDIA = {
    "nvme": ("/dev/nvme0n1", "defaults", ALIGNED_GEOMETRY),
    "pmem": ("/dev/pmem0", "dax=always", ALIGNED_GEOMETRY),
    "pmem-1g": ("/dev/pmem0", "dax=always", GIGANTIC_GEOMETRY),
}


def _sides(names: str | None) -> list[Side]:
    wanted = names.replace(",", " ").split() if names else []
    if unknown := [name for name in wanted if name not in SIDES]:
        raise LabError(f"no side is named '{unknown[0]}'; there are: {' '.join(SIDES)}")
    return [SIDES[name] for name in wanted]


@contextmanager
def _loop_volume(scratch: Path) -> Iterator[Volume]:
    with loop_device(LOOP_SIZE) as device, xfs_volume(device, scratch / "xfs") as volume:
        yield volume


def _volume(medium: str, scratch: Path, directory: Path | None) -> AbstractContextManager[Volume]:
    if directory:
        return nullcontext(volume_of(directory.resolve()))
    if medium in GUEST_MEDIA:
        device, options, geometry = GUEST_MEDIA[medium]
        return xfs_volume(Path(device), scratch / medium, mkfs=geometry, options=options)
    return _loop_volume(scratch)


def _measure_on(
    medium: str, scratch: Path, args: argparse.Namespace, runs: list[results.Run]
) -> None:
    guest = os.environ.get("HUGEMAPFS_GUEST")
    scale = SCALES[args.scale]
    deadline = time.monotonic() + 60 * args.minutes
    workloads = catalog.named(args.names) or catalog.usual(medium, scale)
    if medium == "pmem-1g":
        workloads = [workload for workload in workloads if medium in workload.media]
        if not workloads:
            return
    with (
        _volume(medium, scratch, args.dir) as volume,
        lab_on(
            volume, scratch, args.build, scale, owns_device=not args.dir, emulated=bool(guest)
        ) as lab,
    ):
        runs.append(run := runner.new_run(lab, f"guest-{guest}-{medium}" if guest else "native"))
        usual = [MODULE, GIGANTIC] if medium == "pmem-1g" else runner.usual_sides(lab)
        sides = runner.usable_sides(lab, _sides(args.sides) or usual, run)
        runner.run_workloads(
            lab,
            workloads,
            sides,
            run,
            rounds=args.rounds,
            deadline=deadline,
            sides_named=bool(args.sides),
        )


def _measure(args: argparse.Namespace) -> int:
    """Print the runs as JSON: if interrupted, as far as they got."""
    unwind_when_stopped()
    in_guest = "HUGEMAPFS_GUEST" in os.environ
    runs: list[results.Run] = []
    try:
        with sandbox() as scratch, ExitStack() as stack:
            if not in_guest:
                stack.enter_context(build_installed(args.build, scratch))
            for medium in GUEST_MEDIA if in_guest and not args.dir else ["loop"]:
                _measure_on(medium, scratch, args, runs)
    finally:
        print(results.dump(runs))
    return int(any(run.failed for run in runs))


def _list(args: argparse.Namespace) -> int:
    _sides(args.sides)
    if args.dir:
        volume_of(args.dir)
    for workload in catalog.named(args.names or ["*"]):
        print(f"{workload.name:<24}{workload.title}")
    return 0


def _report(args: argparse.Namespace) -> int:
    # matplotlib takes seconds to load in a guest, which draws nothing.
    from hmbench import instructions, page, plots

    runs = results.load(args.results)
    for run in runs:
        if run.rows("instructions"):
            print(f"\n## {run.place}\n\n{instructions.costs([run])}")
            continue
        print(f"\n## {run.place}", answers.conditions(run), *tables.details(run), sep="\n\n")
        if not run.emulated:
            plots.draw(run, args.results.parent)
            print(f"\n## For the README\n\n{answers.headline(run)}")
    if args.page:
        page.publish(runs, args.page)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hmbench")
    commands = parser.add_subparsers(required=True)
    choice = argparse.ArgumentParser(add_help=False)
    choice.add_argument("names", nargs="*")
    choice.add_argument("--sides")
    choice.add_argument("--dir", type=Path)

    commands.add_parser("list", parents=[choice]).set_defaults(command=_list)

    command = commands.add_parser("measure", parents=[choice])
    command.add_argument("--build", type=Path, required=True)
    command.add_argument("--scale", choices=SCALES, required=True)
    command.add_argument("--rounds", type=int)
    command.add_argument("--minutes", type=float, default=math.inf)
    command.set_defaults(command=_measure)

    command = commands.add_parser("report")
    command.add_argument("results", type=Path)
    command.add_argument("--page", type=Path)
    command.set_defaults(command=_report)
    return parser


def main() -> int:
    args = _parser().parse_args()
    try:
        return int(args.command(args))
    except runner.FAILURES as error:
        print(f"tools/dev bench: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
