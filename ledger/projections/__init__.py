"""From events to tables, pass rates, priorities and a run's state."""
