"""Writes a random sample of a judge's verdicts as a sheet for a person to label, which `import` reads back."""

import logging
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ...schemas.errors import BadInput
from ...schemas.facts import Rollout
from ...schemas.values import clean_text, to_json
from ..audit.sampling import unlabelled_sample
from ..log.disk import replacing, require_writable_path
from ..log.reading import read_events, whereabouts
from ..reports.figures import counted
from ..reports.results import Exported
from ..reports.rollouts import content_parts, tool_calls
from ..reports.scope import Scope
from .files import writer_for
from .table import WRITERS

logger = logging.getLogger("rubricdb")

_LONGEST_CELL = 32_000  # Excel holds 32,767 characters in a cell.


def _message_text(number: int, message: dict[str, Any]) -> str:
    parts = [part.get("text", part) if isinstance(part, dict) else part for part in content_parts(message)]
    texts = [part if isinstance(part, str) else to_json(part) for part in (*parts, *tool_calls(message)) if part]
    return f"[M{number}] {message.get('role')}: " + "\n".join(texts)


def _transcript(rollout: Rollout) -> str:
    text = clean_text("\n\n".join(_message_text(number, one) for number, one in enumerate(rollout.messages, 1)))
    if len(text) <= _LONGEST_CELL:
        return text
    half = _LONGEST_CELL // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out. rubricdb show has them.]\n{text[-half:]}"


def _workbook(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    """Writes every cell as text, so that a spreadsheet turns no id into a number or a date, and runs no formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    rows = reader.read_all().to_pylist()
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for values in (reader.schema.names, *(row.values() for row in rows)):
        sheet.append([ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)) for value in values])
    for cell in (cell for cells in sheet.iter_rows() for cell in cells):
        cell.data_type = "s"
        cell.number_format = "@"
    workbook.save(file)
    return len(rows)


def write_sample(scope: Scope, path: Path, size: int, rubric: str | None, judge: str | None) -> Exported:
    """Writes the sheet. It never replaces a file, which may hold someone's labels."""
    write = writer_for(path, WRITERS | {".xlsx": _workbook})
    if path.exists():
        raise BadInput(f"{path} exists, and may hold labels. Name another file, or delete it.")
    require_writable_path(path)
    rows = unlabelled_sample(scope, size, rubric, judge)
    if len(rows) < size:
        logger.warning(f"The sheet has {counted(len(rows), 'row')}, since no more verdicts lack a label.")
    read = read_events(scope.database.log, Rollout, whereabouts(rows), "id", [row["rollout"] for row in rows])
    transcripts = {one.id: _transcript(one) for one in read if one.run == scope.name}
    sheet = pa.table(
        {
            "rollout": [row["rollout"] for row in rows],
            "rubric": [row["rubric"] for row in rows],
            "rubric_version": [row["version"] for row in rows],
            "judge": ["human"] * len(rows),
            "outcome": [""] * len(rows),
            "reason": [""] * len(rows),
            "criterion": [row["criterion"] or "" for row in rows],
            "transcript": [transcripts[row["rollout"]] for row in rows],
        }
    )
    with replacing(path) as temporary, temporary.open("wb") as file:
        write(sheet.to_reader(), file)
    return {"path": str(path), "rows": len(rows)}
