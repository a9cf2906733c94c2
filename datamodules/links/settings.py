"""The options that decide what the batches of link prediction hold."""

from dataclasses import dataclass
from typing import Literal

from .. import ops, options
from ..core.evaluation import EvalLayout
from ..core.pools import PoolRecipe
from ..core.samplers import NegativeSampler, check_negatives
from ..errors import DataError
from ..limits import Limits
from .batches import Corrupt, tail_columns
from .readers.blocks import checked_sizes
from .tables import Schema, Side

LinkLayout = Literal["grouped", "flat", "shared", "one_to_n"]
LinkNegatives = Literal["uniform", "popularity", "in_batch", "mixed"]


@dataclass(frozen=True)
class LinkOptions(options.Options):
    """The options for negatives, layout and ranking. docs/links.md describes each of them."""

    num_negatives: int
    negatives: LinkNegatives | NegativeSampler
    corrupt: Corrupt
    layout: LinkLayout
    exclude_known: bool | None
    skip_full_nodes: bool
    num_nodes: int | dict[str, int] | None
    full_ranking: bool
    eval_layout: EvalLayout
    popularity_exponent: float

    def check(self) -> None:
        options.whole_number("num_negatives", self.num_negatives, 0)
        check_negatives(self.negatives, LinkNegatives)
        options.number("popularity_exponent", self.popularity_exponent)
        is_both = options.one_of("corrupt", self.corrupt, Corrupt) == "both"
        if is_both and self.num_negatives == 1 and self.negatives != "in_batch":
            raise DataError(
                "corrupt='both' needs a negative for each end. Raise num_negatives to 2, or set "
                "corrupt='tail' and reciprocal=True."
            )
        self._check_layout()
        options.optional_flag("exclude_known", self.exclude_known)
        options.flag("skip_full_nodes", self.skip_full_nodes)
        options.flag("full_ranking", self.full_ranking)
        options.one_of("eval_layout", self.eval_layout, EvalLayout)
        if (nodes := sum(checked_sizes(self.num_nodes).values())) > ops.MAX_IDS:
            raise DataError(
                f"A graph can have {ops.MAX_IDS:,} nodes, not {nodes:,}. Lower num_nodes."
            )

    def _check_layout(self) -> None:
        layout = options.one_of("layout", self.layout, LinkLayout)
        if layout != "shared" and self.negatives != "uniform" and self.sampler is None:
            raise DataError(f"negatives={self.negatives!r} needs layout='shared'.")
        if layout == "shared" and not self.widths():
            raise DataError("layout='shared' needs a pool. Set num_negatives, such as to 512.")
        is_plain = self.corrupt == "tail" and self.exclude_known is not False
        if layout == "one_to_n" and (self.sampler or not is_plain):
            raise DataError(
                "layout='one_to_n' has all the tails of each head, and draws nothing. Leave out "
                "negatives, corrupt and exclude_known. To learn heads too, set reciprocal=True."
            )

    @property
    def has_masks(self) -> bool:
        """Whether batches mark their true negatives, so that a row may have none."""
        return self.layout in ("shared", "one_to_n")

    @property
    def pool(self) -> PoolRecipe:
        return PoolRecipe(self.negatives, self.num_negatives)

    def widths(self) -> dict[Side, int]:
        """How many negatives replace each side, for those sides that have any."""
        # Each side then has a pool, whatever its size is.
        is_unsized = self.negatives == "in_batch" or self.layout == "one_to_n"
        width = 2 if is_unsized else self.num_negatives
        tails = tail_columns(self.corrupt, width)
        wanted: dict[Side, int] = {"tail": tails, "head": width - tails}
        return {side: count for side, count in wanted.items() if count}

    def tables_for(self, schema: Schema) -> tuple[list[Side], bool, bool | None, bool]:
        """The arguments of `TrainingEdges.of` that follow the graph."""
        exclude, skip, sides = self.exclude_known, self.skip_full_nodes, list(self.widths())
        if self.has_masks:
            return sides, exclude is not False, skip or None, False
        exclude = not schema.is_knowledge_graph if exclude is None else exclude
        by_type = self.sampler is not None and len(schema.node_types) > 1
        return sides or ["tail"], exclude and bool(sides), skip, by_type

    def check_batch(
        self, batch_size: int, examples: int, entities: int, limits: Limits, notes: list[str]
    ) -> None:
        """Refuse training batches that their negatives would make too large."""
        count, edges = self.num_negatives, min(batch_size, examples)
        if self.layout == "shared":
            return self.pool.check(edges, examples, limits, notes)
        if self.layout == "one_to_n":
            batch = f"A training batch of {edges:,} queries by {entities:,} entities"
            return limits.check_batch(2 * edges * entities, batch, "Lower batch_size")
        if examples * count > ops.MAX_SLOTS:
            raise DataError("An epoch can hold 2**60 negatives. Lower num_negatives.")
        # A flat row has its head, relation and tail, a float32 label and its positive's place.
        each = (1 + count) * (4 * 8 + 4) if self.layout == "flat" else (3 + count) * 8
        batch = f"A training batch of {edges:,} edges at num_negatives={count}"
        return limits.check_batch(edges * each, batch, "Lower num_negatives or batch_size")

    @property
    def sampler(self) -> NegativeSampler | None:
        return self.negatives if isinstance(self.negatives, NegativeSampler) else None
