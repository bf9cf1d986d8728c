"""For each kind of `audit`'s warnings, the curves and the rollouts that show it."""

from collections.abc import Callable

from ...reports.scope import Scope
from ..results import AuditWarning
from . import judges, rubrics
from .parts import Evidence

FINDERS: dict[str, Callable[[Scope, AuditWarning], Evidence]] = {
    "collapse": rubrics.collapse,
    "stops-applying": rubrics.stops_applying,
    "thin-evidence": rubrics.thin_evidence,
    "retired-under-guidance": rubrics.under_guidance,
    "late-verdicts": rubrics.late_verdicts,
    "distrusted-evidence": rubrics.distrusted_evidence,
    "judge-too-lenient": judges.too_lenient,
    "judge-too-strict": judges.too_strict,
    "relapse": rubrics.relapse,
    "reward-falls": rubrics.reward_falls,
    "tracks-length": rubrics.tracks_length,
    "always-agree": rubrics.always_agree,
    "never-applies": rubrics.never_applies,
    "judge-changed": judges.changed,
    "judge-errors": judges.errors,
    "judge-passes-everything": judges.passes_everything,
}


def evidence_of(scope: Scope, warning: AuditWarning) -> Evidence:
    return FINDERS[warning["kind"]](scope, warning)
