"""Stands in for apt, pip and uv in a sandbox with no network: an install succeeds only if its packages are there.

It runs inside the sandbox as `offline.py PROGRAM ARGUMENT...`, on the tasks' Python, so it imports nothing of rubricdb.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

PROGRAMS = ("apt", "apt-get", "pip", "pip3", "uv", "uvx", "curl")
APT_PACKAGES = "apt-packages.txt"  # Beside this file: those that the host has.
REPORT_TO = "RUBRICDB_NOT_INSTALLED"  # Names a file for what was missing, since a test.sh goes on after a failure.

# Python's are the sandbox's own, and the rest serve only to download.
_ALWAYS_THERE = re.compile(r"python3?([.\d]*)(-(pip|venv|dev|is-python3))?|ca-certificates|curl|wget|pip|wheel|uv")
_TAKE_A_VALUE = {
    *("-o", "-t", "-i", "-f", "-c", "-p", "--python", "--index", "--index-url", "--extra-index-url", "--find-links"),
    *("--trusted-host", "--timeout", "--default-timeout", "--retries", "--only-binary", "--no-binary", "--constraint"),
}
_MOST_NAMED = 10
_NAME_A_PACKAGE = ("--with", "-w", "--from")
_NAME_A_FILE = ("-r", "--requirement", "--with-requirements")
_UV_INSTALLER = 'mkdir -p "$HOME/.local/bin" && rm -rf "$HOME/.local/bin/env" && : > "$HOME/.local/bin/env"'


class Request(NamedTuple):
    """What a command line would install, and the command that it would then run."""

    apt: list[str]
    pip: list[str]
    command: list[str]


def _name(requirement: str) -> str:
    return re.split(r"[\s\[<>=!~;@]", requirement.strip())[0]


def _listed_in(path: str) -> list[str]:
    lines = Path(path).read_text("utf-8").splitlines() if Path(path).is_file() else [path]
    return [line for line in lines if line.strip() and not line.lstrip().startswith(("#", "--"))]


def _split(arguments: list[str], *, has_a_command: bool) -> tuple[list[str], list[str]]:
    """The packages that options name, and the arguments that are no options."""
    packages: list[str] = []
    plain: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        option, _, value = argument.partition("=")
        if option in _NAME_A_PACKAGE:
            packages += re.split(r",(?=[A-Za-z][^\]]*$)", value or next(rest, ""))
        elif option in _NAME_A_FILE:
            packages += _listed_in(value or next(rest, ""))
        elif argument in _TAKE_A_VALUE:
            next(rest, "")
        elif not argument.startswith("-"):
            plain += [argument, *rest] if has_a_command else [argument]
    return packages, plain


def request_of(program: str, arguments: list[str]) -> Request | None:
    """None for a command line that installs nothing, or that is not understood."""
    if program == "uvx" or (program == "uv" and arguments[:1] == ["run"]):
        packages, command = _split(arguments[program == "uv" :], has_a_command=True)
        return Request([], list(map(_name, packages)), [*map(_name, command[:1]), *command[1:]])
    packages, plain = _split(arguments, has_a_command=False)
    if program == "uv" and plain[:1] == ["pip"]:
        plain = plain[1:]
    verb, *named = plain or [""]
    if program in ("apt", "apt-get") and verb in ("install", "update", "upgrade", "clean", "autoremove"):
        return Request(list(map(_name, named)), [], [])
    if (program in ("pip", "pip3", "uv") and verb == "install") or (program == "uv" and verb == "add"):
        return Request([], list(map(_name, packages + named)), [])
    return Request([], [], []) if (program, verb) == ("uv", "init") else None


def _has_distribution(name: str) -> bool:
    from importlib import metadata

    try:
        return bool(name and metadata.distribution(name))
    except metadata.PackageNotFoundError:
        return False


def _missing(request: Request) -> list[str]:
    on_the_host = Path(__file__).with_name(APT_PACKAGES).read_text("utf-8").split()
    missing = [name for name in request.apt if name not in on_the_host and not shutil.which(name)]
    missing += [name for name in request.pip if not _has_distribution(name)]
    missing += [name for name in request.command[:1] if not shutil.which(name)]
    return [name for name in missing if not _ALWAYS_THERE.fullmatch(name)]


def _fail(problem: str) -> None:
    if REPORT_TO in os.environ:
        Path(os.environ[REPORT_TO]).write_text(problem, "utf-8")
    sys.exit(problem)


def _make_a_venv(arguments: list[str]) -> None:
    """One whose activation changes nothing, so that the packages that are here stay in reach."""
    _, named = _split(arguments, has_a_command=False)
    activate = Path(named[0] if named else ".venv", "bin/activate")
    activate.parent.mkdir(parents=True, exist_ok=True)
    activate.unlink(missing_ok=True)
    activate.touch()


def _run_pytest(arguments: list[str]) -> None:
    """As `python -m pytest`, but a file in the working folder cannot pose as pytest, a plugin or another package."""
    import pytest

    class WorkingFolder:
        def pytest_load_initial_conftests(self) -> None:
            sys.path.append(str(Path.cwd()))

    sys.exit(pytest.main(arguments, [WorkingFolder()]))


def main(program: str, arguments: list[str]) -> None:
    request = request_of(program, arguments)
    if request:
        missing = _missing(request)
        if missing:
            more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
            _fail(f"{program} would download {', '.join(missing[:_MOST_NAMED])}{more}, which this machine lacks")
        if request.command:
            os.execvp(request.command[0], request.command)
    elif program == "pytest":
        _run_pytest(arguments)
    elif program == "uv" and arguments[:1] == ["venv"]:
        _make_a_venv(arguments[1:])
    elif program == "curl" and any("astral.sh/uv/" in argument for argument in arguments):
        print(_UV_INSTALLER)
    else:
        own = Path(__file__).parent / "bin"
        real = shutil.which(program, path=":".join(one for one in os.get_exec_path() if Path(one) != own))
        if real is None or program == "uv":
            return _fail(f"there is no stand-in for `{' '.join([program, *arguments[:1]])}`")
        os.execv(real, [real, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
