"""Parsers for the text of cells and headers: numbers, vectors, dates, labels and column names."""
