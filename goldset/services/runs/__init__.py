"""Runs that are scored against a stored release."""
