"""Writes ids and their vectors as Parquet, in the form that vector indexes load."""

import os
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from torch import Tensor

from freshbatch.io.source_files import SourceFiles
from freshbatch.io.writer import PredictionFile
from freshbatch.ops import to_numpy


def with_vectors(ids: Mapping[str, pa.Array], vectors: Tensor) -> pa.Table:
    """The columns `ids`, and `vectors` [n, d] as a column "vector" of d float32 each."""
    numbers = pa.array(to_numpy(vectors.float()).reshape(-1))
    return pa.table({**ids, "vector": pa.FixedSizeListArray.from_arrays(numbers, vectors.shape[1])})


def write_vectors(
    folder: str | os.PathLike[str], tables: Mapping[str, pa.Table], data: object = None
) -> list[Path]:
    """Write each table to `<folder>/<name>.parquet`, but never over a source file of `data`."""
    paths = [Path(folder, f"{name}.parquet").expanduser() for name in tables]
    source = getattr(data, "_source_files", SourceFiles())
    files = [PredictionFile(path, source, None) for path in paths]
    for file, table in zip(files, tables.values(), strict=True):
        file.write_table(table)
    return paths
