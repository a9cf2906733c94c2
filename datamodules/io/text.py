"""Reads any text file as UTF-8 bytes, whatever its compression and encoding."""

import codecs
import io

import numpy as np

from .. import limits
from ..errors import DataError
from .archives import File, reporting_damage
from .compression import BLOCK_BYTES, decompressed

# UTF-32 comes first, because its little-endian byte order mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SNIFFED_BYTES = 1 << 12
# Text that exceeds both this size and this expansion ratio is first measured without being kept,
# so that a decompression bomb reaches the limit before it fills the memory.
_TRUSTED_BYTES, _TRUSTED_EXPANSION = 1 << 25, 20


def read_text(file: File) -> bytes:
    """Return the file's text in UTF-8, with "\\n" ending its lines."""
    with reporting_damage(file.origin):
        trusted = max(_TRUSTED_BYTES, _TRUSTED_EXPANSION * file.holder.size())
    data, size = _unpack(file, trusted)
    if len(data) < size:
        data, _ = _unpack(file, size)
    return _to_utf8(data, file.origin)


def long_line_at(data: bytes, most: int, begun: int = 0) -> int | None:
    """Return an offset within the first line that is longer than `most` bytes, or None.

    `begun` is the number of bytes of the first line that came before `data`.
    """
    start = -begun
    while len(data) - start > most:
        window = max(start, 0), start + most + 1
        if (end := data.rfind(b"\n", *window)) < 0 and (end := data.rfind(b"\r", *window)) < 0:
            return window[0]
        start = end + 1
    return None


def _unpack(file: File, most_kept: int) -> tuple[bytes, int]:
    """Return about the first `most_kept` bytes of the decompressed file, and its whole size.

    It raises as soon as a line or the size exceeds its limit.
    """
    most, kept = limits.active().max_line_bytes, io.BytesIO()
    size, lines, begun = 0, 1, 0
    with file.open() as raw:
        if raw.peek(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise DataError(
                f"{file.origin} is a spreadsheet or an archive, not text. Save it as CSV."
            )
        stream = decompressed(raw)
        while block := stream.read(BLOCK_BYTES):
            if size < most_kept:
                kept.write(block)
            size += len(block)
            if stream is not raw:
                file.count_unpacked(size)
            if (at := long_line_at(block, most, begun)) is not None:
                line = lines + block.count(b"\n", 0, at)
                raise DataError(
                    f"{file.origin}, line {line}: longer than max_line_bytes={most}. Check that "
                    "the file is text with a record on each line, or raise max_line_bytes."
                )
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            end = block.rfind(b"\n")
            end = max(end, block.rfind(b"\r", end + 1))
            begun = begun + len(block) if end < 0 else len(block) - end - 1
    return kept.getvalue(), size


def _to_utf8(data: bytes, name: str) -> bytes:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252."""
    encoding = next((e for mark, e in _MARKS.items() if data.startswith(mark)), None)
    head = data[:_SNIFFED_BYTES]
    # UTF-16 without a byte order mark has zeros in every other byte.
    if encoding is None and b"\0" in head:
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
        # If the text is mostly valid UTF-8, reading it as Windows-1252 would garble those accents.
        if len(valid.encode()) - len(valid) >= bad_bytes:
            line = data.count(b"\n", 0, error.start) + 1
            message = f"{name}, line {line}: not valid UTF-8, unlike the rest. Save it as UTF-8."
            raise DataError(message) from error
        return "cp1252"
    return None
