"""Reads .npy and .npz files, and checks their declared sizes before allocating any array."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..errors import DataError
from .archives import File, reporting_damage
from .compression import open_zip_member
from .mapping import mapped

# Smaller files are read into memory, not mapped, so that overwriting one cannot disturb a run.
_MAPPED_BYTES = 1 << 22


def read_arrays(file: File) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """Read a .npy file's array, or a .npz file's arrays by name. Other content is a ValueError."""
    with file.open() as stream:
        if file.member is not None:  # seeking in an archive's member would decompress it again
            stream = io.BufferedReader(io.BytesIO(stream.read()))
        if not stream.peek(2).startswith(b"PK"):
            size = stream.seek(0, io.SEEK_END)
            stream.seek(0)
            return _read_array(stream, size, may_map=is_mapped(file))
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            file.count_unpacked(sum(member.file_size for member in members))
            return {
                member.filename.removesuffix(".npy"): _read_array(
                    open_zip_member(archive, member), member.file_size, may_map=False
                )
                for member in members
            }


def read_plain_arrays(file: File) -> dict[str, NDArray[Any]]:
    """Read a file's arrays by name, with "" for that of a .npy file. Other content is refused."""
    try:
        arrays = read_arrays(file)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(
            f"{file.origin} is not a .npy or .npz file of numbers. It is damaged, or holds pickled "
            "objects, which are never loaded. Save plain arrays with np.savez."
        ) from error
    return {"": arrays} if isinstance(arrays, np.ndarray) else arrays


def read_matrix_or_arrays(file: File) -> Any:
    """Read the sparse matrix or the one array that a file holds, or else its arrays by name."""
    arrays = read_plain_arrays(file)
    if {"format", "shape", "data"} <= set(arrays):
        try:
            return scipy.sparse.load_npz(io.BytesIO(file.read_bytes()))
        except (ValueError, KeyError) as error:
            raise DataError(f"{file.origin} is a damaged sparse matrix: {error}.") from error
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def holds_arrays(file: File) -> bool:
    """Whether the name or the first bytes are those of a .npy or .npz file."""
    is_named = file.name.suffix.lower() in (".npy", ".npz")
    return is_named or file.read_bytes(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK\x03\x04"))


def is_mapped(file: File) -> bool:
    """Whether `file` is a .npy file that `read_arrays` memory-maps instead of reading."""
    if file.member is not None or not isinstance(file.holder.place, Path):
        return False
    magic = np.lib.format.MAGIC_PREFIX
    with reporting_damage(file.origin):
        return file.holder.size() >= _MAPPED_BYTES and file.read_bytes(len(magic)) == magic


def _read_array(stream: Any, size: int, may_map: bool) -> NDArray[Any]:
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_header(stream)
    except Exception as error:  # NumPy parses the header as Python source, so any error can occur
        raise ValueError("the header is damaged") from error
    if dtype.hasobject or math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise ValueError("it holds objects, or less than it declares")
    if may_map:
        return np.ndarray(
            shape, dtype, mapped(stream), stream.tell(), order="F" if is_fortran else "C"
        )
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
