"""Everything about a run that should give its owner pause. docs/audit.md gives each test and its limits."""

from ...reports.scope import Scope
from ..results import AuditWarning
from . import judges, relapses, retirements, rubrics, trends
from .arrays import read_arrays, sampled


def audit(scope: Scope) -> list[AuditWarning]:
    arrays = read_arrays(scope)
    mastered = retirements.mastered(scope)
    return [
        *retirements.doubts(scope, mastered),
        *retirements.late_verdicts(scope, mastered),
        *relapses.relapses(scope, mastered if scope.run["driven"] else relapses.would_have_retired(scope)),
        *trends.reward_falls(scope, arrays),
        *rubrics.tracks_length(arrays),
        *rubrics.always_agree(arrays),
        *rubrics.never_applies(scope),
        *judges.changed(scope),
        *judges.replaced(scope),
        *judges.error_rates(scope),
        *sampled(scope, arrays),
    ]
