"""Those of IFEval's constraints that a few lines can check, as persistent rubrics.

`python constraints.py input_data.jsonl` writes tasks.jsonl beside this file. The checks follow the wording of the
prompts and are not IFEval's own, so they give no IFEval score.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rubricdb.schemas import Rollout, Rubric, Task


def times(word: str, text: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE))


def holds(count: int, relation: str, bound: int) -> bool:
    return count >= bound if relation == "at least" else count < bound


# By IFEval's name: the criterion, and the check of a text against the constraint's arguments.
CONSTRAINTS: dict[str, tuple[str, Callable[[str, dict[str, Any]], Any]]] = {
    "punctuation:no_comma": ("Uses no comma.", lambda text, given: "," not in text),
    "change_case:english_lowercase": ("Is all in lower case.", lambda text, given: text.islower()),
    "change_case:english_capital": ("Is all in capitals.", lambda text, given: text.isupper()),
    "startend:quotation": ("Is wrapped in double quotes.", lambda text, given: re.fullmatch(r'(?s)".*"', text)),
    "startend:end_checker": (
        "Ends with: {end_phrase}",
        lambda text, given: text.casefold().endswith(given["end_phrase"].strip().casefold()),
    ),
    "detectable_format:title": ("Has a title in <<brackets>>.", lambda text, given: re.search(r"<<[^\n<>]+>>", text)),
    "detectable_format:number_bullet_lists": (
        "Has exactly {num_bullets} bullet points.",
        lambda text, given: len(re.findall(r"(?m)^\s*[*-] ", text)) == given["num_bullets"],
    ),
    "detectable_content:postscript": (
        "Has a postscript that starts with {postscript_marker}",
        lambda text, given: given["postscript_marker"].casefold() in text.casefold(),
    ),
    "keywords:existence": (
        "Uses each of the words {keywords}.",
        lambda text, given: all(times(word, text) for word in given["keywords"]),
    ),
    "keywords:forbidden_words": (
        "Uses none of the words {forbidden_words}.",
        lambda text, given: not any(times(word, text) for word in given["forbidden_words"]),
    ),
    "keywords:frequency": (
        "Uses the word '{keyword}' {relation} {frequency} times.",
        lambda text, given: holds(times(given["keyword"], text), given["relation"], given["frequency"]),
    ),
    "length_constraints:number_words": (
        "Has {relation} {num_words} words.",
        lambda text, given: holds(len(re.findall(r"\w+", text)), given["relation"], given["num_words"]),
    ),
}


def check(task: Task, rollout: Rollout, rubric: Rubric) -> bool:
    """A rubric that was proposed during the run is left to the next judge."""
    if rubric.actor != "config":
        return NotImplemented
    name, given = task.data["constraints"][rubric.id]
    return bool(CONSTRAINTS[name][1](rollout.answer.strip(), given))


def as_task(row: dict[str, Any]) -> dict[str, Any]:
    listed = enumerate(zip(row["instruction_id_list"], row["kwargs"], strict=True), 1)
    own = {f"{name.partition(':')[2]}-{n}": (name, given) for n, (name, given) in listed if name in CONSTRAINTS}
    rubrics = [{"id": id_, "criterion": CONSTRAINTS[name][0].format(**given)} for id_, (name, given) in own.items()]
    return {"id": str(row["key"]), "prompt": row["prompt"], "rubrics": rubrics, "constraints": own}


def write_tasks(source: Path, target: Path) -> int:
    rows = (json.loads(line) for line in source.read_text("utf-8-sig").split("\n") if line.strip())
    tasks = [task for task in map(as_task, rows) if task["rubrics"]]
    target.write_text("".join(json.dumps(task) + "\n" for task in tasks), "utf-8")
    return len(tasks)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Wrote {write_tasks(Path(sys.argv[1]), Path(__file__).with_name('tasks.jsonl'))} tasks.")
