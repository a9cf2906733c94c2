"""How attributes and their axes are named."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple

# A node type, an edge type, or None: a homogeneous graph, or a heterogeneous one as a whole.
Store = str | tuple[str, str, str] | None
AxisKind = Literal["node", "edge", "graph", "ragged"]


class Position(int):
    """A position in a list. The class tells it apart from a dict's integer key."""


class Axis(NamedTuple):
    """What an axis runs over. A "graph" axis has one size in all graphs and is never padded."""

    kind: AxisKind
    store: Store = None


FIXED, RAGGED = Axis("graph"), Axis("ragged")


class Key(NamedTuple):
    """Names an attribute by its store and its path through nested dicts and lists."""

    store: Store
    path: tuple[Any, ...]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def route(self) -> tuple[Any, ...]:
        """The keys that lead to it in a batch."""
        return self.path if self.store is None else (self.store, *self.path)

    def __str__(self) -> str:
        return self.name if self.store is None else f"{store_name(self.store)}.{self.name}"

    def spellings(self) -> list[str]:
        """The names by which options can refer to it or its containers, the most exact first."""
        names = [".".join(map(str, self.path[:depth])) for depth in range(len(self.path), 0, -1)]
        if self.store is None:
            return names
        return [f"{store_name(self.store)}.{name}" for name in names] + names

    def is_among(self, names: Collection[str]) -> bool:
        return bool(names) and not set(self.spellings()).isdisjoint(names)


def store_name(store: Store) -> str:
    return "__".join(store) if isinstance(store, tuple) else str(store)


def edges_key(store: Store) -> Key:
    return Key(store, ("edge_index",))


def ends(store: Store) -> tuple[Axis, Axis]:
    """The nodes that a store's edges start from and lead to."""
    source, target = (store[0], store[2]) if isinstance(store, tuple) else (store, store)
    return Axis("node", source), Axis("node", target)


def nest(entries: Iterable[tuple[tuple[Any, ...], Any]]) -> dict[Any, Any]:
    """Build nested dicts and lists that hold each value at the end of its route."""
    root: dict[Any, Any] = {}
    for route, value in entries:
        if len(route) == 1:
            root[route[0]] = value
            continue
        node: Any = root
        for step, following in zip(route, (*route[1:], None), strict=True):
            child = value if following is None else [] if isinstance(following, Position) else {}
            if isinstance(node, list):
                node.extend([None] * (step + 1 - len(node)))
                node[step] = child if node[step] is None else node[step]
            else:
                node.setdefault(step, child)
            node = node[step]
    return root
