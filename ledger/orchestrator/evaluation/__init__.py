"""Evaluates a checkpoint at any time, beside a live run too: held-out tasks, and the retention of retired rubrics.

It takes no claim on the run, since nothing that it records is read by a rule.
"""
