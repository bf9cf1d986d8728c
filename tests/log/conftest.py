import os
from contextlib import ExitStack, closing

import pytest

from rubricdb.ledger.log.locations import open_log


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Opens logs, and closes them after the test. Each `host` has its own mirrors."""
    with ExitStack() as stack:

        def open_(location, host=None):
            with monkeypatch.context() as patch:
                if host:
                    patch.setenv("RUBRICDB_MIRRORS", str(tmp_path / host))
                return stack.enter_context(closing(open_log(location, may_be_new=True)))

        yield open_


@pytest.fixture
def quick_to_give_up(monkeypatch):
    """On a loss, and on a place that cannot be opened."""
    if not os.environ.get("RUBRICDB_TEST_KAFKA"):  # Several brokers do take a moment to agree.
        monkeypatch.setattr("rubricdb.ledger.log.patience._DOUBT_FOR_S", 0.1)
    monkeypatch.setattr("rubricdb.ledger.log.patience._AT_OPENING_S", 0.1)


@pytest.fixture
def proxies(broker, monkeypatch):
    """Makes proxies, which end with the test."""
    from support.kafka_proxy import Proxy

    for name in [name for name in os.environ if name.startswith("RUBRICDB_KAFKA_")]:
        monkeypatch.delenv(name)
    with ExitStack() as stack:
        yield lambda server=broker, **options: stack.enter_context(Proxy(server, **options))


@pytest.fixture
def proxy(proxies):
    return proxies()
