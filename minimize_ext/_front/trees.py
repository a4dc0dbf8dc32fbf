"""The nesting of the user's variables: dicts and lists as branches, and arrays as leaves."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._run.complex_pairs import from_pairs, is_complex, library_of
from .inputs import is_foreign


class Leaf(NamedTuple):
    path: str
    """The keys that lead to it, as they are typed: ``['layer']['bias']``."""
    shape: tuple[int, ...]
    is_complex: bool
    start: int
    stop: int
    half: Any = None
    """Its dtype, if that has half precision. The vector never has."""


class Items(dict[int, Any]):
    """A list or a tuple in a tree, whose other branches are dicts."""

    def __init__(self, items: Iterable[Any], kind: Any) -> None:
        super().__init__(enumerate(items))
        self.kind = kind
        """Its type, or for any other of JAX's nodes its structure."""

    def build(self, items: list[Any]) -> Any:
        kind = self.kind
        return (
            getattr(kind, "_make", kind)(items) if isinstance(kind, type) else kind.unflatten(items)
        )

    def __repr__(self) -> str:
        return f"{self.kind}{[*self.values()]}"


def _opened(node: Any) -> tuple[Any, Any] | None:
    """The items and the kind of a list, a tuple, or a class that is registered with JAX."""
    if isinstance(node, list | tuple):
        return node, type(node)
    if node is None or isinstance(node, Mapping) or (jax := sys.modules.get("jax")) is None:
        return None
    leaves, structure = jax.tree.flatten(node)
    return None if leaves and leaves[0] is node else (leaves, structure)


def is_branch(node: Any) -> bool:
    """A list of numbers or of NumPy's arrays is one array, as in SciPy."""
    if not isinstance(node, list | tuple):
        return isinstance(node, Mapping) or _opened(node) is not None
    if {*map(type, node)} <= {float, int}:
        return False
    return any(is_branch(item) or (is_foreign(item) and item.ndim) for item in node)


def mapped(visit: Callable[[Any, str], Leaf], node: Any, path: str) -> Any:
    if isinstance(node, Mapping):
        return {key: mapped(visit, item, f"{path}[{key!r}]") for key, item in node.items()}
    if is_branch(node) and (opened := _opened(node)):
        items, kind = opened
        return Items((mapped(visit, item, f"{path}[{k}]") for k, item in enumerate(items)), kind)
    return visit(node, path)


def leaves_of(tree: Any) -> list[Leaf]:
    if isinstance(tree, Leaf):
        return [tree]
    return [leaf for branch in tree.values() for leaf in leaves_of(branch)]


def filled(tree: Any, pieces: Iterator[Any]) -> Any:
    if type(tree) is dict:
        return {key: filled(branch, pieces) for key, branch in tree.items()}
    if type(tree) is Items:
        return tree.build([filled(branch, pieces) for branch in tree.values()])
    piece = next(pieces)
    if tree.is_complex:
        if is_complex(piece):
            raise ValueError("Complex steps ('cs') need real variables. Use '3-point'.")
        piece = from_pairs(piece)
    if tree.half is not None:
        piece = library_of(piece).astype(piece, tree.half)
    shape = (*piece.shape[:-1], *tree.shape)
    if type(piece) is np.ndarray and not shape:
        return piece[0]
    if hasattr(piece, "reshape"):  # far quicker than finding the library
        return piece.reshape(shape)
    return library_of(piece).reshape(piece, shape)


def matched(tree: Any, value: Any, source: str, path: str = "") -> Iterator[tuple[Leaf, Any]]:
    """Each leaf with its part of `value`."""
    if value is None and not path:
        raise TypeError(f"{source} returned None. Is a `return` missing?")
    if type(tree) is Leaf:
        if value is None or isinstance(value, Mapping):
            found = "None" if value is None else "a dict"
            raise TypeError(f"{source} returned {found} for x{path}, which needs numbers.")
        yield tree, value
        return
    if type(tree) is Items and (opened := _opened(value)):
        value = dict(enumerate(opened[0]))
    if not isinstance(value, Mapping) or value.keys() != tree.keys():
        found = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
        wanted = "a dict with the keys" if type(tree) is dict else "a list with the indices"
        raise ValueError(
            f"{source} must return the form of x: for x{path}, {wanted} {list(tree)}. "
            f"It returned {found}."
        )
    for key, branch in tree.items():
        yield from matched(branch, value[key], source, f"{path}[{key!r}]")
