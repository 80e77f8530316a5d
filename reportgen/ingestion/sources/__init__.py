"""Input sources: files, in-memory tables, database queries and object stores, opened as named columns."""
