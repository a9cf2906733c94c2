"""The options of `NeighborDataModule`. docs/neighbors.md describes each of them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ... import options
from ...core.features.columns import FeatureKind
from ...errors import DataError
from ...ops.neighbours import ALL, MAX_FANOUT
from ..attributes import EdgeType
from ..keys import store_name

Task = Literal["node", "link"]
Fanouts = Sequence[int] | Mapping[Any, Sequence[int]]
DEFAULT = "default"  # the key of the fan-outs of all edge types that are not named
REVERSED = "rev_"


@dataclass(frozen=True)
class SamplingOptions(options.Options):
    """How neighbours are drawn."""

    fanouts: Fanouts
    eval_fanouts: Fanouts | int | None
    replace: bool
    disjoint: bool
    num_negatives: int

    def check(self) -> None:
        object.__setattr__(self, "fanouts", _checked("fanouts", self.fanouts))
        if isinstance(self.eval_fanouts, int):
            _checked("eval_fanouts", [self.eval_fanouts])
        elif self.eval_fanouts is not None:
            object.__setattr__(self, "eval_fanouts", _checked("eval_fanouts", self.eval_fanouts))
            if _hops(self.eval_fanouts) != self.hops:
                raise DataError(f"eval_fanouts needs {self.hops} hops, as fanouts has.")
        options.flag("replace", self.replace)
        options.flag("disjoint", self.disjoint)
        options.whole_number("num_negatives", self.num_negatives, 0)

    @property
    def hops(self) -> int:
        return _hops(self.fanouts)

    def by_edge_type(self, kinds: Sequence[EdgeType], is_training: bool) -> list[list[int]]:
        """Each edge type's fan-outs. A reverse that is not named has those of its own reverse."""
        name = "fanouts" if is_training or self.eval_fanouts is None else "eval_fanouts"
        given = getattr(self, name)
        if not isinstance(given, dict):
            return [[given] * self.hops if isinstance(given, int) else given for _ in kinds]
        named = {edge_type_among(key, kinds, name): v for key, v in given.items() if key != DEFAULT}
        found: list[Any] = []
        for source, relation, target in kinds:
            forward = named.get((target, relation.removeprefix(REVERSED), source))
            fallback = forward if forward and relation.startswith(REVERSED) else given.get(DEFAULT)
            found.append(named.get((source, relation, target), fallback))
            if found[-1] is None:
                raise DataError(
                    f"{name} lacks the edge type {store_name((source, relation, target))}. Add it, "
                    f"or add {DEFAULT!r} for all that are not named."
                )
        return found


@dataclass(frozen=True)
class MessageOptions(options.Options):
    """Which edges carry messages, and what the seeds are."""

    task: Task
    edge_type: str | Sequence[str] | None
    undirected: bool | None
    weight_attr: str | int | None
    time_attr: str | int | None

    def check(self) -> None:
        options.one_of("task", self.task, Task)
        if self.edge_type is not None:
            object.__setattr__(self, "edge_type", _as_text("edge_type", self.edge_type))
        options.optional_flag("undirected", self.undirected)
        for name in ("weight_attr", "time_attr"):
            if not isinstance(vars(self)[name], str):
                options.optional_whole_number(f"{name}, if not a name,", vars(self)[name], 0)


@dataclass(frozen=True)
class SeedOptions(options.Options):
    """The seeds that the user chose."""

    seeds: Any
    predict_seeds: Any

    def check(self) -> None:
        for name, given in vars(self).items():
            if not isinstance(given, Iterable | os.PathLike | int | None):
                raise DataError(f"{name} takes ids, a path or an item set, and not {given!r}.")


@dataclass(frozen=True)
class NodeColumns(options.Options):
    """How a table of nodes is read."""

    node_column: str | None
    label_column: str | int | None
    feature_kinds: Mapping[str, FeatureKind] | None
    decimal: str | None
    day_first: bool | None

    def check(self) -> None:
        if not isinstance(self.node_column, str | None):
            raise DataError(f"node_column must be a column's name, not {self.node_column!r}.")
        if not isinstance(self.label_column, str):
            options.optional_whole_number("label_column, if not a name,", self.label_column, 0)
        if not isinstance(self.feature_kinds, Mapping | None):
            raise DataError(f"feature_kinds maps columns to kinds, unlike {self.feature_kinds!r}.")
        for name, kind in (self.feature_kinds or {}).items():
            options.one_of(f"feature_kinds[{name!r}]", kind, FeatureKind)
        options.one_of("decimal", self.decimal, Literal[".", ",", None])
        options.optional_flag("day_first", self.day_first)


def parse_edge_type(key: Any) -> EdgeType | None:
    """Read ("a", "r", "b"), "a:r:b" or "a__r__b"."""
    words = re.split(r":|___?", key) if isinstance(key, str) else key
    if not isinstance(words, list | tuple) or len(words) != 3 or not all(words):
        return None
    source, relation, target = map(str, words)
    return source, relation, target


def edge_type_among(key: Any, kinds: Sequence[EdgeType], option: str) -> EdgeType:
    """The one of `kinds` that `key` names: whole, by its relation, or as "source_target"."""
    fitting = [kind for kind in kinds if kind == parse_edge_type(key) or key == store_name(kind)]
    fitting = fitting or [kind for kind in kinds if key in (kind[1], "_".join(kind[::2]))]
    if len(fitting) != 1:
        names = ", ".join(map(store_name, kinds))
        raise DataError(f"{option} names {key!r}, but the edge types are {names}. Use one of them.")
    return fitting[0]


def _as_text(option: str, key: Any) -> str:
    """Checkpoints store the options, and their keys must be text."""
    if not isinstance(key, str) and (kind := parse_edge_type(key)) is None:
        raise DataError(f"{option} takes edge types like 'user__likes__item', not {key!r}.")
    return key if isinstance(key, str) else store_name(kind)


def _checked(option: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        by_type = {_as_text(option, key): _per_hop(option, own) for key, own in given.items()}
        if len({len(own) for own in by_type.values()}) != 1:
            raise DataError(f"{option} must give each edge type equally many hops: {by_type}.")
        return by_type
    return _per_hop(option, given)


def _per_hop(option: str, given: Any) -> list[int]:
    given = given.tolist() if hasattr(given, "tolist") else options.native(given)
    if not isinstance(given, list | tuple) or not given:
        raise DataError(f"{option} needs a number for each hop, like [10, 10], not {given!r}.")
    fanouts = [options.whole_number(f"Each of {option}", one, ALL) for one in given]
    if max(fanouts) > MAX_FANOUT:
        raise DataError(f"{option} can be {MAX_FANOUT:,} at most. -1 takes all neighbours.")
    return fanouts


def _hops(fanouts: Any) -> int:
    return len(next(iter(fanouts.values())) if isinstance(fanouts, dict) else fanouts)
