"""Item lookups, lists, details, tags and images."""
