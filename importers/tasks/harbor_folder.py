"""Harbor's task folders, as Terminal-Bench and SkillsBench have them."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...schemas.errors import BadInput
from ...schemas.facts import Task
from ...schemas.storable import storable
from ...schemas.task_rows import TaskReader, TaskSet
from ...schemas.validation import validated
from ..files.text import read_text, read_toml

logger = logging.getLogger("rubricdb")

_CONFIG = "task.toml"
_INSTRUCTION = "instruction.md"
_FORMAT = {"format": "harbor"}
_LABELS = ("category", "difficulty", "tags")  # The rest of `[metadata]` may describe the solution.
_DESCRIPTIVE = {"version", "schema_version", "task", "source", "solution"}
_CANARY_LINES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))+", re.IGNORECASE)

_AboveZero = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Annotated[str, BeforeValidator(str)]]


class _Table(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class AgentTable(_Table):
    timeout_sec: _AboveZero | None = None
    user: str | int | None = None


class EnvironmentTable(_Table):
    build_timeout_sec: _AboveZero = 600.0
    docker_image: str | None = None
    workdir: str | None = None
    cpus: _AboveZero | None = None
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    env: _Variables = Field(default_factory=dict)


class VerifierTable(_Table):
    timeout_sec: _AboveZero = 600.0
    user: str | int | None = None
    env: _Variables = Field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None


class Artifact(_Table):
    source: str


class TaskConfig(_Table):
    """A `task.toml`, with Harbor's defaults."""

    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable()
    artifacts: list[str | Artifact] = Field(default_factory=list)

    @property
    def unread(self) -> dict[str, Any]:
        """The settings that ask for something and that no field here holds, by dotted name."""
        tables: dict[str, _Table] = {
            "": self,
            "agent.": self.agent,
            "verifier.": self.verifier,
            "environment.": self.environment,
        }
        tables["verifier.environment."] = self.verifier.environment or _Table()
        tables |= {f"artifacts.{n}.": one for n, one in enumerate(self.artifacts) if isinstance(one, Artifact)}
        given = {
            place + name: one for place, table in tables.items() for name, one in (table.model_extra or {}).items()
        }
        return {name: value for name, value in given.items() if value and name not in _DESCRIPTIVE}


@dataclass(frozen=True)
class HarborTask:
    """A task's folder. Its name is the task's id."""

    folder: Path
    config: TaskConfig
    has_tests_built_in: bool = False  # True of a separate verifier that has an image of its own.

    @classmethod
    def at(cls, folder: Path, encoding: str | None = None) -> "HarborTask":
        path = folder / _CONFIG
        return cls(folder, validated(TaskConfig, read_toml(path, encoding), str(path), noun="setting"))

    @property
    def context(self) -> Path:
        """The Dockerfile's build context."""
        return self.tests if self.has_tests_built_in else self.folder / "environment"

    @property
    def dockerfile(self) -> Path:
        return self.context / "Dockerfile"

    @property
    def tests(self) -> Path:
        return self.folder / "tests"

    @property
    def artifacts(self) -> list[str]:
        """The paths that a separate verifier gets from the policy, each before those within it."""
        named = (one if isinstance(one, str) else one.source for one in self.config.artifacts)
        return sorted({"/logs/artifacts", *(path.rstrip("/") for path in named)})

    @property
    def separate_verifier(self) -> "HarborTask | None":
        """The task as its verifier's own sandbox is built, if it has one. The image is chosen as Harbor does."""
        verifier = self.config.verifier
        if verifier.environment_mode != "separate" and verifier.environment is None:
            return None
        own_image = verifier.environment.docker_image if verifier.environment else None
        is_built_in = bool(own_image) or (self.tests / "Dockerfile").is_file()
        image = own_image if is_built_in else self.config.environment.docker_image
        environment = (verifier.environment or self.config.environment).model_copy(update={"docker_image": image})
        shared = verifier.model_copy(update={"environment_mode": None, "environment": None})
        tables = {"environment": environment, "verifier": shared, "agent": AgentTable()}
        return HarborTask(self.folder, self.config.model_copy(update=tables), is_built_in)


def is_from_harbor(task: Task) -> bool:
    return task.data.items() >= _FORMAT.items()


def _search(folder: Path, above: frozenset[Path], passed_over: list[Path]) -> Iterator[Path]:
    if (folder / _CONFIG).exists() or (folder / _INSTRUCTION).exists():
        yield folder
        return
    above |= {folder.resolve()}
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith((".", "__")) and child.resolve() not in above:
            within: list[Path] = []
            found = list(_search(child, above, within))
            passed_over += within if found else [child]
            yield from found


def find_task_folders(top: Path, exclude: Collection[str] = ()) -> tuple[dict[str, Path], list[Path]]:
    """The task folders at or below `top` by name, less those to `exclude`, and the folders that hold none."""
    passed_over: list[Path] = []
    folders: dict[str, Path] = {}
    try:
        for folder in _search(top, frozenset(), passed_over):
            name = Path(os.path.abspath(folder)).name  # noqa: PTH100 A link keeps its own name.
            if name not in exclude and folders.setdefault(name, folder) != folder:
                raise BadInput(f"{folders[name]} and {folder} have the same name, which is a task's id. Rename one.")
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be read: {error.strerror}.") from None
    return folders, passed_over


def _row(name: str, task: HarborTask, encoding: str | None) -> dict[str, Any]:
    path = task.folder / _INSTRUCTION
    if task.config.unread.get("steps"):
        raise BadInput(f"{task.folder} is a task of several steps, and those cannot be played.")
    prompt = _CANARY_LINES.sub("", read_text(path, encoding)).strip()  # As Harbor does.
    if not prompt:
        raise BadInput(f"{path} is empty.")
    if not (task.tests / "test.sh").is_file():
        raise BadInput(f"{task.folder} has no tests/test.sh, which gives a Harbor task its reward.")
    labels = {label: task.config.metadata[label] for label in _LABELS if label in task.config.metadata}
    return {"id": name, "prompt": prompt, **_FORMAT, **({"metadata": storable(labels)} if labels else {})}


def how_to_exclude(names: Collection[str]) -> str:
    return f"\nTo go on without them, set tasks.exclude = {json.dumps(sorted(names), ensure_ascii=False)}"


def read_harbor_tasks(
    top: Path, columns: Mapping[str, str] | None, encoding: str | None, exclude: Collection[str], *, is_held_out: bool
) -> TaskSet:
    """Reads a folder of tasks, or one task's. A task holds its instruction and labels: no path, test or solution."""
    folders, passed_over = find_task_folders(top, exclude)
    if not folders and exclude and find_task_folders(top)[0]:
        raise BadInput(f"tasks.exclude leaves no task in {top}.")
    if not folders:
        raise BadInput(
            f"{top} is a folder with no Harbor task in it: none has a {_CONFIG}. Name such a folder, or a file."
        )
    if passed_over:
        logger.warning("%s has no %s, and is left out (%d such in all).", passed_over[0], _CONFIG, len(passed_over))
    tasks: dict[str, HarborTask] = {}
    rows = []
    problems: dict[str, str] = {}
    for name, folder in folders.items():
        try:
            tasks[name] = HarborTask.at(folder, encoding)
            rows.append((str(folder), _row(name, tasks[name], encoding)))
        except BadInput as error:
            problems[name] = f"\n  {error}"
    if problems:
        listed = f"{len(problems):,} of {len(folders):,} tasks cannot be read:{''.join(problems.values())}"
        raise BadInput(listed + (how_to_exclude([*exclude, *problems]) if rows else ""))
    reader = TaskReader(str(top), columns)
    reader.read(rows)
    found = reader.finish(may_lack_columns=is_held_out)
    unread_settings = sorted({name for task in tasks.values() for name in task.config.unread})
    found.unread = [name for name in found.unread if name not in _FORMAT] + unread_settings
    return found
