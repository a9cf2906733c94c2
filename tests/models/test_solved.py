"""EASE and ALS give what their papers' formulas give, and fit Lightning's loop."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import freshbatch as fb
from freshbatch import DataError, models
from freshbatch.models.recsys import least_squares
from tests.helpers import quiet_trainer, random_matrix

KINDS = [fb.BPRDataModule, fb.ObservationDataModule, fb.UserBatchDataModule]


def exact_vectors(extra, vectors, l2):
    """Equation 4 of Hu et al. (2008), in float64."""
    vectors, solutions = vectors.double().numpy(), []
    for row in extra:
        confidence = 1 + np.nan_to_num(row)
        left = vectors.T * confidence @ vectors + l2 * np.eye(vectors.shape[1])
        solutions.append(np.linalg.solve(left, vectors.T @ (confidence * ~np.isnan(row))))
    return np.array(solutions)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    matrix = random_matrix().toarray() - 1  # a rating of 1 becomes a dislike
    datamodule = fb.BPRDataModule(scipy.sparse.csr_array(matrix), split="none")
    model, liked = models.EASE(30, 40, l2=3).solve(datamodule), (matrix > 0).astype(float)
    for item in range(40):
        others = np.delete(liked, item, axis=1)
        weights = np.linalg.solve(others.T @ others + 3 * np.eye(39), others.T @ liked[:, item])
        np.testing.assert_allclose(model.weight[:, item], np.insert(weights, item, 0), atol=1e-5)
    np.testing.assert_allclose(
        model.score_all(torch.arange(30)), liked @ model.weight.numpy(), atol=1e-5
    )
    np.testing.assert_allclose(model(torch.tensor(matrix)), liked @ model.weight.numpy(), atol=1e-5)


def test_ease_refuses_a_catalogue_that_cannot_fit_and_says_what_would():
    with pytest.raises(DataError, match=r"120 GB.*26,754 items would fit.*k_core.*model=als"):
        models.EASE(10, 100_000)
    with pytest.raises(DataError, match="this machine's"):
        models.EASE(10, 10_000_000, max_bytes=1e18)
    with pytest.raises(DataError, match="Raise it"):
        models.EASE(2, 3, l2=0).solve(fb.UserBatchDataModule(np.array([[0, 0], [1, 2]])))


@pytest.mark.parametrize("by", ["kernel", "torch", "torch in blocks"])
@pytest.mark.parametrize("steps", [2, 30])
def test_least_squares_converges_to_the_exact_vectors(by, steps, monkeypatch):
    torch.manual_seed(0)
    extra, vectors, start = (
        random_matrix().toarray().astype(np.float32),
        torch.randn(40, 6),
        torch.randn(30, 6),
    )
    extra[[0, 7, 29]] = 0
    rows = least_squares.WeightedRows.of(scipy.sparse.csr_array(extra), torch.device("cpu"))
    solver = least_squares.LeastSquares(vectors, 0.5)
    by_kernel = solver.solve(rows, steps, start)
    if by != "kernel":
        monkeypatch.setattr(least_squares, "_improve_by_kernel", least_squares._improve_by_torch)
        monkeypatch.setattr(least_squares, "_GATHERED", 100 if by == "torch in blocks" else 10**6)
    found = solver.solve(rows, steps, start)
    np.testing.assert_allclose(found, by_kernel, atol=1e-4)
    exact = exact_vectors(np.where(extra > 0, extra, np.nan), vectors, 0.5)
    assert np.allclose(found, exact, atol=1e-4) == (steps == 30)


@pytest.mark.parametrize("weighted", [False, True])
def test_als_ends_with_exact_items_and_folds_users_in_exactly(weighted):
    matrix = random_matrix().toarray()
    user, item = matrix.nonzero()
    extra = np.where(matrix > 0, 2.0 * (6 - matrix if weighted else matrix), np.nan)
    columns = {
        "user": user,
        "item": item,
        "rating": matrix[user, item],
        "w": 6 - matrix[user, item],
    }
    source = pa.table(columns)
    datamodule = fb.BPRDataModule(source, split="none", weight_column="w" if weighted else None)
    model = models.ALS(30, 40, dim=5, l2=0.5, alpha=2, steps=12).solve(datamodule)
    np.testing.assert_allclose(model.items, exact_vectors(extra.T, model.users, 0.5), atol=1e-4)
    result = model.recommend(103, data=source.set_column(0, "user", [user + 100]))
    scores = model.items.numpy() @ exact_vectors(extra[3:4], model.items, 0.5)[0]
    np.testing.assert_allclose(result["score"], np.sort(scores[matrix[3] == 0])[:-11:-1], atol=1e-4)


def test_als_has_the_same_bits_on_any_number_of_threads():
    datamodule, before, results = fb.BPRDataModule(), torch.get_num_threads(), []
    extra = datamodule.matrix()
    solver = least_squares.LeastSquares(torch.randn(extra.shape[1], 16), 1)
    rows = least_squares.WeightedRows.of(extra, torch.device("cpu"))
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(torch.zeros(len(rows), 16))
            least_squares._improve_by_kernel(solver._whitened, rows, 3, results[-1])
    finally:
        torch.set_num_threads(before)
    assert results[0].abs().sum(1).min() > 0
    assert torch.equal(*results)


@pytest.mark.parametrize("flags", [{}, {"min_epochs": 2}, {"precision": "bf16-mixed"}])
@pytest.mark.parametrize("data", KINDS)
@pytest.mark.parametrize("kind", [models.EASE, models.ALS])
def test_a_trainer_solves_once_validates_and_saves(kind, data, flags, tmp_path):
    def new():
        torch.manual_seed(0)
        return kind(30, 40, l2=1)

    datamodule, model = data(random_matrix(), batch_size=16), new()
    trainer = quiet_trainer(
        max_epochs=9, enable_checkpointing=True, default_root_dir=tmp_path, **flags
    )
    trainer.fit(model, datamodule=datamodule)
    assert "val/ndcg@10" in trainer.callback_metrics
    assert flags.get("min_epochs") or trainer.global_step == 1
    path, expected = (
        trainer.checkpoint_callback.best_model_path,
        new().solve(datamodule).state_dict(),
    )
    torch.testing.assert_close(
        kind.load_from_checkpoint(path).state_dict(), expected, rtol=0, atol=0
    )
    quiet_trainer(max_epochs=9).fit(model, datamodule=datamodule, ckpt_path=path)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [models.EASE, models.ALS])
def test_solving_needs_the_whole_data_in_one_process(kind):
    datamodule = fb.BPRDataModule(random_matrix())
    with pytest.raises(DataError, match="and not a loader"):
        quiet_trainer(max_epochs=1).fit(kind(30, 40), datamodule.train_dataloader())
    with pytest.raises(DataError, match=r"built for 31 users"):
        kind(31, 40).solve(datamodule)
