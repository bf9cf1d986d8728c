"""The four rubrics whose lives the ARISE paper tells, through the real lifecycle and pool.

The paper gives only some windows. Each one between them is held at the last rate given.
"""

import pytest

from rubricdb.ledger.log.blocks import Block, to_tables
from rubricdb.ledger.projections.state import RunState
from rubricdb.ledger.rules.pairs import add_pair
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.ledger.rules.step import closing
from rubricdb.schemas import Pair, Verdict
from rubricdb.schemas.decisions import BatchSelected, RubricDecided
from rubricdb.schemas.facts import RunStarted, StepTrained

STORIES = {
    "output matches its specification": (
        10,
        {20: (277, "activate"), 30: (343, "hide"), 100: (674, "keep"), 150: (660, "keep")},
    ),
    "inspects tool responses": (40, {50: (257, "activate"), 60: (432, "hide"), 100: (972, "retire")}),
    "corrects tool arguments": (80, {90: (678, "keep"), 120: (896, "keep"), 150: (811, "keep")}),
    "avoids redundant exploration": (130, {140: (965, "retire")}),
}


def fold(state, step, events):
    placed = [event.model_copy(update={"run": "paper", "step": step}) for event in events]
    for event_type, table in to_tables(placed).items():
        state.apply(Block(0, 0, event_type, table))


@pytest.mark.parametrize("story", STORIES)
def test_life_story(story):
    added_at, windows = STORIES[story]
    state = RunState("paper")
    fold(state, 0, [RunStarted(source="drive", package_version="0", settings=resolve_settings().model_dump())])
    fold(state, added_at, add_pair(Pair(criterion=story, skill="Do so."), "r", "config", "test", {}))
    empty = {name: [] for name in ("tasks", "paths", "probabilities", "rubrics", "rubric_versions")}
    told, per_mille = {}, 0
    for step in range(added_at + 10, 151, 10):
        per_mille = windows.get(step, (per_mille,))[0]
        fold(state, step, [BatchSelected(actor="test", group_size=8, policy_version=0, **empty)])
        fold(state, step, [Verdict(rollout=n, rubric="r", version=1, outcome=n < per_mille) for n in range(1000)])
        events = closing(state, state.open_step).events
        told.update((step, (event.passed, event.action)) for event in events if isinstance(event, RubricDecided))
        fold(state, step, [*events, StepTrained(policy_version=0, rollouts=0)])
    assert {step: told[step] for step in windows} == windows
    assert {action for step, (_, action) in told.items() if step not in windows} <= {"keep"}
    assert max(told) == max(windows)
