"""Makes the tables of a new database. An outdated database is rebuilt from the log, never altered."""

from duckdb_engine import Dialect
from sqlalchemy.schema import CreateTable

from ..schemas.tables import METADATA


def create_table_statements() -> list[str]:
    dialect = Dialect()
    return [str(CreateTable(table).compile(dialect=dialect)) for table in METADATA.sorted_tables]
