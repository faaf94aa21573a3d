"""The DuckDB file: its schema, its lock, and the tables derived from what was read."""
