"""Aggregates and settings to typed results: metrics, breakdowns, trends and findings. It produces no text."""
