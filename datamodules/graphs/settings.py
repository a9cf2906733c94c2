"""The options that decide what a dense batch holds, shared by the DataModule and the DataLoader."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from .. import options
from ..errors import DataError
from ..ops.offsets import Counts
from ..ops.pad import nearest_fill
from .keys import Axis, AxisKind, store_name

NegativeCount = int | Literal["edges"]
Oversize = Literal["error", "skip", "cut"]
MissingFeatures = Literal["constant", "degree", "none"]
Limit = int | Mapping[Any, int] | None
Axes = Mapping[str, AxisKind | Sequence[AxisKind]] | None


@dataclass(frozen=True)
class DenseOptions(options.Options):
    """The options for padding. docs/graphs.md describes each of them."""

    max_nodes: Limit
    max_edges: Limit
    oversize: Oversize
    pad_multiple: int
    float_pad: float
    int_pad: int
    adj: bool | str
    axes: Axes
    follow_batch: Sequence[str] | None
    exclude_keys: Sequence[str] | None
    missing_features: MissingFeatures

    def check(self) -> None:
        for name, limit in (("max_nodes", self.max_nodes), ("max_edges", self.max_edges)):
            for size in limit.values() if isinstance(limit, Mapping) else [limit]:
                options.optional_whole_number(name, size, 1 if name == "max_nodes" else 0)
        options.one_of("oversize", self.oversize, Oversize)
        options.one_of("missing_features", self.missing_features, MissingFeatures)
        options.whole_number("pad_multiple", self.pad_multiple, 1)
        options.whole_number("int_pad", self.int_pad)
        if isinstance(self.float_pad, bool) or not isinstance(self.float_pad, numbers.Real):
            raise DataError(f"float_pad must be a number, nan or inf, not {self.float_pad!r}.")
        if not isinstance(self.adj, bool | str):
            raise DataError(
                f"adj must be true, false or the name of an edge attribute, not {self.adj!r}."
            )
        if not isinstance(self.axes, Mapping | None):
            raise DataError(f"axes must be like {{'weight': 'edge'}}, not {self.axes!r}.")
        for name, kinds in (self.axes or {}).items():
            for kind in kinds if isinstance(kinds, list | tuple) else [kinds]:
                options.one_of(f"axes[{name!r}]", kind, AxisKind)
        _names("follow_batch", self.follow_batch)
        _names("exclude_keys", self.exclude_keys)

    @property
    def followed(self) -> Sequence[str]:
        return _names("follow_batch", self.follow_batch)

    @property
    def excluded(self) -> Sequence[str]:
        return _names("exclude_keys", self.exclude_keys)

    @property
    def is_static(self) -> bool:
        """Whether all batches are to have one shape."""
        return self.max_nodes is not None and self.max_edges is not None

    def limit(self, axis: Axis) -> int | None:
        """The fixed size of a node or edge axis, if it has one."""
        limit = {"node": self.max_nodes, "edge": self.max_edges}.get(axis.kind)
        if isinstance(limit, Mapping):
            return limit.get(axis.store, limit.get(store_name(axis.store)))
        return limit

    def width(self, axis: Axis, longest: Any) -> Any:
        """What `axis` is padded to, given its `longest` length: an int, or an array of them."""
        limit = self.limit(axis)
        if limit is not None:
            return longest * 0 + limit
        return -(-longest // self.pad_multiple) * self.pad_multiple

    def fill(self, dtype: torch.dtype) -> float:
        is_float = dtype.is_floating_point or dtype.is_complex
        return nearest_fill(self.float_pad if is_float else self.int_pad, dtype)

    def check_types(self, counts: Mapping[Axis, Counts]) -> None:
        """A limit for a type that does not exist would silently limit nothing."""
        for kind, limit in (("node", self.max_nodes), ("edge", self.max_edges)):
            types = [store_name(axis.store) for axis in counts if axis.kind == kind and axis.store]
            for store in limit if isinstance(limit, Mapping) else ():
                if store_name(store) not in types:
                    raise DataError(
                        f"max_{kind}s names {store!r}, but the {kind} types are {types}. "
                        "Use those, or give one number."
                    )


@dataclass(frozen=True)
class GraphOptions(options.Options):
    """The options that only the DataModule has."""

    use_attributes: bool
    bucket: bool
    max_batch_nodes: int | None
    num_negatives: NegativeCount

    def check(self) -> None:
        options.flag("use_attributes", self.use_attributes)
        options.optional_whole_number("max_batch_nodes", self.max_batch_nodes, 1)
        options.flag("bucket", self.bucket)
        if self.num_negatives != "edges":
            options.whole_number("num_negatives, unless it is 'edges',", self.num_negatives, 0)

    @property
    def is_bucketed(self) -> bool:
        return self.bucket or self.max_batch_nodes is not None


def _names(option: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given or []
    if not isinstance(names, Sequence | set) or not all(isinstance(n, str) for n in names):
        raise DataError(f"{option} must be a list of attribute names, not {given!r}.")
    return tuple(names)
