"""OGB's splits of edges, its folders, and its metrics over fixed negatives."""

import gzip

import numpy as np
import pytest
import torch

from freshbatch import DataError, ItemSet, LinkCandidateBatch, LinkDataModule
from freshbatch.models import ComplEx, DistMult, LinkPairMetrics, RotatE
from tests.helpers import quiet_trainer

NODES, K = 60, 7


def edge_split(kind):
    """Synthetic splits with the keys of ogbl-ddi, ogbl-citation2, ogbl-wikikg2 or ogbl-biokg."""
    rng, split = np.random.default_rng(0), {}
    pairs = rng.permutation(np.argwhere(np.triu(np.ones((NODES - 5,) * 2), 1)))
    for name, rows, absent in zip(
        ("train", "valid", "test"),
        np.split(pairs[:400], [320, 360]),
        np.split(pairs[400:850], 3),
        strict=True,
    ):
        negatives = rng.integers(NODES, size=(2, len(rows), K))
        if kind == "shared":
            own = {"edge": rows, "edge_neg": absent}
        elif kind == "directed":
            own = {
                "source_node": rows[:, 1],
                "target_node": rows[:, 0],
                "target_node_neg": negatives[0],
            }
        else:
            own = {"head": rows[:, 0], "relation": rows.sum(1) % 3, "tail": rows[:, 1]}
            own |= {"head_neg": negatives[0], "tail_neg": negatives[1]}
        if kind == "typed":
            own["head_type"] = ["drug"] * len(rows)
            own["tail_type"] = ["gene" if relation else "drug" for relation in own["relation"]]
        split[name] = {k: v for k, v in own.items() if name != "train" or not k.endswith("_neg")}
    return split


def write_folder(root, kind, form):
    def write(name, rows, header=""):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(root / name, "wt") as file:
            np.savetxt(file, rows, "%d", ",", header=header, comments="")

    split = edge_split(kind)
    if kind == "typed":
        write("raw/num-node-dict.csv.gz", [[NODES, NODES]], "drug,gene")
    else:
        write("raw/num-node-list.csv.gz", [NODES])
        write("raw/node-feat.csv.gz", np.arange(2 * NODES).reshape(-1, 2))
        write("raw/edge.csv.gz", edge_split("shared")["train"]["edge"])
    (place := root / "split" / "time").mkdir(parents=True)
    for name, own in split.items():
        tensors = {k: v if isinstance(v, list) else torch.tensor(v) for k, v in own.items()}
        if form in ("npz", "pickle"):
            torch.save(own, place / f"{name}.pt")
        if form == "npz":
            np.savez(place / f"{name}.npz", **own)
        if form == "tensors":
            torch.save(tensors, place / f"{name}.pt")
        if form == "csv":
            for key, rows in own.items():
                write(f"split/time/{name}{key.removeprefix('edge')}.csv.gz", rows)
    return root


def held_out(datamodule):
    return [[f if f is None else f.tolist() for f in b] for b in datamodule.test_dataloader()]


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, form) for kind in ("shared", "directed", "kg", "typed") for form in ("npz", "tensors")]
    + [("shared", "csv")],
)
def test_a_folder_gives_the_batches_of_its_mapping(tmp_path, kind, form):
    sizes = {"drug": NODES, "gene": NODES} if kind == "typed" else NODES
    expected = LinkDataModule(edge_split(kind), num_nodes=sizes)
    write_folder(tmp_path / "ogbl", kind, form)
    for _ in ("read", "from the cache"):
        datamodule = LinkDataModule(tmp_path / "ogbl")
        assert held_out(datamodule) == held_out(expected)
        assert datamodule.num_features == (0 if kind == "typed" else 2)
        assert datamodule.num_examples() == (640 if kind == "shared" else 320)


def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path):
    with pytest.raises(DataError, match=r"never loaded.*np\.savez"):
        LinkDataModule(write_folder(tmp_path, "shared", "pickle")).setup("fit")


def test_a_folder_with_no_split_is_split_at_random(tmp_path):
    datamodule = LinkDataModule(write_folder(tmp_path, "shared", "none"))
    assert [len(datamodule.triples(part)) for part in ("train", "val", "test")] == [256, 32, 32]


def test_rows_keep_their_order_their_repeats_and_their_negatives():
    split = edge_split("directed")
    test = split["test"] = {
        key: np.concatenate([own, own[:3]]) for key, own in split["test"].items()
    }
    batches = list(LinkDataModule(split, eval_batch_size=9).test_dataloader())
    assert {type(batch) for batch in batches} == {LinkCandidateBatch}
    for field, key in zip(("head", "tail", "neg_tail"), test, strict=True):
        assert torch.cat([getattr(b, field) for b in batches]).tolist() == test[key].tolist()


def test_the_negatives_of_a_typed_graph_are_of_the_replaced_ends_type():
    datamodule = LinkDataModule(edge_split("typed"), num_nodes={"drug": NODES, "gene": NODES})
    (batch,) = datamodule.test_dataloader()
    assert (batch.tail >= NODES).any()
    assert ((batch.neg_tail >= NODES) == (batch.tail >= NODES)[:, None]).all()
    assert (batch.neg_head < NODES).all()


def test_arrays_and_item_sets_give_the_same_negatives():
    split = edge_split("directed")
    pairs = {n: np.stack([s["source_node"], s["target_node"]], 1) for n, s in split.items()}
    tails = split["test"]["target_node_neg"]
    expected = held_out(LinkDataModule(split))
    assert held_out(LinkDataModule(pairs | {"test_negatives": tails})) == expected
    items = ItemSet((pairs["test"], tails), names=("node_pairs", "negative_dsts"))
    assert held_out(LinkDataModule(pairs | {"test": items})) == expected


class OwnScores(DistMult):
    def forward(self, head, relation, tail):
        return -((head - 2 * tail + relation) % 5).float()  # with many ties


@pytest.mark.parametrize("model_class", [ComplEx, RotatE, OwnScores])
@pytest.mark.parametrize("kind", ["directed", "kg"])
def test_mrr_and_hits_are_those_of_ogbs_evaluator(kind, model_class):
    datamodule = LinkDataModule(edge_split(kind), eval_batch_size=9)
    torch.manual_seed(0)
    model, ranks = model_class(datamodule.num_entities, datamodule.num_relations, dim=8), []
    (logged,) = quiet_trainer().test(model, datamodule, verbose=False)
    for head, relation, tail, tails, heads, _ in datamodule.test_dataloader():
        head, relation, tail = head[:, None], relation[:, None], tail[:, None]
        own = model(head, relation, tail)
        for rivals in (model(head, relation, tails), model(heads, relation, tail)):
            if rivals.shape[1]:
                ahead, level = rivals > own + 1e-9, (rivals - own).abs() <= 1e-9
                ranks += (1 + ahead.sum(1) + level.sum(1) / 2).tolist()
    assert logged["test/mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-6)
    assert logged["test/hits@3"] == pytest.approx(np.mean(np.array(ranks) <= 3))


def test_hits_among_shared_negatives_count_a_tie_as_a_miss():
    metrics = LinkPairMetrics(k=[1, 2, 4])
    metrics.update(torch.tensor([9.0, 5.0, 4.0, 0.0]), torch.tensor([5.0, 1.0, 3.0]))
    assert [metrics.compute()[f"hits@{k}"].item() for k in (1, 2, 4)] == [0.25, 0.75, 1]


def test_a_model_logs_ogbs_hits_without_a_full_ranking():
    datamodule = LinkDataModule(edge_split("shared"), full_ranking=False)
    model = DistMult(datamodule.num_entities, 1, dim=8)
    (logged,) = quiet_trainer().test(model, datamodule, verbose=False)
    edges, negatives = (model(*datamodule.triples(p).T) for p in ("test", "test_negatives"))
    assert logged["test/hits@50"] == pytest.approx((edges > negatives.sort()[0][-50]).sum() / 40)


def test_kept_ids_renumber_the_negatives():
    split = edge_split("typed")
    sizes = {"drug": NODES, "gene": NODES}
    larger = LinkDataModule(split, num_nodes=sizes | {"drug": NODES + 10})
    model = DistMult(larger.num_entities, larger.num_relations, dim=4)
    quiet_trainer(max_epochs=1).fit(model, larger)
    assert held_out(LinkDataModule(split, num_nodes=sizes, ids=model)) == held_out(larger)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_node_neg": np.zeros((39, K), int)}, r"must be \[40, any\], not \[39, 7\]"),
        ({"target_node_neg": np.full((40, K), -1)}, "not a whole number from 0"),
        ({"target_node_neg": np.full((40, K), NODES)}, "only 60 such nodes"),
        ({"edge": np.zeros((40, 2), int)}, "needs one of"),
    ],
)
def test_a_bad_split_is_refused(change, message):
    split = edge_split("directed")
    split["test"] |= change
    with pytest.raises(DataError, match=message):
        LinkDataModule(split, num_nodes=NODES).setup("fit")
