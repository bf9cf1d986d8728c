"""New questions of recorded rollouts: `grade`, `rejudge`, `discover` and `rubric try`."""
