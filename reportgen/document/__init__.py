"""Conversion of an analysis into a Document: sections of blocks that every renderer can lay out."""
