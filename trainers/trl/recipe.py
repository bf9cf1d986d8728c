"""A recipe's plan for a TRL trainer, or the reason why the two cannot work together."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset

from ...judges.function import FunctionJudge
from ...ledger.ledger import Pairs
from ...ledger.orchestrator.plan import Plan
from ...ledger.orchestrator.user_code import as_judges, as_reflector, import_own_parts, settings_for
from ...ledger.rules.recipes import resolve_settings
from ...schemas.calls import AnyJudge, Policy, Reflector
from ...schemas.dotted import flatten
from ...schemas.errors import BadInput, suggest
from ...schemas.facts import Rubric, Task
from ...schemas.pair import Pair, pair_list
from ...schemas.parts import PART_KINDS, Part
from ...schemas.settings import Settings
from ...schemas.task_rows import TaskSet
from .reward_functions import JUDGE, RewardFunctions
from .sampler import TrlSampler

logger = logging.getLogger("rubricdb")

_SET_IN_TRL = ("steps", "rollout", "train", "loss", "eval", "model", "env", "envs", "teacher", "distil", "tasks")


class RecipeArguments(NamedTuple):
    """The arguments of `attach` that belong to its recipe."""

    recipe: str
    rubrics: Pairs | None
    judge: AnyJudge | Mapping[str, AnyJudge] | None
    reflector: Reflector | Pairs | None
    settings: Mapping[str, Any]


def _require_fit_trainer(trainer: Any) -> None:
    args = trainer.args
    if not isinstance(trainer.train_dataset, Dataset):
        raise BadInput("A recipe chooses among all the tasks, so train_dataset must be a Dataset, not a stream.")
    served = args.steps_per_generation * args.num_iterations
    if served != args.gradient_accumulation_steps:
        raise BadInput(
            "A recipe needs one generation for each optimizer step, so steps_per_generation times num_iterations "
            f"({served}) must equal gradient_accumulation_steps ({args.gradient_accumulation_steps})."
        )
    if "prompt" not in trainer.train_dataset[0]:
        raise BadInput("A recipe shows its skills in the prompt, so train_dataset needs a 'prompt' column.")


def _require_own_settings(given: Mapping[str, Any]) -> None:
    for name in flatten(given):
        table = name.partition(".")[0]
        if table in _SET_IN_TRL and name != "train.max_empty_steps":
            raise BadInput(f"settings: {name} is TRL's to decide. Set it in GRPOConfig or GRPOTrainer.")
        if name in ("recipe", "rubrics"):
            raise BadInput(f"settings: pass {name}= to attach() itself.")


def _settings_from_trl(sampler: TrlSampler) -> dict[str, Any]:
    """TRL's configuration as the run's settings, as far as they have words for it."""
    trainer = sampler.trainer
    args = trainer.args
    rollout = {"batch": args.generation_batch_size // args.num_generations, "group": args.num_generations}
    rollout |= {"max_tokens": args.max_completion_length, "temperature": args.temperature, "top_p": args.top_p}
    train = {"lr": args.learning_rate, "weight_decay": args.weight_decay, "max_grad_norm": args.max_grad_norm}
    train |= {"beta1": args.adam_beta1, "beta2": args.adam_beta2, "ranks": args.world_size}
    loss = {"name": "grpo", "clip_low": trainer.epsilon_low, "clip_high": trainer.epsilon_high, "kl": args.beta}
    loss["mean_over"] = "rollouts" if args.loss_type == "grpo" else "tokens"
    named = flatten({"seed": args.seed, "rollout": rollout, "train": train, "model": {"name": sampler.model_name}})
    return {name: value for name, value in named.items() if value is not None} | {"loss": loss}


def _why_unfit(part: Part) -> str | None:
    """Why a part cannot steer TRL, or None if it can."""
    if part.trains_generator:
        return "trains a Generator, and TRL has one model"
    if part.needs_extra_rollouts:
        return "needs rollouts beyond the one batch that TRL generates for a step"
    if part.varies_within_group:
        return "gives the rollouts of a group different prompts, and TRL takes them to have the same one"
    if part.is_taken_out:
        return "is taken out for training by guidance.as_scaffold, and TRL trains on the prompts that it samples with"
    if part.distils_from_teacher:
        return "distils, and TRL's loss has no such term"
    return None


def _require_fit_parts(settings: Settings) -> None:
    for kind in PART_KINDS:
        part = getattr(settings, kind)
        reason = _why_unfit(part)
        if reason:
            raise BadInput(f"The recipe {settings.recipe!r} cannot steer TRL: its {kind} {part.name!r} {reason}.")


def _require_judged(rubrics: Sequence[Pair | Rubric], functions: RewardFunctions) -> None:
    for rubric in rubrics:
        if rubric.id not in functions.by_name and not rubric.call:
            raise BadInput(
                f"Nothing judges the rubric {rubric.id!r}. Name it after a reward function, or pass judge=."
                + suggest(rubric.id, functions.by_name)
            )


def _tasks(sampler: TrlSampler, *, with_rubrics: bool) -> tuple[TaskSet, dict[str, int]]:
    tasks = TaskSet()
    rows = {}
    for index, row in enumerate(sampler.trainer.train_dataset):
        task = sampler.task_of(row)
        tasks.add(task if with_rubrics else Task(**dict(task)), f"train_dataset[{index}]")
        rows.setdefault(task.id, index)
    return tasks, rows


def plan_for(sampler: TrlSampler, run: str, arguments: RecipeArguments, policy: Policy) -> tuple[Plan, dict[str, int]]:
    """The driver's plan, and the index of each task's row in the dataset."""
    recipe, rubrics, judge, reflector, settings = arguments
    _require_fit_trainer(sampler.trainer)
    _require_own_settings(settings)
    functions = sampler.functions
    others = as_judges(judge)
    reflecting = as_reflector(reflector)
    if JUDGE in others:
        raise BadInput(f"judge: the name {JUDGE!r} is kept for the reward functions.")
    judges = {JUDGE: FunctionJudge(functions.judge), **others}
    layers = {"recipe": recipe}, _settings_from_trl(sampler), settings_for(judges, reflecting), settings
    resolved = resolve_settings(*layers)
    _require_fit_parts(resolved)
    if sampler.trainer.args.loss_type == "dr_grpo" and getattr(resolved.advantage, "divide_by_std", False):
        logger.warning(
            "TRL trains on the recipe's advantages, which are divided by their standard deviation, and Dr. GRPO's "
            'are not. Pass settings={"advantage.divide_by_std": False}.'
        )
    import_own_parts(resolved, Path.cwd())
    candidates = list(reflecting.candidates) if reflecting else []
    if rubrics is None:
        proposed = {candidate.id for candidate in candidates}
        rubrics = [function.as_pair() for function in functions.by_name.values() if function.name not in proposed]
    pairs = pair_list(rubrics, "rubrics")
    if not others:
        _require_judged([*pairs, *candidates], functions)
    tasks, rows = _tasks(sampler, with_rubrics=bool(others))
    if len(rows) < resolved.rollout.batch:
        raise BadInput(f"A step takes {resolved.rollout.batch} different tasks, and train_dataset has {len(rows)}.")
    plan = Plan(
        run, "drive", resolved, tasks, policy, rubrics=pairs, judges=judges, reflector=reflecting, trainer="TRL"
    )
    return plan, rows
