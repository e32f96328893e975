"""LLM judges: prompts, requests, verdicts, the judge audit and item generation. Nothing here uses the database."""
