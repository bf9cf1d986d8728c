"""ARISE-RL's cycle: the Generator trains, writes a new pool of tasks, and the Solver trains on that."""

import unicodedata
from collections.abc import Collection
from itertools import count, takewhile
from typing import Any

from ....schemas.decisions import GuidanceChosen, TaskPoolReplaced
from ....schemas.event import Event
from ....schemas.parts import SelfPlayLifecycle
from ..kinds import Lifecycle, OpenStep, Requirement, RunView, Turn
from ..missing_work import unanswered, unplayed
from ..needs import Need
from ..pairs import add_pair
from ..values import Group
from ..written import readings, written_by


def _normalised(query: str) -> str:
    """The query without differences of case, spacing, punctuation or the width of letters, for deduplicating."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", query).casefold()))


def _try_id(step: OpenStep, number: int) -> str:
    return f"{step.number}-new-{number:04d}"


class SelfPlay(Lifecycle[SelfPlayLifecycle]):
    actor = "self-play v1"

    @property
    def why_no_lag(self) -> str | None:
        return "it trains on the tasks that the step before has written" if self.settings.generator_steps else None

    @property
    def requires(self) -> Collection[Requirement]:
        return ("generator",) if self.settings.generator_steps else ()

    def turn(self, step: int) -> Turn:
        writing = self.settings.generator_steps
        position = (step - 1) % (writing + self.settings.solver_steps) if writing else step - 1
        if position < writing:
            return Turn("generator", position, self.settings.generator_batch)
        return Turn("policy", position - writing)

    def _refreshes(self, step: OpenStep) -> bool:
        """Whether this is the Generator's last step in its turn, after which it writes a new pool of tasks."""
        return step.batch.role == "generator" and self.turn(step.number + 1).role == "policy"

    def _tries(self, view: RunView, step: OpenStep) -> list[str]:
        """The ids of the Generator's rollouts so far that were to write a task for the new pool."""
        made = view.attempts(step.number, "probe")
        return list(takewhile(made.__contains__, (_try_id(step, number) for number in count())))

    def _candidates(self, view: RunView, step: OpenStep) -> list[dict[str, Any]]:
        """What became of each try: `kept` as a task, `invalid`, or a `duplicate_of` a task."""
        seen = {_normalised(task.prompt): id_ for id_, task in view.tasks.items() if id_ not in step.drafts}
        candidates: list[dict[str, Any]] = []
        for id_ in self._tries(view, step):
            written = written_by(step, id_)
            fault = view.attempts(step.number, "probe")[id_].error or written.fault
            if fault:
                candidates.append({"rollout": id_, "invalid": fault})
            else:
                first = seen.setdefault(_normalised(written.query), f"task-{id_}")
                candidates.append({"rollout": id_, "kept" if first == f"task-{id_}" else "duplicate_of": first})
        return candidates

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        if not self._refreshes(step):
            return None
        tries = self._tries(view, step)
        made = view.attempts(step.number, "probe")
        unread = unanswered(step, readings(id_ for id_ in tries if made[id_].error is None))
        if unread:
            return unread
        kept = [written_by(step, one["rollout"]).query for one in self._candidates(view, step) if "kept" in one]
        briefs = view.task_pools["generator"]
        settings = self.settings
        at_once = max(len(briefs), settings.generator_batch * step.batch.group_size)
        size = min(at_once, settings.pool_size - len(kept), settings.max_tries - len(tries))
        ids = {number: _try_id(step, number) for number in range(len(tries), len(tries) + size)}
        groups = [Group(id_, briefs[number % len(briefs)], [id_], "probe", "generator") for number, id_ in ids.items()]
        latest = [f"- {' '.join(query.split())}" for query in kept[max(0, len(kept) - settings.topics_to_avoid) :]]
        avoid = GuidanceChosen(actor=self.actor, text="\n".join(["Avoid the topics of these tasks:", *latest]))
        return unplayed(view, step, groups, lambda _group, _rollout: avoid if latest else None)

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        if not self._refreshes(step):
            return []
        candidates = self._candidates(view, step)
        made = view.attempts(step.number, "probe")
        kept = {one["kept"]: one["rollout"] for one in candidates if "kept" in one}
        events: list[Event] = []
        for id_, rollout in kept.items():
            task, pairs = written_by(step, rollout).as_task(id_, view.tasks[made[rollout].task], rollout, self.actor)
            events.append(task)
            for pair in pairs:
                events += add_pair(pair, pair.full_id, self.actor, "written with its task", {"rollout": rollout})
        cause = f"{len(kept)} of the Generator's {len(candidates)} tries were kept"
        replaced = TaskPoolReplaced(
            actor=self.actor,
            split="train",
            tasks=list(kept) or view.task_pools["train"],
            cause=cause if kept else f"{cause}, so the pool stays",
            evidence={"candidates": candidates},
        )
        return [*events, replaced]
