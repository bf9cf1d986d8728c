"""Imports what a config names as `module:object`. A name that is found in a ledger never comes here."""

import importlib
import sys
from pathlib import Path
from typing import Any

from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe, suggest


def load_object(reference: str, setting: str, folder: Path) -> Any:
    """The module is looked for beside the config first, then wherever Python looks."""
    module_name, _, attributes = reference.partition(":")
    if not module_name or not attributes:
        raise BadInput(f"{setting}: {reference!r} should have the form module:name.")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Any = importlib.import_module(module_name.removesuffix(".py"))
    except USER_CODE_ERRORS as error:
        raise BadInput(
            f"{setting}: cannot import {module_name!r}, looking in {folder} and the installed packages. "
            + describe(error)
        ) from error
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise BadInput(f"{setting}: {module_name!r} has no {attribute!r}.{suggest(attribute, dir(found))}")
        found = getattr(found, attribute)
    return found
