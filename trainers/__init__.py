"""Environments, rollouts, the DeepSpeed trainer and the simulator. Importing this does not import torch."""

from .environments.protocol import Environment, Step

__all__ = ["Environment", "Step"]
