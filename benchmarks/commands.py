"""Times the commands, each in a new process, at the ARISE paper's size and at a fifth of its steps."""

import argparse
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import COMMAND, PAPER_STEPS, Cost, ask, measure, most_judged_rubric

TARGET_S = {"simulate": 60, "replay": 20, "why": 1, "rejudge": "none"}
OTHERS_TARGET_S = 3
SECOND_JUDGE = """
def check(rollout, rubric):
    _, did, skipped = (line.split() for line in rollout.messages[-2]["content"].splitlines())
    return True if rubric.id in did else False if rubric.id in skipped else None
"""


def auditors_commands(ledger: Path, steps: int, rubric: str) -> dict[str, list[str]]:
    """In order, since the later ones change the run. `agreement` sets every verdict beside a second judge's."""
    rollout, half, why = f"{steps - 1}-0003-1", steps // 2, ["--reason", "To time it."]
    pool, middle = str(ledger.with_suffix(".toml")), f"{steps * 4 // 15}-{steps * 6 // 15}"
    return {
        "why TASK": ["why", ask(ledger, "show", rollout)["task"]],
        "why ROLLOUT": ["why", rollout],
        "why CHECKPOINT": ["why", "latest"],
        "what-if": ["what-if", "--set", "lifecycle.retire_at=0.95", "--set", "lifecycle.retire_on_unguided=true"],
        "audit": ["audit"],
        "diff": ["diff", f"1-{half}", f"{half + 1}-{steps}"],
        "judge distrust --dry-run": ["judge", "distrust", "simulated", "--dry-run"],
        "rubric add": ["rubric", "add", "timed", "--criterion", "Is timed.", "--skill", "Hurry.", *why],
        "rubric revise": ["rubric", "revise", "timed", "--criterion", "Is timed again.", *why],
        "skill activate": ["skill", "activate", "timed", *why],
        "rubric export": ["rubric", "export", pool],
        "skill export": ["skill", "export", f"{ledger}-skills"],
        "rubric retire": ["rubric", "retire", "timed", *why],
        "rubric load": ["rubric", "load", pool, *why],
        "verdict set": ["verdict", "set", rollout, rubric, "fail", *why],
        "judge distrust": ["judge", "distrust", "simulated", "--steps", middle, *why],
        "rejudge": ["rejudge", str(second_judge(ledger))],
        "agreement": ["agreement", "simulated", "second", "--by", "rubric"],
    }


def second_judge(ledger: Path) -> Path:
    ledger.with_name("second_judge.py").write_text(SECOND_JUDGE)
    config = ledger.with_name("second.toml")
    config.write_text('run = "simulated"\njudges.second.function = "second_judge:check"')
    return config


def costs(ledger: Path, steps: int) -> dict[str, Cost]:
    where = ("--ledger", str(ledger))
    simulate = measure(*COMMAND, "simulate", "--steps", str(steps), *where)
    most_judged = most_judged_rubric(ledger)
    return {
        "simulate": simulate,
        "replay": measure(*COMMAND, "replay", *where),
        "why": measure(*COMMAND, "why", most_judged, *where),
        **{
            name: measure(*COMMAND, *words, *where)
            for name, words in auditors_commands(ledger, steps, most_judged).items()
        },
    }


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rounds = []
        for number in range(repeats):
            print(f"Round {number + 1} of {repeats}", file=sys.stderr)
            paper, short = Path(scratch, f"paper-{number}"), Path(scratch, f"short-{number}")
            rounds.append((costs(paper, PAPER_STEPS), costs(short, PAPER_STEPS // 5)))
        sizes = [
            ask(ledger, "stats", "--at-step", str(steps))
            for ledger, steps in ((paper, PAPER_STEPS), (short, PAPER_STEPS // 5))
        ]
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; medians of {repeats}.")
    for label, size in zip(("The paper's size", "A fifth of the steps"), sizes, strict=True):
        print(f"{label}: {size['rollouts']:,} rollouts, {size['verdicts']:,} verdicts.")
    print("\n| Command | Seconds (range) | Target | Peak MB | Time, to a fifth of the steps | Memory, to the same |")
    print("|---|---|---|---|---|---|")
    for name in rounds[0][0]:
        target = TARGET_S.get(name, OTHERS_TARGET_S)
        seconds = [paper[name].seconds for paper, _ in rounds]
        memory = max(paper[name].megabytes for paper, _ in rounds)
        slower = statistics.median(paper[name].seconds / short[name].seconds for paper, short in rounds)
        larger = statistics.median(paper[name].megabytes / short[name].megabytes for paper, short in rounds)
        spread = f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"| `{name}` | {spread} | {target} | {memory:.0f} | {slower:.1f}x | {larger:.1f}x |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args().repeats)
