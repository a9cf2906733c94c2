"""Transforms of padded batches, for the option `transform` of `DenseGraphDataModule`.

A transform takes a batch and its `Key`, and returns the batch. It may change the batch in place.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from .. import ops, options
from ..errors import DataError
from ..ops.dense_edges import pair_fractions, return_chances, walk_matrices
from ..ops.offsets import Counts
from ..ops.runs import upload
from .batches import DenseGraphBatch
from .keys import Store, ends, store_name

Transform = Callable[[DenseGraphBatch, ops.Key], DenseGraphBatch]
MaskMode = Literal["column", "node", "cell"]
# A batch carries its key under this name from where it is padded to where it is transformed.
_KEY = "_transform_key"


@dataclass(frozen=True)
class TransformOptions(options.Options):
    transform: Transform | Sequence[Transform] | None

    def check(self) -> None:
        for step in self.steps:
            if not callable(step) or isinstance(step, type):
                raise DataError(f"transform takes functions of a batch and a key, not {step!r}.")
            if type(step).__module__.startswith("torch_geometric."):
                raise DataError(
                    f"PyG's {type(step).__name__} takes one graph, and transform takes a padded "
                    "batch and a key. Give it to the data set, and use DensePaddingDataLoader."
                )

    @property
    def steps(self) -> Sequence[Any]:
        given = self.transform
        return [] if given is None else given if isinstance(given, list | tuple) else [given]

    def with_keys(
        self,
        batches: Iterable[DenseGraphBatch],
        key: int,
        epoch: int | None,
        rows: Counts,
        sizes: list[int],
    ) -> Iterator[DenseGraphBatch]:
        """Give `batches`, which hold the graphs `rows`, their keys. Only training has an epoch."""
        examples: Iterator[tuple[Tensor, ...]] | None = None
        for batch in batches:
            batch._origin.is_training = epoch is not None
            if self.steps:
                examples = examples or ops.cut([upload(rows, batch.num_nodes.device)], sizes)
                batch[_KEY] = key, *next(examples), epoch or 0
            yield batch

    def applied(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Transform `batches`, which are on the training device by now."""
        return map(self._apply, batches) if self.steps else batches

    def _apply(self, batch: Any) -> Any:
        if not isinstance(batch, DenseGraphBatch) or _KEY not in batch.attributes:
            return batch  # a subclass has made something else of it
        key = ops.Key(*batch.attributes.pop(_KEY))
        for number, step in enumerate(self.steps):
            if (batch := step(batch, key.child(f"transform {number}"))) is None:
                raise DataError(f"The transform {step!r} returned nothing. Return the batch.")
        return batch


@dataclass(frozen=True)
class DropEdges(options.Options):
    """Drops each edge of a training batch with the probability `p`, together with its reverse.

    A dropped edge becomes padding: in `edge_mask`, in the edges' attributes and in `adj`.

    Example:
        >>> from freshbatch import DenseGraphDataModule
        >>> dm = DenseGraphDataModule(transform=[DropEdges(0.2), MaskFeatures(0.1)])
        >>> next(iter(dm.train_dataloader())).is_training
        True
    """

    p: float = 0.1

    def check(self) -> None:
        options.fraction("p", self.p)

    def __call__(self, batch: DenseGraphBatch, key: ops.Key) -> DenseGraphBatch:
        for store, own in _edge_stores(batch, self) if batch.is_training else ():
            # An edge and its reverse get one number, also where the reverse has a type of its own.
            first, second = (store_name(end.store) for end in ends(store))
            pair = own["edge_index"].flip(1) if first > second else own["edge_index"]
            stream = key.child(" ".join(sorted((first, second))))
            chance = pair_fractions(stream, pair, is_unordered=first == second)
            batch.drop_edges(chance < self.p, store)
        return batch


@dataclass(frozen=True)
class MaskFeatures(options.Options):
    """Sets features of a training batch to `value`, each with the probability `p`.

    Args:
        mode: What is masked at once: a "column" of one graph, a whole "node", or one "cell".
        name: The attribute [B, N or E, F] to mask, in each type that has it.
    """

    p: float = 0.1
    mode: MaskMode = "column"
    value: float = 0
    name: str = "x"

    def check(self) -> None:
        options.fraction("p", self.p)
        options.one_of("mode", self.mode, MaskMode)
        options.number("value", self.value)

    def __call__(self, batch: DenseGraphBatch, key: ops.Key) -> DenseGraphBatch:
        stores = [(kind, own) for kind, own in _stores(batch) if self.name in own]
        if not stores or any(own[self.name].ndim != 3 for _, own in stores):
            raise DataError(f"MaskFeatures needs an attribute {self.name!r} of shape [B, N, F].")
        for store, own in stores if batch.is_training else ():
            _, rows, columns = own[self.name].shape
            sizes = {"column": (1, columns), "node": (rows, 1), "cell": (rows, columns)}[self.mode]
            is_masked = key.child(store_name(store)).uniform(*sizes) < self.p
            is_masked = is_masked & batch.mask_of(self.name, store)
            own[self.name] = own[self.name].masked_fill(is_masked, self.value)
        return batch


@dataclass(frozen=True)
class RandomWalkEncoding(options.Options):
    """Adds `random_walk_pe` [B, N, steps] to every batch, which the models here read beside `x`.

    Its entry k is the chance that a random walk of k + 1 steps from a node ends on that node
    (Dwivedi et al. 2022), as in PyG's `AddRandomWalkPE`.
    """

    steps: int = 16

    def check(self) -> None:
        options.whole_number("steps", self.steps, 1)

    def __call__(self, batch: DenseGraphBatch, key: ops.Key) -> DenseGraphBatch:
        if batch.node_types:
            raise DataError("RandomWalkEncoding takes homogeneous graphs, with one node type.")
        size, nodes = batch.node_mask.shape
        batch.check_size(4 * size * nodes**2 * walk_matrices(self.steps), "The random walks")
        batch.random_walk_pe = return_chances(batch.adjacency(), self.steps)
        return batch


def _stores(batch: DenseGraphBatch) -> list[tuple[Store, Any]]:
    kinds: list[Store] = [*batch.node_types, *batch.edge_types]
    return [(None, batch.attributes), *((kind, batch[kind]) for kind in kinds)]


def _edge_stores(batch: DenseGraphBatch, transform: object) -> list[tuple[Store, Any]]:
    if not (found := [(kind, own) for kind, own in _stores(batch) if "edge_index" in own]):
        raise DataError(f"{type(transform).__name__} needs graphs with an edge_index.")
    return found
