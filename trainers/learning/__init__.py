"""The model, and its updates under DeepSpeed."""
