"""The command that serves the dashboard."""

from typing import Annotated

from typer import Option

from ...dashboard.access import DEFAULT_OVERLAP
from ..render.output import note
from .options import AllowImportFlag, LedgerFlag, allow_imports


def dashboard(
    ledger: LedgerFlag = None,
    run: Annotated[str | None, Option(metavar="NAME", help="The run that the printed address opens.")] = None,
    port: Annotated[int | None, Option(metavar="P", min=0, max=65535, help="Default: 8501, or the next free.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    allow_editing: Annotated[
        bool, Option("--allow-editing", help="Let anyone who can reach it edit, with no login.")
    ] = False,
    overlap: Annotated[
        float, Option(metavar="SHARE", help="The share of a reviewer's verdicts that a colleague has labelled too.")
    ] = DEFAULT_OVERLAP,
    allow_import: AllowImportFlag = None,
) -> None:
    """Serve the dashboard, until it is stopped with Ctrl-C."""
    from contextlib import closing
    from urllib.parse import urlencode

    from ...dashboard import access, serving
    from ...ledger.log.locations import open_log
    from ...schemas.errors import BadInput

    if not 0 <= overlap <= 1:
        raise BadInput(f"--overlap is a share from 0 to 1, and not {overlap:g}.")
    serving.require_streamlit()
    allow_imports(allow_import)
    editing = access.editing_on(host, allowed=allow_editing)
    with closing(open_log(ledger, may_be_new=True)) as log:
        if not log.store.commits.exists():
            note(f"Note: There is no ledger at {log.location} yet. The dashboard shows it once a run starts there.")
    port = serving.free_port(host, port)
    if editing == "off":
        note("Note: Others can reach this address, so editing needs a login or --allow-editing.")
    query = f"?{urlencode({'run': run})}" if run else ""
    note(f"The dashboard is at http://{f'[{host}]' if ':' in host else host}:{port}/{query}")
    serving.serve(log.location, host, port, editing, overlap)
