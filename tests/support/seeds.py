import os

import pytest

ALL_SEEDS = bool(os.environ.get("RUBRICDB_TEST_ALL_SEEDS"))
# For a slow case that another one mostly covers.
only_when_thorough = pytest.mark.skipif(not ALL_SEEDS, reason="a slow case, which RUBRICDB_TEST_ALL_SEEDS=1 asks for")


def seeds(usually, at_most):
    """For tests that take minutes a seed."""
    return range(at_most if ALL_SEEDS else usually)
