"""Users' own queries, which may read the ledger and do nothing else."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.errors import BadInput
from ..log.base import Log
from ..projections.database import Database, used_parameters
from ..projections.messages import add_messages_view, runs_to_scan
from ..rules.pairs import unused_id


def _unique(names: list[str]) -> list[str]:
    """Renames repeated columns, since in a JSON object the second would hide the first."""
    unique: list[str] = []
    for name in names:
        unique.append(unused_id(name, unique))
    return unique


def require_select(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    statements = connection.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise BadInput(
            "The ledger is read-only: give one query, such as SELECT, DESCRIBE or SHOW TABLES. "
            "A PIVOT must list its values, as in ON outcome IN ('pass', 'fail')."
        )


def run_query(
    log: Log, query: str, parameters: Mapping[str, Any] | None = None, *, messages_of: str | None = None
) -> pa.Table:
    """Runs one SELECT in a sandbox. With `messages_of`, the view `messages` holds that run's alone."""

    def ask(connection: duckdb.DuckDBPyConnection) -> pa.Table:
        require_select(connection, query)
        runs = [] if messages_of is None else [messages_of]
        if messages_of is None and "messages" in query.lower():
            runs = runs_to_scan(connection, f"{query} {parameters}")
        add_messages_view(connection, log, runs)
        return connection.sql(query, params=used_parameters(query, parameters) or None).to_arrow_table()

    # A connection of its own, since one that is locked down stays so.
    with closing(Database(log)) as database:
        try:
            table = database.sandboxed(ask)
        except duckdb.Error as error:
            raise BadInput(f"The query failed. {error}") from None
        return table.rename_columns(_unique(table.column_names))
