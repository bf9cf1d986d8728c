"""What a list says when its split has nothing that matches, though another split may."""

from collections.abc import Callable
from typing import Any, get_args

from ..ledger.reports.figures import counted
from ..schemas.values import Split
from . import html, url
from .view import View


def say_none(view: View, count: Callable[..., int], search: Any, noun: str, if_none: str) -> None:
    """Links to the splits in which the report `count` finds something, or else says `if_none`."""
    totals = {split: view.ask(count, search, split=split) for split in get_args(Split)}
    links = [
        html.link(f"{counted(total, noun)} in {split}", url.nearby(split=split, skip=None))
        for split, total in totals.items()
        if total
    ]
    if links:
        html.write(html.box("note row", html.box("line", "None in this split."), *links))
    else:
        html.notice(if_none)
