"""Data-parallel training, with a process for each device. Rank 0 drives the run, and calls methods on every rank."""
