"""Record a run, drive one, and ask why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .audit.explanation import Explanation
from .audit.verify import verify
from .ledger import Ledger
from .run import Run

if TYPE_CHECKING:
    from .backup import copy
    from .orchestrator.batch import Batch, Sample
    from .orchestrator.driver import Driver
    from .orchestrator.user_code import allow_import

__all__ = ["Batch", "Driver", "Explanation", "Ledger", "Run", "Sample", "allow_import", "copy", "verify"]

# A report needs no rule and no judge, and importing them takes as long as answering it. So these are imported when they
# are first used, as is whatever a single method of `Ledger` or `Run` needs.
_MODULES = {
    "Batch": "orchestrator.batch",
    "Sample": "orchestrator.batch",
    "copy": "backup",
    "Driver": "orchestrator.driver",
    "allow_import": "orchestrator.user_code",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
