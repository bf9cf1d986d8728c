"""What a run starts from: its tasks, rubrics, skills and task types."""
