"""A run's verdicts or rollouts as a file."""

import filecmp
import logging
from pathlib import Path

from ...schemas.errors import BadInput
from ..log.disk import naming, require_no_file_above, sync, temporary_path
from ..reports.export_rows import look_alike_id, rollout_rows, verdict_rows
from ..reports.runs import Row
from ..reports.scope import Scope
from .writers import WRITERS

logger = logging.getLogger("rubricdb")


def export(scope: Scope, where: str, path: Path, *, rollouts: bool, force: bool) -> Row:
    """The file is whole or absent."""
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise BadInput(f"{path}: the ending chooses the format. Use {', '.join(WRITERS)}.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} exists, and is not a file.")
    if scope.database.log.folder.resolve() / "commits" in path.resolve().parents:
        raise BadInput(f"{path} is among the ledger's commits. Export to another folder.")
    require_no_file_above(path)
    if not rollouts and (odd := look_alike_id(scope, where)):
        logger.warning("The id %r has blanks or unseen marks that an import of this file will drop.", odd)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(target.parent)
    try:
        with naming(path), temporary.open("wb") as file:
            rows = write((rollout_rows if rollouts else verdict_rows)(scope, where), file)
        if not force and path.exists() and path.stat().st_size and not filecmp.cmp(path, temporary, shallow=False):
            raise BadInput(f"{path} exists, and holds something else. Pass --force to replace it.")
        sync(temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    return {"path": str(path), "rows": rows}
