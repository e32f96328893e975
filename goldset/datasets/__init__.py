"""The `GoldSet` type, its content hash, and the writing, reading and verification of exports."""
