"""Keeps the policy and the judges at work on all open steps, and commits their answers as they come.

It decides nothing. What is recorded does not depend on timing; only how it is split into commits does.
"""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from ...judges.queue import JudgeQueue, judge_case_by_case
from ...schemas.errors import RubricdbError, RunStopped
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, Proposal, Rollout, Verdict
from ..rules.kinds import OpenStep
from ..rules.needs import WantedJudging
from ..rules.step import judgeable, last_round, playable
from .inbox import Inbox, Kind
from .lease import Lease
from .model_calls import ModelCalls, Order
from .offers import Offers
from .plan import Plan

logger = logging.getLogger("rubricdb")

_LONGEST_POLL_S = 1.0


class Pipeline:
    """The calls under way for a driver's open steps.

    While the driver's thread is away, in the policy or the trainer, another commits what arrives.
    """

    def __init__(
        self, plan: Plan, lease: Lease, on_phase: Callable[[str], None], judging_in_code: threading.Lock
    ) -> None:
        self.is_stopped = False
        self._lock = lease.lock
        self.problems: dict[int, list[str]] = defaultdict(list)  # By step, why calls failed.
        self._plan = plan
        self._lease = lease
        self._state = lease.state
        self._calls = ModelCalls(plan, lease.state)
        self._on_phase = on_phase
        self._inbox = Inbox()
        self._judges = JudgeQueue(
            self._inbox.wake.set, self._inbox.fail, judging_in_code, in_background=plan.settings.rollout.lag > 0
        )
        self._sent_to_judges: dict[int, set[str]] = defaultdict(set)  # By step, the groups.
        self._offers = Offers(lease)
        self._versions: dict[int, int] = {}  # By step, of the weights that were last asked to play it here.
        self._due: deque[tuple[int, Kind, int, list[Event]]] = deque()  # Each commit's step, kind, round and events.
        self._has_a_committer = False

    def advance(self) -> None:
        """Has every open step played. A policy that cannot keep old weights plays them here, before the next update."""
        with self._lock:
            self._judge_new_groups()
            steps = list(self._state.open_steps)
        if self._plan.settings.rollout.workers and not self._plan.versions:  # The next update replaces their weights.
            steps = steps[:1]
        for step in steps:
            order = self._order(step)
            if order:
                self._play(order, step)

    def judge(self, step: OpenStep, wanted: Sequence[WantedJudging]) -> None:
        """Starts judging these recorded rollouts."""
        with self._lock:
            played = self._lease.rollouts(step.number, [one.rollout for one in wanted])
            panel, cases = self._calls.panel_and_cases(wanted, played, step.settings, step.wordings.values())
            calls = [[case] for case in cases] if judge_case_by_case(self._plan.judges.values()) else [cases]
            self._inbox.expect(("verdicts", step.number), len(calls))
            for call in calls:
                self._judges.submit(panel.begin(call), partial(self._inbox.put, ("verdicts", step.number)))
            self._start_committer()

    def wait_for(self, step: OpenStep) -> None:
        """Returns once all that was asked for this step is recorded."""
        self._wait_while("rolling out", lambda: step.number in self._playing())
        self._wait_while("judging", lambda: ("verdicts", step.number) in self._inbox.unrecorded())

    def wait_for_versions_before(self, version: int) -> None:
        """Returns once no older weights are sampling."""
        self._wait_while("rolling out", lambda: any(used < version for used in self._playing().values()))

    def give_way_to_sampling(self) -> None:
        """Returns once the sampler leaves the trainer's device. Were the update to go first, the judge would idle."""
        versions = self._plan.versions
        if versions:
            self._wait_while("rolling out", lambda: bool(self._playing()) and versions.needs_the_device)

    def publish(self, version: int) -> None:
        """Lets a background policy sample with the trainer's weights, which are of this version."""
        versions = self._plan.versions
        if versions is None:
            return
        if versions.holds_one:
            self.wait_for_versions_before(version)
        versions.keep_only({version, *self.versions_in_use()})
        versions.publish(version)

    def versions_in_use(self) -> set[int]:
        """The versions of the weights that open steps still have rollouts to sample with."""
        with self._lock:
            unplayed = (step for step in self._state.open_steps if playable(self._state, step))
            return {step.batches[-1].policy_version for step in unplayed} | {*self._playing().values()}

    def record(self, step: int, phase: str, answers: Sequence[Event]) -> None:
        with self._lock:
            self._lease.commit(step, phase, answers)
        causes = (one.cause for one in answers if isinstance(one, Verdict))
        errors = (one.error for one in answers if isinstance(one, Rollout | Diagnosis | Proposal))
        self.problems[step] += filter(None, (*causes, *errors))

    def end_step(self, step: int) -> None:
        self.problems.pop(step, None)
        self._sent_to_judges.pop(step, None)
        self._versions.pop(step, None)
        self._inbox.begin_step()

    def stop(self) -> None:
        """Cancels the calls under way, and commits the answers that have come, if the ledger still takes them."""
        self.is_stopped = True
        self._judges.cancel()
        self._inbox.fail(RunStopped("The driver was stopped. All that had been answered is recorded."))
        with self._lock, suppress(RubricdbError, OSError):
            if self._due:  # An interruption may have come just before their commit, or just after.
                self._lease.catch_up()
                self._commit_what_is_due()
            self._commit_answers()

    def _playing(self) -> dict[int, int]:
        """The steps whose rollouts are under way, each with the version that plays it."""
        here = (step for kind, step in self._inbox.unrecorded() if kind == "rollouts")
        return {step: self._versions[step] for step in here} | self._offers.versions

    def _order(self, step: OpenStep) -> Order | None:
        """The requests for the rollouts that a step lacks, unless they are under way."""
        with self._lock:
            missing = None if step.number in self._playing() else playable(self._state, step)
            if missing is None:
                return None
            version = step.batches[-1].policy_version
            newest = self._state.policy_version
            is_kept = self._plan.source == "collect" or (self._plan.versions and self._plan.versions.has(version))
            if version != newest and not is_kept:
                logger.warning(
                    "The weights that step %d began with are gone, so the newest play the rest.", step.number
                )
                version = newest
            wanted = last_round(step) if self._plan.plays_whole_rounds else missing.wanted
            return self._calls.order(wanted, step.number, "train", step.settings, version)

    def _play(self, order: Order, step: OpenStep) -> None:
        version = self._versions[step.number] = order.requests[0].policy_version
        if version == self._state.policy_version:
            self.publish(version)
        if self._plan.settings.rollout.workers:
            assert self._plan.serve is not None
            weights = self._plan.serve(version, step.batch.role)
            with self._lock:
                self._offers.make(step, version, weights)
                self._start_committer()
        elif self._plan.versions:
            self._inbox.expect(("rollouts", step.number), 1)
            threading.Thread(target=self._play_in_background, args=(order, step.number), daemon=True).start()
            self._start_committer()
        else:
            self._play_here(order, step.number)

    def _play_here(self, order: Order, step: int) -> None:
        self._on_phase("rolling out")
        self._inbox.expect(("rollouts", step), 1)
        with closing(self._calls.whole_groups(order)) as groups:
            for rollouts in groups:
                self._inbox.put(("rollouts", step), rollouts, ends_a_call=False)
                del rollouts
                self._start_committer()
                while self._work():
                    pass
        self._inbox.put(("rollouts", step), [])
        self._commit_if_due()

    def _play_in_background(self, order: Order, step: int) -> None:
        try:
            with closing(self._calls.whole_groups(order)) as groups:
                for rollouts in groups:
                    self._inbox.put(("rollouts", step), rollouts, ends_a_call=False)
                    if self.is_stopped:
                        return
            self._inbox.put(("rollouts", step), [])
        except BaseException as error:
            self._inbox.fail(error)

    def _wait_while(self, phase: str, is_under_way: Callable[[], bool]) -> None:
        def must_wait() -> bool:
            with self._lock:
                if self._inbox.error:
                    raise self._inbox.error
                return is_under_way()

        if must_wait():
            self._on_phase(phase)
        while must_wait():
            self._inbox.wake.clear()
            if not self._work() and must_wait():
                self._inbox.wake.wait(min(self._inbox.wait_s, _LONGEST_POLL_S))

    def _work(self) -> bool:
        """Commits if that is due, and makes one call to a judge in code. False if there was no call to make."""
        self._commit_if_due()
        return self._judges.work()

    def _commit_if_due(self) -> None:
        with self._lock:
            if self._inbox.error:
                raise self._inbox.error
            self._offers.follow()
            if self._inbox.is_due:
                self._commit_answers()
            self._judge_new_groups()

    def _commit_answers(self) -> None:
        for (kind, step), answers in self._inbox.take():
            held = self._state.attempts(step)
            new = [one for one in answers if not (isinstance(one, Rollout) and one.id in held)]
            if new:
                self._due.append((step, kind, self._lease.rounds(step, kind), new))
        self._commit_what_is_due()

    def _commit_what_is_due(self) -> None:
        while self._due:
            step, kind, round_number, answers = self._due[0]
            if self._lease.rounds(step, kind) == round_number:
                self.record(step, kind, answers)
            self._due.popleft()

    def _judge_new_groups(self) -> None:
        for step in self._state.open_steps:
            attempts = self._state.attempts(step.number)
            sent = self._sent_to_judges[step.number]
            unsent = [group for group in step.groups if group.id not in sent]
            played = [group for group in unsent if all(id_ in attempts for id_ in group.rollouts)]
            waits_for_all = len(played) < len(unsent) and not judge_case_by_case(self._plan.judges.values())
            if not played or waits_for_all or step.is_decided or step.parts.lifecycle.holds_back_judging:
                continue
            sent.update(group.id for group in played)
            missing = judgeable(self._state, step, played)
            if missing:
                self.judge(step, missing.wanted)

    def _start_committer(self) -> None:
        with self._lock:
            if not self._has_a_committer:
                self._has_a_committer = True
                threading.Thread(target=self._commit_until_idle, daemon=True).start()

    def _commit_until_idle(self) -> None:
        try:
            while True:
                time.sleep(min(self._inbox.wait_s, _LONGEST_POLL_S))
                with self._lock:
                    if not self.is_stopped:
                        self._commit_if_due()
                    if self.is_stopped or not (self._inbox.unrecorded() or self._offers.versions):
                        self._has_a_committer = False
                        return
        except BaseException as error:
            self._judges.cancel()
            self._inbox.fail(error)
