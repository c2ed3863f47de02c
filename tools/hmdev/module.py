# SPDX-License-Identifier: GPL-2.0
"""Build hugemapfs.ko outside the source tree."""

from pathlib import Path

from . import kernels
from .host import CHECKOUT_CACHE, JOBS, SYSTEM_PATH, TOP, Command, DevError, locked, run

SOURCE = TOP / "kmod"


def link_sources(directory: Path) -> None:
    """Mirror kmod/ with symbolic links: before 6.13, Kbuild writes beside the sources."""
    directory.mkdir(parents=True, exist_ok=True)
    for link in directory.iterdir():
        if link.is_symlink() and not link.exists():
            link.unlink()
    for pattern in ("Kbuild", "Makefile", "*.[ch]"):
        for source in SOURCE.glob(pattern):
            link = directory / source.name
            if not link.is_symlink() and not source.name.endswith(".mod.c"):
                link.symlink_to(source)


def _make(kernel: kernels.Kernel, *arguments: str) -> tuple[Path, str]:
    """Run Kbuild in the kernel's Debian root. Return the directory and the diagnostics."""
    root = kernels.build_root(kernel)
    directory = CHECKOUT_CACHE / f"kmod-{kernel.release}"
    sandbox: list[str | Path] = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    for name in ("bin", "etc", "lib", "lib64", "usr"):
        sandbox += ["--ro-bind", root / name, f"/{name}"]
    sandbox += ["--ro-bind", TOP, TOP, "--bind", directory, directory]
    sandbox += ["--clearenv", "--setenv", "PATH", SYSTEM_PATH]
    headers = f"/usr/src/linux-headers-{kernel.release}"
    make: Command = ["make", "-s", f"-j{JOBS}", "-C", headers, f"M={directory}"]
    with locked(directory):
        link_sources(directory)
        result = run([*sandbox, *make, "W=1", "KCFLAGS=-Werror", *arguments, "modules"])
    return directory, result.stderr


def build(kernel: kernels.Kernel) -> Path:
    """Bring the module up to date and return its path."""
    directory, _ = _make(kernel)
    return directory / "hugemapfs.ko"


def sparse(kernel: kernels.Kernel) -> None:
    """Raise an error if sparse has anything to say."""
    _, diagnostics = _make(kernel, "C=2")
    if diagnostics:
        raise DevError(diagnostics)
