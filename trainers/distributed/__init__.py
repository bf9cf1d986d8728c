"""Several processes, one for each device. Rank 0 drives the run, and tells the others what to do."""
