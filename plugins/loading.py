"""Imports what a config names as `module:object`. A name that is found in a ledger never comes here.

Two configs may each have a `checks.py` beside them, while `sys.modules` holds one module of a name. So each folder's
modules are swapped in when that folder is loaded from. They keep their plain names, which judges' fingerprints hold.
"""

import importlib
import inspect
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe, suggest
from .parameters import NamedParameters

# Folders that are on `sys.path` only because a config is in them.
_config_folders: set[Path] = set()
# What was taken out of `sys.modules`: for a folder and a top-level name, that module with its submodules.
_swapped_out: dict[tuple[Path, str], dict[str, ModuleType]] = {}


def _user_modules() -> dict[str, Path]:
    """The top-level name of each loaded module that is not installed, with the folder that it was found in."""
    libraries = (site.getusersitepackages(), *site.getsitepackages())
    folders: dict[str, Path] = {}
    not_the_users = {"__main__", "rubricdb", *sys.stdlib_module_names}
    for name, module in list(sys.modules.items()):
        top, *inner = name.split(".")
        if top in folders or top in not_the_users:
            continue
        file = inspect.getattr_static(module, "__file__", None)  # A lazy module would load on getattr.
        if not isinstance(file, str):
            continue
        if not file.startswith(libraries):
            depth = len(inner) + (Path(file).stem == "__init__")
            parents = Path(file).absolute().parents
            if depth < len(parents):
                folders[top] = parents[depth].resolve()
        elif not inner:  # An installed package may have thousands of submodules.
            not_the_users.add(top)
    return folders


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()


def _swap_out(folder: Path, top: str) -> None:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == top]
    _swapped_out[folder, top] = {name: sys.modules.pop(name) for name in names}


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Puts a folder's modules first. Those beside other configs are out of reach until the block ends."""
    on_path = {entry: Path(entry).resolve() for entry in sys.path}
    if folder not in on_path.values():
        _config_folders.add(folder)
    other_configs = _config_folders - {folder}
    hidden_paths = [entry for entry in sys.path if on_path[entry] in other_configs]
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder) and entry not in hidden_paths)]

    hidden_modules: list[tuple[Path, str]] = []
    for top, home in _user_modules().items():
        if home != folder and _has_module(folder, top):
            _swap_out(home, top)
        elif home in other_configs:
            _swap_out(home, top)
            hidden_modules.append((home, top))
    _swap_in([key for key in _swapped_out if key[0] == folder])
    try:
        yield
    finally:  # A function of another config's may still import from beside it when it is called.
        sys.path += hidden_paths
        _swap_in(hidden_modules)


def _swap_in(modules: list[tuple[Path, str]]) -> None:
    for folder, top in modules:
        if top not in sys.modules:
            sys.modules.update(_swapped_out.pop((folder, top), {}))


def load_object(reference: str, setting: str, folder: Path, *, shared: bool = False) -> Any:
    """Imports `module:object`, looking in `folder` first and then wherever Python looks.

    Errors name `setting`. The modules of a `shared` folder stay within reach of configs in other folders.
    """
    module_name, _, attributes = reference.partition(":")
    if not module_name or not attributes:
        raise BadInput(f"{setting}: {reference!r} should have the form module:name.")
    try:
        with _importing_from(folder.resolve()):
            found: Any = importlib.import_module(module_name.removesuffix(".py"))
    except USER_CODE_ERRORS as error:
        raise BadInput(
            f"{setting}: cannot import {module_name!r}, looking in {folder} and the installed packages. "
            + describe(error)
        ) from error
    if shared:
        _config_folders.discard(folder.resolve())
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise BadInput(f"{setting}: {module_name!r} has no {attribute!r}.{suggest(attribute, dir(found))}")
        found = getattr(found, attribute)
    return found


def parameters_taken(function: Any, offered: Sequence[str], setting: str) -> list[str]:
    """Which of the `offered` arguments a user's function takes by name. One that needs any other is refused."""
    if not callable(function):
        raise BadInput(f"{setting}: {function!r:.80} is not a function.")
    parameters = NamedParameters(function)
    missing = parameters.first_missing(offered)
    if missing:
        raise BadInput(f"{setting}: it needs {missing!r}, and is called by name, with any of {', '.join(offered)}.")
    return list(filter(parameters.takes, offered))
