"""Finds what an id names, and hands it to the explainer of that kind."""

from collections.abc import Callable

from ...schemas.errors import BadInput
from ..reports.names import RUBRICS_NAMED_IN, unknown_name
from ..reports.scope import Scope
from .checkpoints import explain_checkpoint, require_no_checkpoint_meant
from .explanation import Explanation
from .groups import explain_group
from .rollouts import explain_rollout
from .rubrics import explain_rubric, explain_skill
from .tasks import explain_task

# In the order in which they are tried, each with the tables and columns that hold its ids.
_KINDS: dict[str, tuple[Callable[[Scope, str], Explanation | None], list[tuple[str, str]]]] = {
    "rubric": (explain_rubric, [*RUBRICS_NAMED_IN]),
    "skill": (explain_skill, [("skills", "id")]),
    "gate": (explain_group, [("gates", '"group"')]),
    "rollout": (explain_rollout, [("rollouts", "id")]),
    "task": (explain_task, [("tasks", "id"), ("rollouts", "task")]),
    "checkpoint": (explain_checkpoint, [("checkpoints", "'checkpoint-' || step")]),
}


def why(scope: Scope, id_: str, kind: str | None = None, version: int | None = None) -> Explanation:
    """Explains the first kind of subject that has this id. A `version` means a rubric."""
    if kind is not None and kind not in _KINDS:
        raise BadInput(f"There is no kind {kind!r}. Choose from {', '.join(_KINDS)}.")
    if version is not None:
        if kind not in (None, "rubric"):
            raise BadInput(f"A version can be named for a rubric, and not for a {kind}.")
        kind = "rubric"
    kinds = [kind] if kind else list(_KINDS)
    for name in kinds:
        explain, _ = _KINDS[name]
        explanation = explain(scope, id_) if version is None else explain_rubric(scope, id_, version)
        if explanation:
            return explanation
    if "checkpoint" in kinds:
        require_no_checkpoint_meant(scope, id_)
    noun = kind or f"{', '.join(kinds[:-1])} or {kinds[-1]}"
    raise unknown_name(scope, noun, id_, *(source for name in kinds for source in _KINDS[name][1]))
