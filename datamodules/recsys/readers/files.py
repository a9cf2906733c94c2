"""Finds the user-item files of a source, which may be the name of a download."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import scipy.sparse

from ...io.archives import File
from ...io.download import Download
from ...io.parts import parts_of_mapping
from ...io.sources import UNSPLIT, Parts, group_files, is_paths, list_source, one_part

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
_WHOLE_LOG = r"u\.data|ratings\.(dat|csv)|.*\.inter"


def find_parts(source: Any, notes: list[str]) -> tuple[Parts, list[File]]:
    """Return the source's parts, and any files of NCF's evaluation negatives beside them."""
    # SciPy's DOK matrices are dicts too, but they do not map splits to sources.
    if isinstance(source, Mapping) and not scipy.sparse.issparse(source):
        given = parts_of_mapping(source).items()
        return {name: one_part(_fetched(part), name, notes, _WHOLE_LOG) for name, part in given}, []
    if not is_paths(source):
        return {UNSPLIT: [source]}, []
    listing = list_source(_fetched(source), list(NAMED))
    negatives = [
        f for f in listing.files if ".negative" in f.name.suffixes and listing.files != [f]
    ]
    files = [file for file in listing.files if file not in negatives]
    return group_files(replace(listing, files=files), notes, _WHOLE_LOG), negatives


def _fetched(source: Any) -> Any:
    """Download a data set that `source` names, unless there is a path of that name."""
    is_name = isinstance(source, str) and source in NAMED
    return NAMED[source].fetch() if is_name and not os.path.exists(source) else source  # noqa: PTH110
