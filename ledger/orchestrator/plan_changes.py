"""The events that bring a run's record in line with a driver's plan: its settings, tasks, rubrics and skills."""

from collections.abc import Callable, Collection, Mapping
from functools import cache

from ...schemas.decisions import RubricDecided, TaskPoolReplaced
from ...schemas.dotted import differences
from ...schemas.event import Event
from ...schemas.facts import Rubric, RunStarted, SettingsChanged, Skill, Task
from ...schemas.pair import WORDING, Pair
from ...schemas.release import VERSION
from ...schemas.settings import Settings
from ...schemas.skill_card import LoneSkill
from ...schemas.task_row import last_question
from ...schemas.values import CONFIG_ACTOR, Role, Split, is_person
from ..projections.pool import PoolFold, retag, version_reading_as
from ..projections.state import RunState
from ..rules.pairs import add_pair, add_skill, first_showing, reword_skill, skill_id, turn_pair, write_skill
from ..writer import differing_field
from .plan import Plan

NewestVersions = Callable[[], Mapping[str, int]]  # Of each rubric, the newest that has a verdict or a wording.


def plan_changes(state: RunState, plan: Plan, newest_versions: NewestVersions) -> list[Event]:
    """What the plan says that the record does not: all of it for a new run, nothing for one that is unchanged."""
    newest_versions = cache(newest_versions)
    return [
        *_settings_events(state.recorded_settings, plan),
        *_task_events(state, plan),
        *(event for pair in plan.pairs for event in _pair_events(state.pool, pair, newest_versions)),
        *_removals(state.pool, {pair.full_id for pair in plan.pairs}),
        *(event for skill in plan.skills for event in _skill_events(state.pool, skill, plan.settings)),
    ]


def _settings_events(recorded: Settings | None, plan: Plan) -> list[Event]:
    settings = plan.settings
    values = settings.model_dump(mode="json")
    judges = list(settings.judges)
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
    """Whether a config's task is another than the recorded one, apart from what the ledger filled in."""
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
        ids = sorted(tasks)
        if ids != held and not is_the_generators:
            events.append(TaskPoolReplaced(actor=CONFIG_ACTOR, split=split, role=role, tasks=ids, cause=cause))
    return events


def _skill_events(pool: PoolFold, skill: LoneSkill, settings: Settings) -> list[Event]:
    """Adds or rewords a skill. Once it is in the pool, only rules and people show, move and delete it."""
    known = pool.skills.get(skill.id)
    if known is None:
        has_library = settings.lifecycle.keeps_skill_library
        return add_skill(skill, 1, CONFIG_ACTOR, "named in the run's skills", has_library=has_library)
    before = pool.configured.get((Skill.tag, skill.id), known.wording)
    is_same = skill.text == getattr(before, "text", None)
    return [] if is_same else reword_skill(known, skill.text, CONFIG_ACTOR, "its wording changed")


def _version_for(pool: PoolFold, pair: Pair, least: int, newest_versions: NewestVersions) -> int:
    """The first version from `least` on that has this wording already, else one that nobody has used.

    An outside judge may have recorded versions of its own, and a version has one wording.
    """
    wording = pair.as_rubric()
    if least == 1 and (wording.id, 1) not in pool.wordings:
        return 1  # Verdicts that came before any wording are taken to be on the first.
    newest = max(newest_versions().get(wording.id, 0), least - 1)
    return version_reading_as(pool, wording, range(least, newest + 1)) or newest + 1


def _pair_events(pool: PoolFold, pair: Pair, newest_versions: NewestVersions) -> list[Event]:
    """Adds or revises a pair. It is compared with what the config last said, so as to undo nobody's revision."""
    id_ = pair.full_id
    if id_ not in pool.rubrics:
        cause = "named in the run's rubrics"
        version = _version_for(pool, pair, 1, newest_versions)
        return [*add_pair(pair, id_, CONFIG_ACTOR, cause, {}, version), *first_showing(pair, CONFIG_ACTOR, cause)]
    events: list[Event] = []
    rubric = pool.rubrics[id_]
    if rubric.status == "retired":
        if rubric.status_by != CONFIG_ACTOR:
            return []
        events += turn_pair(pool, id_, "reinstate", CONFIG_ACTOR, "named in the run's rubrics again")
    cause = "its wording changed"
    if differing_field(pool.configured.get((Rubric.tag, id_), rubric.wording), pair.as_rubric(), WORDING):
        version = _version_for(pool, pair, rubric.wording.version + 1, newest_versions)
        wording = pair.as_rubric(version=version, actor=CONFIG_ACTOR)
        revised = RubricDecided(actor=CONFIG_ACTOR, rubric=id_, version=version, action="revise", cause=cause)
        events += [wording, revised]
    else:
        events += retag(rubric.wording, pair.tags, CONFIG_ACTOR)
    skill = pool.skills.get(skill_id(id_))
    before = pool.configured.get((Skill.tag, skill_id(id_)), skill and skill.wording)
    if pair.skill and pair.skill != getattr(before, "text", None):
        events += write_skill(id_, skill.wording.version + 1 if skill else 1, pair.skill, CONFIG_ACTOR, cause)
    return events


def _removals(pool: PoolFold, named: set[str]) -> list[Event]:
    """Retires the rubrics that the config no longer names, unless a person has put one back."""
    active = (rubric.key[0] for rubric in pool.active_rubrics() if not is_person(rubric.status_by))
    dropped = (id_ for id_ in active if (Rubric.tag, id_) in pool.configured and id_ not in named)
    cause = "no longer named in the run's rubrics"
    return [event for id_ in dropped for event in turn_pair(pool, id_, "retire", CONFIG_ACTOR, cause)]
