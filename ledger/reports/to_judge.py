"""The recorded rollouts that `grade`, `rejudge`, `discover` and `rubric try` put to a judge."""

from collections.abc import Mapping, Sequence

from ...schemas.facts import Rubric
from ...schemas.values import BUILT_IN_JUDGE, VERIFIER_JUDGE
from ..projections.database import Rows
from ..projections.views import live, person, standing_verdicts
from .filters import RolloutFilter, select_rollouts
from .pool import distrusted_steps
from .scope import Scope

_AN_ATTEMPT = "role IN ('policy', 'initial')"  # The others write tasks and skills.


def rollouts_to_grade(scope: Scope, wanted: RolloutFilter, rubrics: Sequence[Rubric], judges: Sequence[str]) -> Rows:
    """Each rollout that matches, with those of the `rubrics` for its task on which it lacks a verdict.

    It has one if any of `judges` gave it, or a trusted other. A person's is a label, to hold a judge's against.
    """
    matching, parameters = select_rollouts(scope, wanted)
    distrusted = distrusted_steps(scope)
    is_own = "list_contains($judges, judge)"
    return scope.rows(
        f"""WITH chosen AS (SELECT unnest($ids::VARCHAR[]) AS rubric, unnest($versions::BIGINT[]) AS version,
            unnest($tasks::VARCHAR[]) AS task),
        attempts AS MATERIALIZED (SELECT id, task, step, commit, row, error FROM {matching} WHERE {_AN_ATTEMPT}),
        asked AS (
            SELECT attempts.*, rubric, version FROM attempts JOIN chosen USING (task)
            UNION ALL SELECT attempts.*, rubric, version FROM attempts, chosen WHERE chosen.task IS NULL),
        distrusted AS (SELECT unnest($distrusted::VARCHAR[]) AS judge, unnest($on_steps::BIGINT[]) AS step, 1 AS found),
        given AS (
            SELECT rollout AS id, rubric, version, bool_or(outcome != 'error' AND {is_own}) AS by_own,
                bool_or(outcome != 'error' AND found IS NULL) AS by_any,
                list(cause) FILTER (outcome = 'error' AND {is_own}) AS causes
            FROM {live("verdicts", f"{scope.in_split} AND NOT {person('judge')}")}
            SEMI JOIN chosen USING (rubric, version) LEFT JOIN distrusted USING (judge, step) GROUP BY ALL),
        pairs AS (SELECT *, coalesce(by_own OR by_any, false) AS is_settled
            FROM asked LEFT JOIN given USING (id, rubric, version))
        SELECT id, step, commit, row, error IS NOT NULL AS broke, count_if(is_settled)::BIGINT AS settled,
            count(*) FILTER (by_any AND NOT by_own) AS by_others, bool_and(is_settled OR causes IS NOT NULL) AS tried,
            coalesce(list(struct_pack(id := rubric, causes) ORDER BY rubric) FILTER (NOT is_settled), []) AS rubrics
        FROM pairs GROUP BY id, step, commit, row, error""",
        ids=[rubric.id for rubric in rubrics],
        versions=[rubric.version for rubric in rubrics],
        tasks=[rubric.task for rubric in rubrics],
        judges=[*judges, BUILT_IN_JUDGE],
        distrusted=[judge for judge, _ in distrusted],
        on_steps=[step for _, step in distrusted],
        **parameters,
    )


def rollouts_to_sample(scope: Scope, wanted: RolloutFilter) -> Rows:
    """The rollouts that match, did not break, and hold a reply."""
    matching, parameters = select_rollouts(scope, wanted)
    return scope.rows(
        f"""SELECT id, task, reward, commit, row FROM {matching}
        WHERE {_AN_ATTEMPT} AND error IS NULL AND generated_chars IS NOT NULL ORDER BY commit, row""",
        **parameters,
    )


def labelled_rollouts(scope: Scope, rubric: Rubric, judge: str, fingerprint: str | None) -> Rows:
    """Each rollout that people have labelled on any version of a rubric, with the latest `label`.

    Its `outcome` and `reason` are the judge's on this version, if it has given any under this fingerprint.
    """
    verdicts = standing_verdicts(f"{scope.in_split} AND rubric = $rubric AND outcome != 'error'")
    return scope.rows(
        f"""WITH labels AS (SELECT rollout AS id, arg_max(outcome, (version, commit, row)) AS label
            FROM {verdicts} WHERE {person("judge")} GROUP BY rollout),
        judged AS (SELECT rollout AS id, outcome, reason FROM {verdicts}
            WHERE version = $version AND judge = $judge AND fingerprint IS NOT DISTINCT FROM $fingerprint
            QUALIFY 1 = row_number() OVER (PARTITION BY rollout ORDER BY commit DESC, row DESC))
        SELECT id, commit, row, label, outcome, reason
        FROM {live("rollouts", scope.in_split)} JOIN labels USING (id) LEFT JOIN judged USING (id)
        WHERE label != 'not_applicable'""",
        rubric=rubric.id,
        version=rubric.version,
        judge=judge,
        fingerprint=fingerprint,
    )


def rollouts_to_rejudge(scope: Scope, judge: str, fingerprint: str | None, least_versions: Mapping[str, int]) -> Rows:
    """Each rollout that has verdicts, with the `rubrics` of those on which this judge has given none but errors.

    A version below a rubric's `least_versions` stands for that one.
    """
    own = "judge = $name AND fingerprint IS NOT DISTINCT FROM $fingerprint AND judged_on = version"
    return scope.rows(
        f"""WITH given AS (
            SELECT * REPLACE (greatest(version, least) AS version), version AS judged_on
            FROM {live("verdicts", scope.in_split)}
            LEFT JOIN (SELECT unnest($ids::VARCHAR[]) AS rubric, unnest($least::BIGINT[]) AS least) USING (rubric)
        ),
        asked AS (
            SELECT rollout AS id, rubric, version,
                coalesce(bool_or({own} AND outcome != 'error'), false) AS settled,
                list(cause) FILTER ({own} AND outcome = 'error') AS causes
            FROM given GROUP BY rollout, rubric, version
            HAVING NOT bool_or(judge IN ('{BUILT_IN_JUDGE}', '{VERIFIER_JUDGE}'))
        )
        SELECT id, any_value(commit) AS commit, any_value(row) AS row, any_value(step) AS step,
            count_if(settled)::BIGINT AS settled,
            list(struct_pack(id := rubric, version, causes) ORDER BY rubric, version)
                FILTER (NOT settled) AS rubrics,
            bool_and(settled OR causes IS NOT NULL) AS tried
        FROM asked JOIN {live("rollouts", scope.in_split)} USING (id)
        GROUP BY id""",
        name=judge,
        fingerprint=fingerprint,
        ids=list(least_versions),
        least=list(least_versions.values()),
    )
