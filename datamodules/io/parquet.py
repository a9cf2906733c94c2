"""Reads Parquet columns, and checks each against the limit on unpacking before expanding it."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from .archives import File

_CELL_BYTES = 8
_ROWS_AT_ONCE = 4096


class ParquetColumns:
    def __init__(self, file: File) -> None:
        self._file, self._data = file, file.read_bytes()
        self._reader = pyarrow.parquet.ParquetFile(pa.BufferReader(self._data))
        self.names: list[str] = self._reader.schema_arrow.names
        self._sizes: dict[str, int] = {}

    def read(self, position: int) -> pa.ChunkedArray:
        name, chunks = self.names[position], self._chunks(self.names[position])
        # Run-length encoding stores equal values in almost no bytes, even before compression, so
        # the number of cells counts too.
        cells = sum(max(chunk.num_values, 0) for chunk in chunks)
        stored = sum(max(chunk.total_uncompressed_size, 0) for chunk in chunks)
        self._count(name, max(stored, _CELL_BYTES * cells))
        kind = self._reader.schema_arrow.field(position).type
        if pa.types.is_primitive(kind):
            return self._reader.read([name])[0]
        if not pa.types.is_nested(kind) and all(map(_is_dictionary_of_text, chunks)):
            return self._read_dictionary(name)
        pieces, size = [], 0
        for batch in self._reader.iter_batches(_ROWS_AT_ONCE, columns=[name]):
            self._count(name, size := size + batch.nbytes)
            pieces.append(batch.column(0))
        return pa.chunked_array(pieces, None if pieces else kind)

    def _read_dictionary(self, name: str) -> pa.ChunkedArray:
        """Read a text column as dictionary indices, and count the size that it will expand to.

        Every row may refer to the same long text, so that size must be known before expanding.
        """
        reader = pyarrow.parquet.ParquetFile(pa.BufferReader(self._data), read_dictionary=[name])
        column = reader.read([name])[0]
        if pa.types.is_dictionary(column.type):
            lengths = (pc.binary_length(c.dictionary).take(c.indices) for c in column.chunks)
            self._count(name, sum(pc.sum(own).as_py() or 0 for own in lengths))
        return column

    def _chunks(self, name: str) -> list[Any]:
        metadata = self._reader.metadata
        paths = [self._reader.schema.column(at).path for at in range(metadata.num_columns)]
        own = [at for at, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")]
        return [
            metadata.row_group(g).column(at) for g in range(metadata.num_row_groups) for at in own
        ]

    def _count(self, name: str, size: int) -> None:
        self._sizes[name] = max(size, self._sizes.get(name, 0))
        self._file.count_unpacked(sum(self._sizes.values()))


def _is_dictionary_of_text(chunk: Any) -> bool:
    has_deltas = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
    has_dictionary = any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)
    return chunk.physical_type == "BYTE_ARRAY" and has_dictionary and not has_deltas
