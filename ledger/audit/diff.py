"""Two runs, or two ranges of steps, side by side on the tasks and rubrics that both have."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from ...schemas.dotted import differences
from ...schemas.errors import BadInput
from ...schemas.facts import Rubric
from ...schemas.values import UNTYPED
from ..projections.database import Database
from ..projections.views import live, task_types
from ..reports.figures import span, students_t
from ..reports.pool import rubric_wordings
from ..reports.runs import Row, list_runs
from ..reports.scope import Scope, make_scope
from ..reports.settings import settings_by_step

_RANGE = re.compile(r"(?:(.*)[:@])?\s*(\d{1,10})\s*(?:[-\u2013]\s*(\d{1,10}))?")
_MIN_TASKS_FOR_AN_INTERVAL = 10

Identity = tuple[str, str | None]  # A rubric's first name, and its task.


def _scope_of(database: Database, side: str, run: str | None) -> Scope:
    """A run's name goes first, even where it looks like a range."""
    if list_runs(database, side) or (match := _RANGE.fullmatch(side.strip())) is None:
        return make_scope(database, side)
    return make_scope(database, match[1] or run, steps=(int(match[2]), int(match[3] or match[2])))


class _Side:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._rollouts = scope, live("rollouts", f"{scope.in_split} AND role != 'generator'")
        (self.totals,) = scope.rows(f"""
            SELECT min(step) AS first_step, max(step) AS last_step, count(*) AS rollouts, count(DISTINCT task) AS tasks,
                round(avg(reward), 12) AS mean_reward, round(avg(generated_tokens), 6) AS mean_tokens,
                round(avg(generated_chars), 6) AS mean_chars, count_if(truncated) / count(*) AS truncated,
                count(error) / count(*) AS broken_off, count_if(arm = 'guided') / count(*) AS guided
            FROM {self._rollouts}""")
        if not self.totals["rollouts"]:
            within = f" in {span(*scope.steps)}" if scope.steps else ""
            raise BadInput(f"Run {scope.name!r} has no rollouts{within}. It has reached step {scope.run['step']}.")
        for name in () if scope.run["driven"] else ("truncated", "broken_off", "guided"):
            self.totals[name] = self.totals[name] or None  # A log that never says so may just not record it.
        self.rewards = self._by_task(self._rollouts)

    def _by_task(self, rollouts: str) -> dict[str, float | None]:
        rows = self.scope.rows(f"SELECT task, round(avg(reward), 12) AS reward FROM {rollouts} GROUP BY task")
        return {row["task"]: row["reward"] for row in rows}

    def held_out(self) -> tuple[int | None, dict[str, float | None]]:
        """The last evaluation within the steps."""
        evaluated = live("rollouts", f"{self.scope.in_steps} AND split = 'eval' AND $split = 'train'")
        step = self.scope.rows(f"SELECT max(step) AS step FROM {evaluated}")[0]["step"]
        return step, {} if step is None else self._by_task(f"(FROM {evaluated} WHERE step = {step:d})")

    def judging(self) -> Row:
        judges = self.scope.rows(f"""
            SELECT judge, list_sort(list_distinct(list(DISTINCT fingerprint))) AS fingerprints,
                count(*) AS verdicts, count_if(outcome = 'error')::BIGINT AS errors
            FROM {live("verdicts", self.scope.in_split)} GROUP BY judge ORDER BY judge""")
        verdicts = sum(row["verdicts"] for row in judges)
        return {"judge_errors": sum(row["errors"] for row in judges) / verdicts if verdicts else None, "judges": judges}

    def task_mix(self) -> dict[str, float]:
        rows = self.scope.rows(f"""
            SELECT coalesce(task_type, '{UNTYPED}') AS task_type, count(*) AS rollouts
            FROM {self._rollouts} LEFT JOIN {task_types(self.scope.known)} USING (run, task) GROUP BY ALL""")
        return {row["task_type"]: row["rollouts"] / self.totals["rollouts"] for row in rows}

    def settings(self) -> dict[str, Any] | None:
        settings = settings_by_step(self.scope).get(self.totals["last_step"])
        return settings.model_dump(mode="json", exclude={"steps"}) if settings else None

    def rubrics(self, tasks: list[str] | None) -> dict[Identity, dict[str, Counter[str]]]:
        """Passes and fails on these tasks, by wording. A rubric that retired and came back is one."""
        scope = self.scope
        wordings = rubric_wordings(scope)
        on_tasks = "true" if tasks is None else "task IN (SELECT unnest($tasks))"
        found: dict[Identity, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for row in scope.rows(
            f"""SELECT rubric, version, outcome, count_if({on_tasks})::BIGINT AS n
            FROM {scope.verdicts(scope.in_split)}
            JOIN (SELECT id AS rollout, task FROM {self._rollouts}) USING (rollout)
            GROUP BY rubric, version, outcome ORDER BY version""",
            tasks=tasks,
        ):
            one = wordings.get((row["rubric"], row["version"])) or Rubric(id=row["rubric"], version=row["version"])
            words = (
                repr((one.criterion, one.condition, one.rule, one.weight < 0)) if one.criterion else str(one.version)
            )
            found[one.origin or one.id, one.task][words][row["outcome"]] += row["n"]
        return found


def _paired(first: Mapping[str, float | None], second: Mapping[str, float | None]) -> Row:
    """Each task counts once, however often it was tried, so that the mix of tasks plays no part."""
    pairs = [(a, b) for task, a in sorted(first.items()) if a is not None and (b := second.get(task)) is not None]
    if not pairs:
        return {"tasks": 0, "a": None, "b": None, "change": None, "interval": None}
    a, b = (math.fsum(value / len(pairs) for value in side) for side in zip(*pairs, strict=True))
    changes, interval = [after - before for before, after in pairs], None
    if len(pairs) >= _MIN_TASKS_FOR_AN_INTERVAL and all(map(math.isfinite, changes)):
        spread = students_t(len(pairs) - 1) * statistics.stdev(changes) / math.sqrt(len(pairs))
        interval = [b - a - spread, b - a + spread]
    return {"tasks": len(pairs), "a": a, "b": b, "change": b - a, "interval": interval}


def _same_wording(first: Mapping[str, Counter[str]], second: Mapping[str, Counter[str]]) -> list[Counter[str]] | None:
    """The newest that both have. Where a side recorded no criterion, the id alone says that they are one rubric."""
    if shared := [words for words in first if words in second]:
        return [first[shared[-1]], second[shared[-1]]]
    unworded = [words for words in (*first, *second) if words.isdigit()]
    is_one = len(first) == len(second) == 1 and unworded == ["1"]
    return [*first.values(), *second.values()] if is_one else None


def _rate(counts: Counter[str]) -> Row:
    applicable = counts["pass"] + counts["fail"]
    return {
        "passed": counts["pass"],
        "failed": counts["fail"],
        "pass_rate": counts["pass"] / applicable if applicable else None,
    }


def _rubrics(a: _Side, b: _Side, tasks: list[str] | None) -> Row:
    def name(identity: Identity) -> str:
        return (
            identity[0]
            if identity[1] is None or identity[0].startswith(f"{identity[1]}/")
            else f"{identity[1]}/{identity[0]}"
        )

    first, second = a.rubrics(tasks), b.rubrics(tasks)
    common, reworded = [], []
    for identity in sorted(first.keys() & second.keys(), key=name):
        if counts := _same_wording(first[identity], second[identity]):
            before, after = map(_rate, counts)
            rates = before["pass_rate"], after["pass_rate"]
            change = None if None in rates else rates[1] - rates[0]
            common.append({"id": name(identity), "a": before, "b": after, "change": change})
        else:
            reworded.append(name(identity))
    only = {"only_in_a": first.keys() - second.keys(), "only_in_b": second.keys() - first.keys()}
    return {"rubrics": common, "reworded": reworded} | {key: sorted(map(name, ids)) for key, ids in only.items()}


def diff(database: Database, first: str, second: str, run: str | None) -> Row:
    a, b = sides = [_Side(_scope_of(database, str(side), run)) for side in (first, second)]
    tasks, mixes = sorted(a.rewards.keys() & b.rewards.keys()), [side.task_mix() for side in sides]
    (step_a, held_a), (step_b, held_b) = (side.held_out() for side in sides)
    before, after = (side.settings() for side in sides)
    mix = [
        {"task_type": name, "a": mixes[0].get(name, 0.0), "b": mixes[1].get(name, 0.0)}
        for name in {**mixes[0], **mixes[1]}
    ]
    return {
        **{
            key: {"run": side.scope.name, "split": side.scope.split, "simulated": side.scope.run["simulated"]}
            | side.totals
            | side.judging()
            for key, side in zip("ab", sides, strict=True)
        },
        "common_tasks": len(tasks),
        "reward": _paired(a.rewards, b.rewards),
        "held_out": _paired(held_a, held_b) | {"steps": [step_a, step_b]},
        **_rubrics(a, b, tasks or None),
        "task_mix": sorted(mix, key=lambda row: (-abs(row["b"] - row["a"]), row["task_type"])),
        "settings": differences(before, after) if before and after else None,
    }
