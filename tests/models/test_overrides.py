"""All of a model's scores follow the one method that a subclass overrides."""

import cloudpickle
import pytest
import torch

from freshbatch import BPRDataModule, FeverDataModule, LinkDataModule
from freshbatch.models import (
    ComplEx,
    LightGCN,
    MatrixFactorization,
    MultVAE,
    NeuMF,
    Popularity,
    SharedTower,
)
from freshbatch.models.common import overrides
from tests.helpers import quiet_trainer, random_matrix, same
from tests.models.own import TwoTables

USER, EVERY_ITEM = torch.arange(30), torch.arange(40).expand(30, -1)
ITEMS = torch.randint(40, (30, 3), generator=torch.Generator().manual_seed(0))
BIAS = torch.linspace(0, 50, 40)
PAIR_SCORERS = [MatrixFactorization, LightGCN, NeuMF]
RECOMMENDERS = [*PAIR_SCORERS, MultVAE, Popularity, TwoTables]


class Forward:
    def forward(self, user, item):
        assert user.shape == item.shape == (len(user),)  # it need not broadcast
        return super().forward(user, item) + BIAS[item]


class ScoreAll:
    def score_all(self, user):
        return super().score_all(user) + BIAS


class Both(Forward, ScoreAll):
    pass


class AllThree(Both):
    def score_items(self, user, items):
        return super().score_items(user, items) + BIAS[items]


class ForwardByScoreAll:
    def forward(self, user, item):
        return (self.score_all(user) + BIAS).gather(1, item[:, None])[:, 0]


class ScoreAllByScoreItems:
    def score_all(self, user):
        return self.score_items(user, EVERY_ITEM[user]) + BIAS


class ForwardForTheLoss:
    def forward(self, batch):
        raise AssertionError


class ForwardForVectors:
    def forward(self, user, item):
        return self.users(user), self.items(item)


def subclass(parent, *levels):
    for methods in levels:
        parent = type("Own", (methods, parent), {})
    return parent


def seeded(model_class, **options):
    torch.manual_seed(0)
    model = model_class(30, 40, **options).eval()
    if hasattr(model, "set_history"):
        model.set_history(random_matrix())
    return model


def assert_scores(model, expected):
    torch.testing.assert_close(model.score_all(USER), expected)
    torch.testing.assert_close(model.score_items(user=USER, items=ITEMS), expected.gather(1, ITEMS))


@pytest.mark.parametrize(
    ("parent", "methods"),
    [
        *((parent, ScoreAll) for parent in RECOMMENDERS),
        *((parent, methods) for parent in PAIR_SCORERS for methods in (Forward, Both)),
        (MatrixFactorization, AllThree),
        (MatrixFactorization, ForwardByScoreAll),
        (MatrixFactorization, ScoreAllByScoreItems),
    ],
)
def test_a_bias_is_added_once_to_all_scores(monkeypatch, parent, methods):
    monkeypatch.setattr(overrides, "_EXAMPLES_ON_CPU", 500)
    assert_scores(seeded(subclass(parent, methods)), seeded(parent).score_all(USER) + BIAS)


def test_two_levels_each_add_their_bias():
    class Again(subclass(MatrixFactorization, Forward)):
        def score_all(self, user):
            return super().score_all(user) + BIAS

    assert_scores(seeded(Again), seeded(MatrixFactorization).score_all(USER) + 2 * BIAS)


@pytest.mark.parametrize("methods", [ForwardForTheLoss, ForwardForVectors])
def test_a_forward_that_gives_no_scores_is_not_followed(methods):
    expected = seeded(MatrixFactorization).score_all(USER)
    assert_scores(seeded(subclass(MatrixFactorization, methods)), expected)


def test_a_followed_forward_can_be_compiled():
    model = seeded(subclass(MatrixFactorization, Forward))
    compiled = torch.compile(model.forward, backend="eager", fullgraph=True)
    assert torch.equal(compiled(USER, USER), model(USER, USER))


@pytest.mark.parametrize("methods", [Forward, ScoreAll])
def test_mining_and_predictions_follow(methods):
    model = seeded(subclass(MatrixFactorization, methods))
    datamodule = BPRDataModule(random_matrix(), negatives="hard", mask_seen=False, batch_size=9999)
    (lists,) = quiet_trainer().predict(model, datamodule)
    assert lists.item.tolist() == [list(range(39, 29, -1))] * 30
    datamodule.resample(1, scorer=model)
    assert next(iter(datamodule.train_dataloader())).neg.float().mean() > 28


@pytest.mark.parametrize(
    ("parent", "options"),
    [(MatrixFactorization, {}), (MatrixFactorization, {"sparse": True}), (LightGCN, {})],
)
def test_overridden_vectors_are_scored_and_trained(parent, options):
    class Scaled(parent):
        def __init__(self, *sizes, **options):
            super().__init__(*sizes, **options)
            self.scales = torch.nn.Parameter(torch.tensor([20.0, 30.0]))

        def user_vectors(self, user):
            return self.scales[0] * super().user_vectors(user)

        def item_vectors(self):
            return self.scales[1] * super().item_vectors()

    model, expected = seeded(Scaled, **options), 600 * seeded(parent).score_all(USER)
    assert_scores(model, expected)
    torch.testing.assert_close(model(USER[:, None], EVERY_ITEM), expected)
    quiet_trainer(max_epochs=1).fit(model.train(), BPRDataModule(random_matrix()))
    assert (model.scales != torch.tensor([20, 30])).all()


@pytest.mark.parametrize("parent", [NeuMF, MultVAE, Popularity])
def test_vectors_do_not_replace_the_scores_of_a_model_that_has_none(parent):
    class Vectors:
        def user_vectors(self, user):
            return user[:, None].float()

        def item_vectors(self):
            return BIAS[:, None]

    assert_scores(seeded(subclass(parent, Vectors)), seeded(parent).score_all(USER))


@pytest.mark.parametrize("parent", [MatrixFactorization, LightGCN])
@pytest.mark.parametrize("export", [torch.Tensor.detach, lambda table: table.numpy(force=True)])
def test_a_helper_that_exports_vectors_does_not_stop_the_learning(parent, export):
    class Exporting(parent):
        def item_vectors(self):
            return export(super().item_vectors())

        def user_vectors(self):
            raise AssertionError("It takes no users, so it is no override.")

    plain, exporting = seeded(parent), seeded(Exporting)
    quiet_trainer(max_epochs=2).fit(plain.train(), BPRDataModule(random_matrix()))
    with pytest.warns(UserWarning, match="uses its parent's vectors"):
        quiet_trainer(max_epochs=2).fit(exporting.train(), BPRDataModule(random_matrix()))
    torch.testing.assert_close(exporting.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_class_of_a_script_can_be_sent_to_a_worker():
    class Local(ScoreAll, MatrixFactorization):
        pass

    model = seeded(Local)
    assert_scores(cloudpickle.loads(cloudpickle.dumps(model)), model.score_all(USER))


class Negated:
    def forward(self, *inputs):
        return -super().forward(*inputs)


class NegatedRankings:
    def score_tails(self, head, relation):
        return -super().score_tails(head, relation)

    def score_heads(self, relation, tail):
        return -super().score_heads(relation, tail)


class NegatedEverywhere(Negated, NegatedRankings):
    pass


@pytest.mark.parametrize("methods", [Negated, NegatedRankings, NegatedEverywhere])
@pytest.mark.parametrize("reciprocal", [False, True])
def test_link_metrics_and_predictions_follow(methods, reciprocal):
    def results(model):
        trainer = quiet_trainer()
        tails = [batch.tail for batch in trainer.predict(model, datamodule)]
        return trainer.test(model, datamodule, verbose=False)[0], tails

    torch.manual_seed(0)
    edges = torch.randint(20, (200, 3)) % torch.tensor([20, 2, 20])
    datamodule = LinkDataModule(edges, reciprocal=reciprocal)
    sizes = datamodule.num_entities, datamodule.num_relations
    own, mirror = subclass(ComplEx, methods)(*sizes, dim=4), ComplEx(*sizes, dim=4)
    mirror.load_state_dict(own.state_dict())
    mirror.relations.weight.data.neg_()
    (metrics, tails), (expected_metrics, expected_tails) = results(own), results(mirror)
    assert metrics == pytest.approx(expected_metrics)
    assert same(tails, expected_tails)


def test_a_retrievers_candidates_follow_forward_and_its_training_does_not(caplog):
    datamodule = FeverDataModule(batch_size=4, eval_candidates=5, cache=False)
    own = subclass(SharedTower, Negated)(datamodule.vocab_size, dim=8)
    ours = SharedTower(datamodule.vocab_size, dim=8)
    ours.load_state_dict(own.state_dict())
    batch = next(iter(datamodule.val_dataloader()))
    expected = -ours.score(batch.claim, batch.evidence)
    assert same([own.rank(batch)[0], own(batch.claim, batch.evidence)], [expected, expected])
    batch = next(iter(datamodule.train_dataloader()))
    assert own.training_step(batch, 0) == ours.training_step(batch, 0)

    whole_corpus = FeverDataModule(eval_candidates=None, cache=False)
    for model in own, own, ours:
        quiet_trainer(limit_val_batches=1).validate(model, whole_corpus, verbose=False)
    assert caplog.text.count("ranked by the vectors of encode") == 1
