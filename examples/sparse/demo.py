"""Trains on the sparse task, then asks the ledger what happened. Usage: demo.py [SEED]"""

import subprocess
import sys
from pathlib import Path

import torch

from rubricdb.ledger import Explanation, Ledger, Run
from rubricdb.trainers.model.loading import has_native_bf16

INTRODUCTION = """\
The task: call a tool, answer with its value, give the unit, name the person, and mention the lookup.
It was made to be sparse: only all five together earn a reward, and the prompt asks for just the first two.
Each is a rubric. Their judge is code, since a model this small cannot judge.
"""
KINDS_SHOWN = 3


def before_the_first_reward(run: Run) -> str:
    """What the task's reward had to teach with at the start."""
    steps = run.stats_by("step")
    first = next((row["step"] for row in steps if row["mean_reward"]), len(steps) + 1)
    unrewarded = sum(row["rollouts"] for row in steps if row["step"] < first)
    return f"The first {unrewarded} training rollouts all earned 0, so the task's reward alone had nothing to teach."


def held_out(run: Run) -> str:
    before, *_, after = run.stats_by("step", split="eval")
    return (
        f"Held-out success, with no skill shown: {before['mean_reward']:.2f} before training, "
        f"{after['mean_reward']:.2f} after step {after['step']}."
    )


def rise(explanation: Explanation) -> float:
    """How far a rubric's pass rate rose, from its lowest window to its highest."""
    rates = [(moment.passed or 0) / moment.applicable for moment in explanation.decisions if moment.applicable]
    return max(rates) - min(rates)


def a_retirement(run: Run) -> str:
    """The story of the retired rubric that had the most to learn."""
    retired = [run.why(rubric["id"]) for rubric in run.rubrics() if rubric["status"] == "retired"]
    if not retired:
        return f"No rubric is retired. See: rubricdb history --run {run.name}"
    hardest = max(retired, key=rise)
    return f"$ rubricdb why {hardest.id} --run {run.name}\n{hardest.to_text(f' --run {run.name}')}"


def findings(run: Run) -> str:
    """The audit's first warning of each kind, up to a few."""
    warnings = run.audit()
    firsts: dict[str, str] = {}
    for warning in warnings:
        firsts.setdefault(warning["kind"], f"{warning['kind']}: {warning['message']}")
    lines = list(firsts.values())[:KINDS_SHOWN] or ["No warnings."]
    if len(warnings) > len(lines):
        lines.append(f"(and {len(warnings) - len(lines)} more)")
    return "\n".join([f"$ rubricdb audit --run {run.name}", *lines])


def report(run: Run) -> str:
    return "\n\n".join([f"{before_the_first_reward(run)}\n{held_out(run)}", a_retirement(run), findings(run)])


def train(name: str, seed: int) -> int:
    """Trains the run, from where it stands. Returns the command's exit status."""
    config = Path(__file__).with_name("config.toml")
    precision = "bf16" if not torch.cuda.is_available() and has_native_bf16(torch.device("cpu")) else "auto"
    settings = ["--set", f"seed={seed}", "--set", f"train.precision={precision}"]
    command = [sys.executable, "-m", "rubricdb.cli", "train", config, "--run", name, *settings]
    return subprocess.run(command).returncode


def main(seed: int) -> int:
    name = f"sparse-{seed}" if seed else "sparse"
    print(INTRODUCTION, flush=True)
    status = train(name, seed)
    if status:
        return status
    with Ledger.open(create=False) as ledger:
        print(f"\n{report(ledger.run(name))}")
    print(f"\nTo look around: {Path(sys.executable).with_name('rubricdb')} dashboard --run {name}")
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 0))
