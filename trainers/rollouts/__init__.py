"""Rolls a model out in environments, turn by turn, keeping the very tokens that it sampled."""
