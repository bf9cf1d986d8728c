"""Which trainers can be attached to. The hooks are private to TRL, so only releases that were tried are taken."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from ...schemas.errors import BadInput, missing_extra, suggest

OLDEST, NEWEST = (1, 10), (1, 20)  # As the extra in pyproject.toml.


def require_supported(trainer: Any) -> None:
    missing = [name for name in ("trl", "torch") if find_spec(name) is None]
    if missing:
        raise BadInput(missing_extra(missing, "trl"))
    import trl
    from trl.trainer.grpo_trainer import GRPOTrainer

    if not OLDEST <= tuple(map(int, re.findall(r"\d+", trl.__version__)[:2])) <= NEWEST:
        wanted = f"trl>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"
        raise BadInput(
            f"attach() relies on TRL's private methods, and has not been checked with TRL {trl.__version__}. Run: pip "
            f'install "{wanted}". Or set log_completions=True, and read its files with rubricdb import.'
        )
    if not isinstance(trainer, GRPOTrainer):
        raise BadInput(
            f"attach() takes TRL's GRPOTrainer, not a {type(trainer).__name__}. Any trainer can call Run.record."
        )
    if "_generate_and_score_completions" in vars(trainer):
        raise BadInput("This trainer is attached already. Call attach() once for each trainer.")


def splits_of(dataset: Any) -> list[Any]:
    """TRL takes one dataset, or several by name."""
    return list(dataset.values()) if isinstance(dataset, Mapping) else [dataset]


def no_such_column(column: str, known: list[str]) -> BadInput:
    hint = suggest(column, known) or f" It has: {', '.join(known)}."
    return BadInput(f"task={column!r}: the dataset has no such column.{hint}")


def require_task_column(trainer: Any, column: str | None) -> None:
    """Checks `task=` against the datasets. A stream's columns, or a transform's, are known only once rows come."""
    if column is None:
        return
    if not isinstance(column, str):
        raise BadInput(f"task= is the name of the dataset's column of task ids, not {column!r:.80}.")
    if trainer.args.remove_unused_columns:
        raise BadInput(f"task={column!r}: remove_unused_columns=True drops that column. Set it to False.")
    for dataset in (trainer.train_dataset, *splits_of(trainer.eval_dataset)):
        is_plain = getattr(dataset, "format", {"type": "custom"})["type"] != "custom"
        if is_plain and column not in dataset.column_names:
            raise no_such_column(column, dataset.column_names)
