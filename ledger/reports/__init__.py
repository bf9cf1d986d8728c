"""Read-only reports on a run. Each is a function of a `Scope`, and returns the typed dicts that `--json` prints."""
