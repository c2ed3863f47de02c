# SPDX-License-Identifier: GPL-2.0
"""Fetch from any Debian release without changing the machine's own apt state."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import packages
from .host import DevError, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
MIRROR_VARIABLES = {
    "Debian": "HUGEMAPFS_DEBIAN_MIRROR",
    "Debian-Security": "HUGEMAPFS_DEBIAN_SECURITY_MIRROR",
}


class NoMirrorError(DevError):
    """This machine's apt does not use Debian's archive."""


def _configured_mirrors(label: str) -> list[str]:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    return run([*query, "Origin: Debian", f"Label: {label}"]).stdout.split()


def _mirror(label: str) -> str:
    variable = MIRROR_VARIABLES[label]
    if mirror := os.environ.get(variable):
        return mirror
    if not _configured_mirrors(label):
        packages.refresh_index()
    if mirrors := _configured_mirrors(label):
        return mirrors[0]
    raise NoMirrorError(f"apt has no source labelled {label}: set {variable} to a mirror's URL")


def sources(suites: Sequence[str], kind: str = "deb") -> list[str]:
    """Return the sources.list lines for these suites."""
    mirrors = [_mirror("Debian-Security" if s.endswith("-security") else "Debian") for s in suites]
    packages.require(packages.DEBIAN_ARCHIVE)
    return [
        f"{kind} [signed-by={KEYRING}] {mirror} {suite} main"
        for mirror, suite in zip(mirrors, suites, strict=True)
    ]


@contextmanager
def private_apt(lines: Sequence[str], downloads: Path) -> Iterator[Callable[..., str]]:
    """Yield a function that runs apt-get or apt-cache on these sources and returns its output."""
    with tempfile.TemporaryDirectory(dir=downloads) as name:
        state = Path(name)
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text("\n".join(lines) + "\n")
        settings = {
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": state / "lists",
            "Dir::State::status": os.devnull,
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
            "APT::Sandbox::User": "root",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]

        def apt(tool: str, *arguments: str) -> str:
            return run([tool, *options, *arguments], cwd=downloads).stdout

        apt("apt-get", "update", "--error-on=any")
        yield apt
