"""How the results of calibrate read as text."""

from collections import defaultdict
from collections.abc import Sequence

from ...ledger.audit.commands import command
from ...ledger.audit.results import Calibration
from ...ledger.reports.figures import counted, interval_text, listed, percent, rate_of
from ...ledger.reports.results import Exported
from .output import ROWS_IN_TEXT, Columns, say, say_next, say_table

_NAMED_IN_A_NOTE = 3


def _name(row: Calibration) -> str:
    if row["rubric"] is None:
        return "(rubrics of one task)"
    return row["rubric"] if row["version"] == 1 else f"{row['rubric']} v{row['version']}"


def _interval(row: Calibration) -> str | None:
    return None if row["low"] is None or row["high"] is None else interval_text([row["low"], row["high"]])


def calibration(rows: Sequence[Calibration], rubric: str | None, flags: str) -> None:
    columns: Columns[Calibration] = {
        "rubric": _name,
        "judge": "judge",
        "labels": "labels",
        "sensitivity": lambda row: percent(row["sensitivity"]),
        "specificity": lambda row: percent(row["specificity"]),
        "judged": lambda row: rate_of(round((row["judged_rate"] or 0) * row["verdicts"]), row["verdicts"]),
        "corrected": lambda row: percent(row["rate"]),
        "95% interval": _interval,
    }
    labelled_first = sorted(rows, key=lambda row: not row["labels"])
    say_table(labelled_first, columns, empty="No judge has given a verdict here.", limit=ROWS_IN_TEXT)
    about = defaultdict(list)
    for row in labelled_first[:ROWS_IN_TEXT]:
        for note in row["notes"]:
            about[note].append(f"{_name(row)} by {row['judge']}")
    for note, names in about.items():
        say(note if len(rows) == 1 else f"{listed(names, _NAMED_IN_A_NOTE, '--json')}: {note}")
    if any(row["labels"] for row in rows):
        say("This holds if the labels are random within each of the judge's outcomes.")
    lacking = next((row for row in rows if row["rate"] is None and row["verdicts"]), None)
    if lacking:
        sample = command("calibrate", rubric or lacking["rubric"], judge=lacking["judge"], sample="50", to="labels.csv")
        say_next(sample, flags)


def sample(result: Exported, flags: str) -> None:
    say(f"Wrote {counted(result['rows'], 'row')} to {result['path']}. Fill in the column outcome with pass or fail.")
    say_next(command("import", result["path"], ignore="transcript"), flags)
