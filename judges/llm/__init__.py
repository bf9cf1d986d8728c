"""The roles that a model plays. `openai` is slow to import, so it is imported only when one is called."""
