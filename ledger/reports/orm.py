"""A SQLModel session on the ledger, in the sandbox of `rubricdb sql`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from duckdb_engine import ConnectionWrapper
from sqlalchemy import StaticPool, event
from sqlmodel import Session, create_engine

from ...schemas.errors import BadInput
from ..log.base import Log
from ..projections.database import Database
from ..projections.messages import add_messages_view, runs_to_scan
from .sql import require_select


def _refuse_write(*_: Any) -> None:
    raise BadInput("The session is read-only. To change a ledger, use the methods of Run, such as record.")


@contextmanager
def read_only_session(log: Log) -> Iterator[Session]:
    with closing(Database(log)) as database:
        connection = database.sandboxed(lambda own: own)
        add_messages_view(connection, log, runs_to_scan(connection))
        engine = create_engine("duckdb://", creator=lambda: ConnectionWrapper(connection), poolclass=StaticPool)

        @event.listens_for(engine, "before_cursor_execute", named=True)
        def require_a_query(statement: str, **_: Any) -> None:
            require_select(connection, statement)

        with Session(engine) as session:
            event.listen(session, "before_flush", _refuse_write)
            yield session
