"""Works out on the host how many bytes a dense batch will take, before any of it is made."""

import numpy as np
from numpy.typing import NDArray

from ..limits import Limits
from ..ops.offsets import Counts, starts_of
from .keys import FIXED, Axis, Key, ends
from .settings import DenseOptions
from .tables import Schema

WAY_OUT = "Lower batch_size, set adj=False, skip or cut large graphs with max_nodes and oversize"


def check_batches(
    schema: Schema, settings: DenseOptions, rows: Counts, sizes: Counts, limits: Limits
) -> None:
    """Refuse the graphs `rows` in batches of `sizes`, if one of those would be too large."""
    starts = starts_of(sizes)
    needs = sizes * _bytes_per_graph(schema, settings, rows, starts)
    at = int(needs.argmax())
    if needs[at] > limits.max_batch_bytes:
        _refuse(schema, rows[starts[at] : starts[at] + sizes[at]], sizes[at], needs[at], limits)


def check_any_batch(
    schema: Schema, settings: DenseOptions, rows: Counts, size: int, limits: Limits
) -> None:
    """Refuse `rows` if any `size` of them could be too large, so that no later epoch fails."""
    (each,) = _bytes_per_graph(schema, settings, rows, np.zeros(1, np.int64))
    size = min(size, len(rows))
    if size * each > limits.max_batch_bytes:
        _refuse(schema, rows, size, size * each, limits)


def _refuse(schema: Schema, rows: Counts, size: int, need: float, limits: Limits) -> None:
    nodes = schema.total("node")[rows]
    batch = (
        f"A padded batch of {size:,} with graph {rows[nodes.argmax()]}, which has "
        f"{nodes.max():,} nodes,"
    )
    limits.check_batch(int(need), batch, WAY_OUT)


def _bytes_per_graph(
    schema: Schema, settings: DenseOptions, rows: Counts, starts: Counts
) -> NDArray[np.float64]:
    """[batches]: one graph's padded attributes, masks and `adj`. Floats cannot overflow here."""

    def longest(lengths: Counts) -> NDArray[np.float64]:
        return np.maximum.reduceat(lengths[rows], starts).astype(np.float64)

    widths = {axis: settings.width(axis, longest(n)) for axis, n in schema.counts.items()}
    total = sum(widths.values(), np.zeros(len(starts)))
    for key, form in schema.forms.items():
        if key.is_among(settings.excluded):
            continue
        cells, inner = np.ones(len(starts)), float(form.dtype.itemsize)
        for at, axis in enumerate(form.axes):
            if axis == FIXED:
                inner *= form.shapes[0, at]
            elif axis in widths:
                cells = cells * widths[axis]
            else:
                lengths = form.shapes[:, at]
                cells = cells * (lengths.max() if settings.is_static else longest(lengths))
        has_own_mask = len(form.axes[form.span]) > 1
        total += cells * (inner + has_own_mask + 8 * key.is_among(settings.followed))
    for axis in schema.axes_of("node") if settings.missing_features != "none" else ():
        total += 0 if Key(axis.store, ("x",)) in schema.forms else 4 * widths[axis]
    for axis in schema.axes_of("edge") if settings.adj else ():
        key, (source, target) = Key(axis.store, ("adj",)), ends(axis.store)
        if key not in schema.forms and not key.is_among(settings.excluded):
            total += widths[source] * widths[target] * (_adj_cell_bytes(schema, settings, axis) + 1)
    return total


def _adj_cell_bytes(schema: Schema, settings: DenseOptions, edges: Axis) -> int:
    form = schema.forms.get(Key(edges.store, (settings.adj,)))
    return 4 if form is None else form.dtype.itemsize * int(form.shapes[0, 1:].prod())
