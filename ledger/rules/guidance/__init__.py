"""What the policy is told besides its task."""
