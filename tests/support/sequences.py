from rubricdb.schemas import Rollout
from rubricdb.schemas.sequences import SEQUENCES


def joined(rollouts):
    """One rollout that has these as its sequences, as the gateway would record it."""
    if len(rollouts) == 1:
        return rollouts[0]
    names = ("token_ids", "loss_mask", "logprobs")
    tokens = {name: [value for one in rollouts for value in getattr(one, name)] for name in names}
    no_text = {"plain_prompt_tokens": 0, "messages": [], "prompt_messages": 0, "tools": []}
    layouts = [{"tokens": len(one.token_ids), **no_text} for one in rollouts]
    return Rollout(id=rollouts[0].id, task="t", details={SEQUENCES: layouts}, **tokens)
