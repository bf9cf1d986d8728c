from rubricdb.importers.files.source import Source
from rubricdb.importers.table.layout import Layout
from rubricdb.importers.table.reading import read_table
from rubricdb.ledger.ingest.importing.stage import staging
from rubricdb.schemas.columns import columns_of


def table_rows(path, columns=None, ignore=(), wide=False):
    """What a plain table says, by the ledger's tables, with no ledger. Blank values are left out."""
    found = {}
    with staging(None) as stage:
        for kind, table in read_table(Source(path), Layout(columns or {}, ignore, wide=wide), stage):
            names = {column.name for column in columns_of(kind, bulk=True)}
            for row in table.to_pylist():
                given = {name: value for name, value in row.items() if name in names and value is not None}
                found.setdefault(kind.table, []).append(given)
    return found
