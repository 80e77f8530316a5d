"""Input rows as Narwhals frames, in memory or on DuckDB or Spark, and the queries that ingestion runs on them."""
