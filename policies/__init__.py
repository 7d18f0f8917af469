"""The hardcoded deny-policy and masking: pure functions with no I/O."""
