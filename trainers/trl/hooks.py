"""Where TRL's training loop calls the ledger."""

import math
from pathlib import Path
from typing import Any, Protocol

from transformers import TrainerCallback

from .ranks import is_first_rank, on_first_rank
from .rows import Row
from .sampler import Sampled, Tensors, TrlSampler


class Mode(Protocol):
    """What the hooks call: `Recording`, or `Steering` with a recipe.

    Every rank calls `generate`. Only the first calls the rest.
    """

    def begin(self, step: int, last_step: int) -> None: ...

    def generate(self, rows: list[Row], step: int) -> Tensors: ...

    def finish_step(self, step: int, loss: float | None) -> None: ...

    def checkpoint(self, step: int, path: Path) -> None: ...

    def evaluated(self, sampled: list[Sampled], step: int) -> None: ...

    def flush(self) -> None: ...

    def end(self) -> None: ...


class Hooks(TrainerCallback):
    def __init__(self, sampler: TrlSampler, mode: Mode) -> None:
        self._sampler = sampler
        self._mode = mode
        self._trainer = sampler.trainer
        self._training_step = self._trainer.training_step
        self._evaluation_loop = self._trainer.evaluation_loop
        self._losses: list[Any] = []
        self._has_ended = False

    def install(self) -> None:
        """Replaces the trainer's methods on the instance, so that other trainers in the process stay as they are."""
        self._trainer._generate_and_score_completions = self._generate
        self._trainer._calculate_rewards = self._sampler.calculate_rewards
        self._trainer.training_step = self._train_on
        self._trainer.evaluation_loop = self._evaluate
        self._trainer.add_callback(self)

    def _generate(self, inputs: list[Row]) -> Tensors:
        if self._trainer.model.training:
            return self._mode.generate(inputs, self._trainer.state.global_step + 1)
        tensors, sampled = self._sampler.sample(inputs)
        on_first_rank(lambda: self._mode.evaluated(sampled, self._step_of_the_weights()))
        return tensors

    def _step_of_the_weights(self) -> int:
        state = self._trainer.state
        went_back = self._has_ended and self._trainer.args.load_best_model_at_end
        return (went_back and state.best_global_step) or state.global_step

    def _train_on(self, *arguments: Any, **named: Any) -> Any:
        loss = self._training_step(*arguments, **named)
        self._losses.append(loss.detach())
        return loss

    def _evaluate(self, *arguments: Any, **named: Any) -> Any:
        try:
            return self._evaluation_loop(*arguments, **named)
        finally:
            if is_first_rank():
                self._mode.flush()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._losses, self._has_ended = [], False
        on_first_rank(lambda: self._mode.begin(state.global_step, state.max_steps))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        loss = self._trainer.accelerator.gather(sum(self._losses)).float().mean().item()
        self._losses = []
        on_first_rank(lambda: self._mode.finish_step(state.global_step, loss if math.isfinite(loss) else None))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        path = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        self._trainer.accelerator.wait_for_everyone()  # Each rank saves its own part.
        on_first_rank(lambda: self._mode.checkpoint(state.global_step, path))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._has_ended = True
        if is_first_rank():
            self._mode.end()
