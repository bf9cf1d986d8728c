"""An agent answers questions by searching a folder of .md and .txt files."""

import json
import re
import sqlite3
import threading
from functools import cache
from pathlib import Path
from typing import Any

from rubricdb.schemas import Rollout, Rubric, Task
from rubricdb.trainers import Step

INSTRUCTIONS = "Answer from the documents. Search first. End with one line: Answer: <a few words> (<file name>)"
SEARCH = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Finds the passages of the documents that best match some keywords.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    },
}
_ONE_AT_A_TIME = threading.Lock()  # Every rollout has a thread of its own, and all share the index.


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


@cache
def index_of(folder: Path) -> sqlite3.Connection:
    files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".md", ".txt") and path.is_file())
    if not files:
        raise FileNotFoundError(f"{folder} holds no .md or .txt file")
    index = sqlite3.connect(":memory:", check_same_thread=False)
    index.execute("CREATE VIRTUAL TABLE passages USING fts5(file, passage, tokenize = porter)")
    for file in files:
        passages = re.split(r"\n\s*\n", file.read_text("utf-8-sig", errors="replace"))
        rows = [(file.relative_to(folder).as_posix(), " ".join(passage.split())) for passage in passages]
        index.executemany("INSERT INTO passages VALUES (?, ?)", rows)
    return index


class Library:
    tools = (SEARCH,)

    def __init__(self, folder: str = "documents", results: int = 3) -> None:
        with _ONE_AT_A_TIME:
            self._index = index_of(Path(__file__).parent / Path(folder).expanduser())
        self._results = results

    @staticmethod
    def problem_with(task: Task) -> str | None:
        return None if words(task.answer or "") else "the task needs an 'answer'"

    def search(self, query: str) -> str:
        # Each word in quotes, so that nothing the model writes is read as query syntax.
        any_word = " OR ".join(f'"{word}"' for word in words(query)[:50]) or '""'
        best = "SELECT file, substr(passage, 1, 1000) FROM passages(?) ORDER BY rank, rowid LIMIT ?"
        with _ONE_AT_A_TIME:
            found = self._index.execute(best, (any_word, self._results)).fetchall()
        return "\n".join(f"[{file}] {passage}" for file, passage in found) or "Nothing matches."

    async def reset(self, task: Task, seed: int) -> list[dict[str, Any]]:
        self._answer = words(task.answer or "")
        return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task.prompt}]

    async def step(self, message: dict[str, Any]) -> Step:
        if calls := message.get("tool_calls"):
            queries = {call["id"]: str(json.loads(call["function"]["arguments"])["query"]) for call in calls}
            return Step(
                [{"role": "tool", "tool_call_id": id_, "content": self.search(q)} for id_, q in queries.items()]
            )
        said = words(final_answer(message["content"]).partition("(")[0])
        # Short, or pasting every passage would always be right.
        is_right = f" {' '.join(self._answer)} " in f" {' '.join(said)} " and len(said) <= len(self._answer) + 4
        return Step(reward=float(is_right), done=True)

    async def close(self) -> None:
        pass


def final_answer(reply: str) -> str:
    return re.split(r"(?i)answer:|</think>", reply)[-1]


def check(task: Task, rollout: Rollout, rubric: Rubric) -> bool | None:
    """The rubrics that a few lines can judge. Any other goes to the next judge."""
    results = " ".join(message["content"] for message in rollout.messages if message["role"] == "tool")
    if rubric.id == "searches-first":
        return any("tool_calls" in message for message in rollout.messages)
    if rubric.id == "names-its-source":
        files = re.findall(r"\[([^\]]+\.(?:md|txt))\]", results)
        return any(file in final_answer(rollout.answer) for file in files) if files else None
    return NotImplemented
