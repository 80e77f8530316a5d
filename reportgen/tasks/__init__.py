"""The classification tasks, and the registry that is the only dispatch on them."""
