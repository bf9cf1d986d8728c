"""Any lifecycle's decisions, made again over the run's whole state. This takes as long as a replay."""

from dataclasses import replace

from ....schemas.decisions import RubricDecided, TrustDecided
from ....schemas.facts import Verdict
from ...log.blocks import Block, to_events
from ...projections.folding import folded_blocks
from ...projections.lineage import current_lineage
from ...projections.pool import POOL_EVENTS
from ...projections.state import FOLDED_COLUMNS, RunState
from ...projections.views import live
from ...reports.pool import trust_decisions
from ...reports.scope import Scope
from ...rules.parts import Parts
from .by_counts import Closing, closings, is_review
from .scenario import Choice


def _late_verdicts(scope: Scope) -> dict[int, Block]:
    """By step, those that came after it had ended."""
    ends = f"(SELECT step, commit AS ended FROM {live('steps', scope.known)})"
    table = scope.query(
        f"""SELECT {", ".join(FOLDED_COLUMNS[Verdict])} FROM {live("verdicts", scope.known)} JOIN {ends} USING (step)
        WHERE commit > ended ORDER BY step, commit, row"""
    )
    steps = table["step"].to_pylist()
    firsts = {step: index for index, step in reversed(list(enumerate(steps)))}
    lasts = {step: index for index, step in enumerate(steps)}
    return {step: Block(0, 0, Verdict, table.slice(first, lasts[step] + 1 - first)) for step, first in firsts.items()}


def _close(state: RunState, closing: Closing, choice: Choice) -> list[RubricDecided]:
    step = state.open_step
    assert step is not None
    settings = step.settings.model_copy(update={"lifecycle": choice.at(closing.step)})
    step.settings, step.parts = settings, Parts(settings)
    place = {"step": closing.step, "branch": closing.branch, "basis": closing.basis}
    standing = []
    for event in (one.model_copy(update=place) for one in step.parts.lifecycle.decide(state, step) if is_review(one)):
        if isinstance(event, RubricDecided) and not state.pool.is_overridden(event):
            standing.append(event)
        state.pool.apply(event, closing.commit)
    return standing


def decide_from_state(scope: Scope, choice: Choice) -> list[RubricDecided]:
    database, late = scope.database, _late_verdicts(scope)
    ends = {closing.commit: closing for closing in closings(scope)}
    state = RunState(scope.name, current_lineage(database, scope.name))
    state.trust = trust_decisions(scope)
    made: list[RubricDecided] = []
    closed = 0
    for block in folded_blocks(database, scope.name, max(ends, default=0)):
        if (closing := ends.get(block.commit)) and closed != block.commit:
            if closing.step in late:
                state.apply(late[closing.step])
            made += _close(state, closing, choice)
            closed = block.commit
        if closing and block.event_type in POOL_EVENTS:
            kept = [not is_review(event) for event in to_events(block.event_type, block.table)]
            state.apply(replace(block, table=block.table.filter(kept)))
        elif block.event_type is not TrustDecided:
            state.apply(block)
    return made
