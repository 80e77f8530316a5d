"""Message catalogs, the message formatter, and formats for numbers and names."""
