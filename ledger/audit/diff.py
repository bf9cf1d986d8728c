"""Two runs, or two ranges of steps, side by side on the tasks and rubrics that both have."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, cast

from ...schemas.dotted import differences
from ...schemas.errors import BadInput
from ...schemas.facts import Rubric
from ...schemas.values import UNTYPED
from ..projections.database import Database
from ..projections.views import live, task_types
from ..reports.figures import span, students_t
from ..reports.pool import rubric_wordings
from ..reports.runs import list_runs
from ..reports.scope import Scope, make_scope
from ..reports.settings import settings_by_step
from .results import Diff, DiffSide, PairedReward, RubricChange, SideRate, TaskShare

_RANGE = re.compile(r"(?:(.*)[:@])?\s*(\d{1,10})\s*(?:[-\u2013]\s*(\d{1,10}))?")
_MIN_TASKS_FOR_AN_INTERVAL = 10

Identity = tuple[str, str | None]  # A rubric's first name, and its task.


def _scope_of(database: Database, side: str, run: str | None) -> Scope:
    """The scope that "RUN", "RUN:40-60" or "40-60" names. A run's name wins, even where it looks like a range."""
    match = _RANGE.fullmatch(side.strip())
    if match is None or list_runs(database, side):
        return make_scope(database, side)
    return make_scope(database, match[1] or run, steps=(int(match[2]), int(match[3] or match[2])))


class _Side:
    """The figures of one side of a diff, over its policy's rollouts."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._rollouts = live("rollouts", f"{scope.in_split} AND role != 'generator'")
        (self.totals,) = scope.rows(f"""
            SELECT min(step) AS first_step, max(step) AS last_step, count(*) AS rollouts, count(DISTINCT task) AS tasks,
                round(avg(reward), 12) AS mean_reward, round(avg(generated_tokens), 6) AS mean_tokens,
                round(avg(generated_chars), 6) AS mean_chars, count_if(truncated) / count(*) AS truncated,
                count(error) / count(*) AS broken_off, count_if(arm = 'guided') / count(*) AS guided
            FROM {self._rollouts}""")
        if not self.totals["rollouts"]:
            within = f" in {span(*scope.steps)}" if scope.steps else ""
            raise BadInput(f"Run {scope.name!r} has no rollouts{within}. It has reached step {scope.run['step']}.")
        if not scope.run["driven"]:
            for name in ("truncated", "broken_off", "guided"):
                self.totals[name] = self.totals[name] or None  # A log that never says so may just not record it.
        self.rewards = self._by_task(self._rollouts)

    def _by_task(self, rollouts: str) -> dict[str, float | None]:
        rows = self.scope.rows(f"SELECT task, round(avg(reward), 12) AS reward FROM {rollouts} GROUP BY task")
        return {row["task"]: row["reward"] for row in rows}

    def held_out(self) -> tuple[int | None, dict[str, float | None]]:
        """The step of the last evaluation, and its mean reward by task."""
        evaluated = live("rollouts", f"{self.scope.in_steps} AND split = 'eval' AND $split = 'train'")
        step = self.scope.rows(f"SELECT max(step) AS step FROM {evaluated}")[0]["step"]
        return step, {} if step is None else self._by_task(f"(FROM {evaluated} WHERE step = {step:d})")

    def summary(self) -> DiffSide:
        judges = self.scope.rows(f"""
            SELECT judge, list_sort(list_distinct(list(DISTINCT fingerprint))) AS fingerprints,
                count(*) AS verdicts, count_if(outcome = 'error')::BIGINT AS errors
            FROM {live("verdicts", self.scope.in_split)} GROUP BY judge ORDER BY judge""")
        verdicts = sum(row["verdicts"] for row in judges)
        summary = {
            "run": self.scope.name,
            "split": self.scope.split,
            "simulated": self.scope.run["simulated"],
            **self.totals,
            "judge_errors": sum(row["errors"] for row in judges) / verdicts if verdicts else None,
            "judges": judges,
        }
        return cast(DiffSide, summary)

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
            wording = (one.criterion, one.condition, one.rule, one.weight < 0)
            words = repr(wording) if one.criterion else str(one.version)
            found[one.origin or one.id, one.task][words][row["outcome"]] += row["n"]
        return found


def _paired(first: Mapping[str, Any], second: Mapping[str, Any]) -> PairedReward:
    """A paired comparison of rewards by task. Each task counts once, so that the mix of tasks plays no part."""
    tasks = [task for task in sorted(first) if first[task] is not None and second.get(task) is not None]
    if not tasks:
        return {"tasks": 0, "a": None, "b": None, "change": None, "interval": None}
    a, b = (math.fsum(side[task] / len(tasks) for task in tasks) for side in (first, second))
    changes = [second[task] - first[task] for task in tasks]
    interval = None
    if len(tasks) >= _MIN_TASKS_FOR_AN_INTERVAL and all(map(math.isfinite, changes)):
        spread = students_t(len(tasks) - 1) * statistics.stdev(changes) / math.sqrt(len(tasks))
        interval = [b - a - spread, b - a + spread]
    return {"tasks": len(tasks), "a": a, "b": b, "change": b - a, "interval": interval}


def _same_wording(first: Mapping[str, Counter[str]], second: Mapping[str, Counter[str]]) -> list[Counter[str]] | None:
    """Both sides' counts on the newest wording that they share. With no criterion recorded, the id has to do."""
    if shared := [words for words in first if words in second]:
        return [first[shared[-1]], second[shared[-1]]]
    unworded = [words for words in (*first, *second) if words.isdigit()]
    is_one = len(first) == len(second) == 1 and unworded == ["1"]
    return [*first.values(), *second.values()] if is_one else None


def _rate(counts: Counter[str]) -> SideRate:
    applicable = counts["pass"] + counts["fail"]
    rate = counts["pass"] / applicable if applicable else None
    return {"passed": counts["pass"], "failed": counts["fail"], "pass_rate": rate}


def _change(id_: str, a: SideRate, b: SideRate) -> RubricChange:
    change = None if a["pass_rate"] is None or b["pass_rate"] is None else b["pass_rate"] - a["pass_rate"]
    return {"id": id_, "a": a, "b": b, "change": change}


def _name(identity: Identity) -> str:
    id_, task = identity
    return id_ if task is None or id_.startswith(f"{task}/") else f"{task}/{id_}"


def _task_mix(a: Mapping[str, float], b: Mapping[str, float]) -> list[TaskShare]:
    """Each task type's share on both sides, the one that moved most first."""
    mix = [TaskShare(task_type=name, a=a.get(name, 0.0), b=b.get(name, 0.0)) for name in {*a, *b}]
    return sorted(mix, key=lambda row: (-abs(row["b"] - row["a"]), row["task_type"]))


def diff(database: Database, first: str, second: str, run: str | None) -> Diff:
    a, b = (_Side(_scope_of(database, str(side), run)) for side in (first, second))
    tasks = sorted(a.rewards.keys() & b.rewards.keys())
    step_a, held_out_a = a.held_out()
    step_b, held_out_b = b.held_out()
    settings_a, settings_b = (side.settings() for side in (a, b))
    rubrics_a, rubrics_b = (side.rubrics(tasks or None) for side in (a, b))
    common = sorted(rubrics_a.keys() & rubrics_b.keys(), key=_name)
    counts = [(_name(one), _same_wording(rubrics_a[one], rubrics_b[one])) for one in common]
    return {
        "a": a.summary(),
        "b": b.summary(),
        "common_tasks": len(tasks),
        "reward": _paired(a.rewards, b.rewards),
        "held_out": {**_paired(held_out_a, held_out_b), "steps": [step_a, step_b]},
        "rubrics": [_change(id_, *map(_rate, both)) for id_, both in counts if both],
        "reworded": [id_ for id_, both in counts if not both],
        "only_in_a": sorted(map(_name, rubrics_a.keys() - rubrics_b.keys())),
        "only_in_b": sorted(map(_name, rubrics_b.keys() - rubrics_a.keys())),
        "task_mix": _task_mix(a.task_mix(), b.task_mix()),
        "settings": differences(settings_a, settings_b) if settings_a and settings_b else None,
    }
