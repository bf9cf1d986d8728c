"""kafka-python's public modules. They are untyped, since the stubs of type checkers describe its version 2."""

import logging
from importlib import import_module
from typing import Any

kafka: Any = import_module("kafka")
errors: Any = import_module("kafka.errors")


def _holds_no_login(record: logging.LogRecord) -> bool:
    """False for the debug lines that show a client's settings, a login's messages, or the bytes that are sent."""
    signs = ("with configuration", "SaslAuthenticate", " Send: ")
    return record.levelno > logging.DEBUG or not any(sign in record.getMessage() for sign in signs)


for _name in [name for name in logging.root.manager.loggerDict if name.startswith("kafka.")]:
    logging.getLogger(_name).addFilter(_holds_no_login)
