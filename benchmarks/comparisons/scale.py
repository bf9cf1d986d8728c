"""What ten times the paper's steps cost. Every command is a new process."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

from measuring import COMMAND, PAPER_STEPS, Cost, ask, measure, most_judged_rubric

from .bench import Bench, Row, Target

_TRIES_OF_A_SHORT_COMMAND = 7
_IMPORTS = {"bare": "duckdb, pydantic", "all": "duckdb, pydantic.main, pydantic.fields, pyarrow.parquet, typer"}


def compare(bench: Bench) -> Iterator[Row]:
    paper = 12 if bench.small else PAPER_STEPS
    sizes = {"paper": paper, "large": paper * (2 if bench.small else 10)}
    ledgers = {size: bench.scratch / size for size in sizes}

    def simulate(size: str) -> Cost:
        shutil.rmtree(ledgers[size], ignore_errors=True)
        return measure(*COMMAND, "simulate", "--steps", str(sizes[size]), "--ledger", ledgers[size])

    def short(*command: str) -> float:
        return median(measure(*command).seconds for _ in range(1 if bench.small else _TRIES_OF_A_SHORT_COMMAND))

    costs = {"simulate": bench.rounds({size: partial(simulate, size) for size in sizes})}
    replays = {size: partial(measure, *COMMAND, "replay", "--ledger", ledgers[size]) for size in sizes}
    costs["replay"] = bench.rounds(replays)
    whys = {
        size: partial(short, *COMMAND, "why", most_judged_rubric(ledger), "--ledger", str(ledger))
        for size, ledger in ledgers.items()
    }
    imports = {name: partial(short, sys.executable, "-c", f"import {modules}") for name, modules in _IMPORTS.items()}
    why = bench.rounds(whys | imports)
    verdicts = {size: [ask(ledger, "stats")["verdicts"]] for size, ledger in ledgers.items()}

    at, beside = f"at {sizes['large']:,} steps", f"at {paper} steps"
    yield Row(f"Verdicts {at}", verdicts["large"], beside, verdicts["paper"])
    yield Row(f"Cold `why` {at}, s", why["large"], beside, why["paper"], Target(2, at_most=True))
    yield Row(f"Cold `why` {at}, s", why["large"], "`import duckdb, pydantic`", why["bare"], Target(3, at_most=True))
    yield Row("Importing PyArrow and Typer as well, s", why["all"], "`import duckdb, pydantic`", why["bare"])
    for command, by_size in costs.items():
        for unit, field, most in (("s", "seconds", 12), ("peak MB", "megabytes", 2)):
            large, small = ([getattr(cost, field) for cost in by_size[size]] for size in ("large", "paper"))
            yield Row(f"`{command}` {at}, {unit}", large, beside, small, Target(most, at_most=True))
