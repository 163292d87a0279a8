"""Each kind of operator on real tensors: its jobs, the blocks that they load, and torch's own result."""
