"""How a rollout's advantage came about."""

import statistics
from collections import defaultdict

from ...schemas.decisions import AdvantagesAssigned
from ...schemas.parts import AriseAdvantage, LengthReward, OverlongReward
from ...schemas.settings import Settings
from ...schemas.values import Outcome
from ..projections.views import live
from ..reports.figures import counted
from ..reports.pool import positioned_events
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.settings import settings_by_step
from ..rules.advantages import WithRubrics
from ..rules.values import RubricKey
from .commands import command
from .explanation import DecisionEntry, Details, Explanation
from .groups import entry, explain_group, group_results
from .provenance import verdicts_as_read
from .wording import figure

Outcomes = dict[RubricKey, Outcome]
_NEVER_TRAINS = {"eval": "it is held out", "probe": "it only served a rule"}


def _outcomes(scope: Scope, source: str, ids: list[str]) -> dict[str, Outcomes]:
    outcomes: dict[str, Outcomes] = defaultdict(dict)
    for row in scope.rows(f"SELECT rollout, rubric, version, outcome FROM {source} ORDER BY ALL", ids=ids):
        outcomes[row["rollout"]][row["rubric"], row["version"]] = row["outcome"]
    return outcomes


def _judged_on(scope: Scope, step: int) -> set[RubricKey]:
    """The rubrics that a step was judged on. A verdict from outside on another rubric is no part of it."""
    where = f"{scope.known} AND step = {step:d}"
    rows = scope.rows(f"""
        SELECT unnest(rubrics) AS id, unnest(rubric_versions) AS version FROM {live("batches", where)}
        UNION SELECT id, version FROM {live("rubrics", f"{where} AND task IS NOT NULL")}""")
    return {(row["id"], row["version"]) for row in rows}


def _terms(
    scope: Scope, part: AriseAdvantage, step: int, rewards: list[float], outcomes: list[Outcomes], own: int
) -> list[Details]:
    """What the reward and each rubric added to an advantage, recomputed by the rule that made it."""
    keys = sorted({key for row in outcomes for key in row} & _judged_on(scope, step))
    scores = WithRubrics(part).terms(rewards, outcomes, keys)[own]
    terms = [{"rubric": None, "score": scores.task, "weight": part.task_weight if scores.rubrics else 1.0}]
    for key, score in scores.rubrics.items():
        given = [row.get(key) for row in outcomes]
        counts = {"passed": given.count("pass"), "applicable": given.count("pass") + given.count("fail")}
        about = {"rubric": key[0], "version": key[1], "outcome": given[own]}
        terms.append(about | counts | {"score": score, "weight": scores.rubric_weight})
    return [term | {"share": term["score"] * term["weight"]} for term in terms]


def _derivation(
    scope: Scope, rollout: Row, assigned: AdvantagesAssigned, settings: Settings
) -> tuple[Details, Outcomes]:
    """How a rule derived the rollout's advantage, and the rollout's verdicts as they counted then."""
    ids, rewards, _ = group_results(assigned, rollout["group"])
    own = ids.index(rollout["id"])
    source = verdicts_as_read(scope, {assigned.step: assigned.basis}, "list_contains($ids, rollout)")
    by_rollout = _outcomes(scope, source, ids)
    outcomes = [by_rollout[id_] for id_ in ids]
    details = {
        "reward_part": settings.reward.name,
        "shaped_reward": rewards[own],
        "reward_parts": assigned.evidence.get("rewards", {}).get(rollout["id"]),
        "group_rewards": dict(zip(ids, rewards, strict=True)),
        "terms": [],
    }
    if isinstance(settings.advantage, AriseAdvantage):
        details["terms"] = _terms(scope, settings.advantage, assigned.step, rewards, outcomes, own)
    return details, outcomes[own]


def _term_line(term: Details) -> str:
    what = "the reward"
    if term["rubric"] is not None:
        what = f"{term['rubric']}: {term['outcome']}, where {term['passed']} of {term['applicable']} passed"
    return f"{term['share']:+.3f} = {term['weight']:.3g} x {term['score']:+.2f}  {what}"


def _lines(details: Details, settings: Settings) -> list[str]:
    rewards = list(details["group_rewards"].values())
    shaped = figure(details["shaped_reward"])
    if isinstance(settings.reward, LengthReward | OverlongReward) and details["shaped_reward"] != details["reward"]:
        shaped += f", for its length of {details['generated_tokens'] or 0:,} tokens"
    if details["reward_parts"]:
        shaped += f" ({', '.join(f'{name} {figure(value)}' for name, value in details['reward_parts'].items())})"
    lines = [
        f"The environment gave {figure(details['reward'])}; the recipe made that {shaped}.",
        f"Its group earned {' '.join(map(figure, rewards))}: mean {figure(statistics.mean(rewards))}, "
        f"deviation {figure(statistics.pstdev(rewards))}.",
    ]
    if isinstance(settings.advantage, AriseAdvantage):
        score = "a standard score" if settings.advantage.divide_by_std else "a distance from the mean"
        lines.append(f"Each share is a weight times {score} within the group:")
        lines += [f"  {_term_line(term)}" for term in details["terms"]]
    elif len(set(rewards)) == 1:
        lines.append("All earned the same, so none is better than its group.")
    if len(details["terms"]) == 1:
        lines.append("No rubric on which it has a verdict both passed and failed in the group.")
    return lines


def _why_untrained(scope: Scope, rollout: Row, group: Explanation | None) -> str:
    if not scope.run["driven"]:
        return "no recipe drove this run"
    if rollout["split"] in _NEVER_TRAINS:
        return _NEVER_TRAINS[rollout["split"]]
    if group and group.status != "kept":
        return f"its group was {group.status}" if group.status == "dropped" else "its step is still open"
    return f"it was broken off: {rollout['error']}" if rollout["error"] else "it has no reward"


def _of_its_group(group: Explanation | None, id_: str) -> list[DecisionEntry]:
    """The decisions on the group that bear on this rollout."""
    own = (one for one in (group.decisions if group else ()) if one.action != "assign")
    return [one for one in own if one.action != "guide" or id_ in (one.evidence["rollouts"] or [id_])]


def _verdict_lines(outcomes: list[Outcome], failed: list[str]) -> list[str]:
    lines = []
    if applicable := outcomes.count("pass") + len(failed):
        failing = f" It fails {', '.join(failed)}." if failed else ""
        lines.append(f"It passes {outcomes.count('pass')} of {counted(applicable, 'rubric')}.{failing}")
    if errors := outcomes.count("error"):
        lines.append(f"The judge failed on {counted(errors, 'rubric')}, which so count for nothing.")
    return lines


def explain_rollout(scope: Scope, id_: str) -> Explanation | None:
    columns = 'id, task, "group", step, split, arm, skills, reward, error, truncated, generated_tokens'
    found = scope.rows(f"SELECT {columns} FROM {live('rollouts', f'{scope.known} AND id = $id')}", id=id_)
    if not found:
        return None
    rollout = found[0]
    in_step = f"step = {rollout['step']:d}"
    is_driven = scope.run["driven"]
    group = explain_group(scope, rollout["group"] or "") if is_driven and rollout["split"] == "train" else None
    verdicts = scope.verdicts(f"{scope.known} AND {in_step} AND list_contains($ids, rollout)")
    today = _outcomes(scope, verdicts, [id_])[id_]
    newest: dict[str, Outcome] = {rubric: outcome for (rubric, _), outcome in today.items()}  # The last version wins.
    details = rollout | {"advantage": None, "failed": [rubric for rubric in newest if newest[rubric] == "fail"]}
    decisions = _of_its_group(group, id_)
    lines = [f"The environment gave {figure(rollout['reward'])}."]
    warnings = []
    assigned = (one for _, one in positioned_events(scope, [AdvantagesAssigned], lambda _: in_step))
    assignment = next((one for one in assigned if id_ in one.rollouts), None)
    if assignment:
        advantage = assignment.advantages[assignment.rollouts.index(id_)]
        details["advantage"] = advantage
        decisions.append(entry(assignment, "assign", f"{advantage:+.3f}", {"advantage": advantage}))
        result = f"the advantage {advantage:+.3f} from {'rule ' if is_driven else ''}{assignment.actor}"
    else:
        result = f"no advantage: {_why_untrained(scope, rollout, group)}"
    if assignment and is_driven:
        settings = settings_by_step(scope)[assignment.step]
        derivation, then = _derivation(scope, rollout, assignment, settings)
        details |= derivation
        lines = _lines(details, settings)
        changed = ", ".join(key[0] for key, outcome in then.items() if today.get(key) != outcome)
        if changed:
            warnings.append(f"Its verdicts on {changed} have changed since. The update stands as it was made.")
    return Explanation(
        id=id_,
        kind="rollout",
        run=scope.name,
        status="trained" if assignment else "untrained",
        decisions=decisions,
        warnings=warnings,
        simulated=scope.run["simulated"],
        details=details,
        headline=f"The rollout {id_}, of the task {rollout['task']} in step {rollout['step']}, got {result}.",
        lines=lines + _verdict_lines(list(newest.values()), details["failed"]),
        next=command("show", id_),
    )
