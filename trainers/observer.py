"""How a training loop tells its caller what is going on."""

from typing import Protocol

from ..ledger.orchestrator.evaluation.held_out import Evaluation
from ..ledger.orchestrator.step_report import StepReport


class Observer(Protocol):
    def started(self, step: int, steps: int) -> None: ...

    def phase(self, phase: str) -> None: ...

    def tell(self, line: str) -> None: ...

    def stepped(self, report: StepReport, loss: float | None) -> None: ...

    def evaluated(self, evaluation: Evaluation) -> None: ...
