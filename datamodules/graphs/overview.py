"""Describes the graphs for the summary, and checks the names that options give."""

import numpy as np

from ..errors import DataError
from ..ops.offsets import Counts, starts_of
from .keys import ends
from .settings import DenseOptions
from .tables import Schema


def sizes(schema: Schema, rows: Counts) -> str:
    nodes, edges = schema.total("node")[rows], schema.total("edge")[rows]
    return (
        f"{len(rows):,} graphs of {nodes.min():,} to {nodes.max():,} nodes, {edges.sum():,} edges"
    )


def padding_share(
    schema: Schema, settings: DenseOptions, batches: list[Counts]
) -> dict[str, float]:
    rows, lengths = np.concatenate(batches), np.array([len(batch) for batch in batches])
    real = {axis: counts[rows] for axis, counts in schema.counts.items()}
    padded = {
        axis: settings.width(axis, np.maximum.reduceat(counts, starts_of(lengths)))
        for axis, counts in real.items()
    }
    blocks = {
        "nodes": [[axis] for axis in schema.axes_of("node")],
        "edges": [[axis] for axis in schema.axes_of("edge")],
        "adj": [list(ends(axis.store)) for axis in schema.axes_of("edge") if settings.adj],
    }
    shares = {}
    for name, axes in blocks.items():
        used = sum(np.prod([real[axis] for axis in block], 0).sum() for block in axes)
        held = sum(np.prod([padded[axis] for axis in block], 0) @ lengths for block in axes)
        if axes:
            shares[name] = float(1 - used / held) if held else 0.0
    return shares


def check_names(schema: Schema, settings: DenseOptions, notes: list[str]) -> None:
    """Catch a misspelt attribute or type in the options, once the whole data set is known."""
    settings.check_types(schema.counts)
    known = {name for key in schema.forms for name in key.spellings()} | {*settings.excluded}
    have = f"The graphs have {[str(key) for key in schema.forms]}."
    if unknown := [name for name in settings.axes or () if name not in known]:
        raise DataError(f"axes names {unknown}, but there is no such tensor. {have}")
    if unknown := [name for name in settings.followed if name not in known | {"x"}]:
        notes.append(f"follow_batch names {unknown}, but there is no such tensor. {have}")
