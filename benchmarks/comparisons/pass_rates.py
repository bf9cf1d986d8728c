"""Each rubric's pass rate in each window of ten steps, asked once by a new process."""

from collections.abc import Iterator
from typing import Any

from contenders.workload import ROLLOUTS, RUBRICS

from .bench import Bench, Row, Target, require

_VERDICTS = 7_000_000


def _rounded(result: Any) -> list[tuple[str, int, float]]:
    return [(rubric, window, round(rate, 9)) for rubric, window, rate in result["rates"]]


def compare(bench: Bench) -> Iterator[Row]:
    ledger, lines = bench.scratch / "ledger", bench.scratch / "verdicts.jsonl"
    steps = 12 if bench.small else -(-_VERDICTS // (ROLLOUTS * RUBRICS))
    verdicts = bench.ours("rates_prepare", steps, ledger, lines)["verdicts"]
    results = bench.rounds(
        {
            "ours": lambda: bench.ours("rates_rubricdb", ledger),
            "DuckDB": lambda: bench.peer("rates_duckdb", lines),
            "Polars": lambda: bench.peer("rates_polars", lines),
            "Parquet": lambda: bench.peer("rates_duckdb", lines.with_suffix(".parquet")),
        }
    )
    answers = [_rounded(result) for own in results.values() for result in own]
    require(bool(answers[0]) and all(answer == answers[0] for answer in answers), "the pass rates differ.")
    speed = {name: [verdicts / 1e6 / result["seconds"] for result in own] for name, own in results.items()}
    work = f"Pass rates of {verdicts / 1e6:.1f}M verdicts, millions/s"
    for peer in ("DuckDB", "Polars"):
        yield Row(work, speed["ours"], f"{peer} over JSON Lines", speed[peer], Target(20))
    yield Row(work, speed["ours"], "DuckDB over Parquet", speed["Parquet"])
    faster = [max(pair) for pair in zip(speed["DuckDB"], speed["Polars"], strict=True)]
    cold = [verdicts / 1e6 / (result["opening"] + result["seconds"]) for result in results["ours"]]
    yield Row("The same, with opening the ledger", cold, "the faster over JSON Lines", faster, Target(20))
