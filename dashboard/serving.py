"""Starts Streamlit on a ledger, with nothing that reaches out of the machine."""

import errno
import os
import socket
import threading
import time
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..schemas.errors import BadInput, RubricdbError, missing_extra
from .access import EDITING_VARIABLE, LEDGER_VARIABLE, OVERLAP_VARIABLE, Editing

SCRIPT = Path(__file__).with_name("script") / "rubricdb_dashboard.py"
_FIRST_PAGE_S = 3
# As flags, which win over a user's own Streamlit config.
OPTIONS = {
    "browser.gatherUsageStats": "false",
    "logger.hideWelcomeMessage": "true",  # It looks up the machine's public address.
    "logger.level": "warning",
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "server.enableCORS": "true",
    "server.baseUrlPath": "",
    "global.disableWidgetStateDuplicationWarning": "true",  # The address sets each widget, whatever its default.
    "runner.magicEnabled": "false",
    "runner.postScriptGC": "false",
    "client.toolbarMode": "viewer",
    "client.disableDataExport": "true",  # A table's CSV would hold one page, with models' text open to spreadsheets.
    "client.showErrorDetails": "type",
    "client.showErrorLinks": "false",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3D9BD6",
}


def require_streamlit() -> None:
    if find_spec("streamlit") is None:
        raise BadInput(missing_extra(["streamlit"], "dashboard"))


def free_port(host: str, port: int | None) -> int:
    """Checks that a port is free. With none given, finds the first from Streamlit's usual one on."""
    for candidate in range(8501, 8601) if port is None else [port]:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, candidate), family=family) as probe:
                return probe.getsockname()[1]
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
                raise BadInput(f"The dashboard cannot listen on {host}, port {candidate}: {cause}.") from None
    raise BadInput("The ports 8501 to 8600 are all taken. Choose one with --port.")


def _warm_up(location: str) -> None:
    """Loads the pages, the ledger and its newest run's curves, while the server and the browser start."""
    from ..ledger.reports.curves import curves
    from .frame import source_of

    with suppress(RubricdbError, OSError):  # The page says what is wrong.
        source = source_of(location)
        for newest in source.ledger.runs()[-1:]:
            source.report(curves, newest["run"], None, None)
    time.sleep(_FIRST_PAGE_S)
    import_module("pandas")  # Which the first table would wait for, and the overview does without.


def serve(location: str, host: str, port: int, editing: Editing, overlap: float) -> None:
    """Serves the dashboard until it is stopped."""
    from streamlit.web import cli

    os.environ |= {LEDGER_VARIABLE: location, EDITING_VARIABLE: editing, OVERLAP_VARIABLE: str(overlap)}
    for service in ("KAFKA", "BUCKET"):
        os.environ.setdefault(f"RUBRICDB_{service}_PATIENCE_S", "3")  # A page says that it is away, and tries again.
    threading.Thread(target=_warm_up, args=(location,), daemon=True).start()
    options = OPTIONS | {"server.address": host, "server.port": port}
    cli.main(["run", str(SCRIPT), *(f"--{name}={value}" for name, value in options.items())], standalone_mode=False)
