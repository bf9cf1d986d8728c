"""What `Run.record` is given, on its way to the writer: validated, buffered and deduplicated."""
