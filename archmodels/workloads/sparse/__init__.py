"""Embedding tables, the ids that samples look up in them, and how those ids fall on a chip."""
