"""Scores a model's predictions against a gold set: readers, alignment, reports, comparisons and gates."""
