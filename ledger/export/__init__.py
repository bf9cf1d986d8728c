"""Exports: a run's verdicts or rollouts as a table, and its pool as files that another run can load."""
