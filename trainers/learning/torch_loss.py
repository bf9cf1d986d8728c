"""Calls a user's loss function on one rollout, and takes its gradient by each token's log-probability."""

import numpy as np
import torch

from ...ledger.rules.kinds import LossInputs, LossShare
from ...ledger.rules.loss_function import LossFunction
from ...schemas.errors import USER_CODE_ERRORS, BadInput, describe


def share_by_autograd(loss: LossFunction, inputs: LossInputs) -> LossShare:
    """The rollout's share of the batch's loss, which is a mean over tokens or over rollouts, as the result is."""
    source = loss.settings.source
    logprobs = torch.tensor(inputs.now, dtype=torch.float32, requires_grad=True)
    constants = {
        "old_logprobs": inputs.old,
        "sampled_logprobs": inputs.sampled,
        "reference_logprobs": inputs.reference,
        "advantages": np.full_like(inputs.now, inputs.advantage),
    }
    tensors = {name: torch.tensor(constants[name], dtype=torch.float32) for name in loss.tensors if name in constants}
    try:
        result = loss.function(logprobs=logprobs, **tensors, **loss.options)
    except USER_CODE_ERRORS as error:
        raise BadInput(f"loss: {source} failed. {describe(error)}") from error
    if not isinstance(result, torch.Tensor) or result.shape not in ((), logprobs.shape):
        found = f"one of shape {tuple(result.shape)}" if isinstance(result, torch.Tensor) else f"{result!r:.80}"
        raise BadInput(
            f"loss: {source} should return a scalar tensor, or one of shape ({len(logprobs)},) with a loss for each "
            f"token, not {found}."
        )
    count = inputs.batch.generated_tokens if result.ndim else inputs.batch.rollouts
    share = result.sum() / max(count, 1)
    try:
        (gradient,) = torch.autograd.grad(share, logprobs)
    except RuntimeError as error:
        raise BadInput(f"loss: what {source} returned has no gradient by logprobs. {describe(error)}") from error
    return LossShare(share.item(), gradient.double().numpy())
