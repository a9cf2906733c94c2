"""Retrievers keep their vocabulary, and graph models the labels of their classes."""

import numpy as np
import pyarrow.parquet
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError, models
from tests.contract.cases import claims
from tests.contract.second_device.variants import own_features, tiny_encoder
from tests.fever.helpers import claim
from tests.helpers import quiet_trainer

from .helpers import fitted, lists


def fever(source=None, **options):
    usual = {"num_candidates": 4, "eval_candidates": None, "cache": False}
    return fb.FeverDataModule(source or claims(0), **usual | options)


def with_other_training_claims():
    """The test claims stay, but the commonest trigrams are new ones."""
    return claims(0) | {
        "train": [claim(100 + n, f"Zebra quiz {n} .", [f"P{n}"]) for n in range(20)]
    }


def tower(datamodule):
    torch.manual_seed(0)
    return models.SharedTower(datamodule.vocab_size, dim=16)


def found_by_trainer(model, datamodule):
    (batch,) = quiet_trainer().predict(model, datamodule=datamodule)
    pages = datamodule.evidence_ids[batch.evidence_index[:, :3]].tolist()
    return dict(zip(datamodule.claim_text(batch.claim_index), pages, strict=True))


@pytest.mark.parametrize("features", ["trigrams", "hashed", "hf", "clsm"])
def test_search_finds_what_the_trainer_does_in_any_data(features, tmp_path):
    options = {"features": features} if features != "clsm" else {}
    if features == "hf":
        options["tokenizer"] = tiny_encoder(tmp_path / "bert")
    datamodule = fever(max_vocab=500, **options)
    model = models.BiEncoder(options["tokenizer"]) if features == "hf" else tower(datamodule)
    model = models.CLSM(datamodule.vocab_size, channels=8, dim=8) if features == "clsm" else model
    expected = found_by_trainer(fitted(model, datamodule, tmp_path / "a.ckpt", 1), datamodule)
    loaded = type(model).load_from_checkpoint(tmp_path / "a.ckpt")
    assert loaded.vocabulary == datamodule.vocabulary
    for data in (datamodule, fever(with_other_training_claims()), {"pages": claims(0)["pages"]}):
        result = loaded.search(list(expected), k=3, data=data)
        assert lists(result, "claim", "evidence_id") == expected
    assert result.column_names == ["claim", "rank", "evidence_id", "score"]
    assert len(loaded.search([], data=data)) == 0
    assert len(loaded.search("", k=99, data=data)) == 30
    (path,) = loaded.export(tmp_path, data)
    vectors = np.array(pyarrow.parquet.read_table(path)["vector"].to_pylist())
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), np.ones(30), atol=1e-5)


def test_sentences_are_named_by_their_page_and_line():
    datamodule = fb.FeverDataModule(evidence="sentence", cache=False)
    model = tower(datamodule).take_ids(datamodule)
    (row,) = model.search(datamodule.evidence_text(7), k=1, data=datamodule).to_pylist()
    assert (row["evidence_id"], row["line"]) == datamodule.evidence_ids[7]
    assert row["score"] == pytest.approx(1, abs=1e-5)


def test_search_refuses_what_it_cannot_read():
    datamodule = fever(features=own_features())
    model = tower(datamodule).take_ids(datamodule)
    for texts, data, message in (
        ("a", None, "holds no corpus"),
        ([3], datamodule, "not their numbers"),
        ("a", datamodule, "cannot read texts"),
    ):
        with pytest.raises(DataError, match=message):
            model.search(texts, data=data)


@pytest.mark.parametrize("max_vocab", [20, 30_000])
def test_a_trainer_refuses_another_vocabulary_and_takes_a_kept_one(max_vocab):
    old = fever(max_vocab=max_vocab)
    model = fitted(tower(old), old, epochs=1)
    with pytest.raises(DataError, match="give the DataModule ids=model"):
        found_by_trainer(model, fever(with_other_training_claims(), max_vocab=max_vocab))
    new = fever(with_other_training_claims(), ids=model, max_vocab=max_vocab)
    assert new.vocabulary[: old.vocab_size] == old.vocabulary
    assert ("zeb" in new.vocabulary) == (max_vocab > 20)
    assert len(set(new.vocabulary)) == new.vocab_size <= max_vocab
    assert found_by_trainer(model, new) == found_by_trainer(model, old)
    grown = tower(new).init_from(model, new)
    assert torch.equal(grown.salience[:, : old.vocab_size], model.salience)
    assert fitted(grown, new, epochs=1).vocabulary == new.vocabulary


def test_other_kinds_of_features_are_refused():
    old = fever(features="hashed", max_vocab=500)
    model = fitted(tower(old), old, epochs=1)
    for other, message in (
        ({}, "features='trigrams'"),
        ({"features": "hashed", "max_vocab": 400}, "max_vocab"),
    ):
        with pytest.raises(DataError, match=message):
            found_by_trainer(model, fever(**other))
    assert fever(features="hashed", ids=model).vocab_size == 500


def test_verdicts_are_the_same_with_a_kept_vocabulary():
    def predictions(datamodule):
        return quiet_trainer().predict(model, datamodule=datamodule)[0].evidence_index

    old = fb.FeverDataModule(task="verify", max_vocab=40, cache=False)
    model = models.VerdictClassifier(old.vocab_size).take_ids(old)
    larger = fb.FeverDataModule(task="verify", ids=model, cache=False)
    assert larger.vocab_size > 40
    assert torch.equal(predictions(larger), predictions(old))


def tu_folder(folder, labels):
    """One graph of two nodes for each of `labels`."""
    folder.mkdir()
    graphs = range(len(labels))
    (folder / "T_A.txt").write_text("".join(f"{2 * g + 1}, {2 * g + 2}\n" for g in graphs))
    (folder / "T_graph_indicator.txt").write_text("".join(f"{g + 1}\n" * 2 for g in graphs))
    (folder / "T_graph_labels.txt").write_text("".join(f"{label}\n" for label in labels))
    return folder


def test_a_graph_model_keeps_the_labels_of_its_classes(tmp_path):
    def graphs(name, labels, **options):
        folder = tu_folder(tmp_path / name, labels)
        return fb.DenseGraphDataModule(folder, split="none", shuffle=False, **options)

    old = graphs("old", [5, 7, 9, 5])
    fitted(models.DenseGIN(old.num_features, old.num_classes), old, tmp_path / "a.ckpt", 1)
    model = models.DenseGIN.load_from_checkpoint(tmp_path / "a.ckpt")
    assert model.class_labels == [[5, 7, 9]]
    with pytest.raises(DataError, match="class 0 is 7 in the data and 5 in the model"):
        quiet_trainer().predict(model, datamodule=graphs("other", [7, 9]))
    fewer = graphs("fewer", [7, 7], ids=model)
    assert (fewer.num_classes, next(iter(fewer.train_dataloader())).y.tolist()) == (3, [1, 1])
    more = graphs("more", [9, 1, 5], ids=model)
    assert (more.class_labels, next(iter(more.train_dataloader())).y.tolist()) == (
        [[5, 7, 9, 1]],
        [2, 3, 0],
    )
    grown = models.DenseGIN(more.num_features, more.num_classes).init_from(model, more)
    assert torch.equal(grown.head[-1].weight[:3], model.head[-1].weight)
