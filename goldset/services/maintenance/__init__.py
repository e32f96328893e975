"""Backups, restores, integrity checks and erasure."""
