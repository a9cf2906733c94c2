"""Opens compressed streams so that a read never decompresses more than it asks for."""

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
_HAS_END_MARK = 0b10  # the flag of a zip's LZMA member that has an end-of-stream marker


def decompressed(stream: Any) -> Any:
    """Decompress gzip, xz, bzip2 or zstd, told by the first bytes. Return other streams as is."""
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
    """Open a member so that it never unpacks beyond its declared size, even if that is false."""
    stream = archive.open(member)
    # zipfile decompresses bzip2 and LZMA without a bound, unlike deflate, and only then truncates
    # the result. So measure such members first.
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
    del raw.CRC  # the CRC covers the unpacked bytes, so the packed ones would fail it
    with archive.open(raw) as stream:
        packed = stream.read()
    if member.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(io.BytesIO(packed))
    # Rebuild the member as a .lzma file. That starts with the same five bytes of settings, followed
    # by the unpacked size, or by -1 if the stream has an end marker.
    size = (
        b"\xff" * 8 if member.flag_bits & _HAS_END_MARK else member.file_size.to_bytes(8, "little")
    )
    return lzma.LZMAFile(io.BytesIO(packed[4:9] + size + packed[9:]), format=lzma.FORMAT_ALONE)
