"""Does what a page says: saves its files, runs its commands, and checks the output that it shows."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from support.processes import REPOSITORY


class Block(NamedTuple):
    language: str
    file: str
    text: str


def page_text(page):
    return (REPOSITORY / page).read_text("utf-8")


def blocks_of(text):
    return [Block(*found) for found in re.findall(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```", text, re.S | re.M)]


def blocks(page, language):
    return [block.text for block in blocks_of(page_text(page)) if block.language == language]


def follow(text, cli, names=None, after=lambda command: None):
    """Goes through the blocks in order, in the working folder. Python runs in `names`, if those are given."""
    results = []
    for block in blocks_of(text):
        if block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "python" and names is not None:
            exec(block.text, names)
        for exchange in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            command, *shown = exchange.splitlines()
            result = cli(*shlex.split(command, comments=True)[1:])
            assert result.status == 0, (command, result.err)
            assert [line for line in shown if line.strip(" …") not in result.out + result.err] == [], result.out
            results.append(result)
            after(command)
    assert results
    return results
