"""Imports files of a gigabyte and of a quarter of one, each in a new process, and compares time and memory."""

import argparse
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from measuring import COMMAND, ask, measure

RUBRICS = [f"rubric-{number}" for number in range(8)]
Lines = Iterator[tuple[str, int, int]]  # Some lines, with the rollouts and the verdicts that they hold.


def prose(seed: int) -> Callable[[int], str]:
    """Made-up words, which compress about as well as real ones."""
    chance = random.Random(seed)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(5000)]
    text = " ".join(chance.choices(words, [1 / rank for rank in range(1, 5001)], k=4_000_000))
    return lambda size: text[(start := chance.randrange(len(text) - size)) : start + size]


def verdicts() -> Iterator[list[dict[str, str | int]]]:
    chance = random.Random(0)
    for number in count():
        rollout = {"rollout": f"r-{number:08d}", "task": f"t-{number // 8 % 5000}", "step": number // 2048 + 1}
        rollout["reward"] = chance.randint(0, 1)
        yield [rollout | {"rubric": rubric, "outcome": chance.choice(("pass", "fail"))} for rubric in RUBRICS]


def short_csv() -> Lines:
    yield "rollout,task,step,reward,rubric,outcome\n", 0, 0
    for rows in verdicts():
        yield "".join(",".join(map(str, row.values())) + "\n" for row in rows), 1, len(rows)


def long_csv() -> Lines:
    yield "rollout,task,step,reward,rubric,outcome,reason,prompt,response\n", 0, 0
    text = prose(1)
    for rows in verdicts():
        turns = f"{text(500)},{text(1500)}"
        yield "".join(f"{','.join(map(str, row.values()))},{text(200)},{turns}\n" for row in rows[:2]), 1, 2


def table_jsonl() -> Lines:
    text = prose(2)
    for rows in verdicts():
        yield "".join(json.dumps(row | {"reason": text(200)}) + "\n" for row in rows), 1, len(rows)


def chat_jsonl() -> Lines:
    text = prose(3)
    while True:
        messages = [{"role": role, "content": text(600)} for role in ("user", "assistant") * 4]
        yield json.dumps({"messages": messages}) + "\n", 1, 0


KINDS: dict[str, Callable[[], Lines]] = {
    "transcripts.csv": long_csv,
    "reasons.jsonl": table_jsonl,
    "openai-chat.jsonl": chat_jsonl,
    "bare-verdicts.csv": short_csv,
}


def write(path: Path, lines: Lines, size: int) -> dict[str, int]:
    written = {"rollouts": 0, "verdicts": 0}
    with path.open("w") as file:
        for text, rollouts, judged in lines:
            size -= file.write(text)
            written["rollouts"] += rollouts
            written["verdicts"] += judged
            if size <= 0:
                return written
    raise AssertionError("The lines never end.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--kind", choices=list(KINDS), action="append")
    options = parser.parse_args()
    print("| File | Rollouts | Verdicts | Seconds | Peak MB | Time, to a quarter | Memory, to a quarter |")
    print("|---|---|---|---|---|---|---|")
    for name in options.kind or KINDS:
        costs, written = [], {}
        for size in (options.megabytes * 10**6 // 4, options.megabytes * 10**6):
            with tempfile.TemporaryDirectory() as folder:
                path, ledger = Path(folder, name), Path(folder, "ledger")
                written = write(path, KINDS[name](), size)
                costs.append(measure(*COMMAND, "import", str(path), "--ledger", str(ledger)))
                counts = ", ".join(f"(SELECT count(*) FROM {table}) AS {table}" for table in written)
                if (found := ask(ledger, "sql", f"SELECT {counts}")) != [written]:
                    raise SystemExit(f"{name} holds {written}, and the ledger {found}.")
        small, large = costs
        figures = f"{large.seconds:.0f} | {large.megabytes:.0f}"
        ratios = f"{large.seconds / small.seconds:.1f}x | {large.megabytes / small.megabytes:.1f}x"
        print(f"| `{name}` | {written['rollouts']:,} | {written['verdicts']:,} | {figures} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
