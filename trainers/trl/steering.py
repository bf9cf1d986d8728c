"""With a recipe: a driver chooses the tasks and assigns the advantages, and TRL is its policy and its trainer."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...ledger.ledger import Ledger, drive_plan
from ...ledger.orchestrator.batch import Batch
from ...ledger.orchestrator.driver import Driver, judge_held_out
from ...schemas.calls import Episode, RolloutRequest
from ...schemas.errors import BadInput
from .held_out import HeldOut
from .past import Past
from .ranks import is_first_rank, on_first_rank, receive, send
from .recipe import RecipeArguments, plan_for
from .recording import publish
from .rows import Row
from .sampler import Sampled, Tensors, TrlSampler
from .unrecorded import Unrecorded

logger = logging.getLogger("rubricdb")


class _Assignment(NamedTuple):
    """For each rollout of every rank, its row of the dataset and the skills to show."""

    rows: list[int]
    guidance: list[str]


class Steering:
    def __init__(self, sampler: TrlSampler, ledger: Ledger, run: str, arguments: RecipeArguments) -> None:
        self._sampler = sampler
        self._trainer = sampler.trainer
        self._ledger = ledger
        self._plan, self._rows = plan_for(sampler, run, arguments, self._policy)
        self._past = Past(ledger, run, "drive")
        self._held_out = HeldOut(sampler, ledger.run(run), self._past)
        self._unrecorded = Unrecorded(sampler, self._past)
        self._unrecorded.take_as_recorded(self._plan.tasks.tasks.values())
        self._begun: Driver | None = None
        self._batches: Iterator[Batch] = iter(())
        self._asked: list[str] = []
        self._tensors: Tensors = {}
        on_first_rank(self._past.require_own)

    @property
    def _driver(self) -> Driver:
        if self._begun is None:
            raise BadInput("Call attach() before train(), not during it.")
        return self._begun

    def begin(self, step: int, last_step: int) -> None:
        self._past.require_to_go_on_from(step)
        finished = self._past.last_step()
        if step > finished:
            raise BadInput(
                f"TRL goes on from step {step}, and run {self._plan.run!r} has only reached step {finished}. A recipe "
                "must see every step: load those weights as the model, and train from step 0 under another name."
            )
        warmup = {"warmup_steps": self._trainer.args.get_warmup_steps(last_step)}  # It may be a share of the steps.
        train = self._plan.settings.train.model_copy(update=warmup)
        settings = self._plan.settings.model_copy(update={"steps": last_step, "train": train})
        # From a chosen step, a driver abandons the one that was open, whose tensors only TRL could have made.
        plan = replace(self._plan, settings=settings, from_step=step if self._past.about() else None)
        self._begun = drive_plan(self._ledger, plan)
        self._begun.begin()
        self._batches = self._begun.batches(include_empty=True)

    def generate(self, rows: list[Row], step: int) -> Tensors:
        """The tensors of the driver's next batch. TRL's `rows` were read before the last verdicts, and are ignored."""
        advantages = on_first_rank(lambda: self._lead(step)) if is_first_rank() else self._follow()
        tensors, self._tensors = self._tensors, {}
        logged = self._trainer._logs["advantages"]  # For the completions table.
        logged.clear()
        logged.extend(advantages)
        return tensors | {"advantages": tensors["advantages"].new_tensor(self._sampler.local_slice(advantages))}

    def _lead(self, step: int) -> list[float]:
        """On the first rank: takes the driver's next batch, which calls `_policy`, and returns the advantages."""
        self._asked = []
        if not self._driver.is_between_steps or self._driver.step != step - 1:
            raise BadInput(f"TRL generated out of turn in step {step}. Make a new trainer to resume with.")
        assigned = {sample.rollout.id: sample.advantage for sample in next(self._batches)}
        return [assigned.get(id_, 0.0) for id_ in self._asked]

    def _follow(self) -> list[float]:
        """On the other ranks: samples what the first assigns, until it sends the advantages."""
        while isinstance(message := receive(), _Assignment):
            self._sample(message)
        return message

    def _policy(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        size = self._trainer.args.generation_batch_size
        group = self._trainer.num_generations
        prompts = [(request.task.id, request.guidance) for request in requests]
        is_whole = len(requests) == size and all(prompts[n] == prompts[n - n % group] for n in range(size))
        if self._asked or not is_whole or not self._driver.is_between_steps:
            raise BadInput(
                f"A part of the recipe asks for rollouts that TRL cannot generate. Each step is one batch of {size}, "
                f"in groups of {group} that share a prompt."
            )
        self._asked = [request.id for request in requests]
        assignment = _Assignment([self._rows[task] for task, _ in prompts], [guidance for _, guidance in prompts])
        send(assignment)
        return [one.episode for one in self._sample(assignment)]

    def _sample(self, assignment: _Assignment) -> list[Sampled]:
        rows = [self._trainer.train_dataset[index] for index in self._sampler.local_slice(assignment.rows)]
        self._tensors, sampled = self._sampler.sample(rows, self._sampler.local_slice(assignment.guidance))
        return sampled

    def finish_step(self, step: int, loss: float | None) -> None:
        if self._driver.is_between_steps:
            raise BadInput(f"TRL trained step {step} on rollouts of an earlier one. Make a new trainer to resume with.")
        report = self._driver.finish_step(loss)
        if report.problems:
            logger.warning("In step %d, %d calls failed. The first: %s", step, len(report.problems), report.problems[0])

    def checkpoint(self, step: int, path: Path) -> None:
        self._driver.checkpoint(path)

    def evaluated(self, sampled: list[Sampled], step: int) -> None:
        if self._begun is None and self._past.about() is None:  # Else the evaluation would start a run with no recipe.
            self.begin(0, self._plan.settings.steps)
        rollouts = self._held_out.record(sampled, step, self._unrecorded.tasks(one.task for one in sampled), [])
        if self._begun and len(self._plan.judges) > 1:
            self._ledger.flush()
            judge_held_out(self._begun, rollouts, self._sampler.functions.by_name)

    def flush(self) -> None:
        self._held_out.flush()

    def end(self) -> None:
        publish(self._ledger)
