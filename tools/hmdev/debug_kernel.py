# SPDX-License-Identifier: GPL-2.0
"""A guest kernel with KASAN, lockdep and DEBUG_VM, built from Debian's source."""

import shutil
from pathlib import Path

from . import debian, kernels, packages
from .host import CACHE, JOBS, DevError, cached, digest, locked, run

NAME = "debug"
SERIES = "7.3"
CONFIG = Path(__file__).with_name("debug.config")
DIRECTORY = CACHE / "kernels" / NAME
# Kept from one configuration to the next, so that an interrupted build resumes.
OBJECTS = DIRECTORY / "objects"


def _unpack(directory: Path) -> None:
    name = f"linux-source-{SERIES}"
    with debian.private_apt(debian.sources(kernels.SOURCES[SERIES].suites), directory) as apt:
        apt("apt-get", "download", name)
    (package,) = directory.glob("*.deb")
    unpacked = directory / "package"
    run(["dpkg-deb", "--extract", package, unpacked])
    archive = unpacked / f"usr/src/{name}.tar.xz"
    run(["tar", "-xf", archive, "--no-same-owner", "--strip-components=1", "-C", directory])
    shutil.rmtree(unpacked)
    package.unlink()


def _make(*arguments: str) -> str:
    source = cached(DIRECTORY / "source", _unpack)
    return run(["make", "-s", f"-j{JOBS}", "-C", source, f"O={OBJECTS}", *arguments]).stdout


def _configure() -> None:
    """Kconfig silently drops an option whose dependencies are not met."""
    _make(f"KCONFIG_ALLCONFIG={CONFIG}", "allnoconfig")
    wanted = {line for line in CONFIG.read_text().splitlines() if line.startswith("CONFIG_")}
    if dropped := wanted - set((OBJECTS / ".config").read_text().splitlines()):
        raise DevError(f"Linux {SERIES} did not take {', '.join(sorted(dropped))} from {CONFIG}")


def _build(directory: Path) -> None:
    packages.require(packages.BUILD, packages.KERNEL)
    with locked(OBJECTS):
        _configure()
        _make("bzImage", "modules")
        run(["strip", "-o", directory / "vmlinux", OBJECTS / "vmlinux"])
        shutil.copy(OBJECTS / "arch/x86/boot/bzImage", directory)
        shutil.copy(OBJECTS / "include/config/kernel.release", directory)
        kernels.copy_module_lists(OBJECTS, directory / "modules")


def boot() -> kernels.Boot:
    """Build the kernel unless the cache has it."""
    directory = cached(DIRECTORY / f"boot-{digest(CONFIG.read_text())}", _build)
    release = (directory / "kernel.release").read_text().strip()
    return kernels.Boot(SERIES, release, directory / "bzImage", directory)
