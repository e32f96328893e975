"""Inter-annotator agreement reports, which need no database."""
