"""The plain table: one row for each verdict."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..ledger.intake import Fact
from ..ledger.log.files import Progress
from ..schemas.errors import BadInput, suggest
from ..schemas.facts import Rollout, Rubric, Task, Verdict
from ..schemas.validation import validated
from . import cells
from .sheets import Record, read_records

logger = logging.getLogger("rubricdb")

REQUIRED = ("rollout", "rubric", "outcome")
_OF_ROLLOUT = ("step", "task", "split", "reward", "prompt", "response")
_OF_RUBRIC = ("criterion", "capability", "weight")
_KNOWN = (*REQUIRED, *_OF_ROLLOUT, *_OF_RUBRIC, "task_type", "judge", "score", "reason")
_NUMBERS = ("reward", "score", "weight")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def _judge_of(cell: Any) -> str:
    name = cells.name_of(cell)
    kind, colon, person = name.partition(":")
    return f"human{colon}{person.strip()}" if kind.strip().casefold() == "human" else name


def _types_of(cell: Any) -> list[str]:
    return [name for item in (cell if isinstance(cell, list) else [cell]) if (name := cells.name_of(item))]


def _verbatim(cell: Any) -> str:
    return cell.replace("\r\n", "\n") if isinstance(cell, str) else cells.text_of(cell)


class _Table:
    """Gathers rows. What they say of a rollout must agree; of a rubric, the first row wins."""

    def __init__(self, decimal_mark: str | None) -> None:
        self._readers: dict[str, Callable[[Any], Any]] = dict.fromkeys(_KNOWN, cells.text_of)
        self._readers |= dict.fromkeys(("rollout", "task", "rubric", "capability"), cells.name_of)
        self._readers |= dict.fromkeys(_NUMBERS, lambda cell: cells.number_of(cell, decimal_mark))
        self._readers |= {"outcome": cells.outcome_of, "split": cells.split_of, "judge": _judge_of}
        self._readers |= {"task_type": _types_of, "step": lambda cell: cells.step_of(cell, decimal_mark)}
        self._readers |= {"prompt": _verbatim, "response": _verbatim}
        self._rollouts: dict[str, dict[str, tuple[Any, str]]] = {}
        self._types: dict[str, set[str]] = {}
        self._rubrics: dict[str, tuple[dict[str, Any], str]] = {}
        self._verdicts: list[Verdict] = []
        self._outcomes: dict[tuple[str, str, str], tuple[str, str]] = {}
        self._spellings: dict[tuple[str, str], str] = {}
        self.warnings: dict[str, str] = {}  # One of each kind.

    def add(self, record: Record) -> None:
        row, place = self._parsed(record), record.place
        if "rollout" not in row:
            raise BadInput(f"{place}: the rollout is blank.")
        if _SUMMARY.fullmatch(row["rollout"]) and "rubric" not in row:
            raise BadInput(f"{place}: {row['rollout']!r} looks like a row of totals, not a rollout. Remove it.")
        self._note_spellings(row, place)
        known = self._rollouts.setdefault(row["rollout"], {"id": (row["rollout"], place)})
        for name in _OF_ROLLOUT:
            if name in row and (first := known.setdefault(name, (row[name], place)))[0] != row[name]:
                raise BadInput(
                    f"{place}: rollout {row['rollout']!r} has the {name} {row[name]!r:.60} here, and {first[0]!r:.60} "
                    f"at {first[1]}. Each attempt needs an id of its own."
                )
        if "task_type" in row:
            self._types.setdefault(row["rollout"], set()).update(row["task_type"])
        if ("rubric" in row) != ("outcome" in row):
            blank = "outcome" if "rubric" in row else "rubric"
            raise BadInput(f"{place}: the {blank} is blank. Give both rubric and outcome, or neither.")
        if "rubric" in row:
            self._add_verdict(row, place)
            self._add_wording(row, record)

    def _note_spellings(self, row: dict[str, Any], place: str) -> None:
        for name in (name for name in ("rubric", "judge", "capability") if name in row):
            if (first := self._spellings.setdefault((name, row[name].casefold()), row[name])) != row[name]:
                twins = f"{place}: the {name} {row[name]!r} differs from {first!r} only in case. They are kept apart."
                self.warnings.setdefault(f"{name} in another case", twins)

    def _parsed(self, record: Record) -> dict[str, Any]:
        row = {}
        for name, cell in record.cells.items():
            try:
                if name in self._readers and cells.text_of(cell) and (value := self._readers[name](cell)) is not None:
                    row[name] = value
            except (ValueError, TypeError) as error:
                raise BadInput(f"{record.place}: the {name} {cell!r:.60} {error}.") from None
        return row

    def _add_verdict(self, row: dict[str, Any], place: str) -> None:
        fields = {name: row[name] for name in (*REQUIRED, "score", "reason") if name in row}
        verdict = validated(Verdict, fields | {"judge": row.get("judge", "imported")}, place)
        first = self._outcomes.setdefault((verdict.rollout, verdict.rubric, verdict.judge), (verdict.outcome, place))
        if first[0] != verdict.outcome:
            raise BadInput(
                f"{place}: the judge {verdict.judge!r} gives rollout {verdict.rollout!r} {verdict.outcome!r} on "
                f"{verdict.rubric!r} here, and {first[0]!r} at {first[1]}."
            )
        self._verdicts.append(verdict)

    def _add_wording(self, row: dict[str, Any], record: Record) -> None:
        for name in (name for name in _OF_RUBRIC if name in row):
            wording, _ = self._rubrics.setdefault(row["rubric"], ({"id": row["rubric"]}, record.place))
            if wording.setdefault(name, row[name]) != row[name]:
                clash = f"{record.place}: rubric {row['rubric']!r} has another {name} than before. The first is kept."
                self.warnings.setdefault(name, clash)
        if row.get("weight", 0) < 0 and "met" in cells.text_of(record.cells["outcome"]).casefold():
            self.warnings.setdefault(
                "met",
                f"{record.place}: 'met' is read as a pass, the desired behaviour, though the weight is negative. "
                "If it means that the fault occurred, write 'fail'.",
            )

    def facts(self) -> list[Fact]:
        rollouts = [self._rollout(id_, known) for id_, known in self._rollouts.items()]
        types: dict[str, tuple[set[str], str]] = {}
        for rollout in (rollout for rollout in rollouts if rollout.id in self._types):
            place = self._rollouts[rollout.id]["id"][1]
            types.setdefault(rollout.task, (set(), place))[0].update(self._types[rollout.id])
        return [
            *(validated(Task, {"id": task, "types": sorted(names)}, place) for task, (names, place) in types.items()),
            *(validated(Rubric, wording, place) for wording, place in self._rubrics.values()),
            *rollouts,
            *self._verdicts,
        ]

    def _rollout(self, id_: str, known: dict[str, tuple[Any, str]]) -> Rollout:
        fields = {"task": id_} | {name: value for name, (value, _) in known.items()}
        turns = (("user", fields.pop("prompt", None)), ("assistant", fields.pop("response", None)))
        if messages := [{"role": role, "content": content} for role, content in turns if content is not None]:
            fields["messages"] = messages
        return validated(Rollout, fields, known["id"][1])


def read_plain_table(path: Path, progress: Progress | None = None) -> list[Fact]:
    records = list(read_records(path, REQUIRED))
    if not records:
        raise BadInput(f"{path} has no rows to import.")
    marks = {cells.decimal_mark(record.cells.get(name)) for record in records for name in _NUMBERS}
    marks = (marks | {cells.step_mark(record.cells.get("step")) for record in records}) - {None}
    table = _Table(marks.pop() if len(marks) == 1 else None)
    for done, record in enumerate(records, 1):
        table.add(record)
        if progress and (done % 1000 == 0 or done == len(records)):
            progress(done, len(records))
    facts = table.facts()
    columns = {name: None for record in records for name in record.cells}
    if missing := [name for name in REQUIRED if name not in columns and columns.keys() - set(_KNOWN)]:
        raise BadInput(f"{path}: no row has the field {missing[0]!r}. A plain table needs {', '.join(REQUIRED)}.")
    for name in (name for name in columns if name not in _KNOWN):
        logger.warning("%s: the column %r is not imported.%s", path, name, suggest(name, set(_KNOWN) - set(columns)))
    for warning in table.warnings.values():
        logger.warning("%s", warning)
    return facts
