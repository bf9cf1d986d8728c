"""Tells damage to `ledger.duckdb` from a query's own fault."""

from pathlib import Path

import duckdb

from ...schemas.columns import database_tables
from . import stored

# A bad checksum is a plain `duckdb.Error`.
_OF_DAMAGE = (
    duckdb.Error,
    duckdb.IOException,
    duckdb.SerializationException,
    duckdb.InternalException,
    duckdb.FatalException,
)


def may_be_damage(error: duckdb.Error) -> bool:
    """Whether a damaged file can cause this error. A user's query can cause some of the same."""
    return type(error) in _OF_DAMAGE


def is_damaged(folder: Path) -> bool:
    """Reads every value in the file, so that DuckDB checks every block."""
    with stored.connect() as connection:
        try:
            stored.attach(connection, folder)
            for table in database_tables():
                connection.execute(f"SELECT max(hash(COLUMNS(*))) FROM stored.{table}").fetchall()
        except duckdb.Error:
            return True
    return False
