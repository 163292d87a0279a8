"""Runs a chosen tile on real tensors and counts what it does. Nothing here may use a cost formula."""
