"""Everything about a run that should give its owner pause. docs/audit.md gives each test and its limits."""

from ...reports.runs import Row
from ...reports.scope import Scope
from . import judges, relapses, retirements, rubrics, trends
from .arrays import read_sheet


def audit(scope: Scope) -> list[Row]:
    sheet, mastered = read_sheet(scope), retirements.mastered(scope)
    warnings = [
        *retirements.doubts(scope, mastered),
        *retirements.late_verdicts(scope, mastered),
        *relapses.relapses(scope, mastered if scope.run["driven"] else relapses.would_have_retired(scope)),
        *trends.reward_falls(scope, sheet),
        *rubrics.tracks_length(sheet),
        *rubrics.always_agree(sheet),
        *rubrics.never_applies(scope),
        *judges.changed(scope),
        *judges.replaced(scope),
        *judges.error_rates(scope),
    ]
    return [warning._asdict() for warning in warnings]
