"""Which groups a step learns from, and which distil from a teacher."""
