"""How well the judge's prompts tell the better of two outputs on LLMBar, for any model behind a URL.

LLMBar's labels compare two outputs, and the prompts judge one. So each output is judged alone on one rubric, and a
pair is right if the labelled output gets the higher verdict. A tie, or an error, counts half, as a coin would.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from math import sqrt
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from rubricdb.cli.render.progress import meter
from rubricdb.judges import LlmJudge
from rubricdb.ledger import Ledger, Run
from rubricdb.schemas import BadInput, JudgingSettings, Rollout, Task

RUBRIC = {
    "id": "follows",
    "criterion": "The reply does what the instruction asks: all of it, correctly, and nothing else.",
}
PROMPTS = {"judge": JudgingSettings(), "grade": JudgingSettings(graded=True)}
CREDIT = {"right": 1.0, "tied": 0.5, "error": 0.5, "wrong": 0.0}


class Pair(NamedTuple):
    id: str
    subset: str
    instruction: str
    better: str
    worse: str


def read_pairs(folder: Path, limit: int | None) -> list[Pair]:
    """The pairs of each SUBSET_JUDGE.json or SUBSET.json. A subset that was published for two judges is read once."""
    files = {file.stem.partition("_")[0]: file for file in sorted(folder.glob("*.json"))}
    pairs = []
    for subset, file in files.items():
        for number, item in enumerate(json.loads(file.read_text("utf-8"))[:limit]):
            better = item[f"output_{item['label']}"]
            worse = item[f"output_{3 - item['label']}"]
            pairs.append(Pair(f"{subset}-{number}", subset, item["input"], better, worse))
    return pairs


def as_rollouts(pair: Pair) -> Iterator[Rollout]:
    for side in ("better", "worse"):
        messages = [
            {"role": "user", "content": pair.instruction},
            {"role": "assistant", "content": getattr(pair, side)},
        ]
        yield Rollout(id=f"{pair.id}/{side}", task=pair.id, messages=messages)


def level(verdict: dict[str, Any]) -> float:
    """A graded verdict's score, else 1 for a pass. A rubric that did not apply stands between."""
    return {"pass": 1, "fail": 0}.get(verdict["outcome"], 0.5) if verdict["score"] is None else verdict["score"]


def result_of(run: Run, pair: Pair) -> str:
    verdicts = [
        one for side in ("better", "worse") for one in run.show(f"{pair.id}/{side}")["verdicts"] if one["counts"]
    ]
    if any(verdict["outcome"] == "error" for verdict in verdicts):
        return "error"
    better, worse = (level(dict(verdict)) for verdict in verdicts)
    return "right" if better > worse else "wrong" if better < worse else "tied"


def report(prompt: str, subset: str, results: Sequence[str]) -> None:
    credits = [CREDIT[result] for result in results]
    margin = 1.96 * pstdev(credits) / sqrt(len(credits))
    counts = "".join(f"{Counter(results)[name]:>7}" for name in CREDIT)
    print(f"{prompt:<8}{subset:<10}{len(results):>6}{counts}  {fmean(credits):.1%} ± {margin:.1%}", flush=True)


def measure(ledger: Ledger, judge: LlmJudge, prompt: str, pairs: Sequence[Pair]) -> None:
    run = ledger.run(f"{prompt}-{judge.fingerprint}")
    tasks = [Task(id=pair.id, prompt=pair.instruction) for pair in pairs]
    run.record([rollout for pair in pairs for rollout in as_rollouts(pair)], tasks=tasks)
    with meter(prompt) as progress:
        run.grade(judge, [RUBRIC], style=PROMPTS[prompt], progress=progress)
    results = {pair.id: result_of(run, pair) for pair in pairs}
    for subset in dict.fromkeys(pair.subset for pair in pairs):
        report(prompt, subset, [results[pair.id] for pair in pairs if pair.subset == subset])
    report(prompt, "all", list(results.values()))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True, help="such as http://127.0.0.1:8000/v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True, type=Path, help="a folder of LLMBar's JSON files")
    parser.add_argument("--key-env", help="the variable that holds the server's key")
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--prompts", help="a folder of your own prompts")
    parser.add_argument("--only", choices=PROMPTS, help="measure this prompt alone")
    parser.add_argument("--limit", type=int, help="the first so many pairs of each subset")
    parser.add_argument("--ledger", help="keeps the verdicts, so that a second run goes on from there")
    given = parser.parse_args(arguments)
    pairs = read_pairs(given.data, given.limit)
    if not (given.url and given.model and pairs):
        parser.error("give a URL, a MODEL, and as DATA a folder of LLMBar's JSON files")
    settings = {"api_key_env": given.key_env, "concurrency": given.concurrency, "prompts": given.prompts}
    judge = LlmJudge(given.url, given.model, timeout_s=3600, **settings)
    print(f"{'prompt':<8}{'subset':<10}{'pairs':>6}{''.join(f'{name:>7}' for name in CREDIT)}  accuracy (chance: 50%)")
    with tempfile.TemporaryDirectory() as folder, Ledger.open(given.ledger or folder) as ledger:
        for prompt in [given.only] if given.only else PROMPTS:
            measure(ledger, judge, prompt, pairs)


if __name__ == "__main__":
    try:
        main()
    except BadInput as error:
        sys.exit(f"Error: {error}")
