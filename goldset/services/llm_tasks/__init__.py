"""Resumable LLM tasks on a project (judge runs, item generation and pre-labelling), and the endpoints they use."""
