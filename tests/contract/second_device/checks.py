"""On the pretend device, everything gives the CPU's bits, trains, and does not wait per batch."""

import logging
from collections import Counter
from functools import cache, partial
from itertools import islice
from pkgutil import resolve_name
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Callback, LightningDataModule, LightningModule
from lightning_utilities import is_overridden

import freshbatch as fb
from freshbatch import models
from freshbatch.core.transfer import map_tensors
from freshbatch.models.fever.retriever import LexicalBaseline
from tests.conftest import ROOT
from tests.contract.cases import CASES, equal, weights
from tests.contract.second_device.pretend_device import DEVICE, pretend, strategy
from tests.contract.second_device.variants import VARIANTS, graphs_of_every_type, tiny_encoder
from tests.helpers import quiet_trainer, run_cli
from tests.models.helpers import DATA, MODELS, build

PROFILES = pytest.mark.parametrize("profile", ["cuda", "mps"])
NARROWED = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def on_host(batch, device):
    """The batch's tensors as dense ones on the host. All must have been on `device`."""
    if isinstance(batch, torch.Tensor):
        assert batch.device == device
        return [batch.cpu().to_dense()]
    if isinstance(batch, tuple | list | dict):
        fields = batch.values() if isinstance(batch, dict) else batch
        return [tensor for field in fields for tensor in on_host(field, device)]
    found = []
    map_tensors(batch, lambda tensor: found.extend(on_host(tensor, device)) or tensor)
    return found


def loaders(datamodule):
    names = [f"{stage}_dataloader" for stage in ("train", "val", "test", "predict")]
    given = [name for name in names if is_overridden(name, datamodule, LightningDataModule)]
    return [getattr(datamodule, name)() for name in given]


def all_batches(datamodule):
    return [on_host(batch, datamodule.device) for each in loaders(datamodule) for batch in each]


@cache
def cpu_batches(name):
    return all_batches(VARIANTS[name]())


def as_delivered(batches, profile):
    types = NARROWED if profile == "mps" else {}
    return [[tensor.to(types.get(tensor.dtype, tensor.dtype)) for tensor in b] for b in batches]


@pytest.mark.parametrize(
    ("storage", "profile"), [("device", "cuda"), ("device", "mps"), ("host", "mps")]
)
@pytest.mark.parametrize("name", VARIANTS)
def test_batches_have_the_cpus_bits(name, storage, profile):
    with pretend(profile):
        found = all_batches(VARIANTS[name](device=DEVICE, storage=storage))
    assert equal(found, as_delivered(cpu_batches(name), profile))


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "itemset-stream"])
def test_a_loader_waits_only_when_it_starts_a_chunk(name):
    """A stream is left out, because its items come from the host one by one."""
    with pretend("cuda") as log:
        for loader in loaders(VARIANTS[name](device=DEVICE, eval_batch_size=1)):
            if next(batches := iter(loader), None) is not None:
                log.waits.clear()
                assert len(list(islice(batches, 3))) == min(3, len(loader) - 1)
                assert not log.waits


class WaitsInSteps(Callback):
    """Collects the waits between the start of a pass's second batch and that of its last."""

    def __init__(self, log):
        self.log_of_device, self.found, self.watched = log, Counter(), Counter()

    def _watch(self, trainer, pl_module, batch, batch_idx):
        if batch_idx > 1:
            self.found += self.log_of_device.waits
            self.watched[trainer.state.stage] += 1
        self.log_of_device.waits.clear()

    on_train_batch_start = on_validation_batch_start = _watch


def _own_data(name, model=None, **options):
    datamodule = DATA[MODELS[name][1]]()
    datamodule.eval_batch_size = 1
    return model(datamodule) if model else build(name, **options)[0], datamodule


def _with(variant, model, **options):
    datamodule = VARIANTS[variant](eval_batch_size=1, **options)
    torch.manual_seed(0)
    return model(datamodule), datamodule


def _case(name, **options):
    return CASES[name].fresh_model(), CASES[name].datamodule(eval_batch_size=1, **options)


def _pretrained(kind, folder):
    name = tiny_encoder(folder)
    if kind is models.CrossEncoder:
        return _with("fever-verify", lambda _: kind(name), with_text=True, negatives="top")
    return _with("fever-mixed", lambda _: kind(name), features="hf", tokenizer=name)


def _solved(kind, datamodule, device="cpu", **options):
    torch.manual_seed(0)
    model = kind(datamodule.num_users, datamodule.num_items, l2=1, **options)
    return model.to(device).solve(datamodule)


RUNS = {name: partial(_own_data, name) for name in MODELS}
RUNS |= {f"case-{name}": partial(_case, name) for name in CASES}
RUNS |= {
    "mf-sparse": partial(_own_data, "mf", sparse=True),
    "mf-fast_step": partial(_own_data, "mf", fast_step=True),
    "mf-sampled": partial(_with, "bpr-sampled-evaluation", CASES["bpr"].model, eval_negatives=2),
    "mf-weighted": partial(_with, "bpr-dislikes", CASES["bpr"].model),
    "mf-new-users": partial(_with, "bpr-users", CASES["bpr"].model),
    "neumf-hard": partial(_case, "observation", negatives="hard", num_candidates=3),
    "multvae-csr": partial(_case, "user_batch", layout="csr"),
    "complex-typed": partial(_with, "link-typed", CASES["link"].model),
    "mf-shared-rows": partial(_with, "user_batch-shared", CASES["bpr"].model),
    "complex-one_to_n": partial(_with, "link-one_to_n", CASES["link"].model),
    "sasrec-masked": partial(_with, "sequence-masked", CASES["sequence"].model),
    "sasrec-grouped": partial(_with, "sequence-grouped", CASES["sequence"].model),
    "tower-shared": partial(_case, "fever", layout="shared", num_negatives=16),
    "tower-corpus": partial(_case, "fever", eval_candidates=None),
    "tower-reranked": partial(_case, "fever", mine_from="candidates"),
    "sage-typed-links": partial(_with, "neighbor-typed-links", CASES["neighbor"].model),
    "neighbor-gcn": partial(_with, "neighbor", partial(CASES["neighbor"].model, kind=models.GCN)),
    "gin-negatives": partial(_with, "graph-bucketed", CASES["graph"].model),
}
UNTRAINED = {
    "popularity": partial(
        _own_data, "mf", lambda dm: models.Popularity(dm.num_users, dm.num_items)
    ),
    "ease": partial(_with, "bpr-users", lambda dm: _solved(models.EASE, dm)),
    "als": partial(_with, "bpr-users", lambda dm: _solved(models.ALS, dm, dim=4)),
    "lexical": partial(_with, "fever-mixed", lambda _: LexicalBaseline()),
}


def run(make, trains=True, **flags):
    """Fit, validate and predict. Returns the metrics, and the predictions' shapes."""
    model, datamodule = make()
    limits = {f"limit_{stage}_batches": 3 for stage in ("train", "val", "predict")}
    trainer = quiet_trainer(max_epochs=2, **limits | flags)
    if trains:
        trainer.fit(model, datamodule=datamodule)
    (metrics,) = trainer.validate(model, datamodule=datamodule, verbose=False)
    predictions = trainer.predict(model, datamodule=datamodule)
    return metrics, [[t.shape for t in on_host(p, torch.device("cpu"))] for p in predictions]


def on_device():
    return {"strategy": strategy(), "accelerator": "auto"}


def check_run(make, profile, trains=True, expected=None):
    with pretend(profile) as log:
        waits = WaitsInSteps(log)
        metrics, shapes = run(make, trains, callbacks=[waits], **on_device())
    # transformers looks at its attention mask in each call, which we cannot prevent.
    assert not [event for event in waits.found if "/transformers/" not in event.where]
    assert len(waits.watched) == 1 + trains
    cpu_metrics, cpu_shapes = expected or run(make, trains)
    assert shapes == cpu_shapes
    assert metrics == pytest.approx(cpu_metrics, abs=1e-3)


@cache
def cpu_run(name):
    return run((RUNS | UNTRAINED)[name], name in RUNS)


@PROFILES
@pytest.mark.parametrize("name", RUNS | UNTRAINED)
def test_models_train_validate_and_predict_without_waiting_in_a_step(name, profile):
    check_run((RUNS | UNTRAINED)[name], profile, name in RUNS, cpu_run(name))


@PROFILES
@pytest.mark.parametrize("kind", [models.BiEncoder, models.CrossEncoder])
def test_a_pretrained_encoder_trains(kind, profile, tmp_path, monkeypatch):
    # Where transformers can swap in kernels from its hub, it knows only the real devices.
    monkeypatch.setattr("transformers.PreTrainedModel.set_use_kernels", Mock(), raising=False)
    check_run(partial(_pretrained, kind, tmp_path), profile)


@pytest.mark.parametrize("name", MODELS)
def test_models_train_in_bfloat16(name):
    with pretend("cuda"):
        metrics, _ = run(RUNS[name], precision="bf16-true", limit_train_batches=1, **on_device())
    assert metrics
    assert all(value == value for value in metrics.values())


@PROFILES
@pytest.mark.parametrize("name", CASES)
def test_a_run_resumes_exactly(name, profile, tmp_path):
    flags = {"max_epochs": 2, "limit_val_batches": 0}
    with pretend(profile):
        unbroken = CASES[name].fit(**flags, **on_device())
        CASES[name].fit(max_steps=7, **flags, **on_device()).save_checkpoint(tmp_path / "cut")
        resumed = CASES[name].fit(tmp_path / "cut", seed=1, **flags, **on_device())
    assert 0 < len(resumed.seen) < len(unbroken.seen)
    assert equal(weights(resumed), weights(unbroken))


def test_every_datamodule_and_model_is_checked():
    configs = [yaml.safe_load(path.read_text()) for path in (ROOT / "conf/model").glob("*.yaml")]
    named = [resolve_name(config["_target_"]) for config in configs if "_target_" in config]
    exported = [getattr(package, name) for package in (fb, models) for name in package.__all__]
    kinds = LightningModule, LightningDataModule
    wanted = {c for c in named + exported if isinstance(c, type) and issubclass(c, kinds)}
    checked = {type(part) for make in (RUNS | UNTRAINED).values() for part in make()}
    pretrained = {models.BiEncoder, models.CrossEncoder}  # these have a test of their own
    assert wanted - checked == {fb.BaseDataModule, models.Recommender, *pretrained}


@pytest.mark.parametrize("storage", ["device", "host"])
@pytest.mark.parametrize("name", ["itemset-types", "graph-types", "baskets-float64"])
def test_float64_is_narrowed_on_mps_alone_and_keeps_its_fingerprint(name, storage):
    datamodule, on_cpu = VARIANTS[name](storage=storage), VARIANTS[name]()
    with pretend("mps"):
        datamodule.trainer = quiet_trainer(**on_device())
        datamodule.setup()
    assert "float64 is delivered as float32" in datamodule.summary()
    assert datamodule.state_dict() == on_cpu.state_dict()
    assert datamodule._resume_fingerprint == on_cpu._resume_fingerprint
    datamodule.trainer = None
    assert equal(all_batches(datamodule), cpu_batches(name))
    assert "delivered as" not in datamodule.summary()


@PROFILES
def test_the_summary_names_only_what_the_device_changes(profile):
    with pretend(profile):
        plain, csr = (VARIANTS[name](device=DEVICE) for name in ("bpr-weights", "user_batch-csr"))
        plain.setup()
        layout = next(iter(csr.train_dataloader())).items.layout
    assert "delivered as" not in plain.summary()
    assert layout == (torch.sparse_coo if profile == "mps" else torch.sparse_csr)
    assert ("CSR is delivered as COO" in csr.summary()) == (profile == "mps")


@PROFILES
def test_a_collated_graph_batch_moves_to_the_device(profile):
    (batch,) = fb.DensePaddingDataLoader(graphs_of_every_type(), 64)
    with pretend(profile):
        moved = on_host(batch.to(DEVICE), DEVICE)
    assert equal([moved], as_delivered([on_host(batch, torch.device("cpu"))], profile))


def test_the_log_never_puts_the_tables_on_the_cpu_of_a_run_on_the_device(caplog):
    model, datamodule = _case("observation")
    with caplog.at_level(logging.INFO, "freshbatch"), pretend("cuda"):
        datamodule.setup("fit")
        assert len(datamodule.val_dataloader())  # the command line asks before it has a Trainer
        quiet_trainer(max_steps=1, **on_device()).fit(model, datamodule=datamodule)
    (line,) = [line for line in caplog.messages if "tables are on" in line]
    assert line.startswith(f"The tables are on {DEVICE}")


@pytest.mark.parametrize("name", sorted(p.stem for p in (ROOT / "conf/datamodule").glob("*.yaml")))
def test_the_command_runs_on_mps(name, tmp_path):
    """`accelerator=auto` chooses MPS on a Mac, so each default command must work there."""
    on_mps = [
        f"++trainer.strategy._target_={strategy.__module__}.strategy",
        "trainer.accelerator=auto",
    ]
    limits = [f"++trainer.limit_{stage}_batches=1" for stage in ("train", "val", "test")]
    file = tmp_path / ("predictions.jsonl" if name == "fever" else "predictions.csv")
    short = [f"datamodule={name}", "trainer.max_epochs=1", f"predictions={file}", *limits]
    with pretend("mps") as log:
        metrics = run_cli(tmp_path, *short, *on_mps)
    assert log.uploads
    assert metrics
    assert file.stat().st_size


@PROFILES
@pytest.mark.parametrize(("kind", "options"), [(models.EASE, {}), (models.ALS, {"dim": 4})])
def test_the_baselines_are_solved_on_the_device(kind, options, profile):
    expected = _solved(kind, datamodule := VARIANTS["bpr"](), **options)
    with pretend(profile):
        found = _solved(kind, datamodule, DEVICE, **options).cpu()
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-3, rtol=0)


def _answers(model, datamodule):
    if isinstance(datamodule, fb.LinkDataModule):
        return [model.predict_tails([0, 1], datamodule.relation_ids[0], 3, datamodule)]
    if isinstance(datamodule, fb.FeverDataModule):
        return [model.search("About P3", 3, datamodule)]
    history = np.array([[0, 1], [10**4, 2], [10**4, 3]])
    return [
        model.recommend([0, 10**4, 10**5], 3, history, exclude=[4]),
        model.similar_items([1, 2], 3),
    ]


@PROFILES
@pytest.mark.parametrize(
    "name",
    [
        "mf",
        "lightgcn",
        "neumf",
        "multvae",
        "ease",
        "als",
        "two_tower",
        "sasrec",
        "complex-typed",
        "case-fever",
    ],
)
def test_models_serve_from_the_device(name, profile):
    model, datamodule = (RUNS | UNTRAINED)[name]()
    expected = _answers(model.take_ids(datamodule), datamodule)
    with pretend(profile):
        found = _answers(model.to(DEVICE), datamodule)
    for table, on_cpu in zip(found, expected, strict=True):
        assert len(table) == len(on_cpu) > 0
        np.testing.assert_allclose(table["score"], on_cpu["score"], atol=1e-4)


@PROFILES
def test_a_datamodules_other_methods_work_on_the_device(profile):
    def results(device):
        bpr, link, fever, graph = (
            VARIANTS[name](device=device) for name in ("bpr", "link-typed", "fever", "graph-types")
        )
        some = torch.arange(4, device=device)
        graphs, text = (next(iter(dm.train_dataloader())) for dm in (graph, fever))
        tensors = [
            bpr.is_training_pair(some[:, None], some),
            *link.message_graph(),
            link.triples("val"),
            fever.lexical_ranking(some, 3),
            text.claim.multi_hot(fever.vocab_size),
            *fb.pad_arrays([some, some[:2]]),
            graphs[1].node_uint32,
            next(iter(VARIANTS["graph"](device=device).val_dataloader())).to_sparse_batch().x,
        ]
        return on_host(tensors, torch.device(device)), fever.claim_text(some)

    with pretend(profile):
        found = results(DEVICE)
    assert equal(list(found), list(results("cpu")))
