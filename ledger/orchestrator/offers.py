"""The driver's side of `rollout.workers`: the steps that it has offered to workers, and is waiting for."""

import logging
import time

from ...schemas.facts import StepOffered
from ..rules.kinds import OpenStep
from ..rules.step import playable
from .lease import Lease

logger = logging.getLogger("rubricdb")


class Offers:
    """Offers steps, and follows what the workers make of them. Callers keep other threads from the lease."""

    def __init__(self, lease: Lease) -> None:
        self.versions: dict[int, int] = {}  # By step, for those that still lack rollouts: the weights that play it.
        self._lease = lease
        self._signs_of_life: object = None
        self._quiet_since: float | None = None

    def make(self, step: OpenStep, policy_version: int, weights: str) -> None:
        """Asks for the step's missing rollouts, from the weights that the servers know by this name."""
        offer = StepOffered(refill=step.batches[-1].refill, policy_version=policy_version, weights=weights)
        self._lease.commit(step.number, "offer", [offer])
        if not self.versions:
            self._quiet_since = time.monotonic()
        self.versions[step.number] = policy_version

    def follow(self) -> None:
        """Reads what workers have committed, and warns once if none is at work."""
        if not self.versions:
            return
        self._lease.catch_up()
        state = self._lease.state
        waiting = [step for step in state.open_steps if step.number in self.versions and playable(state, step)]
        self.versions = {step.number: self.versions[step.number] for step in waiting}
        claims = [claim for step in waiting for claim in step.claims.values()]
        if claims != self._signs_of_life:
            self._signs_of_life = claims
            self._quiet_since = time.monotonic()
        timeout_s = state.settings.rollout.worker_timeout_s
        if waiting and self._quiet_since is not None and time.monotonic() - self._quiet_since >= timeout_s:
            self._quiet_since = None
            logger.warning(
                "Step %d is waiting for workers, and none has been at work for %g s. Start one with: rubricdb worker "
                "CONFIG, on this ledger and run.",
                *(waiting[0].number, timeout_s),
            )
