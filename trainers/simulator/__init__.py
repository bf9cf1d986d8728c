"""The real rules and ledger over a simulated policy and judge. No model takes part."""
