"""Reads user-item rows from delimited text. Ids stay text: "007" is not "7", and "NA" is an id."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...io.cells import first_row
from ...io.delimited import DelimitedText
from .columns import ReadOptions
from .records import Records, records_from_columns


def read_csv_records(data: bytes, name: str, settings: ReadOptions, notes: list[str]) -> Records:
    text = DelimitedText(data, name, settings.is_header)
    if not text.sample:
        return Records(name, *[pa.chunked_array([], pa.string())] * 2)
    if text.title_lines:
        notes.append(f"Lines above the table in {name}, skipped as a title: {text.title_lines}.")
    has_header = settings.has_header(text)
    if has_header:
        positions = settings.by_name(text.sample[0], name)
    else:
        positions = settings.by_position(text.sample, name)
    columns = dict(zip(positions, text.read(list(positions.values()), has_header), strict=True))

    if has_header:
        repeats = (pc.equal(columns[r], text.sample[0][positions[r]]) for r in ("user", "item"))
        if (row := first_row(pc.and_(*repeats))) is not None:
            raise DataError(f"{text.locate(row)}: the header stands here again. Remove the line.")
    records = records_from_columns(columns, name, text.locate, settings, text.delimiter)
    used = [text.sample[0][at] if has_header else str(at) for at in positions.values()]
    return replace(records, columns=", ".join(used))
