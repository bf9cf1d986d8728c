"""How the pools of rubrics, skills and tasks change."""
