"""Batched cost models of accelerators: tensors in, tensors out. Internal; `explorer` is the public package.

Designs are the last dimension of every tensor: [D] for a design's figures, [O, D] for its operators. A figure that
all designs share has length 1 there.
"""
