"""What the policy is told when it is to write a task or a skill, and how that is read back."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from ..schemas.facts import Rollout, Task
from ..schemas.pair import read_call
from ..schemas.values import UNTYPED, clean_text
from .expected_calls import calls_made, which_were_made
from .llm.replies import last_with, text_of
from .llm.transcript import LONGEST_TASK, final_answer, task_text

_TASK_BRIEF = """\
Write one new task of the type "{type}" for an agent that has the same tools as you.

First explore: call the tools, for up to {rounds} rounds, and find facts that a task can rest on. The task should be \
hard enough that a capable agent gets all of it right about half the time.

Then reply with one JSON object and nothing else:
{{"query": "what a user asks", "rubrics": ["..."], "expected_tools": [{{"name": "...", "arguments": {{}}}}]}}

Give 3 to 8 rubrics. Each is a statement about a good answer, true or false, and backed by what a tool showed you. \
List as expected_tools the calls that the task cannot be done without, and only calls that you made yourself."""

_SKILL_BRIEF = """\
Here is a problem, and how it was solved.

Problem: {question}

{solutions}

Write down one general strategy that would help with other problems like it. Use none of this problem's numbers. \
Reply with one JSON object of at most 350 characters, and nothing else:
{{"skill_name": "in_snake_case", "problem_type": "...", "key_insight": "...", "method": ["a step", "a step"], \
"check": "..."}}"""


def generator_briefs(tasks: Iterable[Task], rounds: int) -> list[Task]:
    """The Generator's prompts: one for each task type, with the environment and data of that type's first task."""
    examples: dict[str, Task] = {}
    for task in tasks:
        for name in task.types or [UNTYPED]:
            examples.setdefault(name, task)
    return [
        Task(
            id=f"write-{name}",
            prompt=_TASK_BRIEF.format(type="any" if name == UNTYPED else name, rounds=rounds),
            answer="",
            types=[name],
            environment=example.environment,
            data=example.data,
        )
        for name, example in sorted(examples.items())
    ]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _criterion(item: Any) -> str:
    if not isinstance(item, dict):
        return text_of(item)
    texts = (text_of(item.get(name)) for name in ("criterion", "description", "rubric", "text"))
    return next(filter(None, texts), "")


def read_written_task(rollout: Rollout) -> dict[str, Any]:
    """Parses the task that a Generator wrote, with all else that the rules need, since they read no transcript."""
    record = last_with(final_answer(rollout), "query") or {}
    calls = [read_call(call) for call in _listed(record.get("expected_tools"))]
    expected = [{"name": name, "arguments": arguments} for name, arguments in filter(None, calls)]
    answered = (one.get("tool_calls") and reply.get("role") != "assistant" for one, reply in pairwise(rollout.played))
    return {
        "query": clean_text(text_of(record.get("query"))),
        "rubrics": list(dict.fromkeys(filter(None, map(_criterion, _listed(record.get("rubrics")))))),
        "expected_tools": expected,
        "saw_a_result": any(answered),
        "made_its_calls": all(calls) and all(which_were_made(expected, calls_made(rollout))),
    }


def skill_brief(task: Task, solved: Sequence[Rollout], longest: int) -> Task:
    """The prompt that asks the policy to write a skill from these solutions, each cut to `longest` characters."""
    replies = ([one for one in rollout.played if one.get("role") == "assistant"] for rollout in solved)
    texts = ("\n".join(text_of(reply.get("content")) for reply in own) for own in replies)
    solutions = "\n\n".join(f"Solution {number}: {text[:longest]}" for number, text in enumerate(texts, 1))
    prompt = _SKILL_BRIEF.format(question=task_text(task, LONGEST_TASK), solutions=solutions)
    return Task(id="write-a-skill", prompt=prompt, data={"task": task.id})


def read_skill(reply: str) -> dict[str, Any]:
    """Parses the skill in a reply. A reply with none is kept as it is, to show why none was added."""
    return last_with(reply, "skill_name", "key_insight") or {"reply": reply}
