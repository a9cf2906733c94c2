"""`predict_tails` and `export`: a link model's answers in the source's own ids."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.core.ids import listed
from freshbatch.core.rankings import id_column, ranked_entries
from freshbatch.errors import DataError
from freshbatch.io.parts import SPLIT_NAMES
from freshbatch.limits import EVAL_CELLS
from freshbatch.links.answers import RankingFilter
from freshbatch.links.datamodule import LinkDataModule
from freshbatch.links.numbering import places_in, renumbered, schema_of
from freshbatch.links.predictions import EntityColumns, tail_lists
from freshbatch.links.tables import Keys, Schema
from freshbatch.ops.offsets import places_in_rows
from freshbatch.ops.row_sets import sorted_distinct
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts, ScoredRows, Scores

from ..common import overrides
from ..common.base import BaseModel
from ..common.known_ids import ids_attribute
from ..common.serving import Counts, answering, best_of, list_length
from ..common.vector_files import with_vectors, write_vectors


class ServesLinks(BaseModel):
    """The methods of link models that take and give ids. docs/serving.md describes them."""

    _OTHER_IDS_ADVICE = "call model.predict_tails(heads, relations), which matches the ids"
    num_entities: int

    entity_ids = ids_attribute(
        lambda own: schema_of(own).entity_ids.to_numpy(), "[num_entities]: each entity's id."
    )
    relation_ids = ids_attribute(lambda own: own.ids["relation"].to_numpy(), "Each relation's id.")

    def embed(self) -> Tensor:
        raise NotImplementedError

    def score_tails(self, head: Tensor, relation: Tensor) -> Tensor:
        raise NotImplementedError

    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        raise NotImplementedError

    def predict_tails(
        self, heads: Any, relations: Any = None, k: int = 10, data: Any = None
    ) -> pa.Table:
        """The best `k` tails of each head: head_id, relation_id, rank, tail_id and score.

        Tails have the relation's node type. A query with an unknown id gets no rows. It is logged,
        and counted in the table's metadata.

        Args:
            heads: One entity's id or many.
            relations: One for each head, or one for all. A plain graph needs none.
            data: Edges whose tails are left out, as they are known: a DataModule or any source.

        Example:
            >>> from freshbatch import LinkDataModule
            >>> from freshbatch.models import ComplEx
            >>> edges = {"head": ["oslo", "rome"], "relation": ["in", "in"], "tail": ["no", "it"]}
            >>> dm = LinkDataModule(pa.table(edges), split="none")
            >>> model = ComplEx(dm.num_entities, dm.num_relations).take_ids(dm)
            >>> sorted(model.predict_tails("oslo", "in", data=dm)["tail_id"].to_pylist())
            ['it', 'oslo', 'rome']
        """
        with answering(self):
            schema, counts = self._served_schema(data), Counts()
            head, relation = self._find_queries(schema, heads, relations, counts)
            length, asked = (
                list_length(k, len(head), self.num_entities),
                schema.query_keys(head, relation),
            )
            known = schema.triples(
                _answers_to(asked, self._known_edges(data, counts), self.num_entities)
            )
            tail, score = np.zeros((0, length), np.int64), np.zeros((0, length), np.float32)
            if len(head):
                hidden = RankingFilter.of(schema, asked, known, "tail").to(self.device)
                queries = upload(np.stack([head, relation], axis=1), self.device)
                filters = hidden.known(slice(None)), None, hidden.ranges(queries[:, 1])
                tail, score = best_of(self, self._tail_scores(queries), length, *filters)
            lists = self._derived.get("lists", None, [schema], lambda: tail_lists(schema))
        row, *ranked = ranked_entries(tail, score)
        return counts.table(lists.table(head[row], relation[row], *ranked))

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """Write entities.parquet, and relations.parquet if those have vectors. Return the paths.

        Each has a column of ids and one of vectors. ComplEx's hold the real parts, then the
        imaginary ones. `data` is only needed to find the ids of a checkpoint of format 1.
        """
        with answering(self):
            schema = self._served_schema(data)
            everyone = EntityColumns(schema).of("entity", np.arange(self.num_entities))
            tables = {"entities": with_vectors(everyone, self.embed())}
            if (vectors := self._relation_vectors()) is not None:
                names = {"relation_id": id_column(schema.relation_ids.to_numpy())}
                tables["relations"] = with_vectors(names, vectors)
        return write_vectors(folder, tables, data)

    def _relation_vectors(self) -> Tensor | None:
        return None

    def _tail_scores(self, queries: Tensor) -> Scores:
        if overrides.is_unchanged(self, "score_tails"):
            vectors = self._derived.get("entities", self, [], self.embed)
            return DotProducts(self._query(vectors[queries[:, 0]], queries[:, 1], False), vectors)
        rows = max(1, EVAL_CELLS // self.num_entities)
        return ScoredRows(
            lambda some: self.score_tails(*some.unbind(1)), queries, self.num_entities, rows
        )

    def _served_schema(self, data: Any = None) -> Schema:
        numbering = self._served_ids(data)
        schema = self._derived.get("schema", None, [numbering], lambda: schema_of(numbering))
        own = self.num_entities, getattr(self, "num_relations", len(schema.relation_ids))
        if own != (sizes := (len(schema.entity_ids), len(schema.relation_ids))):
            raise DataError(
                f"{type(self).__name__} was built for {own[0]:,} entities and {own[1]:,} "
                f"relations, but its ids are of {sizes[0]:,} and {sizes[1]:,}."
            )
        return schema

    def _find_queries(
        self, schema: Schema, heads: Any, relations: Any, counts: Counts
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The indices of the heads and relations of those queries that the model knows."""
        heads = listed("heads", heads)
        relations = listed("relations", schema.only_relation() if relations is None else relations)
        if len(heads) != len(relations) and 1 not in (len(heads), len(relations)):
            raise DataError(
                f"There are {len(heads):,} heads and {len(relations):,} relations. Give one "
                "relation for each head, or one for all."
            )
        heads = heads * len(relations) if len(heads) == 1 else heads
        relation = np.broadcast_to(schema.relation_ids.indices_of(relations), len(heads))
        counts.add_unknown("relations", relations, schema.relation_ids.indices_of(relations))
        head, kinds = np.zeros(len(heads), np.int64), schema.types_at("head")[relation]
        by_type = self._served_ids().parts("entity")
        for kind, (ids, nodes) in enumerate(
            zip(by_type.values(), schema.node_types.values(), strict=True)
        ):
            rows = np.flatnonzero((kinds == kind) & (relation >= 0))
            index = ids.indices_of(heads[row] for row in rows.tolist())
            head[rows] = np.where(index < 0, -1, index + nodes.start)
        counts.add_unknown("heads", heads, head)
        is_known = (head >= 0) & (relation >= 0)
        return head[is_known], relation[is_known]

    def _known_edges(self, data: Any, counts: Counts) -> Keys:
        """The sorted keys of those edges of `data` that the model knows, and of their inverses."""
        if data is None:
            return np.zeros(0, np.int64)
        numbering, schema = self._served_ids(), self._served_schema()
        if not isinstance(data, LinkDataModule):
            data = LinkDataModule(data, split="none", num_negatives=0, **numbering.facts["reading"])

        def match() -> tuple[Keys, list[Any]]:
            theirs = data._schema
            entities, relations = places_in(schema, theirs)
            triples = renumbered(data._graph.triples(*SPLIT_NAMES), entities, relations)
            keys = schema.keys(triples[(triples >= 0).all(1)])
            backward = schema.reversed(keys, np.array(numbering.facts["inverse"]))
            unknown = [
                *theirs.entity_ids.to_numpy()[entities < 0].tolist(),
                *theirs.relation_ids.to_numpy()[relations < 0].tolist(),
            ]
            return sorted_distinct(np.concatenate([keys, backward[backward >= 0]])), unknown

        keys, unknown = self._derived.get("data", None, [data, numbering], match)
        counts.add("unknown_data", "Ids in data that the model does not know", unknown)
        return keys


def _answers_to(queries: NDArray[np.int64], edges: Keys, num_entities: int) -> Keys:
    """Those of the sorted `edges` whose head and relation are among `queries`."""
    distinct = np.unique(queries)
    first, stop = (np.searchsorted(edges, (distinct + step) * num_entities) for step in (0, 1))
    return edges.take(first.repeat(stop - first) + places_in_rows(stop - first))
