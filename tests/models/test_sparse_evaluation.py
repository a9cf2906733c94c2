"""Sparse batches give the figures and lists of dense ones, and go only where they are expected."""

from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, LambdaCallback

import freshbatch as fb
from freshbatch import DataError, Ragged, models
from freshbatch.core.evaluation import TrainerLoader
from tests.contract.cases import triples
from tests.helpers import quiet_trainer, random_matrix
from tests.links.helpers import typed_edges


class Scored(models.Recommender):
    """Its scores are a table that it keeps."""

    def __init__(self, num_users, num_items, **options):
        super().__init__(num_users, num_items, **options)
        self.table = torch.nn.Parameter(torch.randn(num_users, num_items))

    def score_all(self, user):
        return self.table[user]


class Shifted(models.MatrixFactorization):
    def forward(self, user, item):
        return super().forward(user, item) + item % 3


def recommender(kind, **options):
    datamodule = fb.BPRDataModule(random_matrix(70, 90, 0.3), **options)
    return kind(datamodule.num_users, datamodule.num_items, k=[1, 5, 200], top_k=80), datamodule


def link_model(kind, source, **options):
    datamodule = fb.LinkDataModule(source, **options)
    relations = [] if kind is models.GCNAutoEncoder else [datamodule.num_relations]
    return kind(datamodule.num_entities, *relations, dim=2, top_k=25), datamodule


PAIRS = {
    "mf": partial(recommender, partial(models.MatrixFactorization, dim=2)),
    "mf-unmasked": partial(recommender, models.MatrixFactorization, mask_seen=False),
    "lightgcn": partial(recommender, partial(models.LightGCN, layers=0)),
    "gmf": partial(recommender, partial(models.NeuMF, variant="gmf")),
    "neumf": partial(recommender, models.NeuMF, eval_batch_size=33),
    "multvae": partial(recommender, partial(models.MultVAE, hidden=6)),
    "popularity": partial(recommender, models.Popularity),
    "scored": partial(recommender, Scored),
    "shifted": partial(recommender, Shifted),
    "complex": partial(link_model, models.ComplEx, triples(0), eval_negatives=2),
    "reciprocal": partial(link_model, models.DistMult, triples(0), reciprocal=True),
    "typed": partial(link_model, models.ComplEx, typed_edges(), eval_batch_size=5),
    "gae": partial(link_model, models.GCNAutoEncoder, triples(0)[:, ::2]),
}


def built(name, weights="tied", **options):
    torch.manual_seed(0)
    model, datamodule = PAIRS[name](**options)
    for weight in model.parameters():
        weight.data = torch.randn_like(weight)
        if weights != "random":  # whole numbers tie often, and no product of them is rounded
            weight.data.round_()
        if weights == "broken" and weight.ndim == 2:
            weight.data[1::7, 0], weight.data[3::11, 1] = torch.nan, -torch.inf
    return model, datamodule


def evaluated(model, datamodule, **flags):
    trainer = quiet_trainer(**flags)
    (metrics,) = trainer.validate(model, datamodule=datamodule, verbose=False)
    metrics |= trainer.test(model, datamodule=datamodule, verbose=False)[0]
    return metrics, isinstance(trainer.test_dataloaders, TrainerLoader)


@pytest.mark.parametrize("name", PAIRS)
def test_metrics_and_lists_are_those_of_dense_batches(name, tmp_path):
    weights, results = "random" if name in ("multvae", "gae") else "tied", {}
    for layout in ("dense", "auto"):
        model, datamodule = built(name, weights, eval_layout=layout)
        metrics, is_sparse = evaluated(model, datamodule)
        assert is_sparse == (layout == "auto")
        batches = quiet_trainer().predict(model, datamodule=datamodule)
        lists = [
            torch.cat(c)
            for c in zip(*(b[: 3 + ("tail" in b._fields)] for b in batches), strict=True)
        ]
        results[layout] = metrics, lists
    assert results["auto"][0] == results["dense"][0]
    torch.testing.assert_close(results["auto"][1], results["dense"][1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["mf", "scored", "complex", "typed"])
def test_nan_and_inf_count_as_in_dense_batches_and_stop_a_prediction(name):
    model, datamodule = built(name, "broken")
    before = [weight.clone() for weight in model.parameters()]
    dense, _ = evaluated(*built(name, "broken", eval_layout="dense"))
    assert evaluated(model, datamodule) == (dense, True)
    torch.testing.assert_close([*model.parameters()], before, equal_nan=True)
    with pytest.raises(DataError, match="gives NaN scores"):
        quiet_trainer().predict(model, datamodule=datamodule)


@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed", "64-true"])
@pytest.mark.parametrize("name", ["mf", "popularity", "typed"])
def test_each_precision_gives_the_metrics_of_dense_batches(name, precision):
    dense, _ = evaluated(*built(name, "random", eval_layout="dense"), precision=precision)
    assert evaluated(*built(name, "random"), precision=precision) == (dense, True)


HOOKS = [
    "validation_step",
    "on_validation_batch_start",
    "on_validation_batch_end",
    "on_before_batch_transfer",
    "on_after_batch_transfer",
]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("name", ["mf", "complex"])
def test_a_subclass_that_sees_the_batches_gets_dense_ones(name, hook):
    model, datamodule = built(name)
    seen, parent = [], type(model)

    def method(self, *arguments, **keywords):
        seen.extend(type(a) for a in arguments if isinstance(a, tuple))
        return getattr(parent, hook)(self, *arguments, **keywords)

    model.__class__ = type("Own", (parent,), {hook: method})
    evaluated(model, datamodule)
    assert set(seen) == {fb.RankingBatch if name == "mf" else fb.LinkEvalBatch}


def test_everybody_but_the_trainer_gets_dense_batches():
    model, datamodule = built("mf")
    seen = []

    def look(trainer, *_):
        loaders = trainer.val_dataloaders, datamodule.val_dataloader()
        seen.extend(type(batch) for loader in loaders for batch in loader)

    hooks = "on_validation_start", "on_validation_epoch_end", "on_train_epoch_end"
    trainer = quiet_trainer(max_epochs=2, callbacks=[LambdaCallback(**dict.fromkeys(hooks, look))])
    scored, scores = [], model._tiled_scores
    model._tiled_scores = lambda batch: scored.append(len(batch.user)) or scores(batch)
    trainer.fit(model, datamodule=datamodule)
    look(trainer)
    assert seen == [fb.RankingBatch] * 14
    assert scored == [70, 70]


def test_callbacks_and_datamodules_that_see_the_batches_get_dense_ones():
    class Writer(BasePredictionWriter):
        def write_on_batch_end(self, trainer, pl_module, prediction, indices, batch, *_):
            seen.append(type(batch))

    class Wrapping(fb.BPRDataModule):
        def test_dataloader(self):
            seen.extend(map(type, loader := super().test_dataloader()))
            return loader

    seen, (model, _) = [], built("mf")
    watcher = LambdaCallback(on_validation_batch_start=lambda *a: seen.append(type(a[2])))
    trainer = quiet_trainer(callbacks=[watcher, Writer()])
    for stage in (trainer.validate, trainer.test, trainer.predict):
        stage(model, datamodule=Wrapping(random_matrix(70, 90, 0.3)))
    assert seen == [fb.RankingBatch, fb.RankingBatch, fb.PredictBatch]


def test_a_link_model_with_its_own_scores_keeps_dense_batches():
    class Halved(models.DistMult):
        def score_tails(self, head, relation):
            return super().score_tails(head, relation) / 2

    assert not evaluated(*link_model(Halved, triples(0)))[1]
    with pytest.raises(DataError, match="Leave eval_layout out"):
        evaluated(*link_model(Halved, triples(0), eval_layout="sparse"))


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_any_model_can_ask_for_sparse_batches(precision):
    class Stranger(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.users, self.items = model.users, model.items
            self.metrics = models.RankingMetrics([1, 5])
            self.coverage = models.Coverage(model.num_items, 5)

        def validation_step(self, batch, batch_idx):
            user, target, seen = batch
            _, ids = fb.top_k(self.users(user), self.items.weight, 5, exclude=seen)
            self.metrics.update(ids, target)
            self.coverage.update(ids=ids)

    model, datamodule = built("mf", "random", eval_layout="sparse", eval_batch_size=16)
    stranger = Stranger(model)
    quiet_trainer(precision=precision).validate(stranger, datamodule=datamodule)
    dense, _ = evaluated(*built("mf", "random", eval_layout="dense"))
    found = stranger.metrics.compute() | stranger.coverage.compute()
    assert found == pytest.approx({name: dense[f"val/{name}"] for name in found})


def test_sparse_batches_hold_the_cells_of_the_dense_ones_as_working_tables():
    dense, sparse = (built("mf", eval_layout=layout)[1] for layout in ("dense", "sparse"))
    (masks,), (tables,) = dense.test_dataloader(), sparse.test_dataloader()
    rows, ids = torch.arange(len(masks.user)), torch.arange(90)
    for mask, table in zip(masks[1:], tables[1:], strict=True):
        assert torch.equal(table.contains(rows[:, None], ids), mask)
        assert torch.equal(table.lengths, mask.sum(1))
        assert not mask.gather(1, table.draw_absent(rows, 50, key=0)).any()
    scores, by_table, by_mask = torch.rand(len(rows), 90), *(models.RankingMetrics() for _ in "ab")
    by_table.update(scores, *tables[1:])
    by_mask.update(scores, *masks[1:])
    assert by_table.compute() == by_mask.compute()


@pytest.mark.parametrize(
    ("ids", "seen", "message"),
    [
        ([[0]], None, "k of at least 2"),
        ([[1, 1]], None, "distinct ids below 3"),
        ([[0, 3]], None, "distinct ids below 3"),
        ([[0, 1], [0, 1]], None, "2 lists for 1 rows"),
        ([[0, 1]], Ragged.from_lists([[2]], 3), "Give seen to top_k"),
    ],
)
def test_wrong_lists_are_refused(ids, seen, message):
    with pytest.raises(DataError, match=message):
        models.RankingMetrics(2).update(torch.tensor(ids), Ragged.from_lists([[1]], 3), seen)


def test_metrics_refuse_both_forms_at_once():
    scores = torch.ones(1, 2)
    with pytest.raises(DataError, match="either scores"):
        models.Coverage(2, 1).update(scores, ids=torch.tensor([[0]]))
    with pytest.raises(DataError, match="either scores"):
        models.LinkRankMetrics().update(scores, torch.tensor([0]), ranks=torch.ones(1))


def test_a_model_of_another_size_is_refused():
    with pytest.raises(DataError, match="built for 95 items, but the data has 90"):
        evaluated(models.MatrixFactorization(70, 95), built("mf")[1])
