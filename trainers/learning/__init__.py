"""The policy's updates under DeepSpeed."""
