"""Real CUDA against the CPU. With a GPU, the tests marked `triton` run the kernels on it too."""

import pytest
import torch

from freshbatch import (
    BPRDataModule,
    FeverDataModule,
    ObservationDataModule,
    UserBatchDataModule,
    ops,
)
from freshbatch.models import BiEncoder, MatrixFactorization, Popularity, RankingMetrics
from tests.contract.cases import CASES, claims, equal, one_pass, tensors
from tests.helpers import epoch, quiet_trainer, random_matrix, same
from tests.models.helpers import MODELS, build

pytestmark = pytest.mark.gpu

MODULES = [
    (BPRDataModule, {}),
    (BPRDataModule, {"layout": "grouped", "distinct": True}),
    (BPRDataModule, {"negatives": "popularity"}),
    (ObservationDataModule, {}),
    (UserBatchDataModule, {}),
]


@pytest.mark.parametrize(("module", "options"), MODULES)
@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("density", [0.005, 0.5])
def test_cuda_gives_the_cpus_bits(module, options, backend, density):
    source = random_matrix(1000, 2000, density)
    columns = epoch(module(source, device="cuda", backend=backend, **options), 2)
    assert all(column.is_cuda for column in columns)
    assert same(columns, epoch(module(source, **options), 2))


@pytest.mark.parametrize(("module", "options"), MODULES)
def test_an_epoch_and_its_validation_never_wait_for_the_device(module, options):
    datamodule = module(random_matrix(400, 300), device="cuda", chunk_size=20_000, **options)
    train, val = datamodule.train_dataloader(), datamodule.val_dataloader()
    metrics = RankingMetrics().cuda()
    list(train)  # compiles the kernel
    torch.cuda.set_sync_debug_mode("error")
    try:
        datamodule.on_train_epoch_end()
        batches = list(train)
        for _, target, seen in val:
            metrics.update(target.float(), target, seen)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(batches) == len(train)
    assert metrics.compute()["ndcg@10"] == pytest.approx(1)


def test_the_trainers_device_is_the_datas():
    datamodule = BPRDataModule(random_matrix())
    model = MatrixFactorization(datamodule.num_users, datamodule.num_items)
    quiet_trainer(accelerator="cuda", devices=1, max_epochs=2).fit(model, datamodule=datamodule)
    assert next(iter(datamodule.train_dataloader())).neg.is_cuda


def test_auto_chooses_triton():
    assert ops.get_backend("auto", torch.device("cuda")).__name__.endswith("triton_backend")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_every_loader_of_every_datamodule_gives_the_cpus_bits(case, backend):
    on_cuda, on_cpu = case.unmined(device="cuda", backend=backend), case.unmined()
    for stage in ("train", "val", "test", "predict"):
        found, expected = (one_pass(getattr(d, f"{stage}_dataloader")()) for d in (on_cuda, on_cpu))
        assert found
        assert all(tensor.is_cuda for batch in found for tensor in batch)
        assert equal(found, expected)


@pytest.mark.parametrize("name", ["user_batch", "graph", "link", "itemset", "baskets"])
def test_training_batches_never_wait_for_the_device(name):
    loader = CASES[name].datamodule(device="cuda").train_dataloader()
    list(loader)  # compiles the kernels
    loader.set_epoch(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(batches) == len(loader)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_datamodule_trains_and_mines_in_a_trainer(case):
    trainer = case.fit(accelerator="cuda", devices=1)
    assert trainer.current_epoch == 3
    assert all(tensor.is_cuda for batch in trainer.seen.values() for tensor in batch)
    assert all(weight.isfinite().all() for weight in trainer.lightning_module.parameters())


def assert_trains_and_scores_as_on_the_cpu(model, datamodule):
    before = [weight.detach().clone() for weight in model.parameters()]
    on_cuda = quiet_trainer(accelerator="cuda", devices=1, max_epochs=2, limit_train_batches=3)
    if before:
        on_cuda.fit(model, datamodule=datamodule)
        assert not same(model.parameters(), before)
    assert tensors(on_cuda.predict(model, datamodule=datamodule))
    found, expected = (
        trainer.validate(model, datamodule=datamodule, verbose=False)[0]
        for trainer in (on_cuda, quiet_trainer())
    )
    assert expected
    # Scores that differ by rounding can swap two ranks, which shows on so little data.
    assert found == pytest.approx(expected, rel=0.02, abs=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_every_model(name):
    assert_trains_and_scores_as_on_the_cpu(*build(name))


def test_popularity():
    datamodule = BPRDataModule(random_matrix())
    model = Popularity(datamodule.num_users, datamodule.num_items)
    assert_trains_and_scores_as_on_the_cpu(model, datamodule)


def test_the_bi_encoder(tmp_path):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["?", "pad", *(f"P{number}" for number in range(30))]
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="pad")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    datamodule = FeverDataModule(claims(0), features="hf", tokenizer=tokenizer, num_candidates=4)
    assert_trains_and_scores_as_on_the_cpu(BiEncoder(str(tmp_path)), datamodule)
