"""Users' own queries, which may read the ledger and do nothing else."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.errors import BadInput
from ..log.base import Log
from ..projections.database import Database, used_parameters
from ..rules.pairs import unused_id


def _unique(names: list[str]) -> list[str]:
    """Renames repeated columns, since in a JSON object the second would hide the first."""
    unique: list[str] = []
    for name in names:
        unique.append(unused_id(name, unique))
    return unique


def _selected(connection: duckdb.DuckDBPyConnection, query: str, parameters: Mapping[str, Any] | None) -> pa.Table:
    statements = connection.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise BadInput(
            "The ledger is read-only: give one query, such as SELECT, DESCRIBE or SHOW TABLES. "
            "A PIVOT must list its values, as in ON outcome IN ('pass', 'fail')."
        )
    return connection.sql(query, params=used_parameters(query, parameters) or None).to_arrow_table()


def run_query(log: Log, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
    """Runs one SELECT in a sandbox."""
    # A connection of its own, since one that is locked down stays so.
    with closing(Database(log)) as database:
        try:
            table = database.sandboxed(lambda connection: _selected(connection, query, parameters))
        except duckdb.Error as error:
            raise BadInput(f"The query failed. {error}") from None
        return table.rename_columns(_unique(table.column_names))
