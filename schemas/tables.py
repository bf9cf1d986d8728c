"""SQLModel classes for the ledger's tables: `RolloutsRow` for `rollouts`, `RubricDecisionsRow`, and so on.

`TABLES` has them by their tables' names. Importing this is slow, so reports never do.
"""

from types import new_class
from typing import Any

import sqlalchemy
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from .columns import TALLY_KEYS, TALLY_TABLE, Column, database_tables

# SQLModel's own choice for a float has 32 bits, which turns 0.9 into 0.89999998.
_SQL_TYPES: dict[str, Any] = {
    "text": sqlalchemy.String,
    "json": sqlalchemy.String,
    "integer": sqlalchemy.BigInteger,
    "float": sqlalchemy.Double,
    "boolean": sqlalchemy.Boolean,
    "time": sqlalchemy.DateTime,
}

_IDENTITIES = {"commits": ["number"], TALLY_TABLE: list(TALLY_KEYS)}

METADATA = sqlalchemy.MetaData()


class _Row(SQLModel, registry=registry(metadata=METADATA)):
    """Has its own registry, so these tables stay out of a user's `SQLModel.metadata`."""


def _field(column: Column) -> Any:
    sql_type = _SQL_TYPES[column.kind]()
    sql_column = sqlalchemy.Column(column.name, sqlalchemy.ARRAY(sql_type) if column.is_list else sql_type)
    return Field(default=None, sa_column=sql_column)


def _table(name: str, columns: tuple[Column, ...]) -> type[SQLModel]:
    namespace = {
        "__module__": __name__,
        "__tablename__": name,
        # The mapper needs an identity. A real primary key would cost an index on every load.
        "__mapper_args__": {"primary_key": _IDENTITIES.get(name, ["commit", "row"])},
        "__annotations__": {column.name: Any for column in columns},
        **{column.name: _field(column) for column in columns},
    }
    class_name = name.title().replace("_", "") + "Row"
    return new_class(class_name, (_Row,), {"table": True}, lambda body: body.update(namespace))


TABLES = {name: _table(name, columns) for name, columns in database_tables().items()}
_CLASSES = {table.__name__: table for table in TABLES.values()}

__all__ = ["METADATA", "TABLES", *_CLASSES]  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
