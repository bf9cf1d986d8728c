"""What a run holds, as plain values. The command line and `Run` both return these."""
