"""The methods as pure functions of a run's recorded past. Nothing here reads a clock, a ledger or a model."""
