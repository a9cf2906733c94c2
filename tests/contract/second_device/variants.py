"""The DataModules that the checks run: each contract case, with each option that has own code."""

from functools import partial

import numpy as np
import scipy.sparse
import torch

import freshbatch as fb
from tests.contract.baskets import Baskets
from tests.contract.cases import CASES, SHARED, claims, ratings
from tests.graphs.helpers import hetero, random_graphs
from tests.graphs.large_graphs import typed_graph, weighted_graph
from tests.helpers import random_matrix
from tests.links.helpers import typed_edges

WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


class AbsentSampler(fb.NegativeSampler):
    def sample(self, known, rows, positives, key):
        return known.draw_absent(rows, 1, key)[:, 0]


class PricedBaskets(Baskets):
    def load(self):
        super().load()
        self.prices = torch.arange(len(self.baskets), dtype=torch.float64) / 3

    def make_batch(self, index, key):
        return self.prices[index], self.baskets.draw_members(index, 2, key)


def columns_of_every_type(count=23):
    kinds = [*WIDE_UNSIGNED, torch.uint8, torch.bool, torch.half, torch.bfloat16, torch.float64]
    values = torch.arange(2 * count).view(count, 2)
    return fb.ItemSet((count, values.to(torch.complex128), *map(values.to, kinds)))


def graphs_of_every_type():
    graphs = random_graphs(20)
    for graph in graphs:
        for kind in (*WIDE_UNSIGNED, torch.float64):
            name = str(kind).removeprefix("torch.")
            graph[f"node_{name}"] = (graph.charge + 1).to(kind)
            graph[f"whole_{name}"] = graph.y.to(kind)[0]
        graph.edge_attr = graph.edge_attr.double()
    return graphs


def own_features():
    source, matrix = claims(0), partial(scipy.sparse.random_array, (3, 9), density=0.5)
    ids = [claim["id"] for split in ("train", "val", "test") for claim in source[split]]
    return {
        "claims": {id_: matrix(random_state=id_) for id_ in ids},
        "evidence": {page["id"]: matrix(random_state=n) for n, page in enumerate(source["pages"])},
    }


def tiny_encoder(folder):
    """Save an untrained BERT and its tokenizer in `folder`, and return the name that loads them."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "about", *(f"p{n}" for n in range(30))]
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(folder)
    return str(folder)


def _of(name, **options):
    return partial(CASES[name].unmined, **options)


def _fever(**options):
    return partial(fb.FeverDataModule, claims(0), batch_size=3, num_candidates=4, **options)


def _bpr(**options):
    return partial(fb.BPRDataModule, ratings(0), batch_size=20, **options)


def _stream():
    class Rows:
        def __iter__(self):
            return iter(np.arange(20.0).reshape(10, 2))

    return fb.ItemSet(Rows())


_DISLIKES = {"min_value": 3, "dislike_share": 0.5, "weight_column": "value"}
_ITEMS = partial(fb.ItemSetDataModule, batch_size=4, split="random")
_GRAPHS = partial(fb.DenseGraphDataModule, batch_size=3)
_NEIGHBORS = partial(partial, fb.NeighborDataModule, fanouts=[3, 2], batch_size=4)
_TYPED_ITEMS = {"a": columns_of_every_type(), "b": columns_of_every_type(9)}

VARIANTS = {name: case.unmined for name, case in CASES.items()} | {
    "bpr-grouped": _bpr(layout="grouped", distinct=True),
    "bpr-popularity": _bpr(negatives="popularity"),
    "bpr-weights": _bpr(item_weights=np.arange(1.0, 18)),
    "bpr-sampler": _bpr(negatives=AbsentSampler()),
    "bpr-sampled-evaluation": _bpr(eval_negatives=3, eval_batch_size=2),
    "bpr-sparse-evaluation": _bpr(eval_layout="sparse"),
    "bpr-dislikes": partial(fb.BPRDataModule, random_matrix(), batch_size=99, **_DISLIKES),
    "observation-dislikes": partial(
        fb.ObservationDataModule, random_matrix(), batch_size=99, **_DISLIKES
    ),
    "user_batch-users": _of("user_batch", split="users", val_size=0.2, batch_size=3),
    "bpr-users": _bpr(split="users", val_size=0.2),
    "bpr-items": _bpr(split="items"),
    "bpr-shared": _bpr(**SHARED, weight_column="value"),
    "bpr-shared-distinct": _bpr(layout="shared", num_negatives=16, distinct=True),
    "user_batch-shared": partial(fb.UserBatchDataModule, ratings(0), batch_size=4, **SHARED),
    "sequence-masked": _of("sequence", objective="masked", padding="fixed", num_negatives=0),
    "sequence-grouped": _of("sequence", layout="grouped", num_negatives=2, eval_negatives=3),
    "sequence-times": partial(fb.SequenceDataModule, batch_size=300, negatives="popularity"),
    "fever-shared": _fever(**SHARED),
    "link-shared": partial(
        fb.LinkDataModule, typed_edges(), batch_size=9, corrupt="both", **SHARED
    ),
    "link-one_to_n": partial(fb.LinkDataModule, typed_edges(), batch_size=9, layout="one_to_n"),
    "observation-values": partial(fb.ObservationDataModule, random_matrix(), batch_size=200),
    "observation-no-negatives": _of("observation", num_negatives=0, batch_size=20),
    **{f"user_batch-{name}": _of("user_batch", layout=name) for name in ("coo", "csr", "flat")},
    **{f"fever-{name}": _fever(negatives=name) for name in ("mixed", "top", "candidates")},
    "fever-pairs": _fever(layout="pairs", one_hot=True, eval_candidates=None),
    "fever-sampler": _fever(negatives=AbsentSampler()),
    "fever-matrices": _fever(features=own_features()),
    "fever-verify": _fever(task="verify"),
    "graph-negatives": _of("graph", num_negatives=2, batch_size=3),
    "graph-bucketed": _of("graph", bucket=True, num_negatives="edges", batch_size=3),
    "graph-cut": _of("graph", max_nodes=6, oversize="cut", float_pad=-1.0),
    "graph-types": partial(_GRAPHS, graphs_of_every_type(), adj="edge_attr", float_pad=-1.0),
    "graph-hetero": partial(_GRAPHS, [hetero(2 + n % 3, n % 4 or None) for n in range(20)]),
    "neighbor-weights": _NEIGHBORS(weighted_graph(), weight_attr="edge_weight"),
    "neighbor-times": _NEIGHBORS(weighted_graph(), time_attr="time", replace=True, task="link"),
    "neighbor-typed": _NEIGHBORS(typed_graph(), eval_fanouts=-1),
    "neighbor-typed-links": _NEIGHBORS(typed_graph(), task="link", edge_type="paper_author"),
    "link-both": _of("link", corrupt="both", reciprocal=True, exclude_known=True),
    "link-flat": _of("link", layout="flat", full_ranking=False, eval_negatives=2),
    "link-sampler": _of("link", negatives=AbsentSampler()),
    "link-typed": partial(fb.LinkDataModule, typed_edges(), batch_size=9, corrupt="both"),
    "link-sparse-evaluation": partial(fb.LinkDataModule, typed_edges(), eval_layout="sparse"),
    "itemset-types": partial(_ITEMS, columns_of_every_type()),
    "itemset-dict": partial(_ITEMS, fb.ItemSetDict(_TYPED_ITEMS)),
    "itemset-stream": partial(_ITEMS, _stream(), shuffle=False, split="none"),
    "baskets-float64": partial(PricedBaskets, [[n] for n in range(20)], batch_size=3),
}
