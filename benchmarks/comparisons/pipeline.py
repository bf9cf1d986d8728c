"""Whole steps beside a judge that takes as long as the rest of the step: in turn, with a lag, and in TRL."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .bench import Bench, Row, Target, require

_PROMPTS = 2
_TOKENS = {"no-tools": 32, "slow-tools": 8}  # In a turn.
_VERDICTS = {"verdicts": {"clear": {"applicable": True, "reason": "It is.", "verdict": "pass"}}}
_IN_TURN = "a lag of 0 and no overlap"
_ALIKE_WITHIN = 0.1


@contextmanager
def _judge(seconds: float) -> Iterator[str]:
    """A server with no model, which passes every rollout after so long, however many it is asked about."""
    message = {"role": "assistant", "content": json.dumps(_VERDICTS)}
    reply = json.dumps({"model": "judge", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if b"clear" in self.rfile.read(int(self.headers["content-length"])):  # Not the check that it is there.
                time.sleep(seconds)
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *arguments: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *arguments: Any) -> None:
            """A contender hangs up on the steps that it has open at its end."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _ours(bench: Bench, work: str, url: str, lag: int) -> dict[str, Any]:
    with bench.folder() as folder:
        return bench.ours("train_judged", work, _PROMPTS, 4 if bench.small else _TOKENS[work], lag, url, folder)


def _trl(bench: Bench, url: str) -> dict[str, Any]:
    with bench.folder() as folder:
        return bench.peer("train_trl", 2, 4 if bench.small else _TOKENS["no-tools"], folder, _PROMPTS, url)


def _speeds(bench: Bench, work: str, lags: list[int]) -> tuple[dict[str, list[float]], str]:
    """Each contender's generated tokens a second, and how long the judge took."""
    with _judge(0) as url:
        rest_s = _ours(bench, work, url, 0)["seconds"]
    with _judge(rest_s) as url:
        trials = {f"lag {lag}": partial(_ours, bench, work, url, lag) for lag in (0, *lags)}
        results = bench.rounds(trials | ({"trl": partial(_trl, bench, url)} if work == "no-tools" else {}))
    lengths = [one["tokens"] / one["trained"] for own in results.values() for one in own]
    require(bench.small or max(lengths) / min(lengths) - 1 <= _ALIKE_WITHIN, f"the work differs: {results}.")
    speeds = {name: [one["tokens"] / one["seconds"] for one in own] for name, own in results.items()}
    return speeds, f"a judge of {rest_s:.1f} s"


def compare(bench: Bench) -> Iterator[Row]:
    speeds, judge = _speeds(bench, "no-tools", [1])
    work = f"Step with a lag of 1 and {judge}, generated tokens/s"
    yield Row(work, speeds["lag 1"], _IN_TURN, speeds["lag 0"], Target(1.7))
    yield Row(work, speeds["lag 1"], "TRL's GRPOTrainer, async reward", speeds["trl"], Target(3))
    speeds, judge = _speeds(bench, "slow-tools", [1, 2])
    for lag, target in ((1, None), (2, Target(2))):  # Two open steps cannot be more than twice as fast as one.
        work = f"Step with a lag of {lag}, tools with a long tail and {judge}, generated tokens/s"
        yield Row(work, speeds[f"lag {lag}"], _IN_TURN, speeds["lag 0"], target)
