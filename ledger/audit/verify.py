"""Checks every commit against its seal and its place in the chain."""

import re
from contextlib import closing

from ...schemas.errors import BadInput, DamagedLedger
from ..log.base import Log, Progress
from ..log.locations import Location, open_log
from ..projections import stored
from ..reports.figures import counted
from .results import Verification

_MAX_PROBLEMS = 100


def verify(path: Location | None = None, head: str | None = None, progress: Progress | None = None) -> Verification:
    """Checks a ledger's seals and chain, reading every byte of the log. `head` may be any that it has ever had."""
    if head is not None:
        head = head.strip().lower()
        if not re.fullmatch(r"[0-9a-f]{64}", head):
            raise BadInput(f"A head is 64 hexadecimal digits, as verify prints it, and {head!r:.80} is not.")
    with closing(open_log(path, may_be_new=False)) as log:
        return _verify(log, head, progress)


def _verify(log: Log, head: str | None, progress: Progress | None) -> Verification:
    problems: list[str] = []
    try:
        log.read_again()
    except DamagedLedger as error:
        problems.append(str(error))
    with stored.connect() as connection:
        published = len(stored.attach(connection, log.folder))
    newest = max(log.store.listed() | {published})
    events = 0
    for number in range(1, newest + 1):
        try:
            footer = log.store.read(number).footer
            events += footer.events
            for part in footer.files:
                log.store.read_part(part)
            if not problems:  # Past a damaged commit, there is no chain to hold the others to.
                log.chain.extend(footer, str(log.store.path(number)))
        except DamagedLedger as error:
            problems.append(str(error))
        if len(problems) == _MAX_PROBLEMS and number < newest:
            unchecked = f"{counted(newest - number, 'commit')} after commit {number:,}"
            problems.append(f"After {_MAX_PROBLEMS} problems, {unchecked} went unchecked. Mend these and verify again.")
            break
        if progress:
            progress(number, newest)
    whole = not problems
    if whole and head is not None and head not in map(log.chain.hash_at, range(newest + 1)):
        problems.append(f"{head} was never this ledger's head: commits were changed or removed, or it is another's.")
    return {
        "ok": not problems,
        "commits": newest,
        "events": events,
        "head": log.chain.hash_at(newest) if whole else None,
        "problems": problems,
    }
