"""Trains SmolLM2-135M-Instruct on IFEval's prompts, then explains a decision and replays the run.

The prompts are instruction_following_eval/data/input_data.jsonl in github.com/google-research/google-research.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from constraints import CONSTRAINTS

from rubricdb.ledger import Ledger, Run

HERE = Path(__file__).parent
MAX_PROMPT_CHARS = 330  # Longer prompts would take most of the time on a CPU.
HELD_OUT = 48


def as_task(row: dict[str, Any]) -> dict[str, Any]:
    """A row of IFEval, with those of its constraints that are checked here. Their kinds are the task's types."""
    asked = zip(row["instruction_id_list"], row["kwargs"], strict=True)
    constraints = [{"id": id_, "arguments": arguments} for id_, arguments in asked if id_ in CONSTRAINTS]
    types = sorted({CONSTRAINTS[constraint["id"]].rubric for constraint in constraints})
    return {"id": str(row["key"]), "prompt": row["prompt"], "types": types, "constraints": constraints}


def write_tasks(source: Path, folder: Path) -> None:
    """Splits the short prompts that have a checked constraint into train.jsonl and held_out.jsonl."""
    with source.open(encoding="utf-8-sig") as lines:
        tasks = [as_task(json.loads(line)) for line in lines if line.strip()]
    tasks = [task for task in tasks if task["constraints"] and len(task["prompt"]) < MAX_PROMPT_CHARS]
    random.Random(0).shuffle(tasks)
    for name, split in (("held_out", tasks[:HELD_OUT]), ("train", tasks[HELD_OUT:])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in split), "utf-8")


def report(run: Run) -> str:
    """Held-out success before and after, and the story of the rubric that retired or else was judged most."""
    before, *_, after = run.stats_by("step", split="eval")
    lines = [
        f"Held-out success, with no skill shown: {before['mean_reward']:.2f} before training, "
        f"{after['mean_reward']:.2f} after step {after['step']}.",
        "The checks are this example's, not IFEval's own, so this is no IFEval score.",
    ]
    rubrics = run.rubrics()
    if rubrics:
        shown = max(rubrics, key=lambda row: (row["status"] == "retired", row["passed"] + row["failed"]))
        lines += ["", f"$ rubricdb why {shown['id']} --run {run.name}"]
        lines.append(run.why(shown["id"]).to_text(f" --run {run.name}"))
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --set, go to rubricdb train.")
    parser.add_argument("prompts", type=Path, help="IFEval's input_data.jsonl")
    parser.add_argument("--ledger", help="as in rubricdb train")
    parser.add_argument("--run", default="ifeval", help="the run's name")
    parser.add_argument("--only-tasks", action="store_true", help="write the two task files, and stop")
    given, train_flags = parser.parse_known_args()
    try:
        write_tasks(given.prompts, HERE)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{given.prompts} cannot be read as IFEval's input_data.jsonl ({type(error).__name__}: {error})")
    if given.only_tasks:
        return 0

    rubricdb = [sys.executable, "-m", "rubricdb.cli"]
    place = ["--run", given.run, *(["--ledger", given.ledger] if given.ledger else [])]
    trained = subprocess.run([*rubricdb, "train", HERE / "config.toml", *place, *train_flags], check=False)
    if trained.returncode:
        return trained.returncode
    with Ledger.open(given.ledger, create=False) as ledger:
        print(f"\n{report(ledger.run(given.run))}")
    print(f"\n$ rubricdb replay --run {given.run}", flush=True)
    return subprocess.run([*rubricdb, "replay", *place], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
