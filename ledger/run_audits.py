"""The methods of a run that explain it and second-guess it. None of them writes."""

from collections.abc import Mapping
from typing import Any, Unpack

from .audit.agreement import agreement, agreement_by
from .audit.explanation import Explanation
from .audit.warnings import audit
from .audit.why import why
from .log.base import Progress
from .reports.runs import Row
from .run_handle import RunHandle, Within


class RunAudits(RunHandle):
    def why(self, id: str, kind: str | None = None, **within: Unpack[Within]) -> Explanation:
        """Of a rubric, skill, gate, rollout, task or checkpoint. `kind` says which, where two have the same id."""
        with self._scope(within) as scope:
            return why(scope, id, kind)

    def replay(self, progress: Progress | None = None) -> Row:
        from .audit.replay import replay

        with self._scope({}):
            return replay(self._database, self.name, progress)

    def what_if(
        self, settings: Mapping[str, Any] | None = None, *, recipe: str | None = None, **within: Unpack[Within]
    ) -> Row:
        """What a lifecycle would decide on today's verdicts. `settings` are such as `{"lifecycle.retire_at": 0.95}`."""
        from .audit.what_if import what_if

        with self._scope(within) as scope:
            return what_if(scope, settings or {}, recipe)

    def audit(self, **within: Unpack[Within]) -> list[Row]:
        with self._scope(within) as scope:
            return audit(scope)

    def agreement(self, first: str, second: str, **within: Unpack[Within]) -> Row:
        """Between two judges. The name "human" stands for any person."""
        with self._scope(within) as scope:
            return agreement(scope, first, second)

    def agreement_by(self, by: str, first: str, second: str, **within: Unpack[Within]) -> list[Row]:
        """`by` is "rubric" or "step"."""
        with self._scope(within) as scope:
            return agreement_by(scope, by, first, second)
