"""Any lifecycle's decisions, made again over the run's whole state. This takes as long as a replay."""

from dataclasses import replace

from ....schemas.decisions import RubricDecided, TrustDecided
from ....schemas.facts import Verdict
from ...log.blocks import Block, to_events
from ...projections.lineage import current_lineage
from ...projections.pool import POOL_EVENTS
from ...projections.state import FOLDED_COLUMNS, RunState, folded_blocks
from ...projections.views import live
from ...reports.pool import trust_decisions
from ...reports.scope import Scope
from ...rules.parts import Parts
from .by_counts import StepEnd, is_review, step_ends
from .scenario import Scenario


def _late_verdicts(scope: Scope) -> dict[int, Block]:
    """By step, the verdicts that came after it had ended."""
    ends = f"(SELECT step, commit AS ended FROM {live('steps', scope.known)})"
    table = scope.query(
        f"""SELECT {", ".join(FOLDED_COLUMNS[Verdict])} FROM {live("verdicts", scope.known)} JOIN {ends} USING (step)
        WHERE commit > ended ORDER BY step, commit, row"""
    )
    steps = table["step"].to_pylist()
    firsts = {step: index for index, step in reversed(list(enumerate(steps)))}
    lasts = {step: index for index, step in enumerate(steps)}
    return {step: Block(0, 0, Verdict, table.slice(first, lasts[step] + 1 - first)) for step, first in firsts.items()}


def _close(state: RunState, end: StepEnd, scenario: Scenario) -> list[RubricDecided]:
    """Reviews the open step under the scenario's lifecycle, applies the decisions, and returns those that stand."""
    step = state.open_step
    assert step is not None
    settings = step.settings.model_copy(update={"lifecycle": scenario.at(end.step)})
    step.settings = settings
    step.parts = Parts(settings)
    standing = []
    for event in (end.stamp(one) for one in step.parts.lifecycle.decide(state, step) if is_review(one)):
        if isinstance(event, RubricDecided) and not state.pool.is_overridden(event):
            standing.append(event)
        state.pool.apply(event, end.commit)
    return standing


def decide_from_state(scope: Scope, scenario: Scenario) -> list[RubricDecided]:
    database = scope.database
    late = _late_verdicts(scope)
    ends = {end.commit: end for end in step_ends(scope)}
    state = RunState(scope.name, current_lineage(database, scope.name))
    state.trust = trust_decisions(scope)
    made: list[RubricDecided] = []
    closed = 0
    for block in folded_blocks(database, scope.name, max(ends, default=0)):
        end = ends.get(block.commit)
        if end and closed != block.commit:
            if end.step in late:
                state.apply(late[end.step])
            made += _close(state, end, scenario)
            closed = block.commit
        if end and block.event_type in POOL_EVENTS:
            kept = [not is_review(event) for event in to_events(block.event_type, block.table)]
            state.apply(replace(block, table=block.table.filter(kept)))
        elif block.event_type is not TrustDecided:
            state.apply(block)
    return made
