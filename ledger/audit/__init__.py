"""Explaining decisions, recomputing them, and checking the log."""
