from ..projections import views
from .runs import Row
from .scope import Scope


def priorities(scope: Scope) -> list[Row]:
    """What the sampler takes into the batch after the scope's last step, most favoured first."""
    if scope.run["driven"]:
        source = f"({views.priorities(views.recorded_evidence(scope.known))})"
    else:
        scope.database.add_user_views()
        source = "sampling_priorities"
    step = f"(SELECT max(step) FROM {views.live('rollouts', 'run = $run')} WHERE step <= {scope.last_step})"
    rows = scope.rows(f"SELECT * EXCLUDE (run, step) FROM {source} WHERE run = $run AND step = {step}")
    # Parallel sums differ in their last digits from one call to the next.
    rounded = [{name: round(v, 12) if isinstance(v, float) else v for name, v in row.items()} for row in rows]
    return sorted(rounded, key=lambda row: (-row["priority"], row["task_type"], row["capability"]))
