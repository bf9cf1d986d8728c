"""Finds the packages that a task's test.sh would download."""

import re
import shlex
from contextlib import suppress

from ....importers.tasks.harbor_folder import HarborTask
from .offline import PROGRAMS, Request, request_of

_COMMAND = re.compile(rf"(?m)(?:^|&&|;)[ \t]*(?:if |python3? -m )?({'|'.join(PROGRAMS)})[ \t]([^\n;&|]*)")
_PLAIN_NAME = re.compile(r"[A-Za-z][\w+.-]*(?<!\.txt)")


def script_of(task: HarborTask) -> str:
    """Its test.sh, without comments and line continuations."""
    text = (task.tests / "test.sh").read_text("utf-8", errors="replace")
    return re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", " ")


def installs_in(script: str) -> Request:
    """What the script names outright. A variable or a file of requirements is known only when it runs."""
    found = Request([], [], [])
    for program, rest in _COMMAND.findall(script):
        with suppress(ValueError):  # A quote that goes on in the next line.
            arguments = shlex.split(re.sub(r"\s\d?>\s*\S*", "", rest), comments=True)
            is_in_a_file = any(argument == "-r" or "requirement" in argument for argument in arguments)
            request = None if is_in_a_file else request_of(program, arguments)
            if request:
                found.apt.extend(filter(_PLAIN_NAME.fullmatch, request.apt))
                found.pip.extend(filter(_PLAIN_NAME.fullmatch, request.pip))
    return found
