"""Compressed streams, opened so that a read yields no more than it asks for."""

import bz2
import copy
import gzip
import io
import lzma
import zipfile
from typing import Any

import pyarrow as pa

BLOCK_BYTES = 1 << 20

_BZIP2 = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_HAS_END_MARK = 0b10  # among the flags of a zip's LZMA member


def decompressed(stream: Any) -> Any:
    """By its first bytes: gzip, xz, bzip2 or zstd. Any other stream comes back itself."""
    head = stream.peek(len(_BZIP2[0]))
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream, mode="rb")
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(stream)
    if head.startswith(_BZIP2):
        return bz2.BZ2File(stream)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd")
    return stream


def open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """A stream that never unpacks more than `member.file_size`, even if that is a lie."""
    stream = archive.open(member)
    # Unlike deflate, zipfile unpacks these without a bound, and only then cuts them to size.
    if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        size, trial = 0, _bounded_stream(archive, member)
        while block := trial.read(BLOCK_BYTES):
            if (size := size + len(block)) > member.file_size:
                stream.close()
                raise zipfile.BadZipFile(f"{member.filename} is larger than it declares")
    return stream


def _bounded_stream(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> io.BufferedIOBase:
    raw = copy.copy(member)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, member.compress_size
    del raw.CRC  # which is of the unpacked bytes
    with archive.open(raw) as stream:
        packed = stream.read()
    if member.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(io.BytesIO(packed))
    # A .lzma file has the same five bytes of settings, and then a size, or -1 for an end mark.
    size = (
        b"\xff" * 8 if member.flag_bits & _HAS_END_MARK else member.file_size.to_bytes(8, "little")
    )
    return lzma.LZMAFile(io.BytesIO(packed[4:9] + size + packed[9:]), format=lzma.FORMAT_ALONE)
