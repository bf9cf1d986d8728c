"""Plays a model against environments, turn by turn, keeping the very tokens that it sampled."""
