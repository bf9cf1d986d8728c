"""Which verdicts the updates and the reviews of a run rested on: those that counted then, whatever counts today."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from ...schemas.settings import Settings
from ...schemas.values import is_rule
from ..projections.views import counted_verdicts, live
from ..reports.pool import overridden_decisions, trust_decisions
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.settings import settings_by_step
from ..rules.counting import distrusted_judges


def learns_from_verdicts(settings: Settings) -> bool:
    """Whether verdicts can reach an update, even if only through what is picked or shown."""
    parts = (settings.sampler, settings.guidance, settings.gate, settings.reward, settings.advantage)
    return any(part.reads_verdicts for part in parts)


def distrust_today(scope: Scope) -> Callable[[str, int], bool] | None:
    """Whether a judge is distrusted on a step. None if no judge ever was."""
    trust = trust_decisions(scope)
    on_step = cache(lambda step: distrusted_judges(trust, step))
    return (lambda judge, step: judge in on_step(step)) if trust else None


def verdicts_as_read(scope: Scope, bases: Mapping[int, int], where: str = "true") -> str:
    """SQL for the verdicts of each step that counted at the commit which `bases` gives for it."""
    reordered = "run = $run AND list_contains(json_keys(changes), 'judges')"
    turns = scope.rows(
        f"""SELECT commit FROM trust_decisions WHERE run = $run
        UNION SELECT commit FROM settings_changes WHERE {reordered}"""
    )
    commits = sorted(row["commit"] for row in turns)
    eras = defaultdict(dict)  # Between two such commits, the same judges count.
    for step, basis in bases.items():
        eras[bisect(commits, basis)][step] = basis
    selects = ["FROM verdicts WHERE false"]
    for era in eras.values():
        cuts = f"(VALUES {', '.join(f'({step:d}, {basis:d})' for step, basis in era.items())}) cuts(at_step, basis)"
        then = f"step BETWEEN {min(era)} AND {max(era)} AND commit <= (SELECT basis FROM {cuts} WHERE at_step = step)"
        known = f"run = $run AND commit <= {max(era.values())}"
        selects.append(f"FROM {counted_verdicts(f'run = $run AND {where} AND {then}', known)}")
    return f"({' UNION ALL '.join(selects)})"


def updates(scope: Scope, where: str) -> list[Row]:
    """The steps that changed the weights, and one under way that is about to."""
    return scope.rows(f"""SELECT step, basis, len(rollouts) AS rollouts FROM {live("advantages", where)}
        WHERE len(rollouts) > 0 ORDER BY step""")


def read_by_updates(scope: Scope, where: str) -> list[Row]:
    """Counts the verdicts behind the updates, by step, judge and rubric version. Those on probes are among them."""
    settings = settings_by_step(scope)
    blind = {step for step, own in settings.items() if not learns_from_verdicts(own)}  # TRL's steps have no settings.
    bases = {row["step"]: row["basis"] for row in updates(scope, where) if row["step"] not in blind}
    trained = f"SELECT unnest(rollouts) FROM {live('advantages', where)}"
    return scope.rows(f"""
        SELECT step, judge, fingerprint, rubric, version, count(*) AS verdicts
        FROM {verdicts_as_read(scope, bases, "split != 'eval'")}
        WHERE outcome != 'error' AND (split = 'probe' OR rollout IN ({trained})) GROUP BY ALL ORDER BY ALL""")


def reviews(scope: Scope, where: str, *, with_counts: bool = True, **parameters: str) -> list[Row]:
    """The rules' decisions on a window of a rubric's verdicts, less those that a person overrode."""
    kinds = (
        "first_step IS NOT NULL AND passed + failed IS NOT NULL" if with_counts else "action NOT IN ('add', 'revise')"
    )
    source = live("rubric_decisions", f"{where} AND {kinds}")
    rows = scope.rows(f"FROM {source} ORDER BY step, rubric", **parameters)
    overridden = overridden_decisions(scope)
    return [row for row in rows if is_rule(row["actor"]) and (row["commit"], row["rubric"]) not in overridden]


def read_by_reviews(scope: Scope, decided: Sequence[Row]) -> list[Counter[tuple[str, int]]]:
    """For each review, its passes and fails by judge and step."""
    windows = {(row["first_step"], row["step"], row["basis"]) for row in decided}
    bases = {step: basis for first, last, basis in sorted(windows) for step in range(first, last + 1)}
    source = verdicts_as_read(scope, bases, "split = 'train' AND rubric IN (SELECT unnest($ids::VARCHAR[]))")
    rows = scope.rows(
        f"""SELECT rubric, version, judge, step, count(*) AS n FROM {source}
        WHERE outcome IN ('pass', 'fail') GROUP BY ALL""",
        ids=sorted({row["rubric"] for row in decided}),
    )
    by_rubric: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in rows:
        by_rubric[row["rubric"], row["version"]].append(row)
    counts = []
    for review in decided:
        own = by_rubric[review["rubric"], review["version"]]
        in_window = (row for row in own if review["first_step"] <= row["step"] <= review["step"])
        counts.append(Counter({(row["judge"], row["step"]): row["n"] for row in in_window}))
    return counts
