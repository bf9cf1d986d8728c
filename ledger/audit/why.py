"""Gathers what was decided about a rubric or a skill, and on what evidence. Groups and tasks are handed on."""

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill
from ...schemas.values import is_rule
from ..projections.pool import POOL_EVENTS, PoolFold
from ..projections.views import COUNTS, counted_verdicts, live
from ..reports.figures import wilson_interval
from ..reports.pool import folded_pool, positioned_events, require_known, with_interval
from ..reports.scope import Scope
from .explanation import Explanation, Moment, last_review
from .groups import explain_group
from .tasks import explain_task
from .telling import review_lines, told

_FAILURES_SHOWN = 3
_NAMED_IN = (("verdicts", "rubric"), ("rubrics", "id"), ("skills", "id"), ("tasks", "id"), ("gates", '"group"'))
_OF_VERSION = "rubric = $id AND version = $version"


def _moment(decision: RubricDecided | SkillDecided, overridden: bool) -> Moment:
    fields = decision.model_dump(include=set(Moment.model_fields))
    if isinstance(decision, RubricDecided) and decision.passed is not None:
        applicable = decision.passed + (decision.failed or 0)
        fields |= {"applicable": applicable, "interval": wilson_interval(decision.passed, applicable)}
    if isinstance(decision, SkillDecided) and decision.utility is not None:
        fields["evidence"] |= decision.model_dump(include={"tier", "utility", "uses"})
    return Moment(**fields, overridden=overridden, told=told(decision))


def _late_verdicts(scope: Scope, id_: str) -> list[str]:
    rows = scope.rows(
        f"""SELECT d.first_step, d.step, count(*) AS late
        FROM {live("rubric_decisions", f"{scope.in_steps} AND rubric = $id")} d
        JOIN {live("verdicts", f"{scope.known} AND rubric = $id AND split = 'train'")} v
            ON v.version = d.version AND v.step BETWEEN d.first_step AND d.step AND v.commit > d.basis
        GROUP BY ALL ORDER BY d.step""",
        id=id_,
    )
    return [
        f"{row['late']:,} late verdict{'s' * (row['late'] > 1)} on steps {row['first_step']}-{row['step']} came after "
        f"the decision at step {row['step']}, which stands. Today's pass rates include them."
        for row in rows
    ]


def _doubts(review: Moment | None) -> list[str]:
    if review is None or review.cause != "mastered" or "retire_at" not in review.evidence:
        return []
    doubts = []
    if review.evidence.get("skill") == "active" and "skill_distilled" not in review.evidence:
        doubts.append("It retired while its skill was shown, so the policy may not do as well without it.")
    if review.interval and review.interval[0] < review.evidence["retire_at"]:
        doubts.append(f"The interval reaches below the threshold: {review.applicable:,} verdicts leave room for doubt.")
    return doubts


def _explain_rubric(scope: Scope, id_: str, pool: PoolFold, decisions: list[Moment]) -> Explanation:
    rubric = pool.rubrics.get(id_)
    if rubric is None:
        versions = f"SELECT max(version) AS version FROM {live('verdicts', f'{scope.known} AND rubric = $id')}"
        version = scope.rows(versions, id=id_)[0]["version"] or 1
    else:
        version = rubric.wording.version
    wording = pool.wordings.get((id_, version))
    is_draft = rubric is None and wording is not None and is_rule(wording.actor)
    counted = counted_verdicts(f"{scope.in_steps if is_draft else scope.in_split} AND {_OF_VERSION}", scope.known)
    totals = scope.rows(f"SELECT {COUNTS} FROM {counted}", id=id_, version=version)[0]
    if review := last_review(decisions, version):
        then = f"{scope.known} AND commit <= {review.basis}"
        window = f"{then} AND split = 'train' AND step BETWEEN {review.first_step} AND {review.step}"
        counted = counted_verdicts(f"{window} AND {_OF_VERSION}", then)
    behind = scope.rows(
        f"""SELECT list(DISTINCT judge ORDER BY judge) AS judges,
            max_by(rollout, (step, commit, row), {_FAILURES_SHOWN})
                FILTER (outcome = 'fail') AS failing FROM {counted}""",
        id=id_,
        version=version,
    )[0]
    return Explanation(
        id=id_,
        kind="rubric",
        run=scope.name,
        status=rubric.status if rubric else "retired" if is_draft else "active",
        headline=f"{id_} was written by the Generator, and served only to probe its task." if is_draft else None,
        version=version,
        text=wording.criterion if wording else None,
        capability=wording.capability if wording else None,
        steps=scope.steps,
        decisions=decisions,
        warnings=_late_verdicts(scope, id_) + _doubts(review),
        simulated=scope.run["simulated"],
        totals=with_interval(totals),
        judges=behind["judges"] or [],
        still_failing=behind["failing"] or [],
        lines=review_lines(review, wording),
    )


def events_about(scope: Scope, id_: str) -> list[tuple[int, Event]]:
    """With those on a skill's rubric, since a person's decision on that can override a rule's on the skill."""
    own = "SELECT $id UNION SELECT rubric FROM skills WHERE run = $run AND id = $id"
    columns = {Rubric: "id", Skill: "id", RubricDecided: "rubric", SkillDecided: "skill"}
    return positioned_events(scope, POOL_EVENTS, lambda kind: f"{columns[kind]} IN ({own})", id=id_)


def why(scope: Scope, id_: str) -> Explanation:
    events = events_about(scope, id_)
    pool = folded_pool(events)
    is_skill = id_ in pool.skills and id_ not in pool.rubrics
    if id_ not in pool.rubrics and not is_skill:
        if other := explain_group(scope, id_) or explain_task(scope, id_):
            return other
        require_known(scope, "rubric, skill, task or gate", id_, *_NAMED_IN)
    first, last = scope.steps or (0, None)
    decisions: list[Moment] = []
    for commit, event in events:
        if not isinstance(event, SkillDecided if is_skill else RubricDecided):
            continue
        subject = event.skill if isinstance(event, SkillDecided) else event.rubric
        if subject == id_ and first <= event.step and (last is None or event.step <= last):
            decisions.append(_moment(event, (commit, id_) in pool.overridden))
    if not is_skill:
        return _explain_rubric(scope, id_, pool, decisions)
    skill = pool.skills[id_]
    standing = {"tier": skill.tier, "utility": skill.utility, "uses": skill.uses} if skill.tier else {}
    return Explanation(
        id=id_,
        kind="skill",
        run=scope.name,
        status=skill.status,
        version=skill.wording.version,
        text=skill.wording.text,
        steps=scope.steps,
        decisions=decisions,
        simulated=scope.run["simulated"],
        details=standing,
        lines=[f"It is in the {skill.tier}, with a utility of {skill.utility:.4g} after {skill.uses} uses."]
        if skill.tier
        else [],
    )
