from ..projections.views import live
from .runs import Row
from .scope import Scope


def gates(scope: Scope) -> list[Row]:
    """Oldest first. `gap` and `threshold` are null where the gate compares no rewards."""
    return scope.rows(f"""
        SELECT step, "group", task, weight,
            cause || if(weight = 0 AND try_cast(evidence->>'opening' AS DOUBLE) > 0
                AND try_cast(evidence->>'warmup' AS DOUBLE) = 0, ', but distilling has yet to warm up', '') AS cause,
            CASE WHEN action = 'drop' THEN 'dropped' WHEN weight > 0 THEN 'kept and distilled'
                ELSE 'kept' END AS result,
            try_cast(evidence->>'gap' AS DOUBLE) AS gap, try_cast(evidence->>'threshold' AS DOUBLE) AS threshold
        FROM {live("gates", scope.in_steps)} ORDER BY commit, row""")
