"""The entry point: it registers the commands, and turns errors into one message and an exit status."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .commands import audit, dashboard, files, judges, reports, rubric, run, skill, training, workbench
from .commands.options import add_commands, command_name
from .render.output import note

# The headings of --help, which are those of the guides in docs/README.md.
SECTIONS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "I have logs": [
        files.import_,
        workbench.discover,
        workbench.grade,
        audit.calibrate,
        audit.agreement,
        files.export,
    ],
    "I have a trainer, or any run to read": [
        dashboard.dashboard,
        reports.runs,
        reports.stats,
        reports.rubrics,
        reports.skills,
        reports.priorities,
        reports.rollouts,
        reports.show,
        reports.sql,
    ],
    "I have tasks and an agent": [
        files.tasks,
        training.train,
        training.collect,
        training.worker,
        training.evaluate,
        training.retrain,
        training.simulate,
    ],
    "Ask why": [audit.why, audit.audit, reports.history, audit.what_if, audit.diff, audit.replay],
    "Change a run": [rubric.app, skill.app, judges.verdict_app, judges.judge_app, judges.rejudge],
    "Keep a ledger": [run.app, files.copy, audit.verify],
}


class _InSections(TyperGroup):
    """The top command, whose help lists the others under their headings."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, members in SECTIONS.items():
            names = [str(one.info.name) if isinstance(one, typer.Typer) else command_name(one) for one in members]
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(10), self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    cls=_InSections,
    help="An event ledger for reinforcement learning with rubrics: train through it, then ask why.",
    epilog="To try it with no model: rubricdb simulate --steps 40 --batch 16 --tasks 200",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for member in chain.from_iterable(SECTIONS.values()):
    if isinstance(member, typer.Typer):
        app.add_typer(member)
    else:
        add_commands(app, member)

_MAY_RUN_USERS_CODE = {"train", "collect", "worker", "evaluate", "retrain", "simulate", "rejudge", "dashboard"}
_MAY_RUN_USERS_CODE |= {"discover", "grade", "try", "--allow-import"}


def _print_version(asked: bool) -> None:
    if asked:
        from ..schemas.release import VERSION

        print(f"rubricdb {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
    # The deepspeed launcher puts this before every other argument, and sets the variable LOCAL_RANK too.
    local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0,
) -> None:
    pass


class _Notices(logging.Handler):
    """Prints the library's warnings as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"Note: {record.getMessage()}")


def _exit_status(error: Exception) -> int | None:
    """The exit status for an error; None for a bug of ours, which should show its traceback."""
    from ..schemas.errors import BadInput, DamagedLedger, Preempted, RubricdbError

    if isinstance(error, Preempted):
        return 128 + signal.SIGTERM
    if isinstance(error, BadInput | DamagedLedger | OSError):
        return 2
    return 1 if isinstance(error, RubricdbError) else None


def _message(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        return str(error)
    where = f" for {error.filename}" if error.filename else ""
    return f"There is no room{where}: {os.strerror(error.errno)}. What was committed is kept. Make room, and try again."


def _require_text(arguments: list[str]) -> None:
    for argument in arguments:
        if any("\ud800" <= character <= "\udfff" for character in argument):
            from ..schemas.errors import BadInput

            raise BadInput(f"The argument {argument!a} is not valid text in this terminal's encoding.")


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(50_000)  # A step makes events by the ten thousand, and the default looks for cycles every 700.
    if arguments is None and _MAY_RUN_USERS_CODE.isdisjoint(word.partition("=")[0] for word in sys.argv[1:]):
        atexit.register(gc.freeze)  # Else the exit spends a tenth of a second on cycles, and ours hold nothing open.
    logger = logging.getLogger("rubricdb")
    logger.handlers = [_Notices()]
    logger.propagate = False
    try:
        _require_text(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="rubricdb")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":  # How DuckDB passes on a Ctrl-C.
            sys.exit(128 + signal.SIGINT)
        status = _exit_status(error)
        if status is None:
            raise
        note(str(error) if status == 128 + signal.SIGTERM else f"Error: {_message(error)}")
        sys.exit(status)
