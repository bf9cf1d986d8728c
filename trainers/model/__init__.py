"""Loads a Hugging Face model, and runs its forward passes. The learner and the in-process engine share these."""
