"""A module for each piece of work that `compare.py` measures."""
