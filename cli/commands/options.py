"""The flags that several commands share, and how their values are read."""

import inspect
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, TypeVar

from typer import Option, Typer

from .. import render
from ..render.output import say_json, say_notes

if TYPE_CHECKING:
    from ...ledger import Ledger
    from ...ledger.reports.results import Edited
    from ...ledger.run import Run, Within

T = TypeVar("T")
P = ParamSpec("P")

_LEDGER_HELP = (
    "A folder, kafka://HOST:PORT/TOPIC or s3://BUCKET/PREFIX. Default: $RUBRICDB_LEDGER, else ./rubricdb-data."
)
_SPLIT_HELP = "train, eval or probe. Default: train, if the run has any."
_BY_HELP = "Your name. Default: $RUBRICDB_USER, else the login name."
LedgerFlag = Annotated[str | None, Option("--ledger", metavar="PATH", help=_LEDGER_HELP)]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else.")]
ByFlag = Annotated[str | None, Option(metavar="NAME", help=_BY_HELP)]
AtStepFlag = Annotated[int | None, Option("--at-step", metavar="N", help="What was known when step N ended.")]
StepsFlag = Annotated[str | None, Option("--steps", metavar="A-B", help="Only the steps from A to B.")]
SplitFlag = Annotated[str | None, Option("--split", metavar="SPLIT", help="Only train, eval or probe.")]
SetFlag = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting, such as lifecycle.retire_at=0.95.")
]
EncodingFlag = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="That of text files, such as cp1250. Detected if left out.")
]
VersionFlag = Annotated[
    int | None, Option("--version", metavar="N", help="Which version of the rubric. Default: the newest.")
]
RubricFilterFlag = Annotated[str | None, Option("--rubric", metavar="R", help="With a verdict on this rubric.")]
RetiredFlag = Annotated[bool, Option("--retired", help="Also those that have retired.")]
ForceFlag = Annotated[bool, Option("--force", help="Replace a file that is not an unchanged export.")]
AllowImportFlag = Annotated[
    list[str] | None,
    Option("--allow-import", metavar="MODULE:CLASS", help="Import a part of one's own that the ledger names."),
]


@dataclass
class LedgerFlags:
    """The flags of every command. A command that takes `flags` of this class, or of a subclass, gets all its fields."""

    ledger: LedgerFlag = None
    json: JsonFlag = False

    def show(self, result: T, as_text: Callable[Concatenate[T, P], None], *more: P.args, **named: P.kwargs) -> None:
        """Prints a result as JSON if that was asked for, and else with `as_text`."""
        if self.json:
            say_json(result)
        else:
            as_text(result, *more, **named)

    def repeated(self, run: str | None) -> str:
        """The flags that a suggested command needs, to find this ledger and that run."""
        given = {"--ledger": self.ledger, "--run": run}
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in given.items() if value is not None)

    def open_ledger(self, *, create: bool = False) -> "Ledger":
        from ...ledger import Ledger

        return Ledger.open(self.ledger, create=create)


@dataclass
class RunFlags(LedgerFlags):
    """The flags of a command on one run."""

    run: Annotated[str | None, Option(metavar="NAME", help="The run. May be left out if there is one.")] = None

    @property
    def again(self) -> str:
        """The flags that a suggested command needs, to find this run again."""
        return self.repeated(self.run)

    @contextmanager
    def open_run(self, *, labelled: bool = False) -> Iterator["Run"]:
        """Opens the run. With `labelled`, the text of a report on a simulated run ends by saying that it is."""
        with self.open_ledger() as ledger:
            run = ledger.run(self.run)
            yield run
            if labelled and not self.json:
                render.reports.label([row for row in ledger.runs(archived=True) if row["run"] == run.name])


@dataclass
class ReportFlags(RunFlags):
    """The flags of a report, which narrow it to some steps or a split."""

    at_step: AtStepFlag = None
    steps: StepsFlag = None
    split: Annotated[str | None, Option("--split", metavar="SPLIT", help=_SPLIT_HELP)] = None

    @property
    def within(self) -> "Within":
        return {"at_step": self.at_step, "steps": step_range(self.steps), "split": self.split}

    def report(self) -> AbstractContextManager["Run"]:
        return self.open_run(labelled=True)


@dataclass
class EditFlags(RunFlags):
    """The flags of a person's edit: who makes it, and why."""

    reason: Annotated[str, Option(metavar="TEXT", help="Why. Required.", show_default=False)] = ""
    by: ByFlag = None

    @property
    def signed(self) -> dict[str, Any]:
        return {"reason": self.reason, "by": self.by}

    def edit(self, make: Callable[["Run"], "Edited"]) -> None:
        """Makes a change to the pool, and prints what came of it."""
        with self.open_run() as run:
            result = make(run)
        say_notes(result["notes"])
        self.show(result, render.edits.pool_edit, self.again)


@dataclass
class FilterFlags:
    """The filters on rollouts, but for `--rubric`, whose meaning is each command's own."""

    version: VersionFlag = None
    outcome: Annotated[
        str | None, Option(metavar="O", help="With a verdict of pass, fail, not_applicable or error.")
    ] = None
    task: Annotated[str | None, Option(metavar="T", help="Of this task.")] = None
    min_reward: Annotated[float | None, Option(metavar="X", help="With a reward of at least X.")] = None
    max_reward: Annotated[float | None, Option(metavar="X", help="With a reward of at most X.")] = None
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the table rollouts.")] = None


def command_group(name: str, help_text: str, *commands: Callable[..., None]) -> Typer:
    """A command with subcommands, such as `rubricdb rubric`."""
    app = Typer(name=name, help=help_text, no_args_is_help=True, rich_markup_mode=None)
    add_commands(app, *commands)
    return app


def add_commands(app: Typer, *commands: Callable[..., None]) -> None:
    """Registers each function under its name, with each dataclass of flags among its parameters spread out."""
    for command in commands:
        app.command(command_name(command))(_with_flags_spread(command))


def command_name(command: Callable[..., None]) -> str:
    return command.__name__.strip("_").replace("_", "-")


def _with_flags_spread(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters
    names = [name for name, one in own.items() if is_dataclass(one.annotation)]
    # A command's `flags` come first in its signature, and last in its help.
    kinds: dict[str, Any] = {name: own[name].annotation for name in reversed(names)}
    fields = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}

    def spread(**values: Any) -> None:
        for name, kind in kinds.items():
            values[name] = kind(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    parameters = [one for name, one in own.items() if name not in kinds]
    parameters += [one for shared in fields.values() for one in shared.values()]
    spread.__dict__["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {one.name: one.annotation for one in parameters}
    spread.__doc__ = command.__doc__
    return spread


def allow_imports(names: list[str] | None, folder: Path = Path()) -> None:
    from ...ledger import allow_import

    for name in names or ():
        allow_import(name, folder)


def step_range(steps: str | None) -> tuple[int, int] | None:
    from ...schemas.errors import BadInput

    if steps is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,10})\s*(?:[-\u2013]\s*(\d{1,10})\s*)?", steps)
    if match is None:
        raise BadInput(f"--steps takes a range such as 40-60, or one step, and not {steps!r}.")
    return int(match[1]), int(match[2] or match[1])


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def setting_layers(assignments: list[str] | None) -> list[dict[str, Any]]:
    """A layer of settings for each --set NAME=VALUE. A value that is not valid TOML is text."""
    from ...schemas.errors import BadInput

    layers = []
    for assignment in assignments or ():
        name, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals or not name:
            raise BadInput(f"--set takes NAME=VALUE, such as lifecycle.retire_at=0.95, and not {name or assignment!r}.")
        value = _value(text)
        layers.append({name: text if name == "run" and not isinstance(value, str) else value})
    return layers


def column_map(assignments: list[str] | None, example: str) -> dict[str, str]:
    """The columns by field, from each --map FIELD=COLUMN."""
    from ...schemas.errors import BadInput

    columns: dict[str, str] = {}
    for assignment in assignments or ():
        field, _, column = (piece.strip() for piece in assignment.partition("="))
        if not field or not column:
            raise BadInput(f"--map takes FIELD=COLUMN, such as {example}, and not {assignment!r}.")
        if columns.setdefault(field.casefold(), column) != column:
            raise BadInput(f"--map gives {field!r} two columns: {columns[field.casefold()]!r} and {column!r}.")
    return columns
