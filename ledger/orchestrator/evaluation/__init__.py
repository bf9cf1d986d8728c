"""Evaluation on held-out tasks, which no rule reads: by a driver between steps, or of a checkpoint at any time."""
