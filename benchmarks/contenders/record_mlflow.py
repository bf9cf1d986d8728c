"""Usage: STEPS FOLDER. A rollout is a trace in MLflow's SQLite store, and a verdict is feedback on it.

Feedback is given while the trace is open, so that it is stored with it, in the background. Each step waits for that.
"""

import os
import sys
from pathlib import Path

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "true"}

import mlflow
from mlflow.entities import AssessmentSource
from workload import GROUP, Step, answer, judged, steps, timed

count, folder = int(sys.argv[1]), Path(sys.argv[2])
mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")


def record(step: Step) -> None:
    for rollout, verdicts in judged(step):
        with mlflow.start_span("rollout") as span:
            span.set_inputs({name: rollout[name] for name in ("id", "task", "step")})
            span.set_outputs({name: rollout[name] for name in ("messages", "reward")})
            for verdict in verdicts:
                mlflow.log_feedback(
                    trace_id=span.trace_id,
                    name=verdict["rubric"],
                    value=verdict["outcome"],
                    rationale=verdict.get("reason"),
                    source=AssessmentSource("LLM_JUDGE", verdict["judge"]),
                )
    mlflow.flush_trace_async_logging()


mlflow.set_experiment("warm-up")  # Its first trace imports much, and starts its exporter.
first = next(steps(1))
record(Step(first.rollouts[:GROUP], first.verdicts))
mlflow.set_experiment("bench")
seconds = timed(record, steps(count))
traces = mlflow.search_traces(return_type="list", include_spans=False)
answer(seconds=seconds, events=sum(1 + len(trace.info.assessments) for trace in traces))
