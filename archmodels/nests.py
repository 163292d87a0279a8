"""Takes nests of tuples, lists and dicts apart, and builds them again.

torch's own pytree does this several times more slowly, which was a quarter of a small evaluation.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

Outline: TypeAlias = tuple[Any, ...]  # hashable if the leaves that stay in it are
TAKEN: Outline = ()


def take_apart(nest: Any, kinds: type | tuple[type, ...], leaves: list[Any]) -> Outline:
    """Moves the leaves of these kinds to `leaves`."""
    if isinstance(nest, kinds):
        leaves.append(nest)
        return TAKEN
    if isinstance(nest, tuple | list):
        return type(nest), None, tuple([take_apart(item, kinds, leaves) for item in nest])
    if isinstance(nest, dict):
        return dict, tuple(nest), tuple([take_apart(item, kinds, leaves) for item in nest.values()])
    return (nest,)


def put_together(outline: Outline, leaves: Iterator[Any]) -> Any:
    if len(outline) < 2:
        return outline[0] if outline else next(leaves)
    kind, keys, outlines = outline
    items = [put_together(each, leaves) for each in outlines]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
