"""Renderers, which convert a Document to the bytes of each output format."""
