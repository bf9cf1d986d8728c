"""Finding and calling users' own code."""
