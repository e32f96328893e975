"""Read any supported file into a `Table` of strings, and select and validate its columns."""
