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


def essence(query: str) -> str:
    """Equal for queries that differ only in case, spacing, punctuation or the width of their letters."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", query).casefold()))


def _try_id(step: OpenStep, number: int) -> str:
    return f"{step.number}-new-{number:04d}"


class SelfPlay(Lifecycle[SelfPlayLifecycle]):
    actor = "self-play v1"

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
        return step.batch.role == "generator" and self.turn(step.number + 1).role == "policy"

    def _tries(self, view: RunView, step: OpenStep) -> list[str]:
        made = view.attempts(step.number, "probe")
        return list(takewhile(made.__contains__, (_try_id(step, number) for number in count())))

    def _sifted(self, view: RunView, step: OpenStep) -> list[dict[str, Any]]:
        """What became of each try: `kept` as a task, `invalid`, or a `duplicate_of` a task."""
        seen = {essence(task.prompt): id_ for id_, task in view.tasks.items() if id_ not in step.drafts}
        sifted = []
        for id_ in self._tries(view, step):
            written = written_by(step, id_)
            if fault := view.attempts(step.number, "probe")[id_].error or written.fault:
                sifted.append({"rollout": id_, "invalid": fault})
            else:
                first = seen.setdefault(essence(written.query), f"task-{id_}")
                sifted.append({"rollout": id_, "kept" if first == f"task-{id_}" else "duplicate_of": first})
        return sifted

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        if not self._refreshes(step):
            return None
        tries, made = self._tries(view, step), view.attempts(step.number, "probe")
        if unread := unanswered(step, readings(id_ for id_ in tries if made[id_].error is None)):
            return unread
        kept = [written_by(step, one["rollout"]).query for one in self._sifted(view, step) if "kept" in one]
        briefs, settings = view.task_pools["generator"], self.settings
        at_once = max(len(briefs), settings.generator_batch * step.batch.group_size)
        size = min(at_once, settings.pool_size - len(kept), settings.max_tries - len(tries))
        ids = {number: _try_id(step, number) for number in range(len(tries), len(tries) + size)}
        groups = [Group(id_, briefs[number % len(briefs)], [id_], "probe", "generator") for number, id_ in ids.items()]
        latest = [f"- {' '.join(query.split())}" for query in kept[max(0, len(kept) - settings.topics_to_avoid) :]]
        avoid = GuidanceChosen(actor=self.actor, text="\n".join(["Avoid the topics of these tasks:", *latest]))
        return unplayed(view, step, groups, lambda *_: avoid if latest else None)

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        if not self._refreshes(step):
            return []
        sifted, made = self._sifted(view, step), view.attempts(step.number, "probe")
        kept = {one["kept"]: one["rollout"] for one in sifted if "kept" in one}
        events: list[Event] = []
        for id_, rollout in kept.items():
            task, pairs = written_by(step, rollout).as_task(id_, view.tasks[made[rollout].task], rollout, self.actor)
            events.append(task)
            for pair in pairs:
                events += add_pair(pair, pair.full_id, self.actor, "written with its task", {"rollout": rollout})
        replaced = TaskPoolReplaced(
            actor=self.actor,
            split="train",
            tasks=list(kept) or view.task_pools["train"],
            cause=f"{len(kept)} of the Generator's {len(sifted)} tries were kept" + ", so the pool stays" * (not kept),
            evidence={"candidates": sifted},
        )
        return [*events, replaced]
