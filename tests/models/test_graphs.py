import copy

import pytest
import torch

from freshbatch import DataError, DenseGraphDataModule
from freshbatch.graphs.synthetic import synthetic_graphs
from freshbatch.models import DenseGCN, DenseGIN, GraphTransformer
from freshbatch.models.graphs.dense_layers import MaskedBatchNorm
from tests.graphs.helpers import assert_same, graph, hetero, packed, random_graphs
from tests.helpers import quiet_trainer, run_cli

MODELS = [DenseGIN, DenseGCN, GraphTransformer]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("node_level", [False, True])
@pytest.mark.parametrize("model_class", MODELS)
def test_outputs_gradients_and_statistics_ignore_the_padding(model_class, node_level):
    graphs, results = random_graphs(), []
    assert any(one.num_nodes == 0 for one in graphs)
    original = model_class(3, 3, node_level=node_level).double()
    loose = {"max_nodes": 16, "max_edges": 30, "float_pad": float("nan"), "int_pad": -1}
    for options in ({}, loose, loose | {"adj": False}, {"adj": "edge_attr"}):
        model, (batch,) = copy.deepcopy(original), packed(graphs, **options)
        out = model(batch)[batch.node_mask] if node_level else model(batch)
        out.square().sum().backward()
        results.append([out, [p.grad for p in model.parameters()], list(model.buffers())])
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])


@pytest.mark.parametrize("model_class", MODELS)
def test_a_graph_scores_the_same_alone(model_class):
    graphs, model = random_graphs(), model_class(3, 3).double().eval()
    alone = torch.cat([model(batch) for batch in packed(graphs, 1)])
    torch.testing.assert_close(alone, model(packed(graphs)[0]))


def test_masked_batch_norm_is_batch_norm_of_the_real_nodes():
    (batch,) = packed(random_graphs(), float_pad=50.0)
    ours, theirs = MaskedBatchNorm(3), torch.nn.BatchNorm1d(3, momentum=0.5)
    for training in (True, False):
        found = ours.train(training)(batch.x, batch.node_mask[..., None])[batch.node_mask]
        torch.testing.assert_close(found, theirs.train(training)(batch.x[batch.node_mask]))


def test_fixed_sizes_compile_once():
    graphs_compiled = []

    def backend(traced, inputs):
        graphs_compiled.append(traced)
        return traced

    model = DenseGIN(3, 3, num_layers=1).eval()
    compiled = torch.compile(model.forward, backend=backend, fullgraph=True)
    for batch in packed(random_graphs(), 4, max_nodes=9, max_edges=20):
        torch.testing.assert_close(compiled(batch), model(batch))
    assert len(graphs_compiled) == 1


def kinds(one):
    return torch.from_numpy(one["x"]).argmax(1)


@pytest.mark.parametrize(
    ("target", "metric", "low", "high"),
    [
        (lambda one: kinds(one).where(kinds(one) > 0, -1), "accuracy", 0.95, 1),
        (lambda one: torch.from_numpy(one["x"][:, :2]), "mae", 0, 0.1),
        (lambda one: [len(one["x"]) / 30, float("nan")], "mae", 0, 0.2),
        (lambda one: [len(one["x"]) > 35, len(one["x"]) <= 35], "accuracy", 0.8, 1),
    ],
)
def test_node_regression_and_multi_column_targets_are_learnt(target, metric, low, high):
    dm = DenseGraphDataModule([g | {"y": target(g)} for g in synthetic_graphs(160)], batch_size=16)
    model = DenseGIN(dm.num_features, dm.num_classes, dm.num_targets, num_layers=1, lr=0.01)
    trainer = quiet_trainer(max_epochs=6, limit_val_batches=0)
    trainer.fit(model, dm)
    assert low <= trainer.test(model, dm, verbose=False)[0][f"test/{metric}"] <= high


@pytest.mark.parametrize("options", [{}, {"max_batch_nodes": 400}])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, options):
    def fit(stop, resume=None):
        torch.manual_seed(0)
        model, trainer = DenseGIN(8, 3, num_layers=1), quiet_trainer(max_epochs=stop)
        dm = DenseGraphDataModule(synthetic_graphs(60), batch_size=16, **options)
        trainer.fit(model, dm, ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return model.state_dict()

    whole = fit(3)
    fit(1)
    assert_same(fit(3, tmp_path / "last.ckpt"), whole)
    assert_same(DenseGIN.load_from_checkpoint(tmp_path / "last.ckpt").state_dict(), whole)


def test_unfit_batches_are_refused():
    with pytest.raises(DataError, match="homogeneous"):
        DenseGIN(2, 2)(packed([hetero(2)])[0])
    with pytest.raises(DataError, match="x has 2 features"):
        DenseGIN(3, 2)(packed([graph(2)])[0])
    with pytest.raises(DataError, match="Classes must be integers"):
        DenseGIN(2, 2).training_step(packed([graph(2, y=0.5)])[0], 0)
    with pytest.raises(DataError, match="must divide"):
        GraphTransformer(2, 2, num_heads=5)


@pytest.mark.parametrize("model", ["graph", "dense_gcn", "graph_transformer"])
def test_each_model_learns_from_the_command_line(tmp_path, model):
    chosen = [] if model == "graph" else [f"model={model}"]
    metrics = run_cli(tmp_path, "datamodule=graph", *chosen, "trainer.max_epochs=3")
    assert metrics["test/accuracy"] > 0.55  # three classes


def test_a_fold_of_real_data_from_the_command_line(tmp_path, real_data):
    source = f"datamodule.source={real_data / 'tu' / 'MUTAG.zip'}"
    options = "datamodule.fold=3", "model=dense_gin", "trainer.max_epochs=10"
    assert run_cli(tmp_path, "datamodule=graph", source, *options)["val/loss"] < 0.6


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_validating_first_does_not_change_the_fit(precision):
    figures = []
    for validates_first in (False, True):
        torch.manual_seed(0)
        model, datamodule = DenseGIN(3, 3), DenseGraphDataModule(random_graphs(30))
        trainer = quiet_trainer(max_epochs=1, precision=precision)
        if validates_first:
            trainer.validate(model, datamodule, verbose=False)
        trainer.fit(model, datamodule)
        figures.append(trainer.callback_metrics["val/loss"].item())
    assert figures[0] == figures[1]


def test_edges_held_as_adj_t_reach_the_models_and_the_degree():
    plain = [{"num_nodes": n, "edge_index": [[0, 2], [1, 1]]} for n in (3, 4)]
    transposed = [
        {"adj_t": one.T.to_sparse()} for one in (packed([graph])[0].adj[0] for graph in plain)
    ]
    options = {"missing_features": "degree", "float_pad": 9.0, "num_negatives": 20}
    (expected,), (found,) = packed(plain, **options), packed(transposed, **options)
    assert_same([found.x, found.neg_edge_index], [expected.x, expected.neg_edge_index])
    model = DenseGIN(1, 2).eval()
    torch.testing.assert_close(model(found), model(expected))
