"""Database layer: table definitions, connections to SQLite or PostgreSQL, and bulk statements."""
