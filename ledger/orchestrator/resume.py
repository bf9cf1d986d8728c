"""Where a driver takes a run up, and what it must record first."""

from collections.abc import Collection
from dataclasses import dataclass

from ...schemas.decisions import RubricDecided, TaskPoolReplaced
from ...schemas.dotted import differences
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import CheckpointSaved, Rubric, RunStarted, SettingsChanged, Skill, Task
from ...schemas.pair import WORDING, Pair
from ...schemas.release import VERSION
from ...schemas.settings import Settings
from ...schemas.skill_card import LoneSkill
from ...schemas.task_row import last_question
from ...schemas.values import CONFIG_ACTOR, Role, Split, is_person
from ..ingest.recording.deduplication import differing_field
from ..log.blocks import to_events
from ..projections.checkpoints import checkpoints_on_disk
from ..projections.database import Database
from ..projections.pool import PoolFold, retag
from ..projections.state import RunState
from ..projections.views import live
from ..reports.runs import list_runs
from ..rules.pairs import add_pair, add_skill, first_showing, reword_skill, skill_id, turn_pair, write_skill
from .plan import Plan

_MADE_BY = {
    "train": "rubricdb train",
    "simulate": "rubricdb simulate",
    "drive": "Ledger.drive",
    "record": "Run.record",
    "import": "rubricdb import",
}


@dataclass(frozen=True)
class ResumePoint:
    """`step` is the last one whose weights the checkpoint holds, which steps with no update do not change."""

    checkpoint: CheckpointSaved | None = None
    step: int = 0
    finished_steps: int = 0


def resume_point(database: Database, plan: Plan) -> ResumePoint:
    runs = list_runs(database, plan.run)
    if not runs:
        if plan.from_step is not None:
            raise BadInput(f"--from-step branches a run, and the ledger has no run {plan.run!r}.")
        return ResumePoint()
    if runs[0]["source"] != plan.source:
        raise BadInput(
            f"Run {plan.run!r} was made by {_MADE_BY[runs[0]['source']]}, so {_MADE_BY[plan.source]} cannot go on with "
            "it. Choose another name for the run."
        )
    if plan.from_step is not None:
        return _chosen_point(database, plan.run, plan.from_step, runs[0]["step"])
    parameters = {"run": plan.run}
    newest = database.rows(f"SELECT max(commit) AS commit FROM {live('checkpoints', 'run = $run')}", parameters)
    checkpoint = None
    if commit := newest[0]["commit"]:
        (block,) = database.log.blocks(commit, bulk=True, only=CheckpointSaved)
        (checkpoint,) = to_events(CheckpointSaved, block.table)
    unchanged = live("steps", f"run = $run AND policy_version = {checkpoint.policy_version if checkpoint else 0}")
    step = database.rows(f"SELECT coalesce(max(step), 0) AS step FROM {unchanged}", parameters)[0]["step"]
    return ResumePoint(checkpoint, step, runs[0]["step"])


def _chosen_point(database: Database, run: str, step: int, finished_steps: int) -> ResumePoint:
    """Its checkpoint may be older than the step. The trainer then repeats the recorded updates in between."""
    if not 0 <= step <= finished_steps:
        raise BadInput(f"--from-step {step}: run {run!r} has the steps 0 to {finished_steps} to go on from.")
    usable = [checkpoint for checkpoint in checkpoints_on_disk(database, run) if checkpoint.step <= step]
    return ResumePoint(usable[-1] if usable else None, step, finished_steps)


def recorded_task_ids(database: Database, run: str) -> set[str]:
    return {row["id"] for row in database.rows("SELECT DISTINCT id FROM tasks WHERE run = $run", {"run": run})}


def opening_events(state: RunState, plan: Plan) -> list[Event]:
    """What the plan says that the record does not: all of it for a new run, nothing for one that is unchanged."""
    return [
        *_settings_events(state.recorded_settings, plan),
        *_task_events(state, plan),
        *(event for pair in plan.pairs for event in _pair_events(state.pool, pair)),
        *_removals(state.pool, {pair.full_id for pair in plan.pairs}),
        *(event for skill in plan.skills for event in _skill_events(state.pool, skill, plan.settings)),
    ]


def _settings_events(recorded: Settings | None, plan: Plan) -> list[Event]:
    settings = plan.settings
    values, judges = settings.model_dump(mode="json"), list(settings.judges)
    fields = {"package_version": VERSION, "recipe": settings.recipe, "judges": judges, "settings": values}
    if recorded is None:
        return [RunStarted(source=plan.source, seed=settings.seed, **fields)]
    changes = differences(recorded.model_dump(mode="json"), values)
    if list(recorded.judges) != judges:
        changes["judges"] = [list(recorded.judges), judges]
    if (recorded.reflector is None) != (settings.reflector is None):
        changes["reflector"] = [recorded.reflector is not None, settings.reflector is not None]
    return [SettingsChanged(changes=changes, **fields)] if changes else []


def task_differs(recorded: Task, given: Task, *, has_typer: bool) -> bool:
    by_the_typer = {"types", "typed_by"} if has_typer and recorded.typed_by and not given.types else set()
    # Older releases recorded no prompt beside a task's messages.
    implied = {"prompt"} if not recorded.prompt and given.prompt == last_question(given.messages or []) else set()
    return differing_field(recorded, given, set(Task.model_fields) - {"step"} - by_the_typer - implied) is not None


def _task_events(state: RunState, plan: Plan) -> list[Event]:
    briefs = {task.id: task for task in plan.briefs(state.tasks)}
    events: list[Event] = [
        task
        for id_, task in (plan.tasks.tasks | plan.eval_tasks.tasks | briefs).items()
        if id_ not in state.tasks or task_differs(state.tasks[id_], task, has_typer=plan.typer is not None)
    ]
    cause = "start" if state.recorded_settings is None else "the tasks changed"
    pools: list[tuple[Split, Role, Collection[str]]] = [
        ("train", "policy", plan.tasks.tasks),
        ("eval", "policy", plan.eval_tasks.tasks),
        ("train", "generator", briefs),
    ]
    for split, role, tasks in pools:
        held = state.task_pools[split if role == "policy" else role]
        is_the_generators = briefs and held and state.tasks[held[0]].parent
        if (ids := sorted(tasks)) != held and not is_the_generators:
            events.append(TaskPoolReplaced(actor=CONFIG_ACTOR, split=split, role=role, tasks=ids, cause=cause))
    return events


def _skill_events(pool: PoolFold, skill: LoneSkill, settings: Settings) -> list[Event]:
    """Once in the pool, a skill is shown, moved and deleted by rules and people alone."""
    if (known := pool.skills.get(skill.id)) is None:
        has_library = settings.lifecycle.keeps_skill_library
        return add_skill(skill, 1, CONFIG_ACTOR, "named in the run's skills", has_library=has_library)
    before = pool.configured.get((Skill.tag, skill.id), known.wording)
    is_same = skill.text == getattr(before, "text", None)
    return [] if is_same else reword_skill(known, skill.text, CONFIG_ACTOR, "its wording changed")


def _pair_events(pool: PoolFold, pair: Pair) -> list[Event]:
    """A pair is compared with what the config last said, so that this never undoes a rule's or a person's revision."""
    id_ = pair.full_id
    if id_ not in pool.rubrics:
        cause = "named in the run's rubrics"
        return [*add_pair(pair, id_, CONFIG_ACTOR, cause, {}), *first_showing(pair, CONFIG_ACTOR, cause)]
    events: list[Event] = []
    rubric = pool.rubrics[id_]
    if rubric.status == "retired":
        if rubric.status_by != CONFIG_ACTOR:
            return []
        events += turn_pair(pool, id_, "reinstate", CONFIG_ACTOR, "named in the run's rubrics again")
    wording = pair.as_rubric(version=rubric.wording.version + 1, actor=CONFIG_ACTOR)
    cause = "its wording changed"
    if differing_field(pool.configured.get((Rubric.tag, id_), rubric.wording), wording, WORDING):
        revised = RubricDecided(actor=CONFIG_ACTOR, rubric=id_, version=wording.version, action="revise", cause=cause)
        events += [wording, revised]
    else:
        events += retag(rubric.wording, pair.tags, CONFIG_ACTOR)
    skill = pool.skills.get(skill_id(id_))
    before = pool.configured.get((Skill.tag, skill_id(id_)), skill and skill.wording)
    if pair.skill and pair.skill != getattr(before, "text", None):
        events += write_skill(id_, skill.wording.version + 1 if skill else 1, pair.skill, CONFIG_ACTOR, cause)
    return events


def _removals(pool: PoolFold, named: set[str]) -> list[Event]:
    """Not of one that a person has put back."""
    active = (rubric.key[0] for rubric in pool.active_rubrics() if not is_person(rubric.status_by))
    dropped = (id_ for id_ in active if (Rubric.tag, id_) in pool.configured and id_ not in named)
    cause = "no longer named in the run's rubrics"
    return [event for id_ in dropped for event in turn_pair(pool, id_, "retire", CONFIG_ACTOR, cause)]
