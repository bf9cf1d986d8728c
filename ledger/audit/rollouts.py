"""How a rollout's advantage came about."""

import statistics
from collections import defaultdict
from typing import Any

from ...schemas.decisions import AdvantagesAssigned
from ...schemas.parts import AriseAdvantage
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
from .explanation import Explanation, Moment
from .groups import explain_group, moment
from .provenance import verdicts_as_read
from .wording import figure

_NEVER_TRAINS = {"eval": "it is held out", "probe": "it only served a rule"}


def _outcomes(scope: Scope, source: str, ids: list[str]) -> dict[str, dict[RubricKey, Outcome]]:
    outcomes: dict[str, dict[RubricKey, Outcome]] = defaultdict(dict)
    for row in scope.rows(f"SELECT rollout, rubric, version, outcome FROM {source} ORDER BY ALL", ids=ids):
        outcomes[row["rollout"]][row["rubric"], row["version"]] = row["outcome"]
    return outcomes


def _judged_on(scope: Scope, step: int) -> set[RubricKey]:
    """A verdict from outside on another rubric is no part of the step."""
    where = f"{scope.known} AND step = {step:d}"
    rows = scope.rows(f"""
        SELECT unnest(rubrics) AS id, unnest(rubric_versions) AS version FROM {live("batches", where)}
        UNION SELECT id, version FROM {live("rubrics", f"{where} AND task IS NOT NULL")}""")
    return {(row["id"], row["version"]) for row in rows}


class _Reckoning:
    """Worked out again by the rule that made it, from the verdicts that counted then."""

    def __init__(self, scope: Scope, rollout: Row, assigned: AdvantagesAssigned) -> None:
        self._scope, self._rollout, self._assigned = scope, rollout, assigned
        members = [n for n, id_ in enumerate(assigned.rollouts) if id_.rpartition("-")[0] == rollout["group"]]
        self._ids, self._rewards = [assigned.rollouts[n] for n in members], [assigned.rewards[n] for n in members]
        self._settings = settings_by_step(scope)[assigned.step]
        self._own = self._ids.index(rollout["id"])
        self.advantage = assigned.advantages[members[self._own]]
        source = verdicts_as_read(scope, {assigned.step: assigned.basis}, "list_contains($ids, rollout)")
        self.outcomes = _outcomes(scope, source, self._ids)

    def _terms(self) -> list[Row]:
        part = self._settings.advantage
        if not isinstance(part, AriseAdvantage):
            return []
        rows = [self.outcomes[id_] for id_ in self._ids]
        keys = sorted({key for row in rows for key in row} & _judged_on(self._scope, self._assigned.step))
        own = WithRubrics(part).terms(self._rewards, rows, keys)[self._own]
        terms = [{"rubric": None, "score": own.task, "weight": part.task_weight if own.rubrics else 1.0}]
        for key, score in own.rubrics.items():
            given = [row.get(key) for row in rows]
            counts = {"passed": given.count("pass"), "applicable": given.count("pass") + given.count("fail")}
            about = {"rubric": key[0], "version": key[1], "outcome": given[self._own]}
            terms.append(about | counts | {"score": score, "weight": own.rubric_weight})
        return [term | {"share": term["score"] * term["weight"]} for term in terms]

    def details(self) -> Row:
        return {
            "advantage": self.advantage,
            "reward_part": self._settings.reward.name,
            "shaped_reward": self._rewards[self._own],
            "reward_parts": self._assigned.evidence.get("rewards", {}).get(self._rollout["id"]),
            "group_rewards": dict(zip(self._ids, self._rewards, strict=True)),
            "terms": self._terms(),
        }


def _term_line(term: Row) -> str:
    what = "the reward"
    if term["rubric"] is not None:
        what = f"{term['rubric']}: {term['outcome']}, where {term['passed']} of {term['applicable']} passed"
    return f"{term['share']:+.3f} = {term['weight']:.3g} x {term['score']:+.2f}  {what}"


def _lines(details: Row) -> list[str]:
    rewards, parts = list(details["group_rewards"].values()), details["reward_parts"] or {}
    shaped = figure(details["shaped_reward"])
    if details["reward_part"] in ("length", "overlong") and details["shaped_reward"] != details["reward"]:
        shaped += f", for its length of {details['generated_tokens'] or 0:,} tokens"
    made_of = f" ({', '.join(f'{name} {figure(value)}' for name, value in parts.items())})" * bool(parts)
    lines = [
        f"The environment gave {figure(details['reward'])}; the recipe made that {shaped}{made_of}.",
        f"Its group earned {' '.join(map(figure, rewards))}: mean {figure(statistics.mean(rewards))}, "
        f"deviation {figure(statistics.pstdev(rewards))}.",
    ]
    if not details["terms"]:
        return lines + ["All earned the same, so none is better than its group."] * (len(set(rewards)) == 1)
    lines.append("Each share is a weight times a standard score within the group:")
    lines += [f"  {_term_line(term)}" for term in details["terms"]]
    return lines + ["No rubric on which it has a verdict both passed and failed in the group."] * (
        len(details["terms"]) == 1
    )


def _why_untrained(scope: Scope, rollout: Row, group: Explanation | None) -> str:
    if not scope.run["driven"]:
        return "no recipe drove this run"
    if rollout["split"] in _NEVER_TRAINS:
        return _NEVER_TRAINS[rollout["split"]]
    if group and group.status != "kept":
        return f"its group was {group.status}" if group.status == "dropped" else "its step is still open"
    return f"it was broken off: {rollout['error']}" if rollout["error"] else "it has no reward"


def _of_its_group(group: Explanation | None, id_: str) -> list[Moment]:
    own = (one for one in (group.decisions if group else ()) if one.action != "assign")
    return [one for one in own if one.action != "guide" or id_ in (one.evidence["rollouts"] or [id_])]


def explain_rollout(scope: Scope, id_: str) -> Explanation | None:
    columns = 'id, task, "group", step, split, arm, skills, reward, error, truncated, generated_tokens'
    if not (found := scope.rows(f"SELECT {columns} FROM {live('rollouts', f'{scope.known} AND id = $id')}", id=id_)):
        return None
    rollout, in_step = found[0], f"step = {found[0]['step']:d}"
    group = (
        explain_group(scope, rollout["group"] or "") if scope.run["driven"] and rollout["split"] == "train" else None
    )
    today = _outcomes(scope, scope.verdicts(f"{scope.known} AND {in_step} AND list_contains($ids, rollout)"), [id_])[
        id_
    ]
    details: dict[str, Any] = rollout | {"advantage": None, "failed": [key[0] for key in today if today[key] == "fail"]}
    decisions, warnings = _of_its_group(group, id_), []
    lead = f"The rollout {id_}, of the task {rollout['task']} in step {rollout['step']},"
    assigned = (one for _, one in positioned_events(scope, [AdvantagesAssigned], lambda _: in_step))
    assignment = next((one for one in assigned if id_ in one.rollouts), None)
    if assignment and not scope.run["driven"]:
        details["advantage"] = advantage = assignment.advantages[assignment.rollouts.index(id_)]
        headline = f"{lead} got the advantage {advantage:+.3f} from {assignment.actor}."
        lines = [f"The environment gave {figure(rollout['reward'])}."]
        decisions.append(moment(assignment, "assign", f"{advantage:+.3f}", {"advantage": advantage}))
    elif assignment:
        reckoning = _Reckoning(scope, rollout, assignment)
        details |= reckoning.details()
        headline, lines = (
            f"{lead} got the advantage {reckoning.advantage:+.3f} from rule {assignment.actor}.",
            _lines(details),
        )
        decisions.append(
            moment(assignment, "assign", f"{reckoning.advantage:+.3f}", {"advantage": reckoning.advantage})
        )
        if changed := [key[0] for key, outcome in reckoning.outcomes[id_].items() if today.get(key) != outcome]:
            warnings.append(
                f"Its verdicts on {', '.join(changed)} have changed since. The update stands as it was made."
            )
    else:
        headline = f"{lead} got no advantage: {_why_untrained(scope, rollout, group)}."
        lines = [f"The environment gave {figure(rollout['reward'])}."]
    applicable = sum(outcome in ("pass", "fail") for outcome in today.values())
    failed = f" It fails {', '.join(details['failed'])}." * bool(details["failed"])
    lines += [f"It passes {applicable - len(details['failed'])} of {counted(applicable, 'rubric')}.{failed}"] * bool(
        applicable
    )
    if errors := list(today.values()).count("error"):
        lines.append(f"The judge failed on {counted(errors, 'rubric')}, which so count for nothing.")
    return Explanation(
        id=id_,
        kind="rollout",
        run=scope.name,
        status="trained" if assignment else "untrained",
        decisions=decisions,
        warnings=warnings,
        simulated=scope.run["simulated"],
        details=details,
        headline=headline,
        lines=lines,
        next=command("show", id_),
    )
