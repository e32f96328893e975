"""Import a file: compare it with the stored items, stage the new rows invisibly, then publish them atomically."""
