"""Evaluations to one recommendation, and the basis on which the report describes it. It produces no text."""
