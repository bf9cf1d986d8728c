"""Trains on the lookup task, then says what the ledger holds about it. Usage: demo.py [SEED]"""

import subprocess
import sys
from pathlib import Path

from rubricdb.ledger import Explanation, Ledger, Run


def first_pass_rate(explanation: Explanation) -> float:
    rates = ((moment.passed or 0) / moment.applicable for moment in explanation.decisions if moment.applicable)
    return next(rates, 1.0)


def report(run: Run) -> str:
    before, *_, after = run.stats_by("step", split="eval")
    lines = [
        f"Held-out success, with no skill shown: {before['mean_reward']:.2f} before training, "
        f"{after['mean_reward']:.2f} after step {after['step']}.",
        "",
    ]
    retired = [run.why(rubric["id"]) for rubric in run.rubrics() if rubric["status"] == "retired"]
    if not retired:
        return "\n".join([*lines, f"No rubric retired in this run. See: rubricdb history --run {run.name}"])
    hardest = min(retired, key=first_pass_rate)
    lines += [f"$ rubricdb why {hardest.id} --run {run.name}", hardest.to_text(f" --run {run.name}")]
    return "\n".join(lines)


def main(seed: int) -> int:
    name = f"demo-{seed}" if seed else "demo"
    config = str(Path(__file__).with_name("config.toml"))
    train = [sys.executable, "-m", "rubricdb.cli", "train", config, "--run", name, "--set", f"seed={seed}"]
    if status := subprocess.run(train, check=False).returncode:
        return status
    with Ledger.open(create=False) as ledger:
        print(f"\n{report(ledger.run(name))}")
    print(f"\nTo look around: {Path(sys.executable).with_name('rubricdb')} dashboard --run {name}")
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 0))
