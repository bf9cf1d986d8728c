"""What rested on a judge's verdicts in a range of steps."""

from ...schemas.values import LARGEST_COUNT
from ..projections.views import live
from ..reports.checkpoints import checkpoints
from ..reports.lifetimes import NO_CHANGE
from ..reports.runs import Row
from ..reports.scope import Scope
from .provenance import read_by_reviews, read_by_updates, reviews
from .results import AffectedReview, Impact


def _verdicts(scope: Scope, judge: str) -> Row:
    """Counts the judge's `verdicts`, and those `replaced`, which have another that counts once they do not."""
    others = scope.verdicts(f"{scope.in_steps} AND judge != $judge AND outcome != 'error'")
    own = live("verdicts", f"{scope.in_steps} AND judge = $judge AND outcome != 'error'")
    query = f"""SELECT count(*) AS verdicts, count(other.judge) AS replaced
        FROM {own} LEFT JOIN {others} other USING (rollout, rubric, version)"""
    return scope.rows(query, judge=judge)[0]


def _decisions(scope: Scope, judge: str) -> list[AffectedReview]:
    """The reviews that read any of the judge's verdicts."""
    first, last = scope.steps or (0, LARGEST_COUNT)
    decided = reviews(scope, f"{scope.known} AND step >= {first:d} AND first_step <= {last:d}")
    found = []
    for review, read in zip(decided, read_by_reviews(scope, decided), strict=True):
        own = sum(count for (name, step), count in read.items() if name == judge and first <= step <= last)
        if own:
            about = {name: review[name] for name in ("step", "rubric", "version", "action", "first_step", "passed")}
            found.append(about | {"applicable": review["passed"] + review["failed"], "from_judge": own})
    return found


def impact(scope: Scope, judge: str) -> Impact:
    """What rested on the judge. A run is clean until the first update, or change to the pool, that did."""
    decisions = _decisions(scope, judge)
    counts = _verdicts(scope, judge)
    saved = checkpoints(scope)
    updated = sorted({row["step"] for row in read_by_updates(scope, scope.in_steps) if row["judge"] == judge})
    changed = [row["step"] for row in decisions if row["action"] not in NO_CHANGE]
    last_clean = min([*updated, *changed], default=scope.run["step"] + 1) - 1
    clean = [row for row in saved if row["step"] <= last_clean]
    return {
        "run": scope.name,
        "judge": judge,
        "steps": scope.steps,
        "verdicts": counts["verdicts"],
        "replaced": counts["replaced"],
        "retirements": [row for row in decisions if row["action"] == "retire"],
        "other_decisions": [row for row in decisions if row["action"] != "retire"],
        "updates": updated,
        "checkpoints": saved[len(clean) :],
        "last_clean_checkpoint": clean[-1] if clean else None,
        "last_clean_step": last_clean if scope.run["driven"] else None,
    }
