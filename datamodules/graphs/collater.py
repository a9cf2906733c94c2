"""Pads the samples that a stock DataLoader has fetched."""

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import zip_longest
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from .. import options
from ..core.storage import HOST
from ..errors import DataError
from ..limits import MAX_BATCH_BYTES, Limits
from ..ops import get_backend
from ..ops.offsets import Counts
from ..ops.pad import pad_arrays
from . import footprint, overview
from .alike import pack_alike
from .batches import DenseGraphBatch
from .keys import Key
from .oversize import Limited, apply_limits
from .padder import Padder
from .read import fetch
from .readers.packing import pack
from .readers.records import is_graph, to_tensors
from .settings import Axes, DenseOptions, Limit, MissingFeatures, Oversize
from .tables import Schema

Route = tuple[Any, ...]
# Collates the values that the samples have at one route.
Handler = Callable[[Route, list[Any]], Any]

_Constructor = TypeVar("_Constructor", bound=Callable[..., None])

_SURVEYED = 256
_NUMBERED = re.compile(r"(?:(?<=[Gg]raph )|(?<=sample ))\d+")


def _taking_dataset(constructor: _Constructor) -> _Constructor:
    """Accept a data set before the other arguments too, as PyG's collaters do."""

    @wraps(constructor)
    def construct(collater: Any, *args: Any, dataset: Any = None, **kwargs: Any) -> None:
        first = options.native(args[0]) if args else None
        are_names = not hasattr(first, "__getitem__") or isinstance(first, str)
        are_names &= not isinstance(first, IterableDataset)
        are_names |= isinstance(first, list | tuple) and all(isinstance(n, str) for n in first)
        if args and (not are_names or len(args) > 3 or "follow_batch" in kwargs):
            dataset, args = first, args[1:]
        constructor(collater, *args, **kwargs)
        if dataset is not None:
            collater._survey(dataset)

    return cast(_Constructor, construct)


class DensePaddingCollater:
    """A `collate_fn` that pads graphs, and the tuples, lists and dicts around them.

    It takes the options of `DensePaddingDataLoader`, and before them, if you like, the data set.
    Without that it sees one batch at a time. With `max_size` or `max_edges`, then use `axes` for
    any attribute whose axes one batch may not show.

    Example:
        >>> samples = [({"x": torch.ones(n, 4)}, name, n / 2) for n, name in [(2, "a"), (3, "b")]]
        >>> graphs, names, weights = DensePaddingCollater(max_size=5)(samples)
        >>> graphs.x.shape, names, weights
        (torch.Size([2, 5, 4]), ['a', 'b'], tensor([1.0000, 1.5000]))
    """

    @_taking_dataset
    def __init__(
        self,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        max_size: Limit = None,
        *,
        max_edges: Limit = None,
        oversize: Oversize = "error",
        pad_multiple: int = 1,
        float_pad: float = 0.0,
        int_pad: int = 0,
        adj: bool | str = True,
        axes: Axes = None,
        missing_features: MissingFeatures = "constant",
        max_batch_bytes: int = MAX_BATCH_BYTES,
    ) -> None:
        if not isinstance(max_size, Mapping):
            options.optional_whole_number("max_size", max_size, 1)
        self._settings = DenseOptions(
            max_size,
            max_edges,
            oversize,
            pad_multiple,
            float_pad,
            int_pad,
            adj,
            axes,
            follow_batch,
            exclude_keys,
            missing_features,
        )
        self._limits = Limits(max_batch_bytes=max_batch_bytes)
        self._known: dict[Route, Schema] | None = None

    def _keywords(self) -> dict[str, Any]:
        """The arguments that would build this collater again."""
        given = options.keywords(self._settings)
        del given["max_nodes"]
        return given | {
            "max_size": self._settings.max_nodes,
            "max_batch_bytes": self._limits.max_batch_bytes,
        }

    def __call__(self, samples: Sequence[Any]) -> Any:
        samples, notes = list(samples), list[str]()
        if not samples:
            raise DataError("There are no samples to collate.")
        known, limited = self._known or {}, dict[Route, Limited]()

        def limit(route: Route, graphs: list[Any]) -> None:
            alike = pack_alike(graphs, self._settings, known[route]) if route in known else None
            packed = alike or pack(graphs, self._settings, [], known.get(route))
            limited[route] = apply_limits(packed, self._settings, notes)

        try:
            with self._limits.enforced():
                _walk(samples, (), limit, lambda *_: None)
        except DataError as error:
            raise DataError(f"{error} (Graphs are counted within their batch.)") from None
        # A sample is kept or skipped as a whole, so that its parts stay aligned.
        is_skipped = np.zeros(len(samples), bool)
        for part in limited.values():
            is_skipped |= part.is_skipped
        rows = np.flatnonzero(~is_skipped)
        if notes:  # The message has no counts in it, so that Python shows it only once.
            done = "skipped" if self._settings.oversize == "skip" else "cut"
            warnings.warn(
                f"Oversize graphs are {done}; batch.num_{done} counts them.", stacklevel=2
            )
        return _walk(
            samples,
            (),
            lambda route, _: self._pad_graphs(limited[route], rows, known.get(route)),
            lambda route, values: self._pad_others(route, values, rows),
        )

    def _pad_graphs(self, limited: Limited, rows: Counts, whole: Schema | None) -> DenseGraphBatch:
        settings, refusal = self._settings, None
        if len(rows):
            sizes = rows, np.array([len(rows)]), self._limits
            try:
                footprint.check_batches(limited.graphs.schema, settings, *sizes)
            except DataError as error:  # it is raised if somebody reads the `adj` that is left out
                settings, refusal = (
                    replace(settings, adj=settings.adj is not True and settings.adj),
                    str(error),
                )
                footprint.check_batches(limited.graphs.schema, settings, *sizes)
        graphs = limited.graphs.with_features(settings)
        # Workers start anew in each epoch, and each would have to import Numba again.
        backend = get_backend("torch" if get_worker_info() else "auto", HOST).padding
        batch = Padder(graphs, settings, HOST, backend, self._limits, whole).batch(rows)
        batch._origin.adj_refusal = refusal
        batch._origin.num_skipped = len(graphs) - len(rows)
        batch._origin.num_cut = int(limited.is_cut.sum())
        return batch

    def _pad_others(self, route: Route, values: list[Any], rows: Counts) -> Any:
        with self._limits.enforced():
            tensors = to_tensors(Key(None, ("sample", *route)), dict(enumerate(values)))
        if tensors is None:
            return [values[row] for row in rows]
        dtype = next((t for t in tensors.values() if t.numel()), tensors[0]).dtype
        shapes = zip_longest(*(tensor.shape for tensor in tensors.values()), fillvalue=1)
        cells = len(tensors) * math.prod(map(max, shapes))
        batch = f"{_route_name(route)}, padded,"
        self._limits.check_batch(cells * (dtype.itemsize + 1), batch, "Lower batch_size")
        try:
            padded, _ = pad_arrays([*tensors.values()], value=self._settings.fill(dtype))
        except DataError as error:
            raise DataError(f"In {_route_name(route)}: {error}") from None
        return padded if len(rows) == len(values) else padded[rows]

    def _survey(self, dataset: Any) -> None:
        """Learn the axes and types of the data set, which one batch may be too small to show."""
        if self._known is not None or isinstance(dataset, IterableDataset):
            return
        size = len(dataset) if hasattr(dataset, "__len__") else 0
        if isinstance(dataset, list | tuple):
            indices = list(range(size))
        else:
            indices = np.linspace(0, size - 1, min(size, _SURVEYED)).astype(int).tolist()
        with torch.random.fork_rng(devices=[]):  # A transform may draw random numbers.
            try:
                known = self._learn(dataset, indices[:1])
            except KeyError:  # The data set has other keys, which the user's sampler supplies.
                known = {}
            is_enough = not any(map(self._needs_more, known.values()))
            is_whole = size == 1
            if known and (isinstance(dataset, list | tuple) or not is_enough):
                known, is_whole = self._learn(dataset, indices), len(indices) == size
        if len(known) == 1:  # with several graphs in a sample, a name may be meant for any
            (schema,) = known.values()
            if is_whole or not schema.is_hetero:
                overview.check_names(schema, self._settings, [])
        self._known = known

    def _learn(self, dataset: Any, indices: list[int]) -> dict[Route, Schema]:
        known: dict[Route, Schema] = {}

        def learn(route: Route, graphs: list[Any]) -> None:
            known[route] = pack(graphs, self._settings, []).schema

        if samples := fetch(dataset, indices):
            try:
                with self._limits.enforced():
                    _walk(samples, (), learn, lambda *_: None)
            except DataError as error:  # Its message numbers the graphs within `samples`.
                message = _NUMBERED.sub(lambda found: str(indices[int(found[0])]), str(error))
                raise DataError(message) from None
        return known

    def _needs_more(self, first: Schema) -> bool:
        """Whether it takes more than one graph to learn the fixed sizes, the types or the axes."""
        settings = self._settings
        is_sized = settings.max_nodes or settings.max_edges is not None or settings.pad_multiple > 1
        is_small = any(counts[0] == 0 for counts in first.counts.values())
        is_small = is_small or first.total("node")[0] == 1
        y = first.forms.get(Key(None, ("y",)))
        return bool(is_sized or first.is_hetero or is_small or (y and y.span.stop))


def _walk(samples: list[Any], route: Route, on_graphs: Handler, on_others: Handler) -> Any:
    """The samples' common structure, with the handlers' results in place of its leaves."""
    first = samples[0]
    if is_graph(first) or (isinstance(first, Mapping) and any(map(is_graph, samples))):
        return on_graphs(route, samples)
    is_list = isinstance(first, list) and not all(map(_is_plain, samples))
    if not (is_list or isinstance(first, Mapping | tuple)):
        return on_others(route, samples)
    for number, sample in enumerate(samples):
        if _steps(sample) != _steps(first):
            raise DataError(
                f"{_route_name(route)} has the parts {_steps(sample)} in sample {number}, but "
                f"{_steps(first)} in sample 0. Give all samples the same parts."
            )
    parts = {
        step: _walk([sample[step] for sample in samples], (*route, step), on_graphs, on_others)
        for step in (first if isinstance(first, Mapping) else range(len(first)))
    }
    if isinstance(first, Mapping):
        return parts
    rebuild: Any = getattr(first, "_make", list if is_list else tuple)
    return rebuild(parts.values())


def _steps(sample: Any) -> set[Any] | None:
    if isinstance(sample, Mapping):
        return set(sample)
    return set(range(len(sample))) if isinstance(sample, list | tuple) else None


def _is_plain(value: Any) -> bool:
    """Whether it is only numbers or text, so that a list of it is one value and no container."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return bool(np.isscalar(value))


def _route_name(route: Route) -> str:
    return "sample" + "".join(f"[{step!r}]" for step in route)
