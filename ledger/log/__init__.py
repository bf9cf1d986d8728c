"""Orders and keeps commits."""
