"""The cost models against the executor, and the price of each arithmetic in accuracy."""
