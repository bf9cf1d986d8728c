"""How the simulated models learn."""

from typing import Any

import numpy as np

from ...ledger.orchestrator.batch import Batch

LARGEST_MOVE = 0.3
_RIDGE = 0.15


def sigmoid(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def credit_for(choices: np.ndarray, batch: Batch) -> np.ndarray:
    """A natural-gradient step: regress the advantages on what each rollout did differently from its group."""
    groups = np.array([sample.rollout.group for sample in batch])
    for group in np.unique(groups):
        choices[groups == group] -= choices[groups == group].mean(axis=0)
    advantages = np.array([sample.advantage for sample in batch])
    ridge = _RIDGE * np.sqrt(len(batch)) * np.eye(choices.shape[1])
    return np.linalg.solve(choices.T @ choices + ridge, choices.T @ advantages)
