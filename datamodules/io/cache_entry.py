"""The file format of a cache entry: tables as JSON and raw arrays that can be memory-mapped.

The file holds, in order: the arrays, each aligned; a JSON header; the header's length; and a CRC of
all that. Reading it runs no code but the constructors of freshbatch's own tables.
"""

import dataclasses
import json
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from .compression import BLOCK_BYTES
from .mapping import mapped

_ALIGNMENT = 64
_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")
_OWN_MODULES = "freshbatch."


@dataclasses.dataclass
class Entry:
    """A cached value, separated into JSON and arrays.

    Attributes:
        facts: JSON metadata about the entry itself, such as its key.
        tree: JSON that describes the value, and refers to `arrays` by position.
    """

    facts: dict[str, Any]
    tree: Any = None
    arrays: list[NDArray[Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, value: Any, facts: dict[str, Any]) -> Self:
        """Encode arrays, tensors, Arrow text and plain values, in containers or our dataclasses."""
        entry = cls(facts)
        entry.tree = entry._encode(value)
        return entry

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read an entry and memory-map its arrays. A damaged file raises ValueError."""
        with path.open("rb") as stream:
            data, crc = mapped(stream), 0
            end = len(data) - _CRC.size
            # Compute the CRC from the stream. Reading through the mapping would add every page to
            # this process's resident memory.
            for start in range(0, end, BLOCK_BYTES):
                crc = zlib.crc32(stream.read(min(BLOCK_BYTES, end - start)), crc)
        if end < _LENGTH.size or data[end:].tobytes() != _CRC.pack(crc):
            raise ValueError(f"{path} has a wrong checksum.")
        end -= _LENGTH.size
        (length,) = _LENGTH.unpack(data[end : end + _LENGTH.size].tobytes())
        header = json.loads(data[end - length : end].tobytes())
        if any(np.dtype(dtype).hasobject for _, dtype, _ in header["arrays"]):
            raise ValueError(f"{path} holds Python objects.")
        arrays = [np.ndarray(shape, dtype, data, at) for shape, dtype, at in header["arrays"]]
        return cls(header["facts"], header["tree"], arrays)

    def write(self, path: Path) -> None:
        with path.open("xb") as stream:
            crc = 0
            for block in self._blocks():
                stream.write(block)
                crc = zlib.crc32(block, crc)
            stream.write(_CRC.pack(crc))

    def value(self, reword: Callable[[str], str]) -> Any:
        """Decode the stored value. Each string outside the arrays is passed through `reword`."""

        def decode(node: Any) -> Any:
            match node:
                case str():
                    return reword(node)
                case ["list", *items]:
                    return [decode(item) for item in items]
                case ["array", at]:
                    return self.arrays[at]
                case ["table", module, name, *fields]:
                    return _table_class(module, name)(*map(decode, fields))
                case [kind, *parts]:
                    return _DECODERS[kind](*map(decode, parts))
            return node

        return decode(self.tree)

    def _blocks(self) -> Iterator[Any]:
        places, size = [], 0
        for array in self.arrays:
            yield bytes(gap := -size % _ALIGNMENT)
            places.append((array.shape, array.dtype.str, size + gap))
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            size += gap + array.nbytes
        header = json.dumps({"facts": self.facts, "tree": self.tree, "arrays": places}).encode()
        yield header + _LENGTH.pack(len(header))

    def _encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return ["array", self._position(value)]
        head, parts = _take_apart(value)
        return [*head, *map(self._encode, parts)]

    def _position(self, array: NDArray[Any]) -> int:
        """Return the array's position in `arrays`, adding it if new. Shared ones are kept once."""
        for at, other in enumerate(self.arrays):
            if other.__array_interface__ == array.__array_interface__:
                return at
        self.arrays.append(array)
        return len(self.arrays) - 1


def string_buffers(strings: pa.LargeStringArray) -> tuple[Any, Any]:
    """Return the strings' int64 [n + 1] offsets, starting at 0, and the uint8 text they index."""
    if len(strings) == 0:
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _take_apart(value: Any) -> tuple[list[str], Any]:
    kind = type(value)
    if kind in (list, tuple):
        return [kind.__name__], value
    if kind is dict:
        return ["dict"], value.items()
    if kind is range:
        return ["range"], (value.start, value.stop, value.step)
    if kind is torch.Tensor:
        return ["tensor"], [value.numpy()]
    if kind is torch.dtype:
        return ["dtype"], [torch.empty(0, dtype=value).numpy()]
    if isinstance(value, np.generic):
        return ["scalar"], [np.asarray(value)]
    if kind is pa.LargeStringArray and not value.null_count:
        return ["strings"], string_buffers(value)
    if kind is np.ndarray and value.ndim == 1 and (kinds := set(map(type, value))) <= {str, int}:
        if kinds == {str}:
            return ["text ids"], [pa.array(value, pa.large_string())]
        return ["mixed ids"], value
    if kind.__module__.startswith(_OWN_MODULES) and _is_table(kind):
        names = (
            kind._fields
            if isinstance(value, tuple)
            else [f.name for f in dataclasses.fields(value)]
        )
        return ["table", kind.__module__, kind.__name__], [getattr(value, name) for name in names]
    raise TypeError(f"A {kind.__name__} like this one could only be stored as a pickle.")


def _is_table(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def _table_class(module: str, name: str) -> Any:
    kind = getattr(sys.modules[module], name)
    if not (kind.__module__.startswith(_OWN_MODULES) and _is_table(kind)):
        raise ValueError(f"{module}.{name} is none of freshbatch's tables.")
    return kind


_DECODERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(items),
    "range": range,
    "tensor": torch.from_numpy,
    "dtype": lambda empty: torch.from_numpy(empty).dtype,
    "scalar": lambda array: array[()],
    "strings": lambda offsets, text: pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text)
    ),
    "text ids": lambda strings: strings.to_numpy(zero_copy_only=False),
    "mixed ids": lambda *ids: np.array(ids, object),
}
