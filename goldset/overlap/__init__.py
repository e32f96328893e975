"""Contamination scans and duplicate detection, which need no database."""
