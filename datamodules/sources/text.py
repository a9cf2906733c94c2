"""Any text file as UTF-8 bytes, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import lzma
from collections.abc import Callable

import pyarrow as pa

from freshbatch.errors import DataError
from freshbatch.sources.archives import File, reporting_damage

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SNIFFED_BYTES = 1 << 12


def read_text(file: File) -> bytes:
    """The file's text in UTF-8, with "\\n" ending its lines."""
    return text_of(file.read_bytes(), file.origin)


def text_of(data: bytes, name: str) -> bytes:
    """`read_text` for a file that has been read already."""
    with reporting_damage(name):
        return _to_utf8(_decompress(data, name), name)


def _to_utf8(data: bytes, name: str) -> bytes:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252."""
    encoding = next((e for mark, e in _MARKS.items() if data.startswith(mark)), None)
    head = data[:_SNIFFED_BYTES]
    if encoding is None and b"\0" in head:  # UTF-16 with no mark has zeros in every other byte
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if head.count(0) < len(head) // 4:
            line = head.count(b"\n", 0, head.index(0)) + 1
            raise DataError(f"{name}, line {line}: a NUL byte, so not a text file. Save it as CSV.")
    if encoding is None and not data.isascii():
        data = data.removeprefix(codecs.BOM_UTF8)
        encoding = _utf8_or_western(data, name)
    if encoding is not None:
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError as error:
            raise DataError(f"{name} is not text in a known encoding. Save it as UTF-8.") from error
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")  # DOS's end-of-file mark


def _utf8_or_western(data: bytes, name: str) -> str | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        valid = data.decode(errors="ignore")
        bad_bytes = len(data) - len(valid.encode())
        # Mostly UTF-8: reading it as Windows-1252 would garble every other accent.
        if len(valid.encode()) - len(valid) >= bad_bytes:
            line = data.count(b"\n", 0, error.start) + 1
            message = f"{name}, line {line}: not valid UTF-8, unlike the rest. Save it as UTF-8."
            raise DataError(message) from error
        return "cp1252"
    return None


def _decompress(data: bytes, name: str) -> bytes:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{name} is a spreadsheet or an archive, not text. Save it as CSV.")
    codecs_by_magic: dict[bytes | tuple[bytes, ...], Callable[[bytes], bytes]] = {
        b"\x1f\x8b": gzip.decompress,
        b"\xfd7zXZ\0": lzma.decompress,
        tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.decompress,
        b"\x28\xb5\x2f\xfd": lambda d: pa.input_stream(pa.py_buffer(d), compression="zstd").read(),
    }
    decompress = next((f for magic, f in codecs_by_magic.items() if data.startswith(magic)), None)
    return data if decompress is None else decompress(data)
