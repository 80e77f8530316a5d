"""Statistical methods on NumPy arrays, with no knowledge of files, tables or report text."""
