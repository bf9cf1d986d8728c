"""The dashboard's script without a browser."""

import re

import pyarrow as pa
from streamlit.testing.v1 import AppTest

from rubricdb.dashboard import serving
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.reports.scope import make_scope


def shown(**query):
    app = AppTest.from_file(str(serving.SCRIPT), default_timeout=60)
    app.query_params.update(query)
    assert not app.run().exception
    return app


def text_of(app):
    """The words on the page, outside its tables and charts."""
    markup = " ".join(one.proto.body for one in app.get("html") if one.proto.body.startswith('<div class="rdb">'))
    words = re.sub(r"\s+", " ", re.sub(r"<[^>]+>", " ", markup))
    return " ".join([words, *(caption.value for caption in app.caption)])


def rows_of(app, name="skip"):
    """The rows that a table shows, as dicts by the columns' keys."""
    (table,) = (one for one in app.dataframe if f"-table-{name}-" in one.proto.id)
    return pa.ipc.open_stream(table.proto.arrow_data.data).read_all().to_pylist()


def scope_of(ledger, **within):
    return make_scope(database_of(ledger), "toy", **within)
