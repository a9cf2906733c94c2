"""Turns the config's `query` and `export` into calls of a model's methods for serving."""

import logging
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from omegaconf import DictConfig

from .. import options
from ..errors import DataError
from ..io.archives import File
from ..io.id_files import read_entries
from ..io.parts import SPLIT_NAMES, existing_path
from ..io.source_files import SourceFiles
from ..io.writer import TABLE_SUFFIXES, PredictionFile
from ..links.datamodule import LinkDataModule
from ..links.tables import HEAD, RELATION
from .overrides import exists

log = logging.getLogger("freshbatch")

# The keys of `query` that each method takes, under their names there and as its arguments.
_FILTERS = {"items": "items", "exclude": "exclude"}
_METHODS = {
    "recommend": {"users": "users", **_FILTERS},
    "similar_items": {"similar_to": "ids", **_FILTERS},
    "predict_tails": {"heads": "heads", "relations": "relations"},
    "search": {"texts": "texts"},
}
# What the entries of each key are, which finds their column in a file.
_ROLES = {"users": "user", "heads": "head", "relations": "relation", "texts": "claim"}
_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|jsonl?|parquet|gz|xz|bz2|zst|zip)", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    """What to ask a trained model, and where to write its answers.

    Attributes:
        given: The keys of `query` that are set, with the ids of any files in place of their paths.
        files: The files that were read for it, which the answers must not overwrite.
    """

    given: dict[str, Any]
    predictions: str | None
    export: str | None
    files: SourceFiles

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        asked = options.native(config.get("query")) or {}
        if not isinstance(asked, dict):
            raise DataError(f"query has keys of its own, as in query.users=[ann]; not {asked!r}.")
        given = {key: value for key, value in asked.items() if value is not None}
        if given and config.predictions is None:
            raise DataError(
                f"query.{next(iter(given))} needs a file to answer in. Pass predictions=."
            )
        options.optional_whole_number("query.k", given.get("k"), 1)
        with (files := SourceFiles()).recording():
            given = {key: _read(key, value) for key, value in given.items()}
        return cls(given, config.predictions, config.get("export"), files)

    def check(self, model: Any, data: Any = None) -> None:
        """Refuse, before any training, what the model cannot answer or what cannot be written."""
        if self.export is not None and not getattr(model, "_can_export", hasattr(model, "export")):
            raise DataError(f"{type(model).__name__} has no vectors to export. Leave export out.")
        if self.given and self.predictions is not None:
            is_of_links = self._method_of(model) == "predict_tails" and "heads" in self.given
            if is_of_links and "relations" not in self.given and isinstance(data, LinkDataModule):
                data._schema.only_relation()
            PredictionFile(self.predictions, self.files, TABLE_SUFFIXES)

    def answer(self, model: Any, data: Any, source: SourceFiles) -> None:
        """Write `predictions`."""
        assert self.predictions is not None
        method = self._method_of(model)
        asks_all = method == "predict_tails" and "heads" not in self.given
        defaults = _all_queries(data) if asks_all else {}
        names = _METHODS[method] | {"k": "k"}
        arguments = {"k": getattr(model, "top_k", 10)} | defaults
        arguments |= {names[key]: value for key, value in self.given.items()}
        arguments |= {} if method == "similar_items" else {"data": data}
        with source.recording():  # `data` may be a source that has not been read yet
            table: pa.Table = getattr(model, method)(**arguments)
        PredictionFile(self.predictions, source, TABLE_SUFFIXES).write_table(table)
        log.info("Predictions: %s", self.predictions)

    def write_vectors(self, model: Any, data: Any) -> None:
        if self.export is not None:
            log.info("Vectors: %s", ", ".join(map(str, model.export(self.export, data))))

    def _method_of(self, model: Any) -> str:
        offered = {name: keys for name, keys in _METHODS.items() if hasattr(model, name)}
        keys = self.given.keys() - {"k"}
        for name, known in offered.items():
            has_default = name == "recommend" or (name == "predict_tails" and not keys)
            if keys <= known.keys() and (has_default or next(iter(known)) in keys):
                return name
        choices = "; or ".join(", ".join(f"query.{key}" for key in own) for own in offered.values())
        raise DataError(
            f"{type(model).__name__} cannot answer {', '.join(f'query.{k}' for k in self.given)}. "
            + (f"It takes {choices}." if choices else "Leave query out.")
        )


def _read(key: str, value: Any) -> Any:
    """Text is one id, unless it names a file or looks like the name of one."""
    if not isinstance(value, str) or not (exists(value) or _FILE_NAME.fullmatch(value)):
        return value
    if (path := existing_path(value)).is_dir():
        raise DataError(
            f"query.{key}={value} is a folder. Name a file, or write [{value}] for an id."
        )
    notes: list[str] = []
    found = read_entries(File.at(path), _ROLES.get(key, "item"), notes)
    for note in notes:
        log.warning(note)
    return found


def _all_queries(datamodule: LinkDataModule) -> dict[str, Any]:
    """The ids of each distinct head and relation of the source."""
    schema, graph = datamodule._schema, datamodule._graph
    edges = schema.triples(graph.keys_with_inverses(*SPLIT_NAMES))
    head, relation = np.unique(edges[:, [HEAD, RELATION]], axis=0).T
    return {"heads": datamodule.entity_ids[head], "relations": datamodule.relation_ids[relation]}
