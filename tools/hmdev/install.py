# SPDX-License-Identifier: GPL-2.0
"""Install the programs on this machine, and the module if its kernel can take one."""

import os
from pathlib import Path

from . import build, module, packages
from .host import DevError, as_root, locked, run

MODULES_DISABLED = Path("/proc/sys/kernel/modules_disabled")


def _install_module() -> str:
    """Return what became of the module. Raise an error that says why there is none."""
    release = os.uname().release
    modules = Path("/lib/modules") / release
    if not MODULES_DISABLED.exists() or MODULES_DISABLED.read_text().strip() != "0":
        raise DevError(f"Linux {release} does not load modules")
    if not (modules / "build/Makefile").exists():
        raise DevError(f"Linux {release} has no headers: install linux-headers-{release}")
    packages.require(packages.INSTALL_MODULE)
    target = modules / "updates/hugemapfs.ko"
    run(as_root(["install", "-D", "-m", "644", module.build_on_host(modules / "build"), target]))
    run(as_root(["depmod", release]))
    if Path("/sys/module/hugemapfs").exists():
        return f"Installed {target}. To replace the loaded one, unmount and `rmmod hugemapfs`."
    run(as_root(["modprobe", "hugemapfs"]))
    return f"Installed and loaded {target}."


def install() -> int:
    directory = build.build()
    with locked(directory):
        print(run(as_root(build.install_command(directory))).stdout, end="")
    try:
        print(_install_module())
    except DevError as error:
        print(f"Mounts will run without the module: {error}")
    return 0
