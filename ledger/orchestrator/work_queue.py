"""A worker's view of a run: the groups that the driver has offered, who plays each, and where the rollouts go.

The log is the queue. A worker claims a group by a commit, and renews the claim while it plays. A claim only saves
work: it is the writer that lets no group be stored twice.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from ...schemas.calls import Policy
from ...schemas.errors import BadInput, DriverReplaced
from ...schemas.event import Event
from ...schemas.facts import GroupClaimed, Rollout
from ...schemas.settings import Settings
from ..projections.database import Database
from ..projections.state import RunState, rebuild_state
from ..rules.needs import WantedRollout
from ..rules.step import playable
from ..writer import RunWriter
from .model_calls import PolicyCalls
from .verifier_tests import with_test_verdicts

RENEWALS_PER_TIMEOUT = 3


@dataclass(frozen=True)
class Job:
    """One group to play. `driver` is the number of the driver that offered it, and a later one offers it anew."""

    driver: int
    step: int
    group: str
    policy_version: int
    weights: str
    wanted: Sequence[WantedRollout] = field(compare=False)
    settings: Settings = field(compare=False)


class WorkQueue:
    """The jobs of one run, for the worker of this name. Use it in one thread.

    A claim's age is counted from when this worker first read it, so the hosts' clocks need not agree.
    """

    def __init__(self, database: Database, run: str, worker: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._database = database
        self._run = run
        self._worker = worker
        self._clock = clock
        self._writer = RunWriter(database, run)
        self._head = database.refresh()
        self.state: RunState = rebuild_state(database, run, self._head)
        self._claims: dict[str, tuple[GroupClaimed, float]] = {}  # By group, the newest, and when it was first read.
        self.jobs: list[Job] = []  # Those that are not stored yet, oldest step first.
        self._take_stock()

    @property
    def has_finished(self) -> bool:
        settings = self.state.recorded_settings
        return settings is not None and self.state.finished_steps >= settings.steps

    def require_workers(self) -> None:
        """Raises if the run has started, and takes no rollouts from workers."""
        settings = self.state.recorded_settings
        with self._database.exclusive():
            has_started = self._writer.index.exists
        if has_started and not (settings and settings.rollout.workers):
            raise BadInput(
                f"Run {self._run!r} does not use workers. Start rubricdb train with rollout.workers = true first."
            )

    def catch_up(self) -> None:
        with self._database.exclusive():
            self._database.refresh()
            self._fold()

    def _fold(self) -> None:
        log = self._database.log
        head = log.chain.head
        if head == self._head:
            return
        if self._writer.index.branch != self.state.lineage.branch:
            self.state = rebuild_state(self._database, self._run, head)
        else:
            for number in range(self._head + 1, head + 1):
                for block in log.blocks(number):
                    self.state.apply(block)
        self._head = head
        self._take_stock()

    def _take_stock(self) -> None:
        self.jobs = list(self._offered())
        known = self._claims
        self._claims = {}
        for step in self.state.open_steps:
            for group, claim in step.claims.items():
                is_known = group in known and known[group][0] is claim
                self._claims[group] = known[group] if is_known else (claim, self._clock())

    def _offered(self) -> Iterator[Job]:
        driver = self._database.log.chain.newest_claim(self._run)
        for step in self.state.open_steps:
            offer = step.offer
            missing = playable(self.state, step)
            # A further round of tasks has its own offer, which comes once its weights are served.
            if offer and missing and offer.refill == step.batches[-1].refill:
                for group, wanted in groupby(missing.wanted, lambda one: one.group):
                    yield Job(driver, step.number, group, offer.policy_version, offer.weights, [*wanted], step.settings)

    def claim(self, playing: Collection[Job], concurrency: int) -> list[Job]:
        """Renews the claims on the jobs that this worker is `playing`, and returns new ones.

        It takes as many as keep it within `concurrency` rollouts, and one if it has none and `concurrency` is not 0.
        """
        claims = self._commit(lambda: self._claims_to_make(playing, concurrency), "claims")
        claimed = {claim.group for claim in claims if isinstance(claim, GroupClaimed)}
        own = (job for job in self.jobs if self._holder(job) == self._worker)
        return [job for job in own if job.group in claimed and job not in playing]

    def _claims_to_make(self, playing: Collection[Job], concurrency: int) -> list[Event]:
        own = [job for job in self.jobs if job in playing and self._holder(job) in (None, self._worker)]
        is_due = any(self._age(job) >= 1 / RENEWALS_PER_TIMEOUT for job in own)
        chosen = own if is_due else []
        rollouts = sum(len(job.wanted) for job in playing)
        for job in self.jobs if concurrency else ():
            is_free = self._holder(job) in (None, self._worker) or self._age(job) >= 1
            fits = not rollouts or rollouts + len(job.wanted) <= concurrency
            if is_free and fits and job not in playing:
                chosen.append(job)
                rollouts += len(job.wanted)
        claims = (GroupClaimed(step=job.step, group=job.group, worker=self._worker) for job in chosen)
        return self._writer.stamp(claims, branch=self.state.lineage.branch)

    def _holder(self, job: Job) -> str | None:
        return self._claims[job.group][0].worker if job.group in self._claims else None

    def _age(self, job: Job) -> float:
        """The age of the job's claim, as a share of the time after which it lapses."""
        _, read_at = self._claims.get(job.group, (None, self._clock()))
        return (self._clock() - read_at) / job.settings.rollout.worker_timeout_s

    def player(self, job: Job, policy: Policy, settings: Settings) -> Callable[[], list[Rollout]]:
        """A function that plays the job, which another thread may call."""
        calls = PolicyCalls(policy, settings, self.state)
        order = calls.order(job.wanted, job.step, "train", settings, job.policy_version)
        return lambda: [rollout for group in calls.whole_groups(order) for rollout in group]

    def store(self, played: Mapping[Job, Sequence[Rollout]]) -> int:
        """Commits the groups that are still wanted, drops the others, and returns how many rollouts it stored."""

        def still_wanted() -> list[Event]:
            rollouts = [one for job in self.jobs for one in played.get(job, ())]
            return with_test_verdicts(rollouts, self.state.pool.wordings)

        return sum(event.tag == Rollout.tag for event in self._commit(still_wanted, "rollouts"))

    def _commit(self, decide: Callable[[], Sequence[Event]], kind: str) -> Sequence[Event]:
        """Commits what `decide` makes of the newest state, unless the run has a new driver by then."""

        def decide_anew() -> Sequence[Event]:
            self._fold()
            return decide()

        committed: Sequence[Event] = ()
        if decide():
            self._writer.work_for(self.jobs[0].driver)
            with suppress(DriverReplaced):
                committed = self._writer.transact(decide_anew, kind)
            self.catch_up()
        return committed
