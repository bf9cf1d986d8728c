"""`env.name = "harbor"`: chooses the sandbox, finds each task's folder, and builds every task before a run."""

import asyncio
import filecmp
import logging
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ....importers.tasks.harbor_folder import HarborTask, find_task_folders, how_to_exclude, is_from_harbor
from ....ledger.log.disk import files_in
from ....schemas.errors import BadInput
from ....schemas.facts import Task
from ....schemas.settings import EnvSettings
from ....schemas.validation import validated
from ....schemas.values import Frozen
from ..adapter import Adapter
from .bubblewrap import BubblewrapSandbox, why_no_bubblewrap
from .demands import require_supported, unapplied
from .docker import DockerSandbox, why_no_docker
from .environment import HarborEnvironment
from .host import Host, host_with
from .sandbox import Sandbox, Unbuildable

logger = logging.getLogger("rubricdb")

_OVERHEAD_S = 600.0  # Beyond a task's own limits, for starting a sandbox and copying files.
_MOST_BUILDS_AT_ONCE = 8
_QUIET_FOR_S = 5.0


class HarborOptions(Frozen):
    """`env.options`. `python` is for bubblewrap alone, and the last two are for Docker."""

    sandbox: Literal["docker", "bubblewrap"] | None = None
    system: str = ""
    max_output_bytes: Annotated[int, Field(ge=2)] = 8000
    python: str | None = None
    verifier_network: bool | None = None
    keep_processes: bool = False


@cache
def _why_no_docker(search_path: str | None) -> str | None:
    """Asked once, so that a run does not change its sandbox when the engine is down for a moment."""
    return why_no_docker()


def _are_alike(one: Path, other: Path) -> bool:
    """Whether two folders are one, or hold the same files."""
    if one.samefile(other):
        return True
    names = files_in(one).keys() | files_in(other).keys()
    equal, _, _ = filecmp.cmpfiles(one, other, names, shallow=False)
    return len(equal) == len(names)


def _parts_of(task: HarborTask) -> list[HarborTask]:
    """One for each sandbox that a rollout needs."""
    return [part for part in (task, task.separate_verifier) if part]


class HarborAdapter(Adapter):
    """A task's id is its folder's name, so the ledger holds no path, and the folders may move."""

    plays_written_tasks = False

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self._options = validated(HarborOptions, settings.options, f"{where}.options", noun="option")

    def make(self) -> HarborEnvironment:
        options = self._options
        return HarborEnvironment(
            self._harbor_task, self._sandbox, self.settings.timeout_s, options.max_output_bytes, options.system
        )

    def problem_with(self, task: Task) -> str | None:
        if is_from_harbor(task) and task.id in self._folders:
            return None
        return f"{task.id!r} is not a Harbor task's folder under tasks.train or tasks.eval"

    def settings_for(self, task: Task) -> EnvSettings:
        """The environment keeps each limit itself, so the scheduler's must not come first."""
        try:
            found = self._harbor_task(task)
        except BadInput:  # Its `reset` says so.
            return self.settings
        builds_s = sum(one.config.environment.build_timeout_sec for one in _parts_of(found))
        longest_s = max(self.settings.timeout_s, builds_s + found.config.verifier.timeout_sec)
        return self.settings.model_copy(update={"timeout_s": longest_s + _OVERHEAD_S})

    def require_ready(self) -> None:
        self._require_a_sandbox()
        outcomes = self._check_all()
        problems = {name: f"\n  {name}: {one}" for name, one in outcomes.items() if isinstance(one, Unbuildable)}
        if problems:
            listed = f"{len(problems):,} of {len(outcomes):,} tasks cannot be played:{''.join(problems.values())}"
            advice = how_to_exclude([*self._excluded, *problems]) if len(problems) < len(outcomes) else ""
            raise BadInput(f"With {self._kind}, {listed}{advice}")
        noted: dict[str, list[str]] = defaultdict(list)
        for name, notes in outcomes.items():
            for note in dict.fromkeys(notes if isinstance(notes, list) else ()):
                noted[note].append(name)
        for note, names in noted.items():
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            logger.warning("With %s, in %s%s: %s.", self._kind, names[0], others, note)

    @cached_property
    def _kind(self) -> str:
        return self._options.sandbox or ("bubblewrap" if _why_no_docker(os.environ.get("PATH")) else "docker")

    @cached_property
    def _host(self) -> Host:
        return host_with(self.folder / Path(self._options.python or sys.executable).expanduser())

    @property
    def _excluded(self) -> list[str]:
        return self.task_files.exclude if self.task_files else []

    @cached_property
    def _folders(self) -> dict[str, Path]:
        folders: dict[str, Path] = {}
        names = (self.task_files.train, self.task_files.eval) if self.task_files else ()
        tops = [self.folder / Path(name).expanduser() for name in names if name]
        for top in filter(Path.is_dir, tops):
            for name, folder in find_task_folders(top, self._excluded)[0].items():
                if not _are_alike(folders.setdefault(name, folder), folder):
                    raise BadInput(
                        f"{folders[name]} and {folder} have the same name, which is a task's id. Rename one."
                    )
        return folders

    def _require_a_sandbox(self) -> None:
        with ThreadPoolExecutor(1) as thread:  # The caller's may have an event loop running.
            probe = (
                thread.submit(why_no_docker) if self._kind == "docker" else thread.submit(why_no_bubblewrap, self._host)
            )
        problem = probe.result()
        if problem and not self._options.sandbox:
            problem = f"{_why_no_docker(os.environ.get('PATH'))}, and {problem}"
        if problem:
            raise BadInput(f"Harbor tasks need a sandbox, since a model's commands never run on the host: {problem}.")
        of_the_other = ("python",) if self._kind == "docker" else ("verifier_network", "keep_processes")
        for name in of_the_other:
            if getattr(self._options, name):
                raise BadInput(f"{self.where}.options.{name} does not apply to {self._kind}, which is the sandbox.")

    def _check_all(self) -> dict[str, list[str] | Unbuildable]:
        threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_BUILDS_AT_ONCE))
        checks = {name: threads.submit(self._check, folder) for name, folder in self._folders.items()}
        try:
            while waiting := wait(checks.values(), _QUIET_FOR_S).not_done:
                oldest = next(name for name, check in checks.items() if check in waiting)
                logger.warning(
                    "Checked %d of %d tasks, and building %s.", len(checks) - len(waiting), len(checks), oldest
                )
        finally:
            threads.shutdown(cancel_futures=True)  # Or Ctrl-C would wait for them all.
        return {name: check.result() for name, check in checks.items()}

    def _check(self, folder: Path) -> list[str] | Unbuildable:
        """What of a task is not applied, or why it cannot be played."""
        notes: list[str] = []
        whose = ""
        try:
            for part in _parts_of(self._task_at(folder)):
                with closing(self._sandbox(part)) as sandbox:
                    asyncio.run(sandbox.check())
                notes += [*sandbox.notes, *unapplied(part)]
                whose = "its separate verifier: "
        except (Unbuildable, BadInput, OSError) as error:
            return Unbuildable(f"{whose}{error}")
        return notes

    def _harbor_task(self, task: Task) -> HarborTask:
        problem = self.problem_with(task)
        if problem:
            raise BadInput(problem)
        return self._task_at(self._folders[task.id])

    def _task_at(self, folder: Path) -> HarborTask:
        return HarborTask.at(folder, self.task_files.encoding if self.task_files else None)

    def _sandbox(self, task: HarborTask) -> Sandbox:
        require_supported(task)
        options = self._options
        if self._kind == "docker":
            return DockerSandbox(task, verifier_network=options.verifier_network, keep_processes=options.keep_processes)
        return BubblewrapSandbox(task, self._host)
