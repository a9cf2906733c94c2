"""Link models answer by id, and carry their entities and relations into a larger graph."""

import numpy as np
import pyarrow.parquet
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError, models
from tests.helpers import quiet_trainer
from tests.links.helpers import typed_edges

from .helpers import counts, fitted, lists, table


def facts():
    cells = np.random.default_rng(0).choice(20 * 3 * 20, 150, replace=False)
    rows = zip(*np.unravel_index(cells, (20, 3, 20)), strict=True)
    return [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in rows]


def graph(rows, **options):
    names = ("head", "relation", "tail") if len(rows[0]) == 3 else ("head", "tail")
    return fb.LinkDataModule(table(rows, names), **options)


def complex_(datamodule):
    return models.ComplEx(datamodule.num_entities, datamodule.num_relations, dim=4)


def gae(datamodule):
    return models.GCNAutoEncoder(datamodule.num_entities, dim=4, hidden=4)


def edges_by_id(datamodule, part):
    head, relation, tail = datamodule.triples(part).T
    kinds = np.repeat([*datamodule.node_types], list(map(len, datamodule.node_types.values())))
    entities = np.array([f"{k} {i}" for k, i in zip(kinds, datamodule.entity_ids, strict=True)])
    return set(zip(entities[head], datamodule.relation_ids[relation], entities[tail], strict=True))


GRAPHS = {
    "facts": (lambda **o: graph(facts(), reciprocal=True, **o), complex_),
    "plain": (lambda **o: graph([(head, tail) for head, _, tail in facts()], **o), gae),
    "typed": (lambda **o: fb.LinkDataModule(typed_edges(), **o), complex_),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_checkpoint_predicts_what_the_trainer_writes(name, tmp_path):
    datamodule = GRAPHS[name][0](split="none")
    model = fitted(GRAPHS[name][1](datamodule), datamodule, tmp_path / "a.ckpt", 1)
    batches = quiet_trainer().predict(model, datamodule=datamodule)
    datamodule.write_predictions(batches, tmp_path / "tails.parquet")
    expected = pyarrow.parquet.read_table(tmp_path / "tails.parquet")
    queries = expected.filter(np.equal(expected["rank"], 1))
    loaded = type(model).load_from_checkpoint(tmp_path / "a.ckpt")
    assert loaded.entity_ids.tolist() == datamodule.entity_ids.tolist()
    assert loaded.relation_ids.tolist() == datamodule.relation_ids.tolist()
    for data in (datamodule, datamodule._source_options.source):
        found = loaded.predict_tails(queries["head_id"], queries["relation_id"], data=data)
        assert found.drop_columns("score") == expected.drop_columns("score")
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-5)
    entities = pyarrow.parquet.read_table(loaded.export(tmp_path)[0])
    assert entities["entity_id"].to_pylist() == datamodule.entity_ids.tolist()
    assert torch.equal(torch.tensor(entities["vector"].to_pylist()), model.embed())


def test_unknown_ids_are_counted_and_known_tails_left_out():
    datamodule = graph(facts())
    model = fitted(complex_(datamodule), datamodule, epochs=1)
    whole = model.predict_tails("e1", "r0", k=99)["tail_id"].to_pylist()
    new = table([("a", "r0", "e1"), ("e1", "r0", whole[0])], ("head", "relation", "tail"))
    result = model.predict_tails(["x", "e1", "e2"], ["r0", "r0", "y"], k=99, data=new)
    assert lists(result, "head_id", "tail_id") == {"e1": whole[1:]}
    assert counts(result) == {"unknown_heads": 1, "unknown_relations": 1, "unknown_data": 1}
    assert len(model.predict_tails("x", "r0")) == len(model.predict_tails([], "r0")) == 0
    assert len(model.predict_tails("e1", ["r0", "r1"], k=2)) == 4
    with pytest.raises(DataError, match="Name the relations"):
        model.predict_tails("e1")
    with pytest.raises(DataError, match="3 heads and 2 relations"):
        model.predict_tails(["e1", "e2", "e3"], ["r0", "r1"])


def test_the_tails_follow_a_subclasss_scores():
    class Reversed(models.ComplEx):
        def score_tails(self, head, relation):
            return -super().score_tails(head, relation)

    datamodule = graph(facts())
    plain = complex_(datamodule).take_ids(datamodule)
    model = Reversed(20, 3, dim=4).init_from(plain, datamodule)
    forward, backward = (
        m.predict_tails("e1", "r0", 20)["tail_id"].to_pylist() for m in (plain, model)
    )
    assert forward == backward[::-1]


def test_a_trainer_refuses_other_entities():
    datamodule = graph(facts())
    model = fitted(complex_(datamodule), datamodule, epochs=1)
    other = graph([tuple(id_.replace("e19", "a") for id_ in row) for row in facts()])
    with pytest.raises(DataError, match="entity 0 is 'a' in the data and 'e0' in the model"):
        quiet_trainer().test(model, datamodule=other)


def test_new_entities_and_relations_follow_the_old_ones_and_their_inverses(tmp_path):
    old = graph(facts(), reciprocal=True)
    model = fitted(complex_(old), old, tmp_path / "a.ckpt", 1)
    rows = [("a", "q", "e1"), *(row for row in facts() if row[1] != "r1" and "e3" not in row)]
    new, plain = (graph(rows, reciprocal=True, ids=ids) for ids in (tmp_path / "a.ckpt", None))
    assert new.entity_ids.tolist() == [*old.entity_ids, "a"]
    assert new.relation_ids.tolist() == [*old.relation_ids, "q", "q^-1"]
    for part in ("train", "val", "test"):
        assert edges_by_id(new, part) == edges_by_id(plain, part)
    (batch,) = new.val_dataloader()
    inverses = [f"{name}^-1" for name in new.relation_ids[batch.relation]]
    assert new.relation_ids[batch.inverse].tolist() == inverses
    grown = complex_(new).init_from(model, new)
    before, after = (
        m.predict_tails("e1", "r1^-1", 21)["tail_id"].to_pylist() for m in (model, grown)
    )
    assert before == [tail for tail in after if tail != "a"]
    assert fitted(grown, new, epochs=1).entity_ids[-1] == "a"


def test_each_node_type_keeps_its_own_ids(tmp_path):
    def purchases(rows, **options):
        return fb.LinkDataModule(table(rows), **options)

    rows = [(head, tail) for head, _, tail in facts()]
    old = purchases(rows)
    model = fitted(complex_(old), old, epochs=1)
    rows += [("a", "e1"), ("e1", "b")]
    new, plain = purchases(rows, ids=model), purchases(rows)
    assert new.entity_ids.tolist() == [*old.entity_ids[:20], "a", *old.entity_ids[20:], "b"]
    for part in ("train", "test", "test_negatives"):
        assert edges_by_id(new, part) == edges_by_id(plain, part)
    batch = next(iter(new.train_dataloader()))
    assert batch.neg.min() >= 21
    grown = complex_(new).init_from(model, new)
    assert torch.equal(grown.embed()[[*range(20), *range(21, 41)]], model.embed())
