"""One run of a ledger: recording into it, reporting on it, auditing it and editing it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from ..schemas.calls import AnyJudge, Reflector
from ..schemas.event import Event
from ..schemas.facts import Rollout, Rubric, Task, Verdict
from ..schemas.pair import Pair, pair_list
from ..schemas.settings import JudgingSettings
from ..schemas.skill_card import LoneSkill, SkillCard, skill_list
from .audit.agreement import agreement, agreement_by
from .audit.calibration import calibrate
from .audit.explanation import Explanation
from .audit.impact import impact
from .audit.results import Agreement, AuditWarning, Calibration, Distrust, GroupAgreement, Replay, WhatIf
from .audit.warnings import audit
from .audit.warnings.retirements import on_distrusted_evidence
from .audit.why import why
from .edits import judges as judge_edits
from .edits import loading
from .edits import rubrics as rubric_edits
from .edits import runs as run_edits
from .edits import skills as skill_edits
from .edits.transaction import EditTransaction
from .export import pool as pool_export
from .ingest.recording.facts import Facts
from .ingest.recording.recorder import Recorder
from .log.base import Progress
from .log.locations import Location
from .projections.database import Database
from .reports.filters import RolloutFilter
from .reports.history import HistoryRow, history
from .reports.names import require_judge
from .reports.results import (
    DatasetExported,
    Edited,
    Exported,
    PoolExported,
    Rejudged,
    SkillsExported,
    Trusted,
    VerdictSet,
)
from .reports.rollouts import RolloutDetails, RolloutRow, count_rollouts, find_rollouts, read_rollouts, show
from .reports.rubrics import RubricRow, pass_rates
from .reports.rubrics import rubrics as rubric_rows
from .reports.runs import RunRow
from .reports.sampling import PriorityRow, priorities
from .reports.scope import Scope, make_scope
from .reports.skills import SkillRow, skills
from .reports.stats import GroupStats, Stats, TagStats, stats, stats_by
from .workbench.results import Candidate, Graded, Tried

if TYPE_CHECKING:
    import polars as pl

Judges = AnyJudge | Mapping[str, AnyJudge]  # One alone is named "main".


class Within(TypedDict, total=False):
    """Narrows a report: to what was known when a step ended, to a first and last step, or to a split."""

    at_step: int | None
    steps: tuple[int, int] | None
    split: str | None


class Filters(Within, total=False):
    """Narrows the rollouts, as the arguments of `Run.rollouts` do."""

    rubric: str | None
    outcome: str | None
    task: str | None
    version: int | None
    min_reward: float | None
    max_reward: float | None
    where: str | None


def _filter_and_within(filters: Filters) -> tuple[RolloutFilter, Within]:
    given: dict[str, Any] = dict(filters)
    within = {name: given.pop(name) for name in Within.__annotations__ if name in given}
    return RolloutFilter(**given), cast(Within, within)


class Run:
    """One run of a ledger, made by `Ledger.run`.

    Reports cover the current branch, and return what `--json` prints. Each edit is one commit, or an error and none.
    Its `by` is the person's name; the default is `$RUBRICDB_USER`, else the login name.
    """

    def __init__(self, name: str, database: Database, recorder: Recorder) -> None:
        self.name = name
        self._database = database
        self._recorder = recorder

    def flush(self) -> None:
        """When this returns, all that was recorded in the ledger survives a kill or a power cut."""
        self._recorder.flush()

    @contextmanager
    def _scope(self, within: Within) -> Iterator[Scope]:
        self.flush()
        with self._database.snapshot():
            yield make_scope(self._database, self.name, **within)

    @contextmanager
    def _scope_of_every_split(self, within: Within) -> Iterator[Scope]:
        """As `_scope`, but where no split is named it covers all, and not the main one."""
        with self._scope(within) as scope:
            yield scope if within.get("split") else scope.of_every_split()

    def record(self, rollouts: Any = (), verdicts: Any = (), *, tasks: Any = (), rubrics: Any = ()) -> None:
        """Buffer facts, as objects, dicts or Polars frames. `flush()` makes them durable; a repeat adds nothing."""
        facts = Facts()
        for given, kind in ((tasks, Task), (rubrics, Rubric), (rollouts, Rollout), (verdicts, Verdict)):
            if given is not None:
                facts.take(given, kind)
        self._recorder.add(self.name, facts)

    def stats(self, **within: Unpack[Within]) -> Stats:
        """The totals: rollouts, verdicts, mean rewards, pass@k and pass^k."""
        with self._scope(within) as scope:
            return stats(scope)

    def stats_by(self, by: str, **within: Unpack[Within]) -> list[GroupStats] | list[TagStats]:
        """The totals for each "step", "task_type" or "policy", or for each "tag" of the rubrics."""
        with self._scope(within) as scope:
            return stats_by(scope, by)

    def rubrics(self, judge: str | None = None, **within: Unpack[Within]) -> list[RubricRow]:
        """The pass rate of each version of each rubric. With `judge`, as if that were the only one."""
        with self._scope(within) as scope:
            return rubric_rows(scope, judge)

    def pass_rates(self, **within: Unpack[Within]) -> "pl.DataFrame":
        """One row for each step, rubric and version."""
        import polars as pl  # A trainer can do without Polars.

        with self._scope(within) as scope:
            return pl.DataFrame(pass_rates(scope))

    def skills(self, **within: Unpack[Within]) -> list[SkillRow]:
        """The skills, their revisions, and how many rollouts saw each."""
        with self._scope(within) as scope:
            return skills(scope)

    def priorities(self, **within: Unpack[Within]) -> list[PriorityRow]:
        """What the sampler takes into the next batch, most favoured first."""
        with self._scope(within) as scope:
            return priorities(scope)

    def rollouts(
        self,
        rubric: str | None = None,
        outcome: str | None = None,
        task: str | None = None,
        limit: int | None = None,
        *,
        version: int | None = None,
        min_reward: float | None = None,
        max_reward: float | None = None,
        where: str | None = None,
        **within: Unpack[Within],
    ) -> list[RolloutRow]:
        """The rollouts that match, oldest first. `rubric` means its newest version, unless `version` names another.

        `where` is a condition in SQL on the table `rollouts`, such as "truncated AND failed > 0".
        """
        wanted = RolloutFilter(rubric, outcome, task, version, min_reward, max_reward, where)
        with self._scope(within) as scope:
            return find_rollouts(scope, wanted, limit)

    def read_rollouts(self, **within: Unpack[Within]) -> Iterator[Rollout]:
        """The rollouts with their transcripts and tokens, oldest first. It reads a few megabytes at a time."""
        with self._scope(within) as scope:
            return read_rollouts(scope)

    def count_rollouts(
        self,
        rubric: str | None = None,
        outcome: str | None = None,
        task: str | None = None,
        *,
        version: int | None = None,
        min_reward: float | None = None,
        max_reward: float | None = None,
        where: str | None = None,
        **within: Unpack[Within],
    ) -> int:
        """How many rollouts match, as `rollouts` would list them with no `limit`."""
        wanted = RolloutFilter(rubric, outcome, task, version, min_reward, max_reward, where)
        with self._scope(within) as scope:
            return count_rollouts(scope, wanted)

    def scan_rollouts(self, **within: Unpack[Within]) -> "pl.LazyFrame":
        """The rollouts as a Polars lazy frame, by default of every split. Transcripts are read only if selected."""
        from .reports.frames import scan_rollouts  # A trainer can do without Polars.

        return scan_rollouts(lambda: self._scope_of_every_split(within))

    def scan_verdicts(self, **within: Unpack[Within]) -> "pl.LazyFrame":
        """The verdicts that count as a Polars lazy frame, by default of every split."""
        from .reports.frames import scan_verdicts

        return scan_verdicts(lambda: self._scope_of_every_split(within))

    def show(self, rollout: str, branch: int | None = None, **within: Unpack[Within]) -> RolloutDetails:
        """One rollout with its transcript and verdicts. `branch` finds one that was abandoned."""
        with self._scope(within) as scope:
            return show(scope, rollout, branch)

    def export(
        self, path: Location, *, rollouts: bool = False, force: bool = False, **filters: Unpack[Filters]
    ) -> Exported:
        """The verdicts that count as a plain table, or with `rollouts` the transcripts. By default of every split."""
        from .export.table import export  # Reports have no use for Arrow's writers, which are slow to import.

        wanted, within = _filter_and_within(filters)
        with self._scope_of_every_split(within) as scope:
            return export(scope, wanted, Path(path).expanduser(), rollouts=rollouts, force=force)

    def export_dataset(
        self,
        path: Location,
        kind: str,
        *,
        guidance: bool = False,
        held_out: bool = False,
        threshold: float | None = None,
        force: bool = False,
        **filters: Unpack[Filters],
    ) -> DatasetExported:
        """Writes a .jsonl or .parquet dataset for TRL's "sft", "dpo" or "kto" trainer.

        `guidance` keeps skills and scaffolds in the prompts, and `held_out` keeps a trained run's other splits.
        Rollouts rank by their verdict on `rubric`, else by reward, else by the share of rubrics passed. KTO's label
        is whether that reaches `threshold`. For example: `run.export_dataset("good.jsonl", "sft", min_reward=1)`.
        """
        from .export.dataset import DatasetOptions, export_dataset

        options = DatasetOptions(kind, guidance, held_out or bool(filters.get("split")), threshold)
        wanted, within = _filter_and_within(filters)
        with self._scope_of_every_split(within) as scope:
            return export_dataset(scope, wanted, options, Path(path).expanduser(), force=force)

    def history(self, kind: str | None = None, **within: Unpack[Within]) -> list[HistoryRow]:
        """The decisions, in order: all, or those of one kind."""
        with self._scope(within) as scope:
            return history(scope, kind)

    def why(
        self, id: str, kind: str | None = None, *, version: int | None = None, **within: Unpack[Within]
    ) -> Explanation:
        """Explains a rubric, skill, gate, rollout, task or checkpoint.

        `kind` says which, where two have the same id. `version` names another version of a rubric than the newest.
        """
        with self._scope(within) as scope:
            return why(scope, id, kind, version)

    def replay(self, progress: Progress | None = None) -> Replay:
        """Recomputes every decision that a rule made, and compares it with the recorded one."""
        from .audit.replay import replay

        with self._scope({}):
            return replay(self._database, self.name, progress)

    def what_if(
        self, settings: Mapping[str, Any] | None = None, *, recipe: str | None = None, **within: Unpack[Within]
    ) -> WhatIf:
        """What a lifecycle, on today's verdicts, or a distilling gate would decide with other `settings`.

        They are such as `{"lifecycle.retire_at": 0.95}` or `{"gate.warmup_steps": 0}`.
        """
        from .audit.what_if import what_if

        with self._scope(within) as scope:
            return what_if(scope, settings or {}, recipe)

    def audit(self, **within: Unpack[Within]) -> list[AuditWarning]:
        """Every warning about the run's retirements, rubrics, reward and judges."""
        with self._scope(within) as scope:
            return audit(scope)

    def agreement(self, first: str, second: str, **within: Unpack[Within]) -> Agreement:
        """How often two judges agree, on each rubric's newest version. The name "human" stands for any person."""
        with self._scope(within) as scope:
            return agreement(scope, first, second)

    def agreement_by(self, by: str, first: str, second: str, **within: Unpack[Within]) -> list[GroupAgreement]:
        """The agreement for each version of each "rubric", or for each "step"."""
        with self._scope(within) as scope:
            return agreement_by(scope, by, first, second)

    def calibrate(
        self,
        rubric: str | None = None,
        judge: str | None = None,
        *,
        older_labels: bool = False,
        **within: Unpack[Within],
    ) -> list[Calibration]:
        """Each judge's sensitivity and specificity by people's labels, and the pass rate corrected for them.

        Labels count for the version that they were given on. `older_labels` carries them to newer wordings.
        """
        with self._scope(within) as scope:
            return calibrate(scope, rubric, judge, older_labels=older_labels)

    def sample_to_label(
        self, path: Location, size: int, rubric: str | None = None, judge: str | None = None, **within: Unpack[Within]
    ) -> Exported:
        """Writes `size` unlabelled verdicts, half from each of the judge's outcomes, as a sheet to fill in."""
        from .export.labels import write_sample

        with self._scope(within) as scope:
            return write_sample(scope, Path(path).expanduser(), size, rubric, judge)

    def _decide(
        self,
        make: Callable[[EditTransaction], Sequence[Event]],
        about: Sequence[str] | None,
        reason: str | None,
        by: str | None,
    ) -> Edited:
        self.flush()
        return EditTransaction(self._database, self.name, reason, by, about).commit(make)

    def archive(self, *, reason: str | None = None, by: str | None = None) -> RunRow:
        """Hides the run from lists. Nothing is deleted, and it still works when it is named."""
        self.flush()
        return run_edits.set_archived(self._database, self.name, "archive", reason, by)

    def restore(self, *, reason: str | None = None, by: str | None = None) -> RunRow:
        """Brings an archived run back into lists."""
        self.flush()
        return run_edits.set_archived(self._database, self.name, "restore", reason, by)

    def tag(self, *tags: str, remove: bool = False, reason: str | None = None, by: str | None = None) -> RunRow:
        """Adds tags, by which `Ledger.runs` finds the run, or removes them."""
        self.flush()
        return run_edits.set_tags(self._database, self.name, tags, "untag" if remove else "tag", reason, by)

    def add_rubric(self, id: str, criterion: str, *, reason: str, by: str | None = None, **fields: Any) -> Edited:
        """Adds a rubric. `fields` are those of a rubric file, such as `capability`, `weight`, `task` and `skill`."""
        pair = rubric_edits.new_pair(id, criterion, fields)
        return self._decide(lambda edit: rubric_edits.add(edit, pair), [pair.full_id], reason, by)

    def revise_rubric(
        self,
        id: str,
        criterion: str | None = None,
        *,
        reason: str,
        by: str | None = None,
        if_version: int | None = None,
        **fields: Any,
    ) -> Edited:
        """Starts a new version, whose verdicts are never mixed with the old one's.

        `if_version` is the version that you read. If someone has revised it since, this raises `Conflict`.
        """
        given = {name: value for name, value in (fields | {"criterion": criterion}).items() if value is not None}
        return self._decide(lambda edit: rubric_edits.revise(edit, id, given, None, if_version), [id], reason, by)

    def retire_rubric(self, id: str, *, reason: str, by: str | None = None) -> Edited:
        return self._decide(lambda edit: rubric_edits.retire(edit, id), [id], reason, by)

    def reinstate_rubric(self, id: str, *, reason: str, by: str | None = None) -> Edited:
        return self._decide(lambda edit: rubric_edits.reinstate(edit, id), [id], reason, by)

    def reinstate_distrusted(self, *, reason: str, by: str | None = None) -> Edited:
        """Reinstates, in one commit, every rubric that a rule retired on verdicts which are now distrusted."""
        with self._scope({}) as scope:
            ids = on_distrusted_evidence(scope)
        return self._decide(lambda edit: rubric_edits.reinstate_all(edit, ids), None, reason, by)

    def add_skill(self, id: str, text: str, *, reason: str, by: str | None = None, active: bool = False) -> Edited:
        """Adds a skill. With a rubric's id, it is that rubric's skill."""
        return self._decide(lambda edit: skill_edits.add(edit, id, text, active=active), [id], reason, by)

    def revise_skill(
        self, id: str, text: str, *, reason: str, by: str | None = None, if_version: int | None = None
    ) -> Edited:
        """Starts a new version. `if_version` is as in `revise_rubric`."""
        return self._decide(lambda edit: skill_edits.revise(edit, id, text, if_version), [id], reason, by)

    def activate_skill(self, id: str, *, reason: str, by: str | None = None) -> Edited:
        return self._decide(lambda edit: skill_edits.set_shown(edit, id, shown=True), [id], reason, by)

    def hide_skill(self, id: str, *, reason: str, by: str | None = None) -> Edited:
        return self._decide(lambda edit: skill_edits.set_shown(edit, id, shown=False), [id], reason, by)

    def load_pool(
        self,
        rubrics: Iterable[Pair | Mapping[str, Any]] = (),
        skills: Iterable[LoneSkill | SkillCard | Mapping[str, Any]] = (),
        *,
        reason: str,
        by: str | None = None,
    ) -> Edited:
        """Adds what is new and revises what reads otherwise, as in `load_pool(*read_pool(path), reason=…)`."""
        pairs = pair_list(rubrics, "rubrics")
        lone = skill_list(skills, "skills")
        return self._decide(lambda edit: loading.load(edit, pairs, lone), None, reason, by)

    def export_pool(
        self, path: Location, *, retired: bool = False, force: bool = False, at_step: int | None = None
    ) -> PoolExported:
        """Writes the pool as a TOML file that another run can name as its `rubrics`."""
        with self._scope({"at_step": at_step}) as scope:
            return pool_export.export_pool(scope, path, retired=retired, force=force)

    def export_skills(
        self, path: Location, *, retired: bool = False, force: bool = False, at_step: int | None = None
    ) -> SkillsExported:
        """Writes a folder with a SKILL.md for each skill."""
        with self._scope({"at_step": at_step}) as scope:
            return pool_export.export_skills(scope, path, retired=retired, force=force)

    def set_verdict(
        self,
        rollout: str,
        rubric: str,
        outcome: str | bool,
        *,
        reason: str,
        by: str | None = None,
        second_opinion: bool = False,
        version: int | None = None,
    ) -> VerdictSet:
        """Records a person's verdict, which counts before any judge's, or as a `second_opinion` after them.

        It is on the rubric's `version`: by default the newest that the rollout was judged on, else the newest.
        """
        with self._scope({}) as scope:
            return judge_edits.set_verdict(scope, rollout, rubric, outcome, reason, by, second_opinion, version)

    def withdraw_verdict(
        self, rollout: str, rubric: str, *, reason: str, by: str | None = None, version: int | None = None
    ) -> VerdictSet:
        """Takes back a person's own verdict. It stays in the log. `version` is as in `set_verdict`."""
        with self._scope({}) as scope:
            return judge_edits.withdraw_verdict(scope, rollout, rubric, reason, by, version)

    def distrust_judge(
        self,
        judge: str,
        steps: tuple[int, int] | None = None,
        *,
        reason: str | None = None,
        by: str | None = None,
        dry_run: bool = False,
    ) -> Distrust:
        """Makes a judge's verdicts count for nothing, and says what rested on them. A dry run needs no reason."""
        with self._scope({"steps": steps}) as scope:
            require_judge(scope, judge)
            rested: Distrust = {**impact(scope, judge), "dry_run": dry_run, "notes": []}
        if dry_run:
            return rested
        decided = self._decide(lambda edit: judge_edits.set_trust(edit, judge, steps, "distrust"), (), reason, by)
        return cast(Distrust, {**rested, **decided})

    def trust_judge(
        self, judge: str, steps: tuple[int, int] | None = None, *, reason: str, by: str | None = None
    ) -> Trusted:
        with self._scope({"steps": steps}) as scope:
            require_judge(scope, judge)
        decided = self._decide(lambda edit: judge_edits.set_trust(edit, judge, steps, "trust"), (), reason, by)
        return {**decided, "judge": judge, "steps": steps}

    def rejudge(
        self,
        judge: AnyJudge,
        name: str,
        *,
        steps: tuple[int, int] | None = None,
        split: str | None = None,
        style: JudgingSettings | None = None,
        progress: Progress | None = None,
        new_wordings: bool = False,
    ) -> Rejudged:
        """Judges each rollout again on the rubrics that it has verdicts for. A second call does only what is left.

        A rubric that has been revised since is asked in the old wording, with a warning, unless `new_wordings` is set.
        """
        from .orchestrator.user_code import as_judges
        from .workbench.rejudge import Rejudging

        with self._scope_of_every_split({"steps": steps, "split": split}) as scope:
            rejudging = Rejudging(scope, as_judges({name: judge})[name], name, style, new_wordings=new_wordings)
        return rejudging.run(progress)

    def grade(
        self,
        judge: Judges,
        rubrics: Iterable[Pair | Mapping[str, Any]] = (),
        *,
        only: Sequence[str] = (),
        limit: int | None = None,
        dry_run: bool = False,
        budget: float | None = None,
        max_requests: int | None = None,
        style: JudgingSettings | None = None,
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> Graded:
        """Judges the rollouts that lack a verdict on `rubrics`, or else on the run's own. `only` picks some by id.

        A second call does only what is left. `budget` is money, at the judge's prices. Every split is covered.

            run.grade(LlmJudge(url, model), [{"id": "polite", "criterion": "Stays polite."}], max_reward=0)
        """
        from .orchestrator.user_code import as_judges
        from .workbench.budget import Budget
        from .workbench.grading import Grading
        from .workbench.wordings import Wordings

        judges = as_judges(judge)
        ids = [only] if isinstance(only, str) else [*only]
        ids += filter(None, [filters.pop("rubric", None)])
        version = filters.pop("version", None)
        wanted, within = _filter_and_within(filters)
        with self._scope_of_every_split(within) as scope:
            chosen = Wordings(scope).choose(pair_list(rubrics, "rubrics"), ids, version)
            grading = Grading(scope, judges, chosen, wanted, style, Budget(judges, budget, max_requests))
        return grading.estimate(limit, progress) if dry_run else grading.run(limit, progress)

    def discover(
        self,
        judge: Judges,
        to: Location | None = None,
        *,
        reflector: Reflector | Iterable[Pair | Mapping[str, Any]] | None = None,
        limit: int = 40,
        seed: int = 0,
        force: bool = False,
        style: JudgingSettings | None = None,
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> list[Candidate]:
        """Proposes rubrics from `limit` rollouts, tries them on as many others, and ranks them. No pool changes.

        `to` is a TOML file to write them to. By default the judge's own model proposes them.
        """
        from .orchestrator.user_code import as_judges, as_reflector
        from .workbench.candidate_file import write_candidates
        from .workbench.discovery import Discovery

        files = [] if to is None else [Path(to).expanduser()]
        pool_export.require_ours(files, force=force)
        wanted, within = _filter_and_within(filters)
        with self._scope(within) as scope:
            discovery = Discovery(
                scope, as_judges(judge), as_reflector(reflector), wanted, style, limit=limit, seed=seed
            )
        candidates = discovery.run(progress)
        if files and candidates:
            write_candidates(files[0], self.name, candidates)
        return candidates

    def try_rubric(
        self,
        id: str,
        judge: AnyJudge,
        criterion: str | None = None,
        *,
        condition: str | None = None,
        rule: str | None = None,
        name: str = "main",
        style: JudgingSettings | None = None,
        progress: Progress | None = None,
        **within: Unpack[Within],
    ) -> Tried:
        """Holds a new wording and the current one against people's labels, as the judge `name` reads them."""
        from .orchestrator.user_code import as_judges
        from .workbench.rewording import Rewording

        fields = {"criterion": criterion, "condition": condition, "rule": rule}
        given = {field: text for field, text in fields.items() if text is not None}
        with self._scope_of_every_split(within) as scope:
            rewording = Rewording(scope, id, given, as_judges({name: judge})[name], name, style)
        return rewording.run(progress)
