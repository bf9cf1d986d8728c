import os

ALL_SEEDS = bool(os.environ.get("RUBRICDB_TEST_ALL_SEEDS"))


def seeds(usually, at_most):
    """For tests that take minutes a seed."""
    return range(at_most if ALL_SEEDS else usually)
