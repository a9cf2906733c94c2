"""What a user's own subclass of BaseDataModule gets. tests/contract holds it to Lightning."""

import copy
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch

import freshbatch
from freshbatch import BaseDataModule, BPRDataModule, DataError, Ragged
from freshbatch.models import MatrixFactorization
from tests.contract.baskets import BasketModel, Baskets, synthetic_baskets
from tests.contract.cases import CASES, Case, equal, one_pass, weights
from tests.helpers import epoch, quiet_trainer, random_matrix, run_cli, same

LISTS = synthetic_baskets(0)
Pair = namedtuple("Pair", "left right")


class Holding(BaseDataModule):
    """Loads whatever it is given, and hands out the examples' numbers."""

    def __init__(self, make_data, **options):
        super().__init__(**options)
        self.make_data, self.filled_later = make_data, {}

    def load(self):
        self.data = self.make_data()
        self.filled_later["ones"] = torch.ones(2)

    def num_examples(self):
        return 5

    def make_batch(self, index, key):
        return (index,)


def test_draws_are_fresh_exact_and_independent_of_how_the_epoch_is_cut():
    first, second = (epoch(Baskets(LISTS, shuffle=False), number) for number in (0, 1))
    assert same(first[:2], second[:2])
    assert not torch.equal(first[2], second[2])
    assert all(
        not {*drawn} & {*held} for drawn, held in zip(second[2].tolist(), LISTS, strict=True)
    )
    shuffled = epoch(Baskets(LISTS), 1)
    assert sorted(torch.cat(shuffled, 1).tolist()) == sorted(torch.cat(second, 1).tolist())
    for options in ({"batch_size": 1}, {"batch_size": 7, "chunk_size": 15}, {"backend": "torch"}):
        assert same(epoch(Baskets(LISTS, **options), 1), shuffled)
    assert not same(epoch(Baskets(LISTS, seed=1), 1), shuffled)


def test_resample_every_keeps_the_draws():
    drawn = [epoch(Baskets(LISTS, shuffle=False, resample_every=2), n)[2] for n in range(3)]
    assert torch.equal(drawn[0], drawn[1])
    assert not torch.equal(drawn[1], drawn[2])


def test_making_a_chunk_at_a_time_gives_the_same_batches():
    class Faster(Baskets):
        def make_batches(self, chunk):
            self.chunks.append(chunk.sizes)
            return chunk.split(*self.make_batch(chunk.index, chunk.key))

        def example_width(self):
            return 20

    faster = Faster(LISTS, batch_size=6, chunk_size=360)
    faster.chunks = []
    wanted = one_pass(Baskets(LISTS, batch_size=6).train_dataloader(), 3)
    assert equal(one_pass(faster.train_dataloader(), 3), wanted)
    assert faster.chunks == [[6, 6, 6], [6, 6, 1]]


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_three_methods_are_enough_to_resume_exactly(tmp_path):
    case = Case(Baskets, synthetic_baskets, lambda _: BasketModel(), {"batch_size": 7})
    case.fit(max_steps=7).save_checkpoint(path := tmp_path / "a.ckpt")
    assert equal(weights(case.fit(path, seed=1)), weights(case.fit()))


def test_tables_move_wherever_load_put_them():
    def data():
        table = Ragged.from_lists([[1, 0]], 2)
        return {"a": [torch.ones(1), "text"], "b": Pair(table, torch.eye(2).to_sparse())}

    datamodule = Holding(data, device="meta", storage="device", backend="torch")
    datamodule.set_elsewhere = torch.ones(1)
    datamodule.setup()
    (tensor, text), (table, sparse) = datamodule.data.values()
    assert (text, table.backend) == ("text", "torch")
    assert all(t.is_meta for t in (tensor, sparse, table.lengths, datamodule.filled_later["ones"]))
    assert not datamodule.set_elsewhere.is_meta


def test_every_difference_in_the_tables_changes_the_fingerprint():
    def fingerprint(data):
        return Holding(lambda: data).state_dict()["fingerprint"]

    zeros = torch.zeros(4, dtype=torch.int32)
    different = [
        *(zeros, zeros + 1, zeros.view(2, 2), zeros.float(), zeros.bfloat16(), zeros[:0], zeros[0]),
        *([zeros, zeros], zeros.to_sparse(), (zeros + 1).to_sparse()),
        *(Ragged.from_lists(rows, 3) for rows in ([[0, 1]], [[1, 0]], [[0], [1]], [[1]], [[]])),
        Ragged.from_lists([[0, 1]], 4),
    ]
    assert len(set(map(fingerprint, different))) == len(different)
    assert fingerprint(zeros.clone()) == fingerprint(zeros)


def test_the_fingerprint_is_that_of_the_tables_as_they_were_loaded():
    changed, untouched = (Holding(lambda: torch.zeros(3)) for _ in range(2))
    changed.setup()
    changed.data += 1
    assert changed.state_dict() == untouched.state_dict()


@dataclass(frozen=True, slots=True)
class Numbers:
    index: torch.Tensor


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [(lambda t: [t], lambda b: b[0]), (Numbers, lambda b: b.index), (lambda t: t, lambda b: b)],
)
def test_host_storage_copies_batches_of_any_usual_form(wrap, unwrap):
    datamodule = Holding(list, device="meta", storage="host")
    datamodule.make_batch = lambda index, key: wrap(index)
    assert [unwrap(batch).is_meta for batch in datamodule.train_dataloader()] == [True]


def test_a_fixed_loader_has_the_same_draws_in_every_pass_and_at_every_size():
    def drawn(name, **options):
        datamodule = Baskets(LISTS, **options)
        datamodule.resample(options.get("batch_size", 0))
        return torch.cat([b[2] for b in datamodule.fixed_loader(9, datamodule.make_batch, name)])

    assert torch.equal(drawn("val"), drawn("val", batch_size=2))
    assert not torch.equal(drawn("val"), drawn("test"))


def test_a_subclass_of_ours_can_load_more():
    class WithPrices(BPRDataModule):
        def load(self):
            super().load()
            self.prices = torch.ones(self.num_items)

    datamodule = WithPrices(random_matrix(), device="meta", storage="device")
    assert datamodule.num_examples() == BPRDataModule(random_matrix()).num_examples()
    assert datamodule.state_dict() != BPRDataModule(random_matrix()).state_dict()
    datamodule.setup()
    assert datamodule.prices.is_meta


def test_a_load_that_failed_is_tried_again():
    results = [torch.ones(1)]
    datamodule = Holding(lambda: results[1], device="meta", storage="device")
    with pytest.raises(IndexError):
        datamodule.setup()
    results.append(results[0])
    datamodule.setup()
    assert datamodule.data.is_meta


def test_mistakes_are_named():
    class Unfinished(Holding):
        make_batch = BaseDataModule.make_batch

    with pytest.raises(NotImplementedError, match="Unfinished must override make_batch"):
        next(iter(Unfinished(list).train_dataloader()))
    with pytest.raises(DataError, match=r"Baskets.num_examples\(\) must be at least 1"):
        Baskets([]).train_dataloader()
    with pytest.raises(TypeError, match="load"):
        BaseDataModule()


def test_it_trains_from_the_command_line(tmp_path):
    folder = tmp_path / "conf"
    for group, text in {
        "datamodule": "# @package _global_\nmonitor: loss\nmode: min\ndatamodule:\n"
        "  _target_: tests.contract.baskets.EvaluatedBaskets\n"
        f"  lists: {LISTS}\n",
        "model": "_target_: tests.contract.baskets.BasketModel\n",
    }.items():
        (folder / group).mkdir(parents=True)
        (folder / group / "baskets.yaml").write_text(text)
    overrides = "--config-dir", str(folder), "datamodule=baskets", "trainer.max_epochs=2"
    assert run_cli(tmp_path / "run", *overrides)["loss"] > 0


@pytest.mark.parametrize("name", [name for name in freshbatch.__all__ if "DataModule" in name])
def test_at_most_one_class_stands_between_a_datamodule_and_the_base(name):
    assert getattr(freshbatch, name).__mro__.index(BaseDataModule) <= 2


def test_a_table_that_load_assigns_again_counts_as_loaded():
    tensor = torch.ones(2)
    datamodule = Holding(lambda: tensor, device="meta", storage="device")
    datamodule.data = tensor
    datamodule.setup()
    assert datamodule.data.is_meta


def test_host_storage_copies_a_sparse_batch_with_repeated_cells():
    datamodule = Holding(list, device="cpu:0", storage="host")
    datamodule.make_batch = lambda index, key: torch.sparse_coo_tensor(
        index[None] % 2, torch.ones(5), (2,), check_invariants=True
    )
    assert [batch.to_dense().tolist() for batch in datamodule.train_dataloader()] == [[3, 2]]


def test_a_subclass_may_have_other_uses_for_our_names():
    class Own(BPRDataModule):
        def __init__(self, source):
            super().__init__(source)
            self.num_examples = self._epoch = self._epochs = self._data = 7
            self.graph = {}
            self.graph["itself"] = self.graph

        @classmethod
        def load(cls, path):
            raise AssertionError("It takes a path, so it is no override.")

    assert same(epoch(Own(random_matrix())), epoch(BPRDataModule(random_matrix())))


@pytest.mark.parametrize("saves_first", [False, True])
def test_a_subclass_keeps_the_hyperparameters_that_it_saves(tmp_path, saves_first):
    class Fold(BPRDataModule):
        def __init__(self, fold=0):
            if saves_first:
                self.save_hyperparameters()
            super().__init__(random_matrix(), seed=fold)
            if not saves_first:
                self.save_hyperparameters()

    trainer = quiet_trainer(max_steps=1)
    trainer.fit(MatrixFactorization(30, 40), datamodule=Fold(3))
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    assert Fold.load_from_checkpoint(path).seed == 3


@pytest.mark.parametrize("name", ["bpr", "fever"])
def test_a_shallow_copy_mines_its_own_negatives(name):
    case = CASES[name]
    original, other = case.datamodule(), case.datamodule()
    before = one_pass(original.train_dataloader(), 0)
    twin = copy.copy(original)
    for datamodule in (twin, other):
        datamodule.resample(1, case.fresh_model())
    assert original.state_dict()["mined"] is None
    assert equal(one_pass(original.train_dataloader(), 0), before)
    assert equal(one_pass(twin.train_dataloader(), 1), one_pass(other.train_dataloader(), 1))


def test_a_setup_that_does_not_call_ours_is_reported(caplog):
    class Forgetful(Baskets):
        def setup(self, stage):
            pass

    quiet_trainer(max_steps=1).fit(BasketModel(), datamodule=Baskets(LISTS))
    assert "super().setup" not in caplog.text
    quiet_trainer(max_steps=1).fit(BasketModel(), datamodule=Forgetful(LISTS))
    assert "Forgetful.setup does not call super().setup" in caplog.text
