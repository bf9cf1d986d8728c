"""A ledger: the log of one folder, Kafka topic or bucket, with every run in it."""

import atexit
import concurrent.futures.thread  # noqa: F401 (PyArrow may first load pandas at exit, when this cannot be imported)
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Union

from ..schemas.calls import AnyJudge, Policy, Reflector, Scorer
from ..schemas.errors import RubricdbError
from ..schemas.facts import Task
from ..schemas.pair import Pair, pair_list
from ..schemas.settings import DEFAULT_RECIPE, Settings
from ..schemas.skill_card import LoneSkill, SkillCard, skill_list
from ..schemas.task_rows import TaskSet, task_set
from .audit.results import Diff
from .ingest.recording.recorder import Recorder
from .log.files import FileLog
from .log.locations import Location, open_log
from .projections.database import Database
from .reports.runs import RunRow, find_run, list_runs
from .reports.settings import recorded_settings
from .reports.sql import run_query
from .run import Run
from .writer import checked_name

if TYPE_CHECKING:
    import polars as pl
    from sqlmodel import Session

    from .orchestrator.driver import Driver
    from .orchestrator.plan import Plan

logger = logging.getLogger("rubricdb")

Tasks = Union[Iterable[Task | Mapping[str, Any] | str], TaskSet, "pl.DataFrame"]
Pairs = Iterable[Pair | Mapping[str, Any]]


class Ledger:
    """An open ledger. Threads may share one; each process opens its own, and any number may write at once."""

    def __init__(self, path: Location | None, *, create: bool) -> None:
        self._database = Database(open_log(path, may_be_new=create))
        self._recorder = Recorder(self._database)
        atexit.register(self._flush_at_exit)

    @classmethod
    def open(cls, path: Location | None = None, *, create: bool = True) -> Self:
        """Opens a folder, `kafka://HOST:PORT/TOPIC`, or a bucket such as `s3://BUCKET/PREFIX`.

        The default is `$RUBRICDB_LEDGER`, else `./rubricdb-data`. A new one is made at the first write.
        """
        return cls(path, create=create)

    @property
    def location(self) -> str:
        """What opens this ledger again."""
        return self._database.log.location

    @property
    def folder(self) -> Path:
        """Where its files are. For a topic or a bucket, that is this host's mirror, which the first commit names."""
        return self._database.log.folder

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._database.is_inherited:  # A fork is leaving its parent's block.
            return
        if kind is None:
            self._database.log.create()
        self.close()

    def flush(self) -> None:
        """When this returns, all that was recorded survives a kill or a power cut."""
        self._recorder.flush()

    def _flush_at_exit(self) -> None:
        if self._database.is_inherited:  # A fork's copy of the buffer is its parent's to commit.
            return
        try:
            self.flush()
        except (RubricdbError, OSError) as error:
            logger.error("What was recorded since the last flush could not be committed at exit. %s", error)

    def close(self) -> None:
        """Flushes, and brings the database file up to date, unless it is large and little was written."""
        self._recorder.close()
        atexit.unregister(self._flush_at_exit)

    def database_file(self) -> Path:
        """Brings `ledger.duckdb` up to date and returns its path, for DuckDB or SQLModel to open read-only."""
        self.flush()
        return self._database.current_file()

    def run(self, name: str | None = None) -> Run:
        """The run of this name, which its first record starts; with no name, the only one that is not archived."""
        if name is None:
            with self._snapshot() as database:
                name = str(find_run(database, None)["run"])
        return Run(checked_name(name), self._database, self._recorder)

    def runs(self, *, archived: bool = False, tag: str | None = None) -> list[RunRow]:
        """The runs, oldest first: with `archived` those too, and with `tag` only those that have it."""
        with self._snapshot() as database:
            shown = (row for row in list_runs(database) if archived or not row["archived"])
            return [row for row in shown if tag is None or tag in row["tags"]]

    def settings(self, run: str) -> Settings | None:
        """The settings in force, or None for a run that no recipe has driven."""
        with self._snapshot() as database:
            return recorded_settings(database, run)

    def diff(self, first: str, second: str, *, run: str | None = None) -> Diff:
        """Compares two runs or ranges of steps. Each side is "RUN", "RUN:40-60", or "40-60" of `run`."""
        from .audit.diff import diff

        with self._snapshot() as database:
            return diff(database, first, second, run)

    def sql(self, query: str) -> "pl.DataFrame":
        import polars as pl  # A trainer can do without Polars.

        database_of(self)
        return pl.DataFrame(run_query(FileLog(self.folder, may_be_new=True), query))

    @contextmanager
    def session(self) -> Iterator["Session"]:
        """A read-only SQLModel session on the ledger as it stands, for the classes of `rubricdb.schemas.tables`."""
        from .reports.orm import read_only_session  # SQLModel is slow to import.

        database_of(self)
        with read_only_session(FileLog(self.folder, may_be_new=True)) as session:
            yield session

    def drive(
        self,
        run: str,
        *,
        recipe: str = DEFAULT_RECIPE,
        tasks: Tasks,
        policy: Policy,
        judge: AnyJudge | Mapping[str, AnyJudge] | None = None,
        reflector: Reflector | Pairs | None = None,
        rubrics: Pairs = (),
        eval_tasks: Tasks = (),
        settings: Mapping[str, Any] | None = None,
        skills: Iterable[LoneSkill | SkillCard | Mapping[str, Any]] = (),
        scorer: Scorer | None = None,
        background: bool = False,
    ) -> "Driver":
        """Start or resume a run that feeds your own trainer. `settings` are those of a config, nested or dotted.

        With `background`, the policy is called in other threads, and with a `rollout.lag` while you train. It must
        then sample with the weights that each request's `policy_version` names.
        """
        from .orchestrator.plan import Plan, UsersVersions
        from .orchestrator.user_code import as_judges, as_reflector, import_own_parts, settings_for
        from .rules.recipes import resolve_settings

        judges = as_judges(judge)
        reflecting = as_reflector(reflector)
        resolved = resolve_settings({"recipe": recipe}, settings or {}, settings_for(judges, reflecting))
        import_own_parts(resolved, Path.cwd())
        training = task_set(tasks, "tasks")
        plan = Plan(
            run=run,
            source="drive",
            settings=resolved,
            tasks=training,
            eval_tasks=task_set(eval_tasks, "eval_tasks").apart_from(training),
            rubrics=pair_list(rubrics, "rubrics"),
            policy=policy,
            judges=judges,
            reflector=reflecting,
            skills=skill_list(skills, "skills"),
            scorer=scorer,
            versions=UsersVersions() if background else None,
        )
        return self._drive(plan)

    def _drive(self, plan: "Plan") -> "Driver":
        from .orchestrator.driver import Driver

        plan.warn()
        self.flush()
        return Driver(self._database, plan)

    @contextmanager
    def _snapshot(self) -> Iterator[Database]:
        """The database with all that was recorded so far, held still for the length of the block."""
        self.flush()
        with self._database.snapshot():
            yield self._database


def drive_plan(ledger: Ledger, plan: "Plan") -> "Driver":
    """Starts or resumes a run for one of this package's own trainers, whose plans come from a config."""
    return ledger._drive(plan)


def database_of(ledger: Ledger) -> Database:
    """A ledger's database, flushed and up to date, for this package's own trainers."""
    with ledger._snapshot() as database:
        return database
