"""A training's hold on a run that no recipe drives: its claim, its branch and its commits."""

import logging
from collections.abc import Sequence

from ...ledger.ledger import Ledger, database_of
from ...ledger.log.blocks import to_tables
from ...ledger.log.claiming import take_claim
from ...ledger.log.keys import claim_key, run_key
from ...schemas.decisions import BranchStarted, Decision
from ...schemas.event import Event
from ...schemas.facts import RunStarted
from ...schemas.release import VERSION
from ...schemas.values import DRIVER_ACTOR
from .past import Past

logger = logging.getLogger("rubricdb")


class Journal:
    """Making one claims the run, so that the log refuses an earlier training that is still alive."""

    def __init__(self, ledger: Ledger, run: str, past: Past, step: int) -> None:
        self._database, self._run, self._commits = database_of(ledger), run, 0
        with self._database.exclusive():
            self._claim = take_claim(self._database.log, run)
        about = past.about()
        self._branch = about["branch"] if about else 0
        if about is None:
            self.commit([RunStarted(source="record", package_version=VERSION)])
        finished = past.last_step("steps")
        if (reached := max(finished, past.last_step("rollouts"))) > step:
            cause = f"it had reached step {reached}, and TRL went on from step {step}"
            logger.warning("Run %r goes on from step %d on a new branch: %s.", run, step, cause)
            self._branch += 1
            self.commit([BranchStarted(parent=self._branch - 1, step=step, actor=DRIVER_ACTOR, cause=cause)])
        elif finished < step:
            logger.warning("Run %r lacks steps %d to %d, which were trained without it.", run, finished + 1, step)

    @property
    def head(self) -> str:
        return self._database.log.chain.hash_at(self._database.log.chain.head)

    def commit(self, events: Sequence[Event]) -> None:
        """Durable when it returns, so that an exception or a kill leaves nothing to flush."""
        with self._database.exclusive():
            place, basis = {"run": self._run, "branch": self._branch}, {"basis": self._database.refresh()}
            stamped = [one.model_copy(update=place | basis if isinstance(one, Decision) else place) for one in events]
            self._commits += 1
            key = run_key(self._run, "trl", f"{self._claim}.{self._commits}")
            self._database.log.append(to_tables(stamped), key, driver=claim_key(self._run, self._claim))
