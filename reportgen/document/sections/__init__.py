"""One module for each name that --sections accepts."""
