"""Reads CSV and similar text, even if untidy, into columns of strings. Errors name the line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..errors import DataError
from .text import long_line_at

_DELIMITERS = ("\t", ";", ",", "::", "|", "\x01", " ")  # Hive separates cells with \x01
_UNIT_SEPARATOR = "\x1f"  # replaces "::", because the parsers need a one-character delimiter
_SAMPLE_LINES = 200
_TITLE_LINES = 30
_SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 20, 1 << 30


class DelimitedText:
    """A table in the UTF-8 text `data`. The constructor detects its delimiter and its first row.

    Lines above the first row that `is_header` accepts are skipped as a title. If it accepts none,
    the table starts below any `#` comments, and any title that ends in an empty row.

    Attributes:
        sample: The table's first rows as stripped cells, including the header if there is one.
        title_lines: The number of non-blank lines above the table.
    """

    def __init__(
        self, data: bytes, name: str, is_header: Callable[[list[str]], bool] = lambda _: False
    ) -> None:
        self.name = name
        lines = [line.decode() for line in islice(io.BytesIO(data), _SAMPLE_LINES + _TITLE_LINES)]
        start, self.delimiter = _find_header(lines, is_header) or _guess_start(lines)
        self.title_lines = sum(bool(_text_of(line)) for line in lines[:start])
        self._first_line = start + 1
        self._data = data[len("".join(lines[:start]).encode()) :]
        self._separator = self.delimiter
        if self.delimiter == "::":
            self._data = self._data.replace(b"::", _UNIT_SEPARATOR.encode())
            self._separator = _UNIT_SEPARATOR
        elif self.delimiter == " " and _has_loose_spaces(self._data):
            self._data = re.sub(rb"(?m)^ +| +$|(?<= ) +", b"", self._data)
        # The parsers would take a quote that follows spaces as a literal character.
        if b' "' in self._data and self.delimiter != " ":
            padded_quote = rb"(?m)(^|%b) +\"" % re.escape(self._separator.encode())
            self._data = re.sub(padded_quote, rb'\1"', self._data)
        self.sample = [cells for _, cells in islice(self._rows(), _SAMPLE_LINES)]
        self._has_header = False

    def read(
        self, positions: Sequence[int], has_header: bool, notes: list[str] | None = None
    ) -> list[pa.ChunkedArray]:
        """Read the columns at `positions` as stripped strings, without header and empty rows.

        A cell that runs over several lines is an error, unless there are `notes` to say so in.
        """
        self._has_header = has_header
        columns = self._parse(positions)
        if may_hide_rows := self._may_hide_rows(len(columns[0])):
            self._check_rows()
        if pc.any(_all_blank(columns)).as_py():
            has_text = pc.invert(_all_blank(self._parse(range(len(self.sample[0])))))
            columns = [column.filter(has_text) for column in columns]
        columns = [column[int(has_header) :] for column in columns]
        for column in columns if may_hide_rows else ():
            if (row := pc.index(pc.match_substring(column, "\n"), True).as_py()) >= 0:
                found = f"{self.locate(row)}: a quoted cell runs over several lines"
                if notes is None:
                    raise DataError(
                        f"{found}, perhaps from a stray quote. Quote the cell and write the quote "
                        'as "".'
                    )
                notes += {f"{found}. It is read as one text, as are any others."} - set(notes)
                break
        return columns

    def locate(self, row: int) -> str:
        """Name the file and line of a row that `read` returned."""
        line, _ = next(islice(self._rows(), row + self._has_header, None))
        return f"{self.name}, line {line}"

    def _parse(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [str(position) for position in range(len(self.sample[0]))]
        wanted = [names[position] for position in positions]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(self._data if self._data.endswith(b"\n") else self._data + b"\n"),
                pyarrow.csv.ReadOptions(column_names=names, block_size=_block_size(self._data)),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=b'"' in self._data,
                    invalid_row_handler=_skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_rows()
            raise DataError(f"{self.name} is not a table: {error}") from error
        return [_stripped(column) for column in table.columns]

    def _may_hide_rows(self, rows: int) -> bool:
        """Whether a quote may have swallowed lines, so that Arrow found fewer `rows` than lines.

        An unclosed quote makes one cell of the lines after it, and Arrow does not complain.
        """
        if b'"' not in self._data:
            return False
        is_break = np.frombuffer(self._data, np.uint8) == ord("\n")
        lines = np.count_nonzero(is_break[1:] & ~is_break[:-1]) + (not is_break[-1])
        return bool(lines != rows)

    def _check_rows(self) -> None:
        width = len(self.sample[0])
        for line, cells in self._rows(strict=True):
            if len(cells) != width:
                raise DataError(
                    f"{self.name}, line {line}: {len(cells)} cells where the first row has "
                    f"{width}: {self.delimiter.join(cells)[:80]!r}. Mend or remove the line."
                )

    def _rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the line that it starts on. This is far slower than Arrow."""
        lines = (line.decode() for line in io.BytesIO(self._data))
        reader = csv.reader(lines, delimiter=self._separator, strict=strict)
        line = self._first_line
        limit = csv.field_size_limit(2**31 - 1)  # a cell may hold a long review; restored below
        try:
            for cells in reader:
                if any(stripped := [cell.strip(_PADDING) for cell in cells]):
                    yield line, stripped
                line = self._first_line + reader.line_num
        except csv.Error as error:
            raise DataError(
                f"{self.name}, line {line}: a quoted cell is not closed properly ({error}). "
                'Close it, and write a quote inside it as "".'
            ) from error
        finally:
            csv.field_size_limit(limit)


_PADDING = " \t\n\u00a0\u202f\u3000\u200b\ufeff"


def _block_size(data: bytes) -> int:
    """Choose a block size that holds the longest line, because Arrow fails on a longer one."""
    size = _SMALLEST_BLOCK
    while size < _LARGEST_BLOCK and long_line_at(data, size - 1) is not None:
        size *= 2
    return size


def _text_of(line: str) -> str:
    return line.strip(_PADDING + ",;|" + _UNIT_SEPARATOR)


def _stripped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip each cell. Unchanged chunks are reused, so that their text is not in memory twice."""
    pairs = ((chunk, pc.utf8_trim(chunk, _PADDING)) for chunk in column.chunks)
    return pa.chunked_array([old if old.equals(new) else new for old, new in pairs], column.type)


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if _text_of(row.text) else "skip"


def _all_blank(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    return reduce(pc.and_, (pc.equal(column, "") for column in columns))


def _has_loose_spaces(data: bytes) -> bool:
    return data[:1] == b" " or data[-1:] == b" " or any(s in data for s in (b"  ", b" \n", b"\n "))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "::":
        return line.strip().split("::")
    line = line.strip() if delimiter == " " else line.rstrip("\n")
    cells = next(
        csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), []
    )
    return [cell.strip(_PADDING) for cell in cells]


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str] | None:
    # Try spaces last of all, or a title such as "User item export" would pass for a header.
    for delimiters in (_DELIMITERS[:-1], _DELIMITERS[-1:]):
        for number, line in enumerate(lines[:_TITLE_LINES]):
            for delimiter in delimiters:
                cells = _cells(line, delimiter)
                has_other = len(cells) == 1 and any(other in line for other in _DELIMITERS[:-1])
                if has_other or not is_header(cells):
                    continue
                rows = [_cells(other, delimiter) for other in lines]
                if are_ids(cells, rows) or _is_among_rows(rows, number):
                    continue
                below = next((row for row in lines[number + 1 :] if _text_of(row)), line)
                fits = len(_cells(below, delimiter)) == len(cells)
                if line.startswith("#"):  # a comment is a header only right above its columns
                    if fits and not below.startswith("# "):
                        return number, delimiter
                elif fits or delimiter != " ":
                    return number, delimiter
    return None


def are_ids(cells: list[str], rows: Iterable[list[str]]) -> bool:
    """Whether names such as node1 and node2 are ids, because other `rows` have them too."""
    numbered = {cell for cell in cells if re.fullmatch(r"\D+\d", cell)}
    others = (row for row in rows if row != cells and len(row) == len(cells))
    return len(numbered) > 1 and any(numbered.intersection(row) for row in others)


def _is_among_rows(rows: list[list[str]], number: int) -> bool:
    """Whether the lines above a row are no title, but rows whose words come again below it."""
    above, below = [row for row in rows[:number] if any(row)], rows[number + 1 :]
    if not all(len(row) == len(rows[number]) and all(row) for row in above):
        return False
    words = {(at, c) for row in above for at, c in enumerate(row) if c[0].isalpha()}
    return any(words.intersection(enumerate(row)) for row in below if row != rows[number])


def _title_length(lines: list[str]) -> int:
    """Count the lines of Excel's "sep=;", or of a title that an empty row parts from the table."""
    if lines and re.fullmatch(r"sep=.\s*", lines[0]):
        return 1
    texts = [_text_of(line) for line in lines[:_TITLE_LINES]]
    end = texts.index("") if "" in texts else 0
    below = [text for text in texts[end:] if text]
    marks = [mark for mark in _DELIMITERS[:-1] if below and all(mark in text for text in below)]
    is_prose = all(
        re.search(r"[^\W\d]", t) and marks and not any(m in t for m in marks) for t in texts[:end]
    )
    return end if is_prose else 0


def _guess_start(lines: list[str]) -> tuple[int, str]:
    title = _title_length(lines)
    numbered = [(at, line) for at, line in enumerate(lines) if at >= title and _text_of(line)]
    rows = [(number, line) for number, line in numbered if not line.startswith("#")]
    # Where most lines start with "#", they are data: hashtags or order numbers.
    if not rows or sum(number > rows[0][0] for number, _ in numbered) >= 2 * len(rows):
        rows = numbered
    if not rows:
        return 0, ","

    def fits(delimiter: str) -> bool:
        widths = Counter(len(_cells(line, delimiter)) for _, line in rows)
        return any(width > 1 and 2 * count >= len(rows) for width, count in widths.items())

    # Several delimiters fit if cells hold decimal commas or lists. The real one is the one that
    # ends the first cell, except that a space may be part of an id.
    start, line = rows[0]
    fitting = list(filter(fits, _DELIMITERS))
    if len(fitting) > 1 and not re.match(r"\d+ +\d+ ", line):
        fitting = [delimiter for delimiter in fitting if delimiter != " "]
    return start, min(fitting, key=lambda delimiter: len(_cells(line, delimiter)[0]), default=",")
