"""The evidence for warnings about rubrics and their retirements."""

from ....schemas.errors import BadInput
from ....schemas.pair import SKILL_SUFFIX
from ...projections.views import live, person
from ...reports.figures import consecutive, span
from ...reports.runs import Row
from ...reports.scope import Scope
from ...reports.searching import Search
from ..provenance import distrust_today
from ..results import AuditWarning
from ..warnings.retirements import mastered
from .parts import (
    MOST_NAMED,
    OWN_VERSION,
    PASS_RATE,
    Curve,
    Evidence,
    Examples,
    Steps,
    by_step,
    named,
    pass_rates,
    recorded_verdicts,
    rubric_curves,
)

_RUBRICS_DRAWN = 4
_EXTREMES = 20


def _retirement(scope: Scope, warning: AuditWarning) -> Row:
    step = warning["evidence"]["step"]
    found = [row for row in mastered(scope, warning["subject"]) if row["step"] == step]
    if not found:  # The run has gone back to a checkpoint since the audit.
        raise BadInput(f"The retirement of {warning['subject']} at step {step} no longer counts.")
    return found[-1]


def _window(retirement: Row) -> Steps:
    return retirement["first_step"], retirement["step"]


def _own(retirement: Row) -> dict[str, object]:
    return {"rubric": retirement["rubric"], "version": retirement["version"]}


def _judged(rubric: str, version: int, outcome: str | None, steps: Steps) -> Search:
    return Search(rubric, outcome, version=version, first_step=steps[0], last_step=steps[1])


def _in_window(retirement: Row, outcome: str | None) -> Search:
    return _judged(retirement["rubric"], retirement["version"], outcome, _window(retirement))


def _retiring_curve(scope: Scope, retirement: Row, title: str = "Pass rate") -> Curve:
    points = pass_rates(scope, [(retirement["rubric"], retirement["version"])])
    return Curve(title, points, [_window(retirement)], retirement["evidence"]["retire_at"])


def _keys(warning: AuditWarning) -> list[tuple[str, int]]:
    return list(zip(warning["evidence"]["rubrics"], warning["evidence"]["versions"], strict=True))


def thin_evidence(scope: Scope, warning: AuditWarning) -> Evidence:
    retirement = _retirement(scope, warning)
    window = _window(retirement)
    source = scope.tallies(f"{scope.in_split} AND {OWN_VERSION}")
    counts = by_step(scope, "'verdicts'", "sum(passed + failed)::DOUBLE", source, **_own(retirement))
    curves = [_retiring_curve(scope, retirement), Curve("Passes and fails", counts, [window], is_share=False)]
    examples = [
        Examples(f"Passed in {span(*window)}", _in_window(retirement, "pass")),
        Examples(f"Failed in {span(*window)}", _in_window(retirement, "fail")),
    ]
    return Evidence(curves, examples, [warning["subject"]])


def under_guidance(scope: Scope, warning: AuditWarning) -> Evidence:
    retirement = _retirement(scope, warning)
    window = _window(retirement)
    skill = warning["subject"] + SKILL_SUFFIX
    share = "avg(list_contains(skills, $skill)::INTEGER)"
    shown = by_step(scope, "'shown'", share, live("rollouts", scope.in_split), skill=skill)
    curves = [_retiring_curve(scope, retirement), Curve("Rollouts shown its skill", shown, [window])]
    search = Search(skill=skill, first_step=window[0], last_step=window[1])
    return Evidence(curves, [Examples(f"Shown the skill in {span(*window)}", search)], [warning["subject"]])


def late_verdicts(scope: Scope, warning: AuditWarning) -> Evidence:
    retirement = _retirement(scope, warning)
    window = _window(retirement)
    by_judges = recorded_verdicts(scope, window, f"{OWN_VERSION} AND NOT {person('judge')}")
    labels = recorded_verdicts(scope, window, f"{OWN_VERSION} AND {person('judge')}")
    by_people = f"(FROM {labels} WHERE second_opinion IS NOT true)"
    changing = f"FROM {by_judges} UNION ALL FROM {by_people} ANTI JOIN {by_judges} USING (rollout, outcome)"
    late = f"(FROM ({changing}) WHERE commit > {retirement['basis']:d})"
    counts = by_step(scope, "outcome", "count(*)::DOUBLE", late, **_own(retirement))
    curves = [
        _retiring_curve(scope, retirement, "Pass rate, by today's verdicts"),
        Curve("Late verdicts", counts, [window], is_share=False),
    ]
    examples = named(scope, "Judged after the retirement", late, **_own(retirement))
    return Evidence(curves, [examples], [warning["subject"]])


def distrusted_evidence(scope: Scope, warning: AuditWarning) -> Evidence:
    retirement = _retirement(scope, warning)
    first, last = _window(retirement)
    judges = warning["evidence"]["judges"]
    is_distrusted = distrust_today(scope) or (lambda judge, step: False)
    places = [(judge, step) for judge in judges for step in range(first, last + 1) if is_distrusted(judge, step)]
    source = live("verdict_tallies", f"{scope.in_split} AND {OWN_VERSION} AND list_contains($judges, judge)")
    points = by_step(scope, "judge", PASS_RATE, source, judges=judges, **_own(retirement))
    marked = consecutive(step for _, step in places)
    curve = Curve("Pass rate, as the judge gave it", points, marked, retirement["evidence"]["retire_at"])
    among = "list_contains($places::VARCHAR[], step || ' ' || judge) AND outcome IN ('pass', 'fail')"
    verdicts = recorded_verdicts(scope, (first, last), f"{OWN_VERSION} AND {among}")
    keys = [f"{step} {judge}" for judge, step in places]
    examples = named(scope, "With a distrusted verdict", verdicts, places=keys, **_own(retirement))
    return Evidence([curve], [examples], [warning["subject"]])


def relapse(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    steps = found["first_step"], found["last_step"]
    keys = _keys(warning)
    drawn = list(dict.fromkeys([(warning["subject"], found["version"]), *keys]))
    points = pass_rates(scope, drawn[:_RUBRICS_DRAWN], f"{scope.in_steps} AND split != 'eval'")
    examples = [
        Examples(f"{title} {rubric} in {span(*steps)}", _judged(rubric, version, "fail", steps), split)
        for rubric, version in keys[:_RUBRICS_DRAWN]
        for title, split in (("Failed", None), ("Probes that failed", "probe"))
    ]
    curve = Curve("Pass rate", points, [steps], found["threshold"])
    return Evidence([curve], examples, list(dict.fromkeys([warning["subject"], *found["rubrics"]])))


def reward_falls(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    split = found["split"]
    first, last = found["after"]
    marked = [tuple(found["before"]), (first, last)]
    keys = _keys(warning)[:_RUBRICS_DRAWN]
    source = live("rollouts", f"{scope.in_steps} AND split = $split")
    rewards = by_step(scope, "'reward'", "avg(reward)", source, split=split)
    curves = [
        Curve("Reward" if split == scope.split else "Held-out reward", rewards, marked, is_share=False),
        Curve("Pass rates that rose", pass_rates(scope, keys), marked),
    ]
    # At or below the later mean, which some rollout always is, unless rounding has moved it.
    low = Search(first_step=first, last_step=last, max_reward=round(found["rewards"][1] + 1e-9, 9))
    rubric, version = keys[0]
    pleasing = low._replace(rubric=rubric, version=version, outcome="pass")
    examples = [
        Examples(f"Passed {rubric} with a low reward in {span(first, last)}", pleasing, split),
        Examples(f"All with a low reward in {span(first, last)}", low, split),
    ]
    return Evidence(curves, examples, found["rubrics"])


def tracks_length(scope: Scope, warning: AuditWarning) -> Evidence:
    own = {"rubric": warning["subject"], "version": warning["evidence"]["version"]}
    rollouts = live("rollouts", scope.in_split)
    has_tokens = bool(scope.rows(f"SELECT 1 FROM {rollouts} WHERE generated_tokens IS NOT NULL LIMIT 1"))
    column, unit = ("generated_tokens", "tokens") if has_tokens else ("generated_chars", "characters")
    source = f"""(SELECT rollout, r.step, outcome, {column} AS length
        FROM {scope.verdicts(f"{scope.in_split} AND {OWN_VERSION}")} JOIN {rollouts} r ON r.id = rollout
        WHERE outcome IN ('pass', 'fail') AND {column} IS NOT NULL)"""
    points = by_step(scope, "outcome", "avg(length)", source, **own)

    def extremes(title: str, outcome: str, order: str) -> Examples:
        ranked = f"(FROM {source} WHERE outcome = '{outcome}' ORDER BY length {order}, rollout LIMIT {_EXTREMES})"
        return named(scope, title, ranked, **own)

    if warning["evidence"]["correlation"] > 0:
        examples = [extremes("The longest that pass", "pass", "DESC"), extremes("The shortest that fail", "fail", "")]
    else:
        examples = [extremes("The shortest that pass", "pass", ""), extremes("The longest that fail", "fail", "DESC")]
    return Evidence([Curve(f"Mean length in {unit}", points, is_share=False)], examples, [warning["subject"]])


def always_agree(scope: Scope, warning: AuditWarning) -> Evidence:
    keys = _keys(warning)
    ids = {f"id{number}": id_ for number, (id_, _) in enumerate(keys)}
    among = " OR ".join(f"rubric = $id{number} AND version = {version:d}" for number, (_, version) in enumerate(keys))

    def outcomes(where: str) -> str:
        return f"""(SELECT rollout, step, if(min(outcome) = max(outcome), min(outcome), 'differ') AS together
            FROM {scope.verdicts(f"{where} AND ({among})")} WHERE outcome IN ('pass', 'fail')
            GROUP BY rollout, step HAVING count(*) > 1)"""

    counts = by_step(scope, "together", "count(*)", outcomes(scope.in_split), **ids)
    examples = []
    for together, title in {
        "fail": "They fail together",
        "pass": "They pass together",
        "differ": "They differ",
    }.items():
        own = [point for point in counts if point["series"] == together]
        # So many steps hold enough rollouts, and a long run's verdicts are read only once.
        steps = ", ".join(str(point["step"]) for point in own[-MOST_NAMED:]) or "NULL"
        source = f"(FROM {outcomes(f'{scope.in_split} AND step IN ({steps})')} WHERE together = '{together}')"
        total = int(sum(point["value"] for point in own))
        examples.append(named(scope, title, source, **ids)._replace(of=total if total > MOST_NAMED else None))
    curves = [
        Curve("Pass rates", pass_rates(scope, keys[:_RUBRICS_DRAWN])),
        Curve("Rollouts, by their joint outcome", counts, is_share=False),
    ]
    return Evidence(curves, examples, warning["evidence"]["rubrics"])


def never_applies(scope: Scope, warning: AuditWarning) -> Evidence:
    rubric = warning["subject"]
    tallies = scope.tallies(f"{scope.in_split} AND rubric = $rubric")
    version = scope.rows(f"SELECT coalesce(max(version), 1) AS n FROM {tallies}", rubric=rubric)[0]["n"]
    source = f"(FROM {tallies} WHERE version = {version:d})"
    counts = {"not applicable": "not_applicable", "error": "errors", "pass or fail": "passed + failed"}
    points = [
        point
        for name, count in counts.items()
        for point in by_step(scope, f"'{name}'", f"sum({count})::DOUBLE", source, rubric=rubric)
    ]
    examples = [
        Examples("Judged not applicable", Search(rubric, "not_applicable", version=version)),
        Examples("The judge failed", Search(rubric, "error", version=version)),
    ]
    return Evidence([Curve("Verdicts", points, is_share=False)], examples, [rubric])


def _applying(scope: Scope, keys: list[tuple[str, int]], steps: Steps) -> Curve:
    share = "sum(passed + failed) / nullif(sum(passed + failed + not_applicable), 0)"
    return Curve("Verdicts that are a pass or a fail", rubric_curves(scope, keys, share), [steps])


def stops_applying(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    key = warning["subject"], found["version"]
    steps = found["step"], found["last_step"]
    examples = Examples(f"Judged not applicable in {span(*steps)}", _judged(*key, "not_applicable", steps))
    return Evidence([_applying(scope, [key], steps)], [examples], [warning["subject"]])


def collapse(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    first, last = found["step"], found["last_step"]
    applying = _applying(scope, _keys(warning)[:_RUBRICS_DRAWN], (first, last))
    rewards = by_step(scope, "'reward'", "avg(reward)", live("rollouts", scope.in_split))
    curves = [applying, Curve("Reward", rewards, [(first, last)], is_share=False)]
    examples = [
        Examples(f"Since the collapse, in {span(first, last)}", Search(first_step=first, last_step=last)),
        Examples("Before it", Search(first_step=found["first_step"], last_step=first - 1)),
    ]
    return Evidence(curves, examples, [warning["subject"], *found["rubrics"]])
