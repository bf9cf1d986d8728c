"""Who saw a skill, and how they did beside those who did not."""

from ..projections.views import live
from .runs import Row
from .scope import Scope


def shown_steps(scope: Scope, skill: str) -> list[Row]:
    source = live("rollouts", f"{scope.in_split} AND list_contains(skills, $skill)")
    return scope.rows(f"SELECT step, count(*) AS rollouts FROM {source} GROUP BY step ORDER BY step", skill=skill)


def results(scope: Scope, skill: str, rubric: str | None) -> list[Row]:
    """For each step since it was added, with and without it: the reward, and the verdicts on its rubric."""
    since = f"step > (SELECT min(step) FROM {live('skills', f'{scope.known} AND id = $skill')})"
    verdicts = scope.verdicts(f"{scope.in_split} AND rubric = $rubric")
    return scope.rows(
        f"""SELECT step, coalesce(list_contains(skills, $skill), false) AS shown, count(*) AS rollouts,
            count(reward) AS scored, avg(reward) AS reward,
            count(*) FILTER (outcome = 'pass') AS passed, count(*) FILTER (outcome = 'fail') AS failed
        FROM {live("rollouts", f"{scope.in_split} AND {since}")}
        LEFT JOIN (SELECT rollout AS id, outcome FROM {verdicts}) USING (id) GROUP BY ALL ORDER BY ALL""",
        skill=skill,
        rubric=rubric or "",
    )


def summed(rows: list[Row]) -> list[Row]:
    """With it, and then without."""
    totals = []
    for shown in (True, False):
        own = [row for row in rows if row["shown"] == shown]
        total: Row = {name: sum(row[name] for row in own) for name in ("rollouts", "scored", "passed", "failed")}
        reward = sum(row["reward"] * (row["scored"] / total["scored"]) for row in own if row["scored"])
        totals.append(total | {"shown": shown, "reward": reward if total["scored"] else None})
    return totals
