"""Everything about a run that should give its owner pause. docs/audit.md gives each test and its limits."""

from ...reports.scope import Scope
from ..corrected_windows import label_counts
from ..results import AuditWarning
from . import all_passing, calibration, collapse, judges, relapses, retirements, rubrics, trends
from .arrays import read_arrays, sampled


def audit(scope: Scope) -> list[AuditWarning]:
    arrays = read_arrays(scope)
    mastered = retirements.mastered(scope)
    retired = mastered if scope.run["driven"] else relapses.would_have_retired(scope)
    labels = label_counts(scope, fewest=calibration.MIN_LABELS)
    stopped = collapse.stopped_rubrics(scope)
    falls = list(trends.reward_falls(scope, arrays))
    collapsed = collapse.of_the_rubrics(scope, stopped)
    if not collapsed and not falls:  # A reward that falls while rubrics rise has a warning of its own.
        collapsed = collapse.of_the_reward(scope)
    return [
        *filter(None, [collapsed]),
        *collapse.stops_applying(stopped),
        *retirements.doubts(scope, mastered),
        *retirements.late_verdicts(scope, mastered),
        *relapses.relapses(scope, retired),
        *calibration.lenient(scope, retired, labels),
        *calibration.strict(scope, labels),
        *falls,
        *rubrics.tracks_length(arrays),
        *rubrics.always_agree(arrays),
        *rubrics.never_applies(scope),
        *judges.changed(scope),
        *judges.replaced(scope),
        *judges.error_rates(scope),
        *all_passing.passes_everything(scope),
        *sampled(scope, arrays),
    ]
