"""What people decide: about rubrics, skills, verdicts and judges."""
