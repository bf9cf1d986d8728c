"""What was decided about a rubric or a skill, and on what evidence."""

from typing import Any

from ...schemas.decisions import AS_OF, RubricDecided, SkillDecided
from ...schemas.facts import Rubric
from ...schemas.pair import WORDING
from ...schemas.values import LARGEST_COUNT, author_of, is_rule
from ..projections.pool import PoolFold, subject_of
from ..projections.views import SUMS, live
from ..reports.figures import counted, spans, wilson_interval
from ..reports.names import version_meant, versions_of
from ..reports.pool import events_about
from ..reports.rubrics import with_interval
from ..reports.scope import Scope
from ..rules.pairs import skill_id
from .commands import command
from .corrected_windows import LabelCounts, corrected_windows, in_words, label_counts
from .explanation import DecisionEntry, Explanation, last_review
from .provenance import distrust_today
from .results import CorrectedWindow
from .warnings import calibration, relapses, retirements
from .wording import describe, review_lines

_OF_ITS_SKILL = {"revise": "refine", "add": "refine"}  # On a rubric, these two words mean the rubric itself.
Changes = dict[str, list[Any]]
_FAILURES_SHOWN = 3
_OF_VERSION = "rubric = $id AND version = $version"


def _entry(decision: RubricDecided | SkillDecided, overridden: bool, changes: Changes) -> DecisionEntry:
    fields = decision.model_dump(include=set(DecisionEntry.model_fields))
    if isinstance(decision, RubricDecided) and decision.passed is not None:
        applicable = decision.passed + (decision.failed or 0)
        fields |= {"applicable": applicable, "interval": wilson_interval(decision.passed, applicable)}
    if isinstance(decision, SkillDecided) and decision.utility is not None:
        fields["evidence"] |= decision.model_dump(include={"tier", "utility", "uses"})
    return DecisionEntry(**fields, overridden=overridden, changes=changes, description=describe(decision))


def _late_verdicts(scope: Scope, id_: str) -> list[str]:
    """A warning for each review whose window got more verdicts afterwards."""
    rows = scope.rows(
        f"""SELECT d.first_step, d.step, sum(v.n)::BIGINT AS late
        FROM {live("rubric_decisions", f"{scope.in_steps} AND rubric = $id")} d
        JOIN {retirements.verdicts_that_change_rates(f"{scope.known} AND rubric = $id AND split = 'train'")} v
            ON v.version = d.version AND v.step BETWEEN d.first_step AND d.step AND v.commit > d.basis
        GROUP BY ALL ORDER BY d.step""",
        id=id_,
    )
    return [
        f"{counted(row['late'], 'late verdict')} on steps {row['first_step']}-{row['step']} came after "
        f"the decision at step {row['step']}, which stands. Today's pass rates include them."
        for row in rows
    ]


def _distrusted(scope: Scope, id_: str) -> list[str]:
    is_distrusted = distrust_today(scope)
    if is_distrusted is None:
        return []
    source = live("verdict_tallies", f"{scope.in_split} AND rubric = $id")
    rows = scope.rows(f"SELECT judge, step, passed + failed + not_applicable AS n FROM {source}", id=id_)
    rows = [row for row in rows if row["n"] and is_distrusted(row["judge"], row["step"])]
    if not rows:
        return []
    judges = ", ".join(sorted({row["judge"] for row in rows}))
    count = sum(row["n"] for row in rows)
    return [f"Today's pass rates leave out {counted(count, 'verdict')} of {judges}, which is distrusted there."]


def _warnings(scope: Scope, id_: str, labels: LabelCounts) -> list[str]:
    retired = retirements.mastered(scope, id_)
    warnings = [*retirements.doubts(scope, retired), *relapses.relapses(scope, retired)]
    warnings += [*calibration.lenient(scope, retired, labels), *calibration.strict(scope, labels)]
    doubts = [f"It{warning['message'].removeprefix(id_)}" for warning in warnings]
    return [*_late_verdicts(scope, id_), *doubts, *_distrusted(scope, id_)]


def _corrected(
    scope: Scope, id_: str, version: int, decisions: list[DecisionEntry], labels: LabelCounts
) -> list[CorrectedWindow]:
    """The corrected rate behind each retirement of a version. A person's gets all the steps up to it."""
    retired = [one for one in decisions if one.action == "retire" and one.version == version and not one.overridden]
    windows = [
        {"rubric": id_, "version": version, "first_step": one.first_step or 1, "step": one.step, "basis": one.basis}
        for one in retired
    ]
    return [corrected for _, corrected in corrected_windows(scope, windows, labels)]


def _still_in_use(scope: Scope, id_: str, decisions: list[DecisionEntry]) -> list[str]:
    """In a run with a lag, the later steps that already had the rubric when it last retired."""
    retired = [one.step for one in decisions if one.action == "retire" and not one.overridden]
    if not retired:
        return []
    later = live("batches", f"{scope.known} AND step > {retired[-1]:d}")
    ahead = f"(evidence ->> '{AS_OF}')::BIGINT < {retired[-1]:d} AND list_contains(rubrics, $id)"
    steps = [row["step"] for row in scope.rows(f"SELECT step FROM {later} WHERE {ahead}", id=id_)]
    return [f"It stayed in the advantages of {spans(steps)}, selected before it retired."] if steps else []


def _changes(pool: PoolFold, decision: RubricDecided | SkillDecided) -> Changes:
    """The old and new value of each field that a revision changes. `pool` has not applied it yet."""
    if decision.action != "revise":
        return {}
    if isinstance(decision, SkillDecided):
        skill = pool.skills.get(decision.skill)
        text = pool.skill_wordings.get((decision.skill, decision.version))
        return {"skill": [skill.wording.text, text.text]} if skill and text else {}
    rubric = pool.rubrics.get(decision.rubric)
    new = pool.wordings.get((decision.rubric, decision.version))
    old = rubric.wording if rubric else pool.wordings.get((decision.rubric, decision.version - 1))
    values = {name: [getattr(one or Rubric(id=decision.rubric), name) for one in (old, new)] for name in WORDING}
    return {name: pair for name, pair in values.items() if pair[0] != pair[1]}


def _history(
    scope: Scope, id_: str, subject: type[RubricDecided | SkillDecided]
) -> tuple[PoolFold, list[DecisionEntry]]:
    """The pool after all events on a rubric or skill, and the decisions on it. A rubric's include its skill's."""
    pool = PoolFold()
    entries: list[DecisionEntry] = []
    first, last = scope.steps or (0, LARGEST_COUNT)
    for commit, event in events_about(scope, id_):
        if isinstance(event, RubricDecided | SkillDecided) and first <= event.step <= last:
            overridden = pool.is_overridden(event)
            changes = {} if overridden else _changes(pool, event)
            is_its_skill = subject is RubricDecided and subject_of(event) == skill_id(id_)
            if isinstance(event, subject) and subject_of(event) == id_:
                entries.append(_entry(event, overridden, changes))
            elif is_its_skill and is_rule(event.actor) and changes and entries:
                entries[-1] = entries[-1].model_copy(update={"changes": changes})
            elif is_its_skill and (event.rubric is None or changes):
                own = {
                    "description": f"its skill, by {author_of(event.actor)}: {event.reason or event.cause}",
                    "evidence": {"skill": skill_id(id_)},
                    "action": _OF_ITS_SKILL.get(event.action, event.action),
                }
                entries.append(_entry(event, overridden, changes).model_copy(update=own))
        pool.apply(event, commit)
    return pool, entries


def explain_rubric(scope: Scope, id_: str, version: int | None = None) -> Explanation | None:
    """Explains a rubric at its newest version. An older `version` has only the decisions that were made on it."""
    pool, decisions = _history(scope, id_, RubricDecided)
    rubric = pool.rubrics.get(id_)
    newest = rubric.wording.version if rubric else 0
    if rubric is None or not scope.run["driven"]:
        newest = max([newest, *versions_of(scope, id_)])
    if not newest:
        return None
    version = newest if version is None else version_meant(scope, id_, version)
    wording = pool.wordings.get((id_, version))
    is_draft = rubric is None and wording is not None and is_rule(wording.actor)
    status = rubric.status if rubric else "active"
    headline = None
    rollouts = command("rollouts", rubric=id_)
    if is_draft:
        status = "retired"
        headline = f"{id_} was written by the Generator, and served only to probe its task."
    elif version < newest:
        status = "superseded"
        headline = f"{id_}, version {version}, is superseded. The newest is version {newest}."
        rollouts = command("rollouts", rubric=id_, version=str(version))
        decisions = [one for one in decisions if one.version == version and one.evidence != {"skill": skill_id(id_)}]
    own = f"{scope.in_steps if is_draft else scope.in_split} AND {_OF_VERSION}"
    totals = scope.rows(f"SELECT {SUMS} FROM {scope.tallies(own)}", id=id_, version=version)[0]
    source = scope.verdicts(own)
    review = last_review(decisions, version)
    if review:
        then = f"{scope.known} AND commit <= {review.basis}"
        window = f"{then} AND split = 'train' AND step BETWEEN {review.first_step} AND {review.step}"
        source = scope.verdicts(f"{window} AND {_OF_VERSION}", then)
    behind = scope.rows(
        f"""SELECT list(DISTINCT judge ORDER BY judge) AS judges, count(*) FILTER (outcome = 'fail') AS fails,
            max_by(rollout, (step, commit, row), {_FAILURES_SHOWN})
                FILTER (outcome = 'fail') AS failing FROM {source}""",
        id=id_,
        version=version,
    )[0]
    labels = label_counts(scope, id_)
    corrected = _corrected(scope, id_, version, decisions, labels)
    return Explanation(
        id=id_,
        kind="rubric",
        run=scope.name,
        status=status,
        headline=headline,
        version=version,
        text=wording.criterion if wording else None,
        capability=wording.capability if wording else None,
        steps=scope.steps,
        decisions=decisions,
        warnings=_warnings(scope, id_, labels),
        corrected=[dict(one) for one in corrected],
        corrected_lines=[f"The judge {in_words(one)}" for one in corrected],
        simulated=scope.run["simulated"],
        totals=dict(with_interval(totals)),
        judges=behind["judges"] or [],
        still_failing=behind["failing"] or [],
        more_failing=max(behind["fails"] - _FAILURES_SHOWN, 0),
        lines=[*review_lines(review, wording), *_still_in_use(scope, id_, decisions)],
        next=command("show", behind["failing"][0]) if behind["failing"] else rollouts,
    )


def explain_skill(scope: Scope, id_: str) -> Explanation | None:
    pool, decisions = _history(scope, id_, SkillDecided)
    skill = pool.skills.get(id_)
    if skill is None:
        return None
    standing = {"tier": skill.tier, "utility": skill.utility, "uses": skill.uses} if skill.tier else {}
    place = f"It is in the {skill.tier}, with a utility of {skill.utility:.4g} after {skill.uses} uses."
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
        next=command("why", skill.wording.rubric) if skill.wording.rubric else command("skills"),
        lines=[place] if skill.tier else [],
    )
