"""How results are printed. A module is imported when it is first used, so that `--help` need not load the ledger."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import audit, calibration, comparisons, edits, files, progress, reports, training, workbench

__all__ = ["audit", "calibration", "comparisons", "edits", "files", "progress", "reports", "training", "workbench"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f".{name}", __name__)
