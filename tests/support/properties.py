"""Settings for property tests: the same examples on every run."""

from hypothesis import settings

SEEDED = settings(derandomize=True, database=None, deadline=None)
