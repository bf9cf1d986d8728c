"""The methods of a run by which a person changes it. Each is one commit, or an error and none."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..schemas.calls import AnyJudge
from ..schemas.event import Event
from ..schemas.pair import Pair, pair_list
from ..schemas.settings import JudgingSettings
from ..schemas.skill_card import LoneSkill, SkillCard, skill_list
from .audit.impact import impact
from .edits import loading, rubrics, trust, verdicts
from .edits import skills as skill_edits
from .edits.transaction import Desk
from .export import pool as exporting
from .log.base import Progress
from .reports.runs import Row
from .run_handle import RunHandle

Location = str | os.PathLike[str]


class RunEdits(RunHandle):
    """`by` is the person's name; the default is `$RUBRICDB_USER`, else the login name."""

    def _decide(
        self, make: Callable[[Desk], Sequence[Event]], about: Sequence[str] | None, reason: str | None, by: str | None
    ) -> Row:
        with self._database.exclusive():
            self._recorder.flush()
            return Desk(self._database, self.name, reason, by, about).decide(make)

    def add_rubric(self, id: str, criterion: str, *, reason: str, by: str | None = None, **fields: Any) -> Row:
        """`fields` are those of a rubric file, such as `capability`, `weight`, `task` and `skill`."""
        pair = rubrics.new_pair(id, criterion, fields)
        return self._decide(lambda desk: rubrics.add(desk, pair), [pair.full_id], reason, by)

    def revise_rubric(
        self, id: str, criterion: str | None = None, *, reason: str, by: str | None = None, **fields: Any
    ) -> Row:
        """Starts a new version, whose verdicts are never mixed with the old one's."""
        given = {name: value for name, value in (fields | {"criterion": criterion}).items() if value is not None}
        return self._decide(lambda desk: rubrics.revise(desk, id, given), [id], reason, by)

    def retire_rubric(self, id: str, *, reason: str, by: str | None = None) -> Row:
        return self._decide(lambda desk: rubrics.retire(desk, id), [id], reason, by)

    def reinstate_rubric(self, id: str, *, reason: str, by: str | None = None) -> Row:
        return self._decide(lambda desk: rubrics.reinstate(desk, id), [id], reason, by)

    def add_skill(self, id: str, text: str, *, reason: str, by: str | None = None, active: bool = False) -> Row:
        """With a rubric's id, it is that rubric's skill."""
        return self._decide(lambda desk: skill_edits.add(desk, id, text, active=active), [id], reason, by)

    def revise_skill(self, id: str, text: str, *, reason: str, by: str | None = None) -> Row:
        return self._decide(lambda desk: skill_edits.revise(desk, id, text), [id], reason, by)

    def activate_skill(self, id: str, *, reason: str, by: str | None = None) -> Row:
        return self._decide(lambda desk: skill_edits.set_shown(desk, id, shown=True), [id], reason, by)

    def hide_skill(self, id: str, *, reason: str, by: str | None = None) -> Row:
        return self._decide(lambda desk: skill_edits.set_shown(desk, id, shown=False), [id], reason, by)

    def load_pool(
        self,
        rubrics: Iterable[Pair | Mapping[str, Any]] = (),
        skills: Iterable[LoneSkill | SkillCard | Mapping[str, Any]] = (),
        *,
        reason: str,
        by: str | None = None,
    ) -> Row:
        """Adds what is new and revises what reads otherwise, as in `load_pool(*read_pool(path), reason=…)`."""
        pairs, lone = pair_list(rubrics, "rubrics"), skill_list(skills, "skills")
        return self._decide(lambda desk: loading.load(desk, pairs, lone), None, reason, by)

    def export_pool(
        self, path: Location, *, retired: bool = False, force: bool = False, at_step: int | None = None
    ) -> Row:
        """As a TOML file that another run can name as its `rubrics`."""
        with self._scope({"at_step": at_step}) as scope:
            return exporting.export_pool(scope, path, retired=retired, force=force)

    def export_skills(
        self, path: Location, *, retired: bool = False, force: bool = False, at_step: int | None = None
    ) -> Row:
        """As a folder with a SKILL.md for each."""
        with self._scope({"at_step": at_step}) as scope:
            return exporting.export_skills(scope, path, retired=retired, force=force)

    def set_verdict(self, rollout: str, rubric: str, outcome: str | bool, *, reason: str, by: str | None = None) -> Row:
        with self._scope({}) as scope:
            return verdicts.set_verdict(scope, rollout, rubric, outcome, reason, by)

    def distrust_judge(
        self,
        judge: str,
        steps: tuple[int, int] | None = None,
        *,
        reason: str | None = None,
        by: str | None = None,
        dry_run: bool = False,
    ) -> Row:
        """Also says what rested on those verdicts. A dry run does only that, and needs no reason."""
        with self._scope({"steps": steps}) as scope:
            trust.require_judge(scope, judge)
            rested = impact(scope, judge) | {"dry_run": dry_run}
        if dry_run:
            return rested | {"notes": []}
        return rested | self._decide(lambda desk: trust.set_trust(desk, judge, steps, "distrust"), (), reason, by)

    def trust_judge(
        self, judge: str, steps: tuple[int, int] | None = None, *, reason: str, by: str | None = None
    ) -> Row:
        with self._scope({"steps": steps}) as scope:
            trust.require_judge(scope, judge)
        decided = self._decide(lambda desk: trust.set_trust(desk, judge, steps, "trust"), (), reason, by)
        return decided | {"judge": judge, "steps": steps}

    def rejudge(
        self,
        judge: AnyJudge,
        name: str,
        *,
        steps: tuple[int, int] | None = None,
        split: str | None = None,
        style: JudgingSettings | None = None,
        progress: Progress | None = None,
    ) -> Row:
        """Judge each rollout again on the rubrics that it has verdicts for. A second call does only what is left."""
        from .orchestrator.adapters import as_judges
        from .orchestrator.rejudge import Rejudging

        with self._scope({"steps": steps, "split": split}) as scope:
            where = scope.in_steps if split is None else scope.in_split
            rejudging = Rejudging(scope, where, as_judges({name: judge})[name], name, style)
        return rejudging.run(progress)
