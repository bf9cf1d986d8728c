"""The fixed costs that quick tests leave out, most of them the database's.

Tests that are marked `slow` or `real_database`, shared ledgers and other processes take none of these shortcuts
unless they call `take_shortcuts`.
"""

import os
from collections import defaultdict

import duckdb

from rubricdb.ledger.projections import stored
from rubricdb.ledger.projections.database import Database

_connect = stored.connect
_publish = Database.publish
_idle_instances = defaultdict(list)  # By process, since a fork cannot use its parent's.

_EMPTY_IT = """
    SET threads = 1; SET temp_directory = ''; RESET memory_limit;
    ATTACH ':memory:' AS spare; USE spare; DETACH DATABASE IF EXISTS stored; DETACH DATABASE IF EXISTS next;
    DETACH memory; ATTACH ':memory:' AS memory; USE memory; DETACH spare"""


class PooledConnection:
    """The only connection to an empty DuckDB instance. Starting an instance takes ten times as long as emptying one."""

    def __init__(self):
        idle = _idle_instances[os.getpid()]
        try:
            self._instance = idle.pop()
        except IndexError:
            self._instance = _connect().execute("SET threads = 1")
        self._cursor = self._instance.cursor().execute("SET enable_progress_bar = false")

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._cursor.close()
        instance, self._instance = self._instance, None
        if instance is None:
            return
        try:
            _idle_instances[os.getpid()].append(instance.execute(_EMPTY_IT))
        except duckdb.Error:  # Its settings are locked, or it is damaged.
            instance.close()


def publish_if_due(database, **options):
    """Writes `ledger.duckdb` only once the log is so long that a reader would write it."""
    if database._publisher.is_due(at_once=not database.log.has_written):
        _publish(database, **options)


def take_shortcuts(monkeypatch):
    monkeypatch.setattr(stored, "connect", PooledConnection)
    monkeypatch.setattr(Database, "publish", publish_if_due)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # The tests of power cuts watch the calls, not the disk.
    # Each HTTP client would load a bundle of certificates, for servers that speak plain HTTP. A folder is read lazily.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", os.environ.get("SSL_CERT_DIR", "/etc/ssl/certs"))
