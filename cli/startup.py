"""Two savings of tenths of a second, for commands that take less than one."""

import atexit
import gc
import sys

_MAY_RUN_USERS_CODE = {"train", "evaluate", "retrain", "simulate", "rejudge", "dashboard", "--allow-import"}


class _NoPandas:
    """PyArrow imports pandas wherever it is installed, and has no use for it here."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None, /) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("rubricdb's reports do without pandas", name=name)


def spare_a_short_command(words: list[str]) -> None:
    if not any(word.partition("=")[0] in _MAY_RUN_USERS_CODE for word in words):
        sys.meta_path.insert(0, _NoPandas())
        atexit.register(gc.freeze)  # Else every module is searched for cycles at the exit.
