"""Finding and calling users' own code, and reaching their servers."""
