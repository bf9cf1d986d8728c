"""Which ledger the dashboard shows, and who may edit it."""

import ipaddress
import re
from typing import Literal

Editing = Literal["off", "local", "anywhere"]
# The command passes these to Streamlit's script through the environment.
LEDGER_VARIABLE = "RUBRICDB_LEDGER"
EDITING_VARIABLE = "RUBRICDB_DASHBOARD_EDITING"
OVERLAP_VARIABLE = "RUBRICDB_DASHBOARD_OVERLAP"
DEFAULT_OVERLAP = 0.2


def _is_local(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def editing_on(host: str, *, allowed: bool) -> Editing:
    """From where a dashboard that listens on `host` takes edits."""
    if allowed:
        return "anywhere"
    return "local" if _is_local(host) else "off"


def may_edit(editing: str | None, reached_as: str) -> bool:
    """Whether a visitor may edit. It checks the Host header too, against DNS rebinding."""
    name = re.sub(r":\d+$", "", reached_as).strip("[]")
    return editing == "anywhere" or (editing == "local" and _is_local(name))
