"""Parse tables, images and other tools' exports into an `ImportBatch`, decisions or a policy."""
