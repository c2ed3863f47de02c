# SPDX-License-Identifier: GPL-2.0
"""What the packages decide without being built. tools/dev package --check tries the rest."""

import pytest

from hmdev.host import TOP
from hmlab.process import run


@pytest.mark.parametrize(
    ("release", "offered"),
    [
        # DKMS names no kernel when it asks at the package's own installation.
        ("", True),
        ("6.1.0-59-amd64", False),
        ("6.12.122+deb12-amd64", True),
        ("6.17.3", False),
        ("6.18.1", True),
        ("7.2.9", False),
        ("7.3.8+deb13-amd64", True),
    ],
)
def test_dkms_is_offered_only_kernels_that_it_can_build_for(release, offered):
    script = """
        load() { . "$0"; }
        examine() { local kernelver=6.12.1; load; }
        kernelver=$1; examine; echo "$AUTOINSTALL" """
    answer = run("bash", "-c", script, TOP / "debian/hugemapfs-dkms.dkms", release).stdout
    assert answer == ("yes\n" if offered else "\n")
