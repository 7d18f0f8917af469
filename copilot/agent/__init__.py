"""The agent: a model that reads further than triage, between checks that are code. It can execute nothing."""
