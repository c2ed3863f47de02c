# SPDX-License-Identifier: GPL-2.0
"""The benchmark driver. tools/dev bench runs it; bench/README.md gives the method."""

from pathlib import Path

BENCH = Path(__file__).resolve().parents[1]
