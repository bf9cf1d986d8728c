"""A user's loss that is a torch function. Its signature is checked here; the trainer, which has torch, calls it."""

import inspect
from collections.abc import Callable
from typing import Any

from ...schemas.errors import BadInput, suggest
from ...schemas.parts import OwnPart
from .kinds import BatchSize, Floats, Loss, LossShare

TENSORS = ("logprobs", "old_logprobs", "sampled_logprobs", "reference_logprobs", "advantages")


class LossFunction(Loss[OwnPart]):
    """A function that is called by name with those of `TENSORS` that it takes, and with the loss's own settings."""

    def __init__(self, settings: OwnPart, function: Callable[..., Any]) -> None:
        super().__init__(settings)
        self.function = function
        self.options: dict[str, Any] = dict(settings.model_extra or {})
        parameters = inspect.signature(function).parameters.values()
        named = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
        # The reference costs a pass of its own, so it is given only to a function that names it.
        self.tensors = [name for name in TENSORS if name in named or (takes_any and name != "reference_logprobs")]
        given = [*self.tensors, *self.options]
        for one in parameters:
            if one.default is one.empty and one.kind is not one.VAR_KEYWORD and one.name not in set(given) & set(named):
                raise BadInput(
                    f"loss: {settings.source} needs {one.name!r}. A loss is called by name, with its own settings "
                    f"and those of {', '.join(TENSORS)} that it takes.{suggest(one.name, TENSORS)}"
                )
        if "logprobs" not in self.tensors:
            raise BadInput(f"loss: {settings.source} must take logprobs, through which alone a gradient flows.")
        for name in self.options:
            if name in TENSORS or not (name in named or takes_any):
                hint = suggest(name, [one for one in named if one not in TENSORS])
                raise BadInput(f"loss.{name}: {settings.source} takes no such setting.{hint}")

    @property
    def needs_reference(self) -> bool:
        return "reference_logprobs" in self.tensors

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        raise BadInput(
            f"loss: {self.settings.source} is a torch function, which only rubricdb train and retrain call. "
            "In a trainer of your own, call it yourself, or make it a subclass of rubricdb.ledger.rules.Loss."
        )
