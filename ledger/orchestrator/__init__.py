"""The orchestrator: drives a run step by step, calls its policy and judges, and hands out batches."""
