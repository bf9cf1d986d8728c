"""Harbor's folders, as Terminal-Bench leaves them: a job holds trials, and a trial is a rollout."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...schemas.validation import validated
from ...schemas.values import Message, Outcome
from ..files.source import Source
from . import atif
from .documents import whole_object
from .entries import Check, entry, warn_of_missing
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, dig, listed, numbers_in, scalars_in
from .ids import bounded, digest
from .messages import prompt_length, question_of
from .protocol import Entry

_OUTCOMES: dict[str, Outcome] = {
    "passed": "pass",
    "failed": "fail",
    "skipped": "not_applicable",
    "pending": "not_applicable",
}
NAME: str = "harbor"
LACKS: str = "steps, and no verdicts or transcript for a trial without a ctrf.json or a trajectory.json"

_RESULT = "result.json"
_CONFIG = "config.json"
# Harbor puts the tests in /tests, and pytest names them from wherever it was started.
_TESTS_FOLDER = re.compile(r"^(\.{0,2}/)*(tests/)?(?=[^:]+::|[^:]+\.py$)")
_RANDOM_ENDING = re.compile(r"__[A-Za-z0-9]{7}$")


class _Test(Loose):
    name: str
    status: str
    file_path: AnyText = None
    filePath: AnyText = None  # As CTRF's own schema has it.
    suite: Any = None
    message: AnyText = None
    trace: AnyText = None

    @property
    def home(self) -> str:
        """The test's file, or else its suite. Empty if the report gives neither."""
        return _TESTS_FOLDER.sub("", self.file_path or self.filePath or "::".join(map(str, listed(self.suite))))

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.status, "error")

    @property
    def cause(self) -> str | None:
        return f"the test's status is {self.status!r:.80}" if self.outcome == "error" else None


class _Results(Loose):
    tests: list[_Test]


class _Report(Loose):
    results: _Results


def tests_in_report(document: Any, where: str) -> list[_Test]:
    """The tests of a CTRF report, which a verifier leaves beside the reward."""
    return validated(_Report, document, where).results.tests


def _names(tests: list[_Test]) -> list[str]:
    """A name for each test that depends neither on the report's order nor on where the tests were started."""
    names = [_TESTS_FOLDER.sub("", test.name) for test in tests]
    if len(set(names)) < len({test.name for test in tests}):
        names = [test.name for test in tests]
    homes = Counter(name for name, _ in {(name, test.home) for name, test in zip(names, tests, strict=True)})
    return [
        f"{test.home}::{name}" if homes[name] > 1 and test.home else name
        for name, test in zip(names, tests, strict=True)
    ]


def _check(test: _Test, name: str, stage: str, task: str) -> Check:
    return Check(
        f"{task}/{stage}{name}",  # Tasks use the same names for their tests.
        test.outcome,
        "\n".join(filter(None, (test.message, test.trace))),
        cause=test.cause,
        wording={"criterion": name, "task": task},
    )


def _compare_tests(source: Source, task: str, tests: set[tuple[str, str]]) -> None:
    """Warns if the trials of a task name different tests, each by its name and its file."""
    if not tests:
        return
    first, expected = source.reading.tests_of_task.setdefault(task, (source.path.parent, tests))
    if tests != expected:
        name, _ = min(tests ^ expected)
        source.warn(
            "other tests",
            f"{source.path.parent} and {first} are trials of {task!r:.80}, but name different tests, such as "
            f"{name!r:.120}. Each name is a rubric, with the verdicts of the trials that have it.",
        )


class _Failure(Loose):
    exception_type: str
    exception_message: AnyText = None


class _Model(Loose):
    name: str | None = None


class _Agent(Loose):
    name: str
    model_info: _Model | None = None


class _Grading(Loose):
    rewards: dict[str, float | None] | None = None


class _Stage(Loose):
    step_name: str
    exception_info: _Failure | None = None


class _Trial(Loose):
    task_name: str
    trial_name: str
    agent_info: _Agent | None = None
    agent_result: Object = Field(default_factory=dict)
    verifier_result: _Grading | None = None
    exception_info: _Failure | None = None
    step_results: Annotated[list[_Stage], NoneIsEmpty] = Field(default_factory=list)


def _outline(source: Source, path: Path) -> dict[str, Any]:
    return source.at(path).first if os.path.isfile(path) else {}  # noqa: PTH113 False where it may not be read.


def _is_trial_result(record: dict[str, Any]) -> bool:
    return record.keys() >= {"trial_name", "task_name"}


def _is_job_result(record: dict[str, Any]) -> bool:
    return record.keys() >= {"n_total_trials", "stats"}


def _is_trial(source: Source, folder: Path) -> bool:
    is_configured = _outline(source, folder / _CONFIG).keys() >= {"trial_name", "task"}
    return is_configured or _is_trial_result(_outline(source, folder / _RESULT))


def recognises(source: Source) -> bool:
    """True for a job or a trial. A folder of jobs is left to be searched, since it may hold other tools' logs too."""
    if not source.path.is_dir():
        return _is_trial_result(source.first) or _is_job_result(source.first)
    return (
        _is_trial(source, source.path)
        or "jobs_dir" in _outline(source, source.path / _CONFIG)
        or _is_job_result(_outline(source, source.path / _RESULT))
    )


def _results(source: Source, top: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(top):
        folders.sort()
        folder = Path(name)
        if _is_trial(source, folder):
            folders.clear()  # What an agent left behind may look like anything.
            if _RESULT in files:
                yield folder / _RESULT
            else:
                source.warn("unfinished", f"{folder} has no {_RESULT}. Trials that have not ended are left out.")


def _reward(source: Source, rewards: dict[str, float | None]) -> float | None:
    if len(rewards) > 1 and "reward" not in rewards:
        source.warn("rewards", f"{source.path} has several rewards, and none named `reward`. They are kept as terms.")
        return None
    return rewards.get("reward", next(iter(rewards.values()), None))


def _stages(folder: Path, trial: _Trial) -> list[tuple[str, Path]]:
    """The trial's folder and that of each of its steps, each with a prefix for its tests' names."""
    there = {path.name: path for path in folder.glob("steps/*")}
    steps = [(f"{one.step_name}/", there[one.step_name]) for one in trial.step_results if one.step_name in there]
    return [("", folder), *steps]


def _trial(source: Source) -> Entry:
    place = str(source.path)
    record = whole_object(source)
    trial = validated(_Trial, record, place)
    source.hide_secrets_of([record.get("config"), _outline(source, source.path.with_name(_CONFIG))])
    task = bounded(trial.task_name)
    messages: list[Message] = []
    tools: list[dict[str, Any]] = []
    checks: list[Check] = []
    tests: set[tuple[str, str]] = set()
    renamed: set[str] = set()
    for stage, folder in _stages(source.path.parent, trial):
        path = folder / "agent" / "trajectory.json"
        if path.is_file():
            file = source.at(path)
            document = whole_object(file)
            if atif.is_trajectory(document):
                trajectory = atif.trajectory(file, str(path), document)
                messages += trajectory.messages
                tools = tools or trajectory.tools
            else:
                source.warn("not ATIF", f"{path} is not in ATIF, so its trial has no transcript.")
        path = folder / "verifier" / "ctrf.json"
        if path.is_file():
            logged = tests_in_report(whole_object(source.at(path)), str(path))
            for test, name in zip(logged, _names(logged), strict=True):
                checks.append(_check(test, name, stage, task))
                tests.add((stage + name, test.home))
                if name != test.name:
                    renamed.add(test.name.partition("::")[0])
    _compare_tests(source, task, tests)
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {}
    failure = next((one.exception_info for one in (trial, *trial.step_results) if one.exception_info), None)
    exception = failure and f"{failure.exception_type}: {failure.exception_message or ''}".removesuffix(": ")
    agent = trial.agent_info
    length = prompt_length(messages)
    unique = "" if _RANDOM_ENDING.search(trial.trial_name) else f"-{digest(record.get('id'), record.get('started_at'))}"
    details = {name: record.get(name) for name in ("task_checksum", "source", "started_at", "finished_at")}
    return entry(
        source,
        place,
        {"id": task, "prompt": question_of(messages[:length])},
        checks,
        judge=NAME,
        id=trial.trial_name + unique,
        policy=agent and atif.policy_name(agent.name, agent.model_info and agent.model_info.name),
        reward=_reward(source, rewards),
        terms=numbers_in({name: value for name, value in rewards.items() if name != "reward"}),
        # The tests still run after an agent's timeout or crash, and then their reward stands.
        error=None if rewards else exception,
        truncated=bool(failure and failure.exception_type == "AgentTimeoutError"),
        messages=messages,
        prompt_messages=length,
        tools=tools,
        generated_tokens=as_count(trial.agent_result.get("n_output_tokens")),
        details=scalars_in(details | {"cost_usd": dig(trial.agent_result, "cost_usd")})
        | ({"exception": exception} if rewards and exception else {})
        | ({"tests_logged_as": sorted(renamed)} if renamed else {}),
    )


def read(source: Source) -> Iterator[Entry]:
    if not source.path.is_dir() and not _is_job_result(source.first):
        yield _trial(source)
        return
    folder = source.path if source.path.is_dir() else source.path.parent
    trials = 0
    for path in _results(source, folder):
        trials += 1
        yield _trial(source.at(path))
    if "unfinished" not in source.reading.warnings:
        warn_of_missing(source, trials, _outline(source, folder / _RESULT).get("n_total_trials"), "trials")
