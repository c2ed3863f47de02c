# SPDX-License-Identifier: GPL-2.0
"""Settings for property-based tests: put @seeded above @given."""

from hypothesis import HealthCheck, settings

from harness import GUEST

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10 if GUEST else 50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
