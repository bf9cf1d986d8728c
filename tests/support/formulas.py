"""Each loss as its paper writes it, in torch. Nothing here shares code with the losses under test."""

import torch


def ppo(ratio, advantage, low, high):
    return -torch.min(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def batch_loss(name, rollouts, *, corrected=True, kl=0.0, limit=None):
    """`rollouts` hold each one's log-probabilities now, before the step, as sampled and of the reference; and A."""
    losses = []
    for now, old, sampled, reference, advantage in rollouts:
        weight = (old - sampled).exp().clamp(max=2) if corrected else 1
        ratio = (now - (old if corrected else sampled)).exp()
        if name == "arise":
            ratio = (now - sampled).exp()
            loss = ((ratio > 0.5) & (ratio < 5)) * (-ratio * advantage).clamp(max=3 * abs(advantage))
        elif name == "cispo":
            loss = -weight * ratio.clamp(max=5).detach() * advantage * now
        elif name == "gspo":
            whole = ratio.prod() ** (1 / len(now))
            by_token = whole.detach() * (now - now.detach()).exp()
            # Where every token counts alike, the paper's two forms must agree.
            is_even = isinstance(advantage, float) and torch.equal(old, sampled)
            loss = weight * ppo(whole.expand(len(now)) if is_even else by_token, advantage, 3e-4, 4e-4)
        else:
            loss = weight * ppo(ratio, advantage, 0.2, 0.2)
        losses.append(loss + kl * ((reference - now).exp() - (reference - now) - 1))
    if name in ("arise", "cispo"):
        return torch.cat(losses).mean()
    if name == "dr-grpo":
        return torch.cat(losses).sum() / (len(losses) * limit)
    return torch.stack([loss.mean() for loss in losses]).mean()


def own_loss(logprobs, old_logprobs, reference_logprobs, advantages, beta=0.5):
    """A user's loss, with a term that no advantage scales. It fails on a rollout of 11 tokens."""
    assert len(logprobs) != 11, "eleven"
    return ppo((logprobs - old_logprobs).exp(), advantages, 0.2, 0.2) + beta * (logprobs - reference_logprobs) ** 2
