"""A made-up recorded run in which tasks have 60,000 rubrics of their own, and some transcripts 100,000 tokens."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from rubricdb.ledger import Ledger

RUN = "wide"
STEPS = 150
TASKS = 5_000
RUBRICS_OF_A_TASK = 12
GROUP = 4
LONG_TASKS = 16  # The last ones, and so the first that a page lists.
LONG_GROUP = 16
TOKENS = 100_000
TURNS = 100
_WORDS = np.array([f"{number:03x} " for number in range(4096)], "S4")  # A token has four characters.


def long_transcript(random: np.random.Generator) -> dict[str, Any]:
    """Replies that each call a tool, and the tools' answers."""
    ids = random.zipf(1.2, TOKENS) % 150_000
    texts = [_WORDS[part % len(_WORDS)].tobytes().decode() for part in np.split(ids, 4 * TURNS)]
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Find the fault, and mend it."}]
    for turn in range(TURNS):
        reply, command, *output = texts[4 * turn : 4 * turn + 4]
        call = {"id": str(turn), "function": {"name": "shell", "arguments": json.dumps({"command": command})}}
        messages.append({"role": "assistant", "content": reply, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(turn), "content": "\n".join(output)})
    arrays = {"token_ids": ids, "loss_mask": ids % 2 == 0, "logprobs": -random.exponential(0.5, TOKENS)}
    return {"messages": messages, **arrays}


def facts_of_task(number: int) -> dict[str, list[dict[str, Any]]]:
    random = np.random.default_rng(number)
    task = f"t{number}"
    prompt = f"Answer question {number}, and give your grounds."
    is_long = number >= TASKS - LONG_TASKS
    rubrics = [
        {
            "id": f"{task}/{k}",
            "task": task,
            "criterion": f"The reply makes point {k} of question {number}, and says why.",
        }
        for k in range(RUBRICS_OF_A_TASK)
    ]
    short = {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": "It is so."}]}
    rollouts = []
    verdicts = []
    for attempt in range(LONG_GROUP if is_long else GROUP):
        id_ = f"{task}-{attempt}"
        passes = random.random(RUBRICS_OF_A_TASK) < 0.7
        transcript = long_transcript(random) if is_long else short
        step = 1 + number * STEPS // TASKS
        rollouts.append({"id": id_, "task": task, "step": step, "reward": float(passes.mean()), **transcript})
        for rubric, passed in zip(rubrics, passes.tolist(), strict=True):
            cited = random.integers(len(transcript["messages"])) + 1
            reason = f"The point is {'made' if passed else 'missed'} in [M{cited}]."
            verdicts.append({"rollout": id_, "rubric": rubric["id"], "outcome": passed, "reason": reason})
    return {"tasks": [{"id": task, "prompt": prompt}], "rubrics": rubrics, "rollouts": rollouts, "verdicts": verdicts}


def record(folder: Path) -> None:
    """One commit for each step."""
    with Ledger.open(folder) as ledger:
        for number in range(TASKS):
            ledger.run(RUN).record(**facts_of_task(number))
            if (number + 1) * STEPS // TASKS > number * STEPS // TASKS:
                ledger.flush()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
