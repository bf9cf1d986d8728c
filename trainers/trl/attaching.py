"""`attach`, which connects a TRL `GRPOTrainer` to a ledger."""

from collections.abc import Mapping
from typing import Any

from ...ledger.ledger import Ledger, Pairs
from ...ledger.log.locations import Location
from ...ledger.writer import checked_name
from ...schemas.calls import AnyJudge, Reflector
from ...schemas.errors import BadInput
from .own_rubrics import warn_of_unjudged_rubrics
from .supported import require_supported, require_task_column


def attach(
    trainer: Any,
    run: str,
    task: str | None = None,
    *,
    ledger: Ledger | Location | None = None,
    recipe: str | None = None,
    rubrics: Pairs | None = None,
    judge: AnyJudge | Mapping[str, AnyJudge] | None = None,
    reflector: Reflector | Pairs | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Record all that a `GRPOTrainer` generates from now on. Call it on every rank, before `train()`.

    `task` names the dataset's column of task ids. With a `recipe`, the ledger also chooses the tasks, shows the skills,
    retires the rubrics and assigns the advantages; the arguments after it are those of `Ledger.drive`.
    """
    require_supported(trainer)
    require_task_column(trainer, task)
    checked_name(run)
    for_a_recipe = {"rubrics": rubrics, "judge": judge, "reflector": reflector, "settings": settings}
    given = [name for name, value in for_a_recipe.items() if value is not None]
    if given and recipe is None:
        raise BadInput(f'attach() uses {given[0]}= only with a recipe. Pass recipe="arise", or leave it out.')

    # These import torch, which is known to be there only now.
    from .hooks import Hooks
    from .recipe import RecipeArguments
    from .recording import Recording
    from .sampler import TrlSampler
    from .steering import Steering

    sampler = TrlSampler(trainer, task)
    opened = ledger if isinstance(ledger, Ledger) else Ledger.open(ledger)
    if recipe is None:
        mode = Recording(sampler, opened, run)
    else:
        mode = Steering(sampler, opened, run, RecipeArguments(recipe, rubrics, judge, reflector, settings or {}))
    warn_of_unjudged_rubrics(trainer, has_judge=judge is not None)
    Hooks(sampler, mode).install()
