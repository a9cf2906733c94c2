"""Low ratings and rows with no click, weights for pairs, and evaluation among popular items."""

import numpy as np
import pytest
import torch

import freshbatch as fb
from freshbatch import DataError, models
from tests.helpers import epoch, quiet_trainer, same
from tests.serving.helpers import fitted, lists, table

KINDS = [fb.BPRDataModule, fb.ObservationDataModule, fb.UserBatchDataModule]


def ratings(values=(-1, 0, 1, 5)):
    """Rows of user, item, value and time, and the values as a matrix that is NaN where unseen."""
    random = np.random.default_rng(0)
    matrix = np.where(random.random((30, 40)) < 0.5, random.choice(values, (30, 40)), np.nan)
    user, item = np.nonzero(~np.isnan(matrix))
    return [
        *zip(user, item, matrix[user, item], random.permutation(len(user)), strict=True)
    ], matrix


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(
    "options", [{}, {"keep_zeros": True}, {"min_value": 4}, {"split": "users"}]
)
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_that_was_seen_is_recommended(kind, options, layout):
    rows, matrix = ratings()
    datamodule = kind(table(rows), eval_layout=layout, **options)
    model = models.Popularity(datamodule.num_users, datamodule.num_items, top_k=40)
    (batch,) = quiet_trainer().predict(model, datamodule=datamodule)
    served = lists(model.recommend(k=40, data=datamodule))
    for user, items in zip(batch.user_id, batch.item_id, strict=True):
        unseen = set(np.flatnonzero(np.isnan(matrix[user]))) & set(datamodule.item_ids)
        assert set(items) - {None} == set(served[user]) == unseen


def test_serving_knows_the_pairs_of_users_and_items_that_cleaning_removed():
    rows = [(user, item, 5) for user in "abc" for item in "wxyz" if (user, item) != ("a", "z")]
    old = fb.UserBatchDataModule(table(rows), split="none")
    model = models.EASE(3, 4).solve(old)
    new = [*rows[:2], ("b", "w", 5), ("b", "x", 5), ("a", "z", 1), ("new", "w", 5), ("new", "y", 2)]
    datamodule = fb.UserBatchDataModule(table(new), min_value=4, k_core=2)
    assert (datamodule.user_ids.tolist(), datamodule.item_ids.tolist()) == (["a", "b"], ["w", "x"])
    result = model.recommend(["a", "new"], data=datamodule)
    assert lists(result) == {"a": ["y"], "new": ["x", "z"]}
    assert result.schema.metadata[b"new_users"] == b"1"


@pytest.mark.parametrize("eval_negatives", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_dislikes_are_never_targets(kind, eval_negatives):
    rows, matrix = ratings()
    datamodule = kind(table(rows), keep_zeros=True, eval_negatives=eval_negatives)
    for split in ("val", "test"):
        held_out, targets = datamodule.matrix(split), np.zeros((30, 40), bool)
        for user, items, _ in getattr(datamodule, f"{split}_dataloader")():
            if eval_negatives:
                targets[user, items[:, 0]] = True
                assert np.isnan(matrix[user[:, None], items[:, 1:]]).all()
            else:
                targets[user] = items
                assert items.any(1).all()
        assert np.array_equal(targets, held_out.toarray() > 0)
        assert targets.sum() < held_out.nnz


def test_dislikes_are_never_positives():
    rows, matrix = ratings()
    options = {"keep_zeros": True, "split": "none"}
    datamodule = fb.BPRDataModule(table(rows), num_negatives=1, **options)
    user, pos, neg = epoch(datamodule)
    assert len(user) == (matrix > 0).sum()
    assert (matrix[user, pos] > 0).all()
    assert not (matrix[user, neg] > 0).any()
    assert not datamodule.is_training_pair(user, neg).any()
    user, item, label = epoch(fb.ObservationDataModule(table(rows), binarize=True, **options))
    assert np.array_equal(label, matrix[user, item] > 0)
    user, items = epoch(fb.UserBatchDataModule(table(rows), binarize=True, **options))
    assert np.array_equal(items, matrix[user] > 0)
    popularity = models.Popularity(30, 40).take_ids(datamodule).score_all(user[:1])[0]
    assert (np.diff((matrix > 0).sum(0)[popularity.argsort()]) >= 0).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep_zeros": True},
        {"min_value": 4},
        {"layout": "grouped"},
        {"negatives": "popularity"},
    ],
)
def test_a_share_of_the_negatives_are_the_users_own_dislikes(options):
    rows, matrix = ratings((0, 1, 5, 5))
    matrix[0][matrix[0] < 5] = np.nan  # this user has no dislikes
    rows = [row for row in rows if not np.isnan(matrix[row[:2]])]
    is_disliked = matrix < options.get("min_value", 1)

    def negatives(share, **more):
        settings = {"split": "none", "num_negatives": 20, "dislike_share": share}
        return epoch(fb.BPRDataModule(table(rows), **settings | options | more))

    (user, _, plain), mixed = negatives(0), negatives(0.3)
    user = user.view(-1, *[1] * (plain.ndim - 1)).expand_as(plain)
    is_changed = mixed[2] != plain
    assert is_disliked[user[is_changed], mixed[2][is_changed]].all()
    assert is_changed[user > 0].float().mean() == pytest.approx(0.3, abs=0.025)
    assert not is_changed[user == 0].any()
    assert same(mixed, negatives(0.3, backend="torch", chunk_size=500, batch_size=7))
    assert np.array_equal(is_disliked[user, negatives(1)[2]][user > 0].all(), True)


@pytest.mark.parametrize("split", ["time", "global_time"])
def test_training_learns_of_no_later_dislike(split):
    rows, _ = ratings((1, 5))
    time = np.full((30, 40), np.nan)
    for user, item, _, moment in rows:
        time[user, item] = moment
    options = {"min_value": 4, "split": split, "test_size": 0.4, "num_negatives": 20}
    datamodule = fb.BPRDataModule(table(rows), dislike_share=1, **options)
    time = time[datamodule.user_ids][:, datamodule.item_ids]
    held_out = (datamodule.matrix("val") + datamodule.matrix("test")).toarray() > 0
    first_held_out = np.where(held_out, time, np.inf).min(1)
    user, _, neg = epoch(datamodule)
    has_dislikes = np.array([not np.isnan(time[u, neg[user == u]]).any() for u in range(30)])[user]
    assert has_dislikes.mean() > 0.9
    assert (time[user, neg] < first_held_out[user])[has_dislikes].all()


@pytest.mark.parametrize("weight_column", ["importance", 3, "value"])
@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "grouped"}, {"distinct": True, "num_negatives": 9}, {"backend": "torch"}, None],
)
def test_batches_carry_each_pairs_weight(weight_column, options, tmp_path):
    rows, matrix = ratings((1, 2, 5))
    weights = matrix.copy()
    if weight_column != "value":
        weights = np.arange(1200).reshape(30, 40) / 4
    source = table(
        [(*row[:3], weights[row[:2]]) for row in rows], ("user", "item", "rating", "importance")
    )
    kind = fb.ObservationDataModule if options is None else fb.BPRDataModule
    plain, weighted = (
        kind(source, weight_column=c, chunk_size=900, batch_size=50, **options or {})
        for c in (None, weight_column)
    )
    batch_type = fb.WeightedObservationBatch if options is None else fb.WeightedBPRBatch
    assert type(next(iter(weighted.train_dataloader()))) is batch_type
    *columns, weight = epoch(weighted, 1)
    assert same(columns, epoch(plain, 1))
    expected = weights[columns[0], columns[1]]
    assert np.array_equal(
        weight, np.where(columns[2] > 0, expected, 1) if options is None else expected
    )


@pytest.mark.parametrize(("repeats", "expected"), [("max", 3), ("sum", 5), ("last", 2)])
def test_the_weights_of_repeated_rows_merge_as_values_do(repeats, expected):
    source = table([("a", "x", 3), ("a", "x", 2), ("b", "y", 0)], ("user", "item", "weight"))
    options = {"repeats": repeats, "num_negatives": 1, "shuffle": False}
    assert epoch(fb.BPRDataModule(source, weight_column="weight", **options))[3].tolist() == [
        expected,
        0,
    ]


@pytest.mark.parametrize("kind", [models.MatrixFactorization, models.LightGCN, models.NeuMF])
def test_a_weight_of_two_counts_like_a_repeated_example(kind):
    rows, _ = ratings((1,))
    is_pointwise = kind is models.NeuMF
    datamodule = KINDS[is_pointwise](table(rows), weight_column="value", batch_size=3)
    model = kind(30, 40, **({} if is_pointwise else {"l2": 0})).take_ids(datamodule)
    fitted(model, datamodule, epochs=0)
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    batch = next(iter(datamodule.train_dataloader()))._replace(weight=torch.tensor([2.0, 0, 1]))
    repeated = tuple(column[[0, 0, 2]] for column in batch[:3])
    assert model.training_step(batch, 0).item() == pytest.approx(
        model.training_step(repeated, 0).item(), rel=1e-5
    )
    assert model.training_step(batch._replace(weight=torch.zeros(3)), 0).item() == 0


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(0, 0, 1), (1, 1, 1)], {"dislike_share": 0.5}, "has none in training"),
        ([(0, 0, 1)], {"dislike_share": 1.5}, "from 0 to 1"),
        ([(0, 0, 1)], {"dislike_share": 0.5, "distinct": True}, "too few dislikes"),
        ([(0, 0, -1), (1, 1, -2)], {}, "no training pair whose value is above 0"),
        ([(0, 0), (1, 1)], {"weight_column": "value"}, "needs values"),
        ([(0, 0, 1), (1, 1, -1)], {"weight_column": "rating"}, "row 1.*weight -1 is below 0"),
        ([(0, 0, 1)], {"weight_column": "wait"}, "wait"),
        ([(0, 0, 1)], {"eval_sampling": "popularity"}, "Set that to a number"),
        ([(0, 0, 1)], {"split": "users", "input_size": 0}, "above 0"),
    ],
)
def test_wrong_options_are_refused(rows, options, message):
    with pytest.raises(DataError, match=message):
        fb.BPRDataModule(table(rows), **options).setup()


def test_popular_negatives_follow_sampling_without_replacement():
    counts = np.array([60, 30, 10])
    train = [(f"t{user}", item) for item, count in enumerate(counts) for user in range(count)]
    source = {"train": table(train), "test": table([(f"u{user}", 3) for user in range(6000)])}

    def negatives(count):
        datamodule = fb.UserBatchDataModule(
            source, eval_negatives=count, eval_sampling="popularity"
        )
        return torch.cat([batch.candidates[:, 1:] for batch in datamodule.test_dataloader()])

    first, second = negatives(2).T
    share = counts / counts.sum()
    expected = np.outer(share / (1 - share), share) * (1 - np.eye(3))
    found = np.bincount(3 * first + second, minlength=9).reshape(3, 3) / len(first)
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert (negatives(3).sort().values == torch.arange(3)).all()
    source["test"] = table([("t0", 3)])
    with pytest.raises(DataError, match="lacks only 0 items that are in training"):
        negatives(1)
