# SPDX-License-Identifier: GPL-2.0
"""The command line of tools/dev."""

import argparse
import math
import os
import signal
import sys
from pathlib import Path

from hmlab.campaign import PHASES

from . import bench, build, crash, install, lint, package, packages, suite, vm
from .console import GuestError
from .host import SYSTEM_PATH, TOP, DevError, as_root

GUEST_FAILED = 125


def _build(args: argparse.Namespace) -> int:
    print(build.build(sanitize=args.sanitize))
    return 0


def _demo(_args: argparse.Namespace) -> int:
    packages.require(packages.BUILD, packages.DEMO)
    directory = build.build()
    # Only the run needs root: the build and its cache stay the user's.
    script = "import sys, pathlib, hmdev.demo; sys.exit(hmdev.demo.run(pathlib.Path(sys.argv[1])))"
    command = as_root([sys.executable, "-c", script, directory])
    os.chdir(TOP / "tools")
    os.execvp(command[0], tuple(command))


def _module(args: argparse.Namespace) -> int:
    print(vm.kernel_and_module(args.kernel)[1])
    return 0


def _vm(args: argparse.Namespace) -> int:
    if not args.command:
        raise DevError("vm needs a command, after --")
    guest = vm.Guest(
        args.kernel,
        shares=args.share,
        disks=args.disks,
        timeout=args.timeout,
        silence=args.silence,
        parallel=args.parallel,
        numa=args.numa,
        iommu=args.iommu,
    )
    status = guest.run(args.command, cut_power_on=args.cut_power_on).status
    return 128 + signal.SIGKILL if status is None else status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/dev", description="Develop hugemapfs.")
    jobs = parser.add_subparsers(required=True, metavar="JOB")
    kernel = argparse.ArgumentParser(add_help=False)
    kernel.add_argument("--kernel", required=True, choices=vm.KERNELS)

    job = jobs.add_parser("demo", help="compare LMDB on XFS and on hugemapfs")
    job.set_defaults(job=_demo)

    bench.add_arguments(jobs.add_parser("bench", help="run the benchmarks"))

    job = jobs.add_parser("install", help="install on this machine")
    job.set_defaults(job=lambda _args: install.install())

    job = jobs.add_parser("package", help="build the Debian packages and print their paths")
    job.add_argument("--check", action="store_true", help="then try them, away from this machine")
    job.set_defaults(job=lambda args: package.package(check=args.check))

    job = jobs.add_parser("test", help="lint, and test natively and in the guests")
    job.add_argument("subjects", nargs="*", metavar="SUBJECT", help=", ".join(suite.SUBJECTS))
    job.add_argument(
        "--only",
        action="append",
        choices=suite.PLACES,
        help="test only here; a guest then runs all guest tests, not its share",
    )
    job.epilog = "Arguments after -- are for pytest, with paths from the top of the checkout."
    job.set_defaults(command=[], job=lambda a: suite.test(a.subjects, a.only, a.command))

    job = jobs.add_parser("crash", help="kill daemons and cut guests' power, and check the data")
    job.add_argument("--kills", type=int, default=200, help="default: %(default)s")
    job.add_argument("--cuts", type=int, default=20, help="default: %(default)s")
    job.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    job.add_argument("--during", action="append", choices=PHASES, help="cut only during this")
    job.set_defaults(job=lambda args: crash.crash(args.kills, args.cuts, args.seed, args.during))

    job = jobs.add_parser("lint", help="run the linters and the type checker")
    job.add_argument("--only", action="append", choices=lint.CHECKS, help="run only this check")
    job.set_defaults(job=lambda args: lint.lint(args.only))

    job = jobs.add_parser("build", help="build the programs and print the build directory")
    job.add_argument("--sanitize", action="store_true", help="with ASan, UBSan and -Werror")
    job.set_defaults(job=_build)

    job = jobs.add_parser("module", parents=[kernel], help="build the module and print its path")
    job.set_defaults(job=_module)

    job = jobs.add_parser("vm", parents=[kernel], help="run a command as root in a guest")
    job.add_argument(
        "--share",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="let the guest write to this host directory",
    )
    job.add_argument("--disks", type=Path, metavar="DIR", help="keep the disks here between boots")
    job.add_argument(
        "--parallel",
        action="store_true",
        help="emulate the two CPUs at once, to provoke races; QEMU 7.2 may then die of an int3",
    )
    job.add_argument("--iommu", action="store_true", help="add an IOMMU and a device for VFIO")
    job.add_argument("--numa", action="store_true", help="make each CPU a NUMA node")
    job.add_argument(
        "--cut-power-on", metavar="TEXT", help="kill QEMU when stdout shows this, and exit with 137"
    )
    job.add_argument(
        "--timeout",
        type=float,
        default=vm.DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="fail after this long (default: %(default)s)",
    )
    job.add_argument(
        "--silence",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="fail if the command prints nothing for this long",
    )
    job.add_argument("command", nargs="*", metavar="COMMAND", help="the command, after --")
    job.set_defaults(job=_vm)
    return parser


def main(argv: list[str]) -> int:
    # argparse would drop a second "--", which belongs to the command.
    split = argv.index("--") if "--" in argv else len(argv)
    parser = _parser()
    args = parser.parse_args(argv[:split])
    if command := argv[split + 1 :]:
        if "command" not in args:
            parser.error("only test and vm take arguments after --")
        args.command += command

    # Debian keeps depmod and mkfs.xfs out of an ordinary user's PATH.
    os.environ["PATH"] = f"{os.environ.get('PATH', SYSTEM_PATH)}:{SYSTEM_PATH}"
    # Unwind, so that guests end and their disks are removed.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    try:
        return int(args.job(args))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (DevError, OSError) as error:
        print(f"tools/dev: {error}", file=sys.stderr)
        return GUEST_FAILED if isinstance(error, GuestError) else 1
