"""What `rubricdb train` asks the ledger about its own run."""

from ..projections.database import Database
from ..projections.views import live


def first_seed(database: Database, run: str) -> int | None:
    """The seed that the run started with, whatever the setting is now. None if there is no such run."""
    rows = database.rows("SELECT seed FROM runs WHERE run = $run", {"run": run})
    return rows[0]["seed"] if rows else None


def had_a_reward(database: Database, run: str) -> bool:
    """Whether any rollout had a reward: in a group that was trained on, or that a gate dropped for another reason."""
    trained = live("steps", "run = $run AND rollouts > 0")
    dropped = live("gates", "run = $run AND action = 'drop' AND cause != 'no rewards'")
    return bool(database.rows(f"SELECT 1 FROM {trained} UNION ALL SELECT 1 FROM {dropped} LIMIT 1", {"run": run}))
