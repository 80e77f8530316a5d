"""Stored runs, and the comparison of the current run with them."""
