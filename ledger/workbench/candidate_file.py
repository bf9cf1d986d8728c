"""The file that `discover` writes: rubrics for a person to edit, each under a comment with its figures."""

from collections.abc import Sequence
from pathlib import Path

import tomli_w

from ..export.pool import MARK, write_marked
from .results import Candidate

_FIELDS = ("id", "criterion", "condition", "rule", "capability", "skill")


def _comment(text: str) -> str:
    """One line, whatever a model wrote."""
    return "# " + "".join(character if character.isprintable() else " " for character in text) + "\n"


def _entry(candidate: Candidate) -> str:
    lines = ["Failed {failed} of the {applicable} rollouts that it applied to, of {tried} tried.".format_map(candidate)]
    if candidate["reward_if_failed"] is not None and candidate["reward_if_passed"] is not None:
        rewards = "Mean reward: {reward_if_failed:.3g} where it failed, and {reward_if_passed:.3g} where it passed."
        lines.append(rewards.format_map(candidate))
    if candidate["examples"]:
        lines.append(f"Examples: {', '.join(candidate['examples'])}")
    lines += [f"Also proposed as: {criterion}" for criterion in candidate["merged"]]
    table = {name: candidate[name] for name in _FIELDS if candidate[name]}
    table |= {} if candidate["weight"] == 1 else {"weight": candidate["weight"]}
    return "".join(map(_comment, lines)) + f"[[rubrics]]\n{tomli_w.dumps(table)}"


def write_candidates(file: Path, run: str, candidates: Sequence[Candidate]) -> None:
    head = _comment(f"{MARK}: rubrics proposed for run {run}, best first. Edit them, and delete the rest.")
    write_marked(file, "\n".join([head, *map(_entry, candidates)]))
