"""Finds the user-item files in a folder, an archive or a download, and picks a reader for each."""

import io
import os
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from ...errors import DataError
from ...io.archives import File, is_container, list_files
from ...io.download import Download
from ...io.numpy_files import read_arrays
from ...io.parts import existing_path, note_unread, parts_of_files, split_words
from ...io.text import read_text
from .arrays import read_array, read_sparse
from .columns import ReadOptions
from .csv_records import read_csv_records
from .frames import read_columns, read_json_lines, read_parquet
from .item_lists import holds_item_lists, read_item_lists
from .records import Records

_MOVIELENS = "https://files.grouplens.org/datasets/movielens"
NAMED = {
    name: Download(f"{_MOVIELENS}/{name}.zip", f"md5:{checksum}", "movielens")
    for name, checksum in {
        "ml-100k": "0e33842e24a9c977be4e0107933c0723",
        "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
        "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
        "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
    }.items()
}
# The names under which MovieLens and RecBole ship an unsplit log.
_WHOLE_LOG = re.compile(r"u\.data|ratings\.(dat|csv)|.*\.inter")


@dataclass(frozen=True)
class Located:
    """Where a source's data is: in one unsplit log, `whole`, or in `parts` by split.

    `negatives` are the files of evaluation negatives in NCF's format that were found beside them.
    """

    whole: Any = None
    parts: dict[str, Any] = field(default_factory=dict)
    negatives: list[File] = field(default_factory=list)


def locate_files(source: str | os.PathLike[str], notes: list[str]) -> Located:
    if source in NAMED and not os.path.exists(source):  # noqa: PTH110
        path = NAMED[str(source)].fetch()
    else:
        path = existing_path(source, list(NAMED))
    if not is_container(path):
        return Located(File.at(path))
    files = list_files(path)
    negatives = [file for file in files if ".negative" in file.name.suffixes]
    files = [file for file in files if file not in negatives]
    logs = [file for file in files if _WHOLE_LOG.fullmatch(file.name.name)] or files
    if len(logs) == 1 and not any("train" in split_words(file) for file in files):
        located = Located(logs[0], negatives=negatives)
    else:
        located = Located(parts=parts_of_files(files, str(path)), negatives=negatives)
    note_unread(files, [located.whole, *located.parts.values()], str(path), notes)
    return located


class FileReader:
    """Reads the files of one source. It detects their format by content, except for NumPy files.

    The first text file decides whether all the text files hold item lists or tables.
    """

    def __init__(self, settings: ReadOptions, notes: list[str]) -> None:
        self._settings, self._notes = settings, notes
        self._has_lists = {"lists": True, "table": False}.get(settings.format)

    def read(self, file: File) -> Records:
        if file.read_bytes(4) == b"PAR1":
            return read_parquet(file, self._settings)
        if file.name.suffix.lower() in (".npz", ".npy"):
            return self._read_numpy(file)
        data, name = read_text(file), file.origin
        if re.match(rb'\s*(\[\s*)?\{\s*["}]', data):
            return read_json_lines(data, name, self._settings)
        if self._has_lists is None:
            self._has_lists = holds_item_lists(data, name)
        if self._has_lists:
            return read_item_lists(data, name, self._notes)
        return read_csv_records(data, name, self._settings, self._notes)

    def _read_numpy(self, file: File) -> Records:
        name = file.origin
        try:
            loaded = read_arrays(file)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
            matrix = None
            if {"format", "shape", "data"} <= set(arrays):
                matrix = scipy.sparse.load_npz(io.BytesIO(file.read_bytes()))
        except DataError:
            raise
        except (ValueError, KeyError) as error:
            raise DataError(
                f"{name} is damaged, or holds pickled objects, which are never loaded. Save plain "
                "arrays with np.savez, or a matrix with scipy.sparse.save_npz."
            ) from error
        if matrix is not None:
            return read_sparse(matrix, name, self._notes)
        columns = list(arrays.values())
        if len(columns) == 1:
            return read_array(columns[0], name)
        if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
            shapes = {key: list(array.shape) for key, array in arrays.items()}
            raise DataError(f"{name} must hold one array, or columns of one length, not {shapes}.")
        return read_columns(
            list(arrays), lambda at: pa.chunked_array([pa.array(columns[at])]), name, self._settings
        )
