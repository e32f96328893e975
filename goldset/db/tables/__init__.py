"""Table definitions, one module for each feature. `goldset.db.schema.load_tables` imports them all."""
