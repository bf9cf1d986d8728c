"""The entry point: it registers the commands, and turns errors into one message and an exit status."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from .commands import audit, dashboard, files, judges, reports, rubric, run, skill, training, workbench
from .commands.options import add_commands
from .render.output import note

app = typer.Typer(
    help="An event ledger for reinforcement learning with rubrics: train through it, then ask why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
add_commands(app, training.train, training.collect, training.worker, training.evaluate, training.retrain)
add_commands(app, files.tasks, training.simulate)
add_commands(app, files.import_, files.export, files.copy)
add_commands(app, reports.runs, reports.stats, reports.rubrics, reports.skills, reports.priorities)
add_commands(app, reports.rollouts, reports.show, reports.history, reports.sql)
add_commands(app, audit.why, audit.what_if, audit.audit, audit.diff, audit.agreement, audit.replay, audit.verify)
add_commands(app, audit.calibrate)
add_commands(app, workbench.discover, workbench.grade, judges.rejudge, dashboard.dashboard)
for group in (run.app, rubric.app, skill.app, judges.verdict_app, judges.judge_app):
    app.add_typer(group)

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
