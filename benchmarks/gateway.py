"""Trains SmolLM2-135M on `lookup` by GRPO with three seeds: in the built-in environment, and through the gateway.

Usage: gateway.py [FOLDER]. The ledgers stay in FOLDER, so a run that is stopped goes on where it was.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from learning.runs import HERE, SEEDS, curve, fastest_arithmetic, train

from rubricdb.ledger import Ledger

WAYS = {"built-in": (), "agent": ("env.name=agent", "env.options.function=lookup_agent:play")}


def held_out(folder: Path) -> str:
    return ", ".join(f"{point.success:.3f}" for point in curve(folder))


def last_weights(folder: Path) -> str:
    with Ledger.open(folder, create=False) as ledger:
        return ledger.sql("SELECT arg_max(weights_sha256, step) FROM checkpoints").item()[:12]


def retrains_alike(folder: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "rubricdb.cli", "retrain", HERE / "lookup.toml", "--ledger", folder]
        done = subprocess.run([*command, "--to", f"{scratch}/model", "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["matches"]


def main(folder: Path) -> None:
    def row(way: str, seed: int) -> str:
        ledger = folder / f"{way}-seed-{seed}"
        train("lookup.toml", ledger, [*fastest_arithmetic(), "recipe=grpo", *WAYS[way], f"seed={seed}"])
        retrained = "" if way == "built-in" else "the same" if retrains_alike(ledger) else "**others**"
        return f"| {way} | {seed} | {held_out(ledger)} | {last_weights(ledger)} | {retrained} |"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(lambda job: row(*job), product(WAYS, SEEDS)))
    print("| Played by | Seed | Held-out success at steps 0, 10, 20 and 30 | Weights | Those of `retrain` |")
    print("|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/gateway"))
