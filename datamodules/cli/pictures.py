"""Computes the numbers behind each DataModule's plot of its data. plots.py draws them."""

from dataclasses import dataclass
from functools import singledispatch
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..fever.batches import SharedFeverBatch
from ..fever.datamodule import FeverDataModule
from ..graphs.dense import DenseGraphDataModule
from ..graphs.neighbor import NeighborDataModule
from ..io.parts import SPLIT_NAMES
from ..itemsets.datamodule import ItemSetDataModule
from ..itemsets.tables import by_type
from ..links.datamodule import LinkDataModule
from ..recsys.user_item import UserItemDataModule

_SAMPLED_BATCHES = 20


@dataclass(frozen=True)
class Sizes:
    """A panel that shows how sizes are distributed, such as the number of items per user.

    Attributes:
        unit: What is counted, such as "items".
        owners: What has a size, such as "users".
        sizes: One whole number for each of the owners.
    """

    title: str
    unit: str
    owners: str
    sizes: NDArray[Any]


@dataclass(frozen=True)
class Bars:
    """A bar chart of named counts, or of fractions from 0 to 1 if `are_shares` is true."""

    title: str
    values: dict[str, float]
    are_shares: bool = False


Panel = Sizes | Bars


@singledispatch
def panels(datamodule: object) -> list[Panel]:
    """Return the panels for a DataModule that has been set up.

    Only the built-in DataModules and their subclasses have any.
    """
    return []


@panels.register(UserItemDataModule)
def _interactions(datamodule: UserItemDataModule[Any]) -> list[Panel]:
    train = datamodule._split_log.splits["train"]
    users, items = train.degrees(), np.bincount(train.items, minlength=datamodule.num_items)
    return [
        Sizes("Training items per user", "items", "users", users),
        Sizes("Training users per item", "users", "items", items),
        Bars("Pairs", {name: len(split) for name, split in datamodule._split_log.splits.items()}),
    ]


@panels.register
def _claims(datamodule: FeverDataModule) -> list[Panel]:
    # The table of texts holds all the evidence first, and the claims after it.
    lengths, count = datamodule._host_texts.offsets.diff().numpy(), datamodule.num_evidence
    unit = "words" if datamodule._host_texts.pad_token is None else "tokens"
    found: list[Panel] = [
        Sizes("Length of a claim", unit, "claims", lengths[count:]),
        Sizes("Length of a piece of evidence", unit, "pieces", lengths[:count]),
    ]
    if len(datamodule._host_trained) == 0:
        return found
    loader = datamodule.train_dataloader()
    loader.set_epoch(0)  # the first epoch needs no model, since its negatives are never mined
    cells = np.zeros((2, 2))
    for batch in islice(loader, _SAMPLED_BATCHES):
        evidence = batch.neg_text if isinstance(batch, SharedFeverBatch) else batch.evidence
        cells += [(int(t.mask.sum()), t.mask.numel()) for t in (batch.claim, evidence)]
    claims, evidence = (1 - cells[:, 0] / cells[:, 1]).tolist()
    shares = {"claims": claims, "evidence": evidence}
    return [*found, Bars("Padding in the first training batches", shares, are_shares=True)]


@panels.register
def _graphs(datamodule: DenseGraphDataModule) -> list[Panel]:
    schema, rows = datamodule._graphs.schema, datamodule.split_indices["train"]
    return [
        Sizes("Nodes per training graph", "nodes", "graphs", schema.total("node")[rows]),
        Sizes("Edges per training graph", "edges", "graphs", schema.total("edge")[rows]),
        Bars("Padding in training batches", datamodule.padding_share(), are_shares=True),
    ]


@panels.register
def _neighbourhoods(datamodule: NeighborDataModule) -> list[Panel]:
    prepared = datamodule._data.prepared
    degrees: dict[str, Any] = {}
    for own in prepared.messages:
        degrees[own.kind[2]] = degrees.get(own.kind[2], 0) + own.edges.offsets.diff().numpy()
    batch = next(iter(datamodule.train_dataloader()))
    counts = (
        batch.num_sampled_nodes_dict.values() if batch.node_types else [batch.num_sampled_nodes]
    )
    by_hop = [sum(own) for own in zip(*counts, strict=True)]
    hops = {f"hop {hop}" if hop else "seeds": count for hop, count in enumerate(by_hop)}
    return [
        Sizes("Neighbours per node", "edges", "nodes", np.concatenate([*degrees.values()])),
        Bars("Nodes in one training batch", dict(hops)),
        Bars("Seeds", {name: len(seeds) for name, seeds in prepared.seeds.items()}),
    ]


@panels.register
def _links(datamodule: LinkDataModule) -> list[Panel]:
    parts, names = datamodule._graph.parts, datamodule.relation_ids
    head, relation, tail = datamodule._graph.triples("train").T
    degrees = sum(np.bincount(end, minlength=datamodule.num_entities) for end in (head, tail))
    found: list[Panel] = [
        Sizes("Degree in the training graph", "edges", "nodes", np.array(degrees))
    ]
    if len(used := np.flatnonzero(counts := np.bincount(relation))) > 1:
        by_name = {str(names[at]): counts[at] for at in used}
        found.append(Bars("Training edges per relation", by_name))
    return [*found, Bars("Edges", {name: len(parts[name]) for name in SPLIT_NAMES})]


@panels.register
def _items(datamodule: ItemSetDataModule) -> list[Panel]:
    lengths = {name: items._length for name, items in datamodule._splits.items()}
    found = [Bars("Items", {name: n for name, n in lengths.items() if n is not None})]
    if lengths["train"] is not None and len(types := by_type(datamodule._splits["train"])) > 1:
        found.append(Bars("Training items per type", {str(k): len(v) for k, v in types.items()}))
    try:
        datamodule.num_classes  # noqa: B018 - raises unless the labels are classes
    except ValueError:
        return [panel for panel in found if panel.values]
    labels = torch.cat([column.long() for column in datamodule._named_columns("labels")])
    classes, counts = (column.tolist() for column in labels.unique(return_counts=True))
    return [*found, Bars("Items per class", dict(zip(map(str, classes), counts, strict=True)))]
