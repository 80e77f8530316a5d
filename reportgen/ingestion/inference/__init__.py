"""Infers the `ReadPlan` of a table: column roles, classes and score scales. Opens no file and modifies no row."""
