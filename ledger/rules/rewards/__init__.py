"""What the rollouts of a group are compared on."""
