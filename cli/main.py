import atexit
import errno
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from .commands import audit, copy, dashboard, files, judges, reports, rubric, simulate, skill, tasks, training
from .render.output import note

app = typer.Typer(
    help="An event ledger for reinforcement learning with rubrics: train through it, then ask why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (training.train, training.evaluate, training.retrain):
    app.command()(command)
app.command()(tasks.tasks)
app.command("simulate")(simulate.simulate)
app.command("import")(files.import_)
app.command()(files.export)
app.command()(copy.copy)
for command in (
    reports.runs,
    reports.stats,
    reports.rubrics,
    reports.skills,
    reports.priorities,
    reports.rollouts,
    reports.show,
):
    app.command()(command)
for command in (reports.history, reports.sql, audit.why, audit.what_if, audit.audit, audit.diff, audit.agreement):
    app.command()(command)
for command in (audit.replay, audit.verify, judges.rejudge, dashboard.dashboard):
    app.command()(command)
_MAY_RUN_USERS_CODE = {"train", "evaluate", "retrain", "simulate", "rejudge", "dashboard", "--allow-import"}
_GROUPS = {"rubric": rubric.app, "skill": skill.app, "verdict": judges.verdict_app, "judge": judges.judge_app}
for name, group in _GROUPS.items():
    app.add_typer(group, name=name)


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
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Note: {record.getMessage()}")


def _exit_status(error: Exception) -> int | None:
    """None for a fault of ours, which should show its traceback."""
    from ..schemas.errors import BadInput, DamagedLedger, RubricdbError

    if isinstance(error, BadInput | DamagedLedger | OSError):
        return 2
    return 1 if isinstance(error, RubricdbError) else None


def _message(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        return str(error)
    where = f" for {error.filename}" if error.filename else ""
    return f"There is no room{where}: {os.strerror(error.errno)}. What was committed is kept. Make room, and try again."


def _require_text(arguments: list[str]) -> None:
    if bad := next((argument for argument in arguments if any("\ud800" <= c <= "\udfff" for c in argument)), None):
        from ..schemas.errors import BadInput

        raise BadInput(f"The argument {bad!a} is not valid text in this terminal's encoding.")


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(50_000)  # A step makes events by the ten thousand, and the default looks for cycles every 700.
    if arguments is None and _MAY_RUN_USERS_CODE.isdisjoint(word.partition("=")[0] for word in sys.argv[1:]):
        atexit.register(gc.freeze)  # Else the exit spends a tenth of a second on cycles, and ours hold nothing open.
    logger = logging.getLogger("rubricdb")
    logger.handlers, logger.propagate = [_Notices()], False
    try:
        _require_text(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="rubricdb")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":  # How DuckDB passes on a Ctrl-C.
            sys.exit(128 + signal.SIGINT)
        if (status := _exit_status(error)) is None:
            raise
        note(f"Error: {_message(error)}")
        sys.exit(status)
