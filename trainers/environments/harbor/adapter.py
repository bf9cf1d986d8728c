"""`env.name = "harbor"`: chooses the sandbox, finds each task's folder, and builds every task before a run."""

import asyncio
import filecmp
import logging
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ....importers.tasks.harbor_folder import HarborTask, find_task_folders, is_from_harbor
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
    names = {path.relative_to(top) for top in (one, other) for path in top.rglob("*") if path.is_file()}
    equal, _, _ = filecmp.cmpfiles(one, other, names, shallow=False)
    return len(equal) == len(names)


class HarborAdapter(Adapter):
    """A task's id is its folder's name, so the ledger holds no path, and the folders may move."""

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self._options = validated(HarborOptions, settings.options, f"{where}.options", noun="option")

    def make(self) -> HarborEnvironment:
        options = self._options
        return HarborEnvironment(self._sandbox_for, self.settings.timeout_s, options.max_output_bytes, options.system)

    def problem_with(self, task: Task) -> str | None:
        if is_from_harbor(task) and task.id in self._folders:
            return None
        return f"{task.id!r} is not a Harbor task's folder under tasks.train or tasks.eval"

    def settings_for(self, task: Task) -> EnvSettings:
        """The environment keeps each limit itself, so the scheduler's must not come first."""
        try:
            config = self._harbor_task(task).config
        except BadInput:  # Its `reset` says so.
            return self.settings
        longest_s = max(self.settings.timeout_s, config.environment.build_timeout_sec, config.verifier.timeout_sec)
        return self.settings.model_copy(update={"timeout_s": longest_s + _OVERHEAD_S})

    def require_ready(self) -> None:
        self._require_a_sandbox()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_BUILDS_AT_ONCE)) as threads:
            outcomes = dict(zip(self._folders, threads.map(self._check, self._folders.values()), strict=True))
        problems = [f"\n  {name}: {one}" for name, one in outcomes.items() if isinstance(one, Unbuildable)]
        if problems:
            count = f"{len(problems):,} of {len(outcomes):,}"
            raise BadInput(
                f"With {self._kind}, {count} tasks cannot be played. Mend or remove them:{''.join(problems)}"
            )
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

    @cached_property
    def _folders(self) -> dict[str, Path]:
        folders: dict[str, Path] = {}
        for top in filter(Path.is_dir, self.task_paths):
            for name, folder in find_task_folders(top)[0].items():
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

    def _check(self, folder: Path) -> list[str] | Unbuildable:
        """What of a task is not applied, or why it cannot be played."""
        task = HarborTask.at(folder)
        try:
            sandbox = self._sandbox(task)
            try:
                asyncio.run(sandbox.check())
            finally:
                sandbox.close()
        except Unbuildable as error:
            return error
        except (BadInput, OSError) as error:
            return Unbuildable(str(error))
        return [*sandbox.notes, *unapplied(task)]

    def _harbor_task(self, task: Task) -> HarborTask:
        problem = self.problem_with(task)
        if problem:
            raise BadInput(problem)
        return HarborTask.at(self._folders[task.id])

    def _sandbox_for(self, task: Task) -> Sandbox:
        return self._sandbox(self._harbor_task(task))

    def _sandbox(self, task: HarborTask) -> Sandbox:
        require_supported(task)
        options = self._options
        if self._kind == "docker":
            return DockerSandbox(task, verifier_network=options.verifier_network, keep_processes=options.keep_processes)
        return BubblewrapSandbox(task, self._host)
