import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import ModelCheckpoint

from freshbatch import DataError, ItemSetDataModule, LinkDataModule
from freshbatch.models import ComplEx, DistMult, GCNAutoEncoder, LinkPairMetrics, LinkRankMetrics
from tests.helpers import quiet_trainer, run_cli
from tests.links.test_epochs import pairs, typed_graph

NAN = float("nan")


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=12), st.data())
def test_ties_take_their_mean_rank(entities, data):
    target = data.draw(st.integers(0, len(entities) - 1))
    scores, filtered = map(torch.tensor, zip(*entities, strict=True))
    rivals = [-score for at, (score, out) in enumerate(entities) if at != target and not out]
    rank = scipy.stats.rankdata([-entities[target][0], *rivals], "average")[0]
    metrics = LinkRankMetrics()
    metrics.update(scores[None].float(), torch.tensor([target]), filtered[None])
    expected = {"mrr": 1 / rank, **{f"hits@{k}": float(rank <= k) for k in (1, 3, 10)}}
    assert {name: float(v) for name, v in metrics.compute().items()} == pytest.approx(expected)


def test_nan_and_constant_scores_do_not_look_good():
    ranks, constant, broken = LinkRankMetrics(), LinkPairMetrics(), LinkPairMetrics()
    ranks.update(torch.tensor([[NAN, 0, 0, 0], [1, NAN, NAN, NAN]]), torch.tensor([0, 0]))
    constant.update(torch.ones(4), torch.ones(4))
    broken.update(torch.tensor([NAN]), torch.tensor([NAN]))
    assert ranks.compute()["mrr"] == 0.25
    assert constant.compute() == {"auc": 0.5, "ap": 0.5}
    assert broken.compute()["auc"] == 0


@pytest.mark.parametrize("model_class", [ComplEx, DistMult])
def test_scores_follow_the_formula(model_class):
    model = model_class(6, 2, dim=4).double()
    entity, relation = model.entities.weight, model.relations.weight
    if model_class is ComplEx:
        entity, relation = (torch.complex(*w.chunk(2, 1)) for w in (entity, relation))
    expected = torch.einsum("hd,d,td->ht", entity, relation[1], entity.conj()).real
    everyone, ones = torch.arange(6), torch.ones(6, dtype=torch.int64)
    torch.testing.assert_close(model(everyone[:, None], ones[0], everyone), expected)
    torch.testing.assert_close(model.score_tails(everyone, ones), expected)
    torch.testing.assert_close(model.score_heads(ones, everyone), expected.T)


def test_the_encoder_is_a_gcn():
    model, features = GCNAutoEncoder(3, 2), torch.randn(3, 2)
    with pytest.raises(DataError, match="no graph"):
        model.embed()
    model.set_graph(torch.tensor([[0, 1, 1], [1, 0, 2]]), features)
    linked = torch.tensor([[1.0, 1, 0], [1, 1, 1], [0, 1, 1]])
    mix = linked / torch.outer(linked.sum(0), linked.sum(0)).sqrt()
    expected = mix @ (mix @ features @ model.first).relu() @ model.second
    torch.testing.assert_close(model.embed(), expected)


@pytest.mark.parametrize("corrupt", ["tail", "head"])
@pytest.mark.parametrize("num_negatives", [2, 20])
def test_both_layouts_give_one_loss(corrupt, num_negatives):
    datamodule = LinkDataModule(corrupt=corrupt, num_negatives=num_negatives, batch_size=32)
    model = ComplEx(datamodule.num_entities, datamodule.num_relations, dim=8)
    torch.nn.init.normal_(model.entities.weight, std=2)
    batch = next(iter(datamodule.train_dataloader()))
    losses = [model.training_step(form, 0) for form in (batch, batch.flatten())]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, model.entities.weight) for x in losses))


def test_resuming_mid_epoch_gives_the_same_weights(tmp_path):
    def fit(ckpt_path=None, **options):
        torch.manual_seed(0)
        datamodule = LinkDataModule(typed_graph(), batch_size=16, corrupt="both")
        model = ComplEx(datamodule.num_entities, datamodule.num_relations, dim=4)
        quiet_trainer(max_epochs=3, **options).fit(model, datamodule, ckpt_path=ckpt_path)
        return model.entities.weight

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=4)
    whole = fit(enable_checkpointing=True, callbacks=[saver])
    assert torch.equal(fit(tmp_path / "step=4.ckpt"), whole)


@pytest.mark.parametrize("model_class", [ComplEx, GCNAutoEncoder])
def test_validating_before_fitting_changes_nothing_in_mixed_precision(model_class):
    def fit(validates):
        torch.manual_seed(0)
        datamodule = LinkDataModule(pairs(30, 30, 90), num_nodes=30)
        model = ComplEx(30, 1, dim=4) if model_class is ComplEx else GCNAutoEncoder(30)
        trainer = quiet_trainer(max_epochs=2, precision="bf16-mixed")
        if validates:
            trainer.validate(model, datamodule, verbose=False)
        trainer.fit(model, datamodule)
        return model.embed()

    assert torch.equal(fit(validates=True), fit(validates=False))


@pytest.mark.parametrize(
    ("sizes", "datamodule", "message"),
    [
        ((10, 6), LinkDataModule(), "num_entities=10, but the data has 400"),
        ((400, 6), LinkDataModule(reciprocal=True), "num_relations=6, but the data has 12"),
        ((400, 6), LinkDataModule(layout="flat", num_negatives=0), "nothing to learn"),
        ((400, 6), ItemSetDataModule(split="random"), "trains on edges"),
    ],
)
def test_a_model_refuses_data_that_it_cannot_learn(sizes, datamodule, message):
    with pytest.raises(DataError, match=message):
        quiet_trainer(max_epochs=1, num_sanity_val_steps=1).fit(ComplEx(*sizes), datamodule)


def test_the_auto_encoder_sees_training_edges_only_and_stores_none(tmp_path):
    datamodule = LinkDataModule(pairs(30, 30, 90), undirected=True, full_ranking=False)
    model, trainer = GCNAutoEncoder(datamodule.num_entities), quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    hits = {f"val/hits@{k}" for k in (1, 3, 10, 20, 50, 100)}
    assert set(trainer.callback_metrics) == {"train/loss", "val/auc", "val/ap", *hits}
    loaded = GCNAutoEncoder.load_from_checkpoint(tmp_path / "model.ckpt")
    with pytest.raises(DataError, match="no graph"):
        loaded.embed()
    loaded.set_graph(datamodule.triples("train")[:, ::2].T)
    assert torch.equal(loaded.embed(), model.embed())
    earlier = GCNAutoEncoder(datamodule.num_entities)  # the first checkpoints held the graph
    earlier.load_state_dict(model.state_dict() | {"_extra_state": model._graph})
    assert torch.equal(earlier.embed(), model.embed())


@pytest.mark.parametrize(
    ("overrides", "least"),
    [
        ((), 0.6),
        (("model=distmult", "datamodule.num_negatives=0"), 0.1),
        (("datamodule.corrupt=both", "datamodule.reciprocal=false", "model=complex"), 0.6),
        (("datamodule.layout=flat", "datamodule.num_negatives=4", "model.dim=32"), 0.4),
    ],
)
def test_the_configs_learn_synthetic_data(tmp_path, capsys, overrides, least):
    metrics = run_cli(tmp_path, "datamodule=link", "trainer.max_epochs=4", *overrides)
    assert metrics["test/mrr"] > least  # chance is 0.016
    assert {"test/hits@1", "test/hits@3", "test/hits@10"} < set(metrics)
    assert "synthetic" in capsys.readouterr().out


def test_the_auto_encoder_finds_communities(tmp_path):
    edges = [(h + 20 * c, t + 20 * c) for c in range(8) for h, t in pairs(20, 20, 90, c)]
    (tmp_path / "graph.txt").write_text("".join(f"{h} {t}\n" for h, t in edges))
    options = "datamodule=link", "model=gae", "trainer.max_epochs=4"
    metrics = run_cli(tmp_path, *options, f"datamodule.source={tmp_path}/graph.txt")
    assert min(metrics["test/auc"], metrics["test/ap"]) > 0.85


def test_a_short_run_on_codex(tmp_path, real_data):
    source = f"datamodule.source={real_data}/codex-s"
    metrics = run_cli(tmp_path, "datamodule=link", source, "trainer.max_epochs=2", "model.dim=32")
    assert metrics["test/mrr"] > 0.25
