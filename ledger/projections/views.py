"""The SQL behind the database's views. Reports use the same queries, narrowed to their scope."""

import re

from ...schemas.columns import EVENT_TYPES, columns_of
from ...schemas.parts import AdaptiveSampler
from ...schemas.values import GENERAL, NO_JUDGE, UNTYPED, WITHDRAWN

_WITH_ACTOR = {kind.table for kind in EVENT_TYPES if any(c.name == "actor" for c in columns_of(kind, bulk=False))}

TALLIED_AS = {"pass": "passed", "fail": "failed", "not_applicable": "not_applicable", "error": "errors"}
OUTCOME_COUNTS = """
    count(*) FILTER (outcome = 'pass') AS passed,
    count(*) FILTER (outcome = 'fail') AS failed,
    count(*) FILTER (outcome = 'not_applicable') AS not_applicable,
    count(*) FILTER (outcome = 'error') AS errors"""
COUNTS = f"{OUTCOME_COUNTS}, passed / nullif(passed + failed, 0) AS pass_rate"
# The same, over tallies.
SUMS = (
    "".join(f"coalesce(sum({n}), 0)::BIGINT AS {n}, " for n in TALLIED_AS.values())
    + "sum(passed) / nullif(sum(passed + failed), 0) AS pass_rate"
)


def person(column: str) -> str:
    return f"coalesce({column} = 'human' OR starts_with({column}, 'human:'), false)"


def of_rubric(rubric: str | None) -> str:
    """A condition on the parameter `$rubric`, which with no rubric always holds."""
    return "true" if rubric is None else "rubric = $rubric"


BY_A_JUDGE = f"NOT {person('judge')} AND judge != '{NO_JUDGE}'"
SHARED_RUBRICS = "SELECT id FROM rubrics WHERE run = $run AND task IS NULL"

_ABANDONED = "e.run = ends.run AND e.branch = ends.branch AND e.step > ends.last_step"
_ABANDONED_UNLESS_A_PERSONS = f"{_ABANDONED} AND NOT {person('e.actor')}"  # Every branch inherits people's decisions.
_BRANCH_FILTER = re.compile(r"/\*branches\*/.*?/\*end\*/")


def _abandons(table: str) -> str:
    return _ABANDONED_UNLESS_A_PERSONS if table in _WITH_ACTOR else _ABANDONED


def live(table: str, where: str = "true") -> str:
    """The rows that count: those of each run's current branch, with what it inherits."""
    less_the_abandoned = f"/*branches*/ ANTI JOIN branch_ends ends ON {_abandons(table)} /*end*/"
    return f"(SELECT e.* FROM (FROM {table} WHERE {where}) e {less_the_abandoned})"


def without_branches(sql: str) -> str:
    """A query less the joins that `live` has marked. DuckDB takes longer to plan them than to run most reports."""
    return _BRANCH_FILTER.sub("", sql)


def standing_verdicts(where: str) -> str:
    """The live verdicts, as if those that people withdrew had never been given."""
    withdrawals = f"FROM verdicts WHERE {where} AND cause = '{WITHDRAWN}'"
    same = " AND ".join(f"v.{key} = w.{key}" for key in ("run", "branch", "rollout", "rubric", "version", "judge"))
    return f"""(SELECT v.* FROM {live("verdicts", where)} v
        ANTI JOIN ({withdrawals}) w ON {same} AND (v.commit, v.row) <= (w.commit, w.row))"""


def _contested(known: str) -> str:
    return f"SELECT run, step, rubric FROM verdict_tallies WHERE {known} AND repeats"


# No row means that every verdict of the run counts.
ANY_CHOICE = f"""SELECT 1 FROM ({_contested("run = $run")})
    UNION ALL SELECT 1 FROM trust_decisions WHERE run = $run LIMIT 1"""


def _choosing(where: str, known: str) -> str:
    """Defines `chosen`: the verdicts that count where a rollout may have several. Elsewhere there is no choice."""
    return f"""
    WITH trust AS {live("trust_decisions", known)},
    judge_order AS (
        SELECT run, arg_max(judges, commit) AS judges FROM (
            SELECT run, commit, judges FROM {live("runs", known)}
            UNION ALL SELECT run, commit, judges FROM {live("settings_changes", known)}
        ) GROUP BY run
    ),
    distrusted AS (
        SELECT s.run, s.judge, s.step
        FROM (SELECT DISTINCT run, judge, step FROM verdict_tallies SEMI JOIN trust USING (run, judge)) s
        JOIN trust t ON s.run = t.run AND s.judge = t.judge
            AND s.step BETWEEN coalesce(t.first_step, 0) AND coalesce(t.last_step, s.step)
        GROUP BY ALL HAVING arg_max(t.action, (t.commit, t.row)) = 'distrust'
    ),
    contested AS ({_contested(known)}),
    chosen AS (
        SELECT v.* FROM {standing_verdicts(where)} v
        SEMI JOIN contested USING (run, step, rubric)
        ANTI JOIN distrusted USING (run, judge, step)
        LEFT JOIN judge_order USING (run)
        QUALIFY 1 = row_number() OVER (
            PARTITION BY v.run, v.split, v.step, v.rubric, v.version, v.rollout
            ORDER BY v.outcome = 'error', coalesce(v.second_opinion, false), NOT {person("v.judge")},
                CASE WHEN NOT {person("v.judge")} THEN list_position(judges, v.judge) END NULLS LAST,
                CASE WHEN NOT {person("v.judge")} THEN v.judge END,
                v.commit DESC, v.row DESC
        )
    )"""


_UNCONTESTED = "ANTI JOIN contested USING (run, step, rubric) ANTI JOIN distrusted USING (run, judge, step)"


def counted_verdicts(where: str = "true", known: str = "true", *, any_choice: bool = True) -> str:
    """One verdict for each rollout and rubric version; `rules/counting.py` holds the same rule in Python.

    `where` narrows the verdicts, and `known` the trust decisions and settings that choose among them. It must not leave
    out what `where` lets in.
    """
    if not any_choice:
        return live("verdicts", where)
    return f"({_choosing(where, known)} FROM {live('verdicts', where)} {_UNCONTESTED} UNION ALL FROM chosen)"


def counted_tallies(where: str = "true", known: str = "true", *, any_choice: bool = True) -> str:
    """The counts of `counted_verdicts`, for `SUMS`, mostly without reading a verdict. `where` cannot name a rollout."""
    keys = "run, step, split, rubric, version, judge"
    tallied = f"SELECT {keys}, passed, failed, not_applicable, errors FROM {live('verdict_tallies', where)}"
    if not any_choice:
        return f"({tallied})"
    chosen = f"SELECT {keys}, {OUTCOME_COUNTS} FROM chosen GROUP BY {keys}"
    return f"({_choosing(where, known)} {tallied} {_UNCONTESTED} UNION ALL {chosen})"


def task_types(where: str = "true") -> str:
    return f"""(SELECT run, id AS task, unnest(list_distinct(arg_max(types, (commit, row)))) AS task_type
        FROM {live("tasks", where)} GROUP BY run, id)"""


def _events() -> str:
    return " UNION ALL ".join(
        f"""SELECT e.commit, e.row, '{kind.tag}' AS type, e.run, e.branch, e.step, e.time,
            ends.run IS NOT NULL AS abandoned
        FROM {kind.table} e LEFT JOIN branch_ends ends ON {_abandons(kind.table)}"""
        for kind in EVENT_TYPES
    )


def _estimated_evidence(settings: AdaptiveSampler) -> str:
    """ARISE's evidence for runs that no driver ran, taking each step as one update of the policy.

    A tally's gain is scaled by `update_decay` at each later update of that tally, and by `idle_decay` at every other
    step. So a gain that is 30 updates old is below what a float can tell.
    """
    undriven = "run IN (SELECT run FROM runs WHERE settings IS NULL)"
    return f"""
    WITH applicable AS (
        SELECT v.run, v.step, v.rubric, v.version, v.outcome, r.task,
            coalesce(w.capability, '{GENERAL}') AS capability,
            1 / count(*) OVER (PARTITION BY v.run, v.rollout, coalesce(w.capability, '{GENERAL}')) AS share
        FROM {counted_verdicts(undriven)} v
        SEMI JOIN main_splits USING (run, split)
        JOIN {live("rollouts", undriven)} r ON r.run = v.run AND r.id = v.rollout
        LEFT JOIN rubrics w ON w.run = v.run AND w.id = v.rubric AND w.version = v.version
        WHERE v.outcome IN ('pass', 'fail')
    ),
    gains AS (
        SELECT run, step, rubric, version, capability, coalesce(task_type, '{UNTYPED}') AS task_type,
            sum(if(outcome = 'pass', share, 0)) AS successes, sum(if(outcome = 'fail', share, 0)) AS failures
        FROM applicable LEFT JOIN {task_types(undriven)} USING (run, task) GROUP BY ALL
    ),
    tallies AS (
        SELECT run, step, capability, task_type, lead(step) OVER updates AS next_step,
            list({{'step': step, 'successes': successes, 'failures': failures}})
                OVER (updates ROWS BETWEEN 30 PRECEDING AND CURRENT ROW) AS recent
        FROM gains WINDOW updates AS (PARTITION BY run, rubric, version, task_type ORDER BY step)
    ),
    decayed AS (
        SELECT run, step, capability, task_type, next_step, gain, later,
            {settings.update_decay}::DOUBLE ** later
                * {settings.idle_decay}::DOUBLE ** (step - gain.step - later) AS kept
        FROM (SELECT *, unnest(recent) AS gain, len(recent) - generate_subscripts(recent, 1) AS later FROM tallies)
    ),
    held AS (
        SELECT run, step, next_step, capability, task_type,
            sum(kept * gain.successes) AS successes, sum(kept * gain.failures) AS failures
        FROM decayed GROUP BY ALL
    )
    SELECT s.run, s.step, task_type, capability,
        sum(successes * {settings.idle_decay}::DOUBLE ** (s.step + 1 - h.step)) AS successes,
        sum(failures * {settings.idle_decay}::DOUBLE ** (s.step + 1 - h.step)) AS failures,
        {settings.prior}::DOUBLE AS prior, true AS estimated
    FROM (SELECT DISTINCT run, step FROM {live("rollouts", undriven)}) s
    JOIN held h ON s.run = h.run AND s.step >= h.step AND s.step < coalesce(h.next_step, 1::BIGINT << 40)
    GROUP BY ALL"""


def priorities(evidence: str) -> str:
    return f"""
    SELECT run, step, task_type, capability, successes, failures,
        promise / sum(promise) OVER (PARTITION BY run, step) AS priority, estimated
    FROM (SELECT *, (prior + successes) / (2 * prior + successes + failures) AS p, p * (1 - p) ** 2 AS promise
        FROM ({evidence}))"""


def recorded_evidence(where: str = "true") -> str:
    return f"""SELECT run, step, unnest(task_types) AS task_type, unnest(capabilities) AS capability,
        unnest(successes) AS successes, unnest(failures) AS failures, prior, false AS estimated
    FROM {live("priority_updates", where)}"""


# What reports build on, and so every reader makes.
BASE_VIEWS = {
    "branch_ends": """
        SELECT run, parent AS branch, min(step) OVER (PARTITION BY run ORDER BY parent DESC) AS last_step
        FROM branches""",
}

# A run's main split is the first of these in which it has a rollout, or else the very first.
MAIN_SPLITS = ["train", "eval"]

USER_VIEWS = {
    "main_splits": f"""
        SELECT run, {MAIN_SPLITS}[coalesce(min(list_position({MAIN_SPLITS}, split)), 1)] AS split
        FROM {live("rollouts")} GROUP BY run""",
    "events": _events(),
    "counted_verdicts": f"FROM {counted_verdicts()}",
    "pass_rates": f"""
        SELECT run, step, rubric, version, {SUMS}
        FROM {counted_tallies()} SEMI JOIN main_splits USING (run, split) GROUP BY run, step, rubric, version""",
    "sampling_priorities": priorities(
        f"{recorded_evidence()} UNION ALL FROM ({_estimated_evidence(AdaptiveSampler())})"
    ),
}
