"""What `Run.record` is given, on its way into the log. `staging` does the same for imports, by stricter rules."""
