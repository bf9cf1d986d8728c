"""Benchmarks of what is learnt: the tasks and methods, the runs, and their report."""
