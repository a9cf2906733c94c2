"""Reads any text file as UTF-8 bytes, whatever its compression and encoding."""

import codecs
import io
import math

import charset_normalizer
import numpy as np

from .. import limits
from ..errors import DataError
from .archives import File, reporting_damage
from .compression import BLOCK_BYTES, decompressed

# Only UTF-16 and UTF-32 have NUL bytes. Offered for other text, they would often win with nonsense.
_WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_NARROW_ENCODINGS = ["utf_8", "cp1252"]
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
    is_wide = b"\0" in data[:_SNIFFED_BYTES]
    if is_wide or not data.isascii():
        data = _decoded(data.removeprefix(codecs.BOM_UTF8), is_wide, name)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")  # DOS's end-of-file mark


def _decoded(data: bytes, is_wide: bool, name: str) -> bytes:
    encodings = _WIDE_ENCODINGS if is_wide else _NARROW_ENCODINGS
    # Ids are not prose, so no reading is rejected for looking messy.
    matches = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=math.inf)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return data
    text = str(matches.best() or "")
    # Any bytes decode as UTF-16, but a table or JSON has more ASCII than a stray NUL accounts for.
    if not matches or (is_wide and len(text.encode("ascii", "ignore")) < min(3, len(text))):
        line = data.count(b"\n", 0, data.find(0)) + 1
        cause = f", line {line}: a NUL byte, so" if is_wide else " is"
        raise DataError(f"{name}{cause} not a text file in a known encoding. Save it as UTF-8.")
    if not is_wide:
        _refuse_broken_utf8(data, name)
    return text.encode()


def _refuse_broken_utf8(data: bytes, name: str) -> None:
    """Refuse text that is mostly UTF-8, because any one encoding would garble some of its ids."""
    valid = data.decode(errors="ignore")
    if len(valid.encode()) - len(valid) >= len(data) - len(valid.encode()):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise DataError(f"{name}, line {line}: not valid UTF-8, unlike the rest. Save it as UTF-8.")
