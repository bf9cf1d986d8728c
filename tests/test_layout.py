"""What import-linter cannot see of the layout."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"].values()
SQL_ON_THE_LEDGER = ("ledger/projections/", "ledger/reports/", "ledger/audit/")
SQL_ON_AN_IMPORTS_STAGE = ("ledger/ingest/importing/", "importers/table/")
ONLY_IN = {
    r'\bSELECT\b|"FROM ': (*SQL_ON_THE_LEDGER, *SQL_ON_AN_IMPORTS_STAGE),
    r"\blog\.append\(": ("ledger/writer.py",),
    r"\.exclusive\(": (
        "ledger/writer.py",
        "ledger/projections/database.py",
        "ledger/ingest/recording/recorder.py",
        "ledger/orchestrator/lease.py",
        "ledger/orchestrator/work_queue.py",
    ),
}


@pytest.mark.parametrize("pattern", ONLY_IN)
def test_code_of_one_kind_stays_in_its_place(pattern):
    files = (file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py"))
    found = [file.relative_to(ROOT).as_posix() for file in files if re.search(pattern, file.read_text("utf-8"))]
    assert found and [name for name in found if not name.startswith(ONLY_IN[pattern])] == []
