"""The options that decide what the batches of link prediction hold."""

from dataclasses import dataclass
from typing import Literal

from .. import ops, options
from ..core.evaluation import EvalLayout
from ..core.samplers import NegativeSampler, check_negatives
from ..errors import DataError
from ..limits import Limits
from .batches import Corrupt
from .readers.blocks import checked_sizes

LinkLayout = Literal["grouped", "flat"]
LinkNegatives = Literal["uniform"]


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

    def check(self) -> None:
        options.whole_number("num_negatives", self.num_negatives, 0)
        check_negatives(self.negatives, LinkNegatives)
        if options.one_of("corrupt", self.corrupt, Corrupt) == "both" and self.num_negatives == 1:
            raise DataError(
                "corrupt='both' needs a negative for each end. Raise num_negatives to 2, or set "
                "corrupt='tail' and reciprocal=True."
            )
        options.one_of("layout", self.layout, LinkLayout)
        options.optional_flag("exclude_known", self.exclude_known)
        options.flag("skip_full_nodes", self.skip_full_nodes)
        options.flag("full_ranking", self.full_ranking)
        options.one_of("eval_layout", self.eval_layout, EvalLayout)
        if (nodes := sum(checked_sizes(self.num_nodes).values())) > ops.MAX_IDS:
            raise DataError(
                f"A graph can have {ops.MAX_IDS:,} nodes, not {nodes:,}. Lower num_nodes."
            )

    def check_batch(self, edges: int, limits: Limits) -> None:
        """Refuse training batches of this many edges, if their negatives make them too large."""
        count = self.num_negatives
        # A flat row has its head, relation and tail, a float32 label and its positive's place.
        each = (1 + count) * (4 * 8 + 4) if self.layout == "flat" else (3 + count) * 8
        batch = f"A training batch of {edges:,} edges at num_negatives={count}"
        limits.check_batch(edges * each, batch, "Lower num_negatives or batch_size")

    @property
    def sampler(self) -> NegativeSampler | None:
        return self.negatives if isinstance(self.negatives, NegativeSampler) else None
