"""Loading of files and DataFrames as `Predictions`. Ambiguous input raises an error instead of being guessed."""
