"""The application: front ends, investigation, gate and ledger."""
