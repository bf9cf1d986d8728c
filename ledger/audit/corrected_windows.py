"""The true pass rate in the window that retired a rubric, as far as people's labels tell."""

from collections import defaultdict
from collections.abc import Sequence

from ..projections.views import live, of_rubric, person
from ..reports.figures import counted, interval_text, percent, span
from ..reports.runs import Row
from ..reports.scope import Scope
from .calibration import FEW_LABELS
from .correction import Estimate
from .labels import LABEL_COUNTS, in_steps, labelled_steps, labelled_verdicts, strata_of
from .provenance import read_by_reviews
from .results import CorrectedWindow

LabelCounts = dict[tuple[str, int], dict[str, list[Row]]]  # By rubric and version, then by judge: a row for each step.


def label_counts(scope: Scope, rubric: str | None = None, fewest: int = 1) -> LabelCounts:
    """The counts of every step, for the rubrics that have at least `fewest` labels. The others cost next to nothing."""
    where = f"{scope.known} AND split = $split"
    by_people = live("verdict_tallies", f"{where} AND {of_rubric(rubric)} AND {person('judge')}")
    query = f"SELECT rubric FROM {by_people} GROUP BY rubric HAVING sum(passed + failed) >= {fewest:d}"
    ids = [row["rubric"] for row in scope.rows(query, rubric=rubric)]
    if not ids:
        return {}
    source = labelled_verdicts(scope, f"{where} AND rubric IN (SELECT unnest($ids))")
    query = f"SELECT rubric, version, judge, step, {LABEL_COUNTS} FROM {source} GROUP BY ALL ORDER BY ALL"
    counts: LabelCounts = defaultdict(lambda: defaultdict(list))
    for row in scope.rows(query, ids=ids):
        counts[row["rubric"], row["version"]][row["judge"]].append(row)
    return counts


def _is_refuted(carried: Estimate, own: Estimate) -> bool:
    """Whether the window's own labels, however few, rule out the rate that was carried to it."""
    if carried.rate is None or own.rate is None or own.low is None or own.high is None:
        return own.rate is not None
    return not own.low <= carried.rate <= own.high


def _corrected(rows: Sequence[Row], retirement: Row) -> CorrectedWindow | None:
    """From the window's own labels where they suffice. Else the judge's errors in other steps are carried to it."""
    window = [retirement["first_step"], retirement["step"]]
    inside = in_steps(rows, window)
    own = strata_of(inside)
    steps = labelled_steps(rows)
    if steps is None or own.judged_rate is None:
        return None
    labelled = strata_of(in_steps(rows, steps))
    estimate = labelled.carried_to(own)
    has_enough = own.labels == labelled.labels or (own.is_covered and own.labels >= FEW_LABELS)
    is_carried = not has_enough and not _is_refuted(estimate, own.corrected())
    if not is_carried:
        steps = labelled_steps(inside) or window
        labelled = own
        estimate = own.corrected()
    return {
        "step": retirement["step"],
        "first_step": retirement["first_step"],
        "judge": rows[0]["judge"],
        "labels": labelled.labels,
        "label_steps": steps,
        "carried": is_carried,
        "sensitivity": labelled.sensitivity,
        "specificity": labelled.specificity,
        "judged_rate": own.judged_rate,
        "rate": estimate.rate,
        "low": estimate.low,
        "high": estimate.high,
    }


def corrected_windows(
    scope: Scope, retirements: Sequence[Row], counts: LabelCounts
) -> list[tuple[Row, CorrectedWindow]]:
    """Each retirement that has labels, with the corrected rate of each judge that it rested on."""
    labelled = [row for row in retirements if (row["rubric"], row["version"]) in counts]
    reads = read_by_reviews(scope, labelled) if labelled and scope.run["driven"] else [None] * len(labelled)
    found = []
    for retirement, read in zip(labelled, reads, strict=True):
        for judge, rows in counts[retirement["rubric"], retirement["version"]].items():
            took_part = read is None or any(name == judge for name, _ in read)
            corrected = _corrected(rows, retirement) if took_part else None
            if corrected:
                found.append((retirement, corrected))
    return found


def _source_of(corrected: CorrectedWindow) -> str:
    """Which labels a corrected rate rests on, and what that assumes."""
    labels = f"{counted(corrected['labels'], 'label')} of {span(*corrected['label_steps'])}"
    if corrected["carried"]:
        return f"That carries {labels} to the window, and assumes that the judge errs alike there."
    return f"That is from {labels}, within the window, and assumes that they are a random sample of it."


def in_words(corrected: CorrectedWindow) -> str:
    """Such as "llm passed 92.0% in steps 1-10; the corrected rate is 81.0% (95% interval 74.1 to 86.0)."."""
    window = span(corrected["first_step"], corrected["step"])
    judged = f"{corrected['judge']} passed {percent(corrected['judged_rate'])} in {window}"
    if corrected["rate"] is None or corrected["low"] is None or corrected["high"] is None:
        labels = f"{counted(corrected['labels'], 'label')} of {span(*corrected['label_steps'])}"
        return f"{judged}; {labels} cannot correct that. Label more of its passes and fails in the window."
    interval = interval_text([corrected["low"], corrected["high"]])
    rate = f"the corrected rate is {percent(corrected['rate'])} (95% interval {interval})"
    return f"{judged}; {rate}. {_source_of(corrected)}"
