"""Copies a ledger as it stands into a new one, byte for byte, with text masked, or with only some runs."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ...schemas.errors import BadInput, Conflict, DamagedLedger
from ..log.base import Log, Progress
from ..log.disk import private_folder, sync
from ..log.files import FileLog
from ..log.locations import Location, open_log
from ..projections.database import Database
from ..reports.results import Copied
from .checkpoints import copy_checkpoints
from .commits import copy_commits
from .redacting import Mask, Redaction
from .rewriting import Rewriting
from .some_runs import SomeRuns


def copy(
    source: Location | None,
    destination: Location,
    *,
    runs: str | Sequence[str] | None = None,
    redact: str | Sequence[str] | None = None,
    resume: bool = False,
    checkpoints: bool = True,
    progress: Progress | None = None,
) -> Copied:
    """Backs a ledger up, moves it or redacts it, as `rubricdb copy` does. The source is only read, and may be live."""
    if not str(destination).strip():
        raise BadInput("Name a new folder, topic or prefix in a bucket to copy into.")
    if redact is not None and resume:
        raise BadInput("A redacted copy cannot be resumed. Make it anew.")
    if runs is not None and resume:
        raise BadInput("A copy of some runs has its own chain of commits, so it cannot be resumed. Make it anew.")
    if runs is not None and redact is not None:
        raise BadInput("--run and --redact do not combine. Copy the runs first, and then redact that copy.")
    mask = None if redact is None else Mask([redact] if isinstance(redact, str) else redact)
    with (
        closing(Database(open_log(source, may_be_new=False))) as database,
        closing(open_log(destination, may_be_new=True)) as target,
    ):
        origin = database.log
        held = target.catch_up()
        redaction = Redaction(database, mask) if mask else None
        some_runs = None if runs is None else SomeRuns(database, [runs] if isinstance(runs, str) else runs)
        rewriting = redaction or some_runs
        if held and some_runs:
            raise BadInput(f"{target.location} already holds a ledger. Copy some runs to a new place.")
        _require_room(origin, target, resume=resume)
        head = origin.chain.head
        source_head = origin.chain.hash_at(head)
        with private_folder(target.folder) as scratch:
            _fill(target, origin, rewriting, scratch, progress)
        if not rewriting and target.chain.hash_at(head) != source_head:
            raise DamagedLedger(f"The database of {origin.location} is at odds with its log. Run rubricdb verify.")
        links = target.chain.links[: (len(rewriting.numbers) if rewriting else head) + bool(redaction)]
    with closing(Database(open_log(destination, may_be_new=False))) as copied:
        saved = copy_checkpoints(copied, origin) if checkpoints else []
        copied.publish()
    return {
        "source": origin.location,
        "destination": target.location,
        "commits": len(links),
        "added": len(links) - held,
        "events": sum(link.events for link in links),
        "head": target.chain.hash_at(len(links)),
        "source_head": source_head,
        "checkpoints": saved,
        "redacted": redaction.summary() if redaction else None,
    }


def _require_room(origin: Log, target: Log, *, resume: bool) -> None:
    held = target.chain.head
    is_in_its_bucket = f"{target.home}/".startswith(f"{origin.home}/")
    if is_in_its_bucket or target.folder.resolve().is_relative_to(origin.folder.resolve()):
        raise BadInput(f"{target.location} is the ledger itself, or lies inside it. Copy to another place.")
    target.length()
    is_behind = held <= origin.chain.head and target.chain.hash_at(held) == origin.chain.hash_at(held)
    if held and not is_behind:
        raise BadInput(f"{target.location} holds another ledger, or has gone its own way. Copy to a new place.")
    if held and not resume:
        raise BadInput(
            f"{target.location} already holds {held:,} of this ledger's commits. "
            "Copy to a new place, or add the rest with --resume."
        )


def _fill(target: Log, origin: Log, rewriting: Rewriting | None, scratch: Path, progress: Progress | None) -> None:
    """Writes the copy. A new folder becomes a ledger atomically; a service gets nothing of a failed rewriting."""
    is_new_folder = isinstance(target, FileLog) and not target.chain.head
    if rewriting or is_new_folder:
        private = FileLog(scratch / "ledger", may_be_new=True)
        private.create()
        if rewriting:
            rewriting.write(private, scratch, progress)
        else:
            copy_commits(origin, private, scratch, progress)
        origin = private
    if is_new_folder:
        try:
            origin.store.commits.rename(target.store.commits)
        except OSError:
            if target.catch_up():
                raise Conflict(f"Another process is writing to {target.location}, so it cannot be a copy.") from None
            raise
        sync(target.folder)
        target.chain = origin.chain
    else:
        target.create()
        copy_commits(origin, target, scratch, progress)
