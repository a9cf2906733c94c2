"""`fast_step`, with a tape in place of the CUDA graph, and with the real one on a GPU."""

from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner

from freshbatch import DataError, ObservationDataModule
from freshbatch.models import MatrixFactorization, NeuMF
from freshbatch.models.common import captured_step
from freshbatch.ops import host
from tests.helpers import quiet_trainer, run_cli, same
from tests.models.helpers import TABLE_MODELS, TapeRecorder, build, fit, two_ranks

# A graph reads the rate as float32, which holds these exactly.
ORDINARY = {"lr": 2**-5, "lr_decay": 0.75}
FAST = ORDINARY | {"fast_step": True}


@pytest.fixture
def tape(monkeypatch):
    recorder = TapeRecorder()
    monkeypatch.setattr(captured_step, "recorder_for", lambda device: recorder)
    monkeypatch.setattr(host, "is_readable", lambda tensor: False)
    return recorder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def train(request):
    """`fit` on a device, with graphs."""
    if request.param == "cpu":
        request.getfixturevalue("tape")
    return partial(fit, accelerator=request.param)


class KeptLosses(Callback):
    def __init__(self):
        self.losses = []

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"])


def assert_same_run(left, right, exact=None):
    """To the bit, but for models that CUDA's atomic sums make differ from themselves."""
    if exact is None:
        on_cpu = left.trainer.strategy.root_device.type == "cpu"
        exact = on_cpu or isinstance(left, MatrixFactorization)
    close = partial(torch.testing.assert_close, rtol=0, atol=0 if exact else 1e-3)
    trainers = left.trainer, right.trainer
    close(left.state_dict(), right.state_dict())
    close(*(trainer.callback_metrics["train/loss"] for trainer in trainers))
    states = [trainer.optimizers[0].state_dict() for trainer in trainers]
    close(*(state["state"] for state in states), check_device=False)
    assert states[0]["param_groups"] == states[1]["param_groups"]
    assert left.global_step == right.global_step


@pytest.mark.parametrize("name", TABLE_MODELS)
def test_it_trains_to_the_same_result(train, name):
    kept = KeptLosses(), KeptLosses()
    fast, ordinary = (
        train(name, options, max_epochs=5, callbacks=[callback], limit_val_batches=1)
        for options, callback in zip((FAST, ORDINARY), kept, strict=True)
    )
    assert_same_run(fast, ordinary)
    torch.testing.assert_close(kept[0].losses, kept[1].losses, atol=1e-3, rtol=0)
    assert fast.trainer.fit_loop.state_dict() == ordinary.trainer.fit_loop.state_dict()


def test_full_and_short_batches_are_each_captured_once(tape):
    model = fit("mf", FAST, max_epochs=6)
    # The very first step makes Adam's state, and so has a set-up of its own.
    assert (tape.recordings, tape.runs) == (2, 1 + 2 * captured_step.WARM_UP_STEPS)
    assert tape.replays == model.global_step - tape.runs


@pytest.mark.parametrize(
    "flags", [{"max_steps": 9}, {"precision": "bf16-mixed"}, {"precision": "bf16-true"}], ids=str
)
def test_trainer_flags_mean_the_same(train, flags):
    assert_same_run(train("mf", FAST, **flags), train("mf", ORDINARY, **flags))


def test_other_rates_differ_by_rounding_only(train):
    assert_same_run(train("mf", {"fast_step": True}), train("mf"), exact=False)


def test_without_cuda_it_is_the_ordinary_step():
    assert_same_run(fit("mf", {"fast_step": True}), fit("mf"))


@pytest.mark.parametrize(("before", "after"), [(FAST, FAST), (FAST, ORDINARY), (ORDINARY, FAST)])
def test_a_checkpoint_resumes_in_either_kind_of_run(train, tmp_path, before, after):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=8)
    whole = train("mf", before, max_epochs=4, callbacks=[saver], enable_checkpointing=True)
    assert_same_run(train("mf", after, tmp_path / "step=8.ckpt", max_epochs=4), whole)


def test_it_resumes_from_an_optimiser_that_was_not_fused(train, tmp_path):
    train("mf", ORDINARY).trainer.save_checkpoint(tmp_path / "a.ckpt")
    checkpoint = torch.load(tmp_path / "a.ckpt")
    checkpoint["optimizer_states"][0]["param_groups"][0]["fused"] = False
    torch.save(checkpoint, tmp_path / "a.ckpt")
    resumed = train("mf", FAST, tmp_path / "a.ckpt", max_epochs=4)
    assert_same_run(resumed, train("mf", ORDINARY, max_epochs=4))


@pytest.mark.parametrize(
    "change",
    [
        lambda model, optimizer: model.users.requires_grad_(False),
        lambda model, optimizer: optimizer.param_groups[0].update(weight_decay=0.5),
        lambda model, optimizer: optimizer.state.clear(),
        lambda model, _: setattr(model.items.weight, "data", model.items.weight.data * 2),
    ],
)
def test_a_callbacks_changes_reach_the_graph(train, change):
    class Meddler(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            if trainer.global_step == 8:
                change(model, trainer.optimizers[0])

    runs = (
        train("mf", options, max_epochs=3, callbacks=[Meddler()]) for options in (FAST, ORDINARY)
    )
    assert_same_run(*runs)


def test_the_learning_rate_finder_and_a_second_fit(tape, tmp_path):
    def tuned(options):
        model, datamodule = build("mf", **options)
        trainer = quiet_trainer(max_epochs=2, default_root_dir=tmp_path)
        finder = Tuner(trainer).lr_find(model, datamodule=datamodule, min_lr=1e-3, num_training=20)
        trainer.fit(model, datamodule=datamodule)
        return model, finder.results["loss"]

    (fast, fast_losses), (ordinary, losses) = tuned(FAST), tuned(ORDINARY)
    assert fast_losses == pytest.approx(losses, rel=1e-4)
    assert_same_run(fast, ordinary, exact=False)


def test_a_trainer_goes_on_to_an_ordinary_model_after_an_exception(tape):
    class Failure(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            if model.fast_step:
                raise ArithmeticError

    trainer = quiet_trainer(max_epochs=1, callbacks=[Failure()])
    with pytest.raises(ArithmeticError):
        trainer.fit(*build("mf", **FAST))
    model, datamodule = build("mf")
    trainer.fit(model, datamodule)
    assert not same(model.parameters(), build("mf")[0].parameters())


def test_a_bad_label_in_a_replayed_batch_is_found(tape):
    source = torch.tensor([[n, n, 5.0 if n == 8 else 1] for n in range(10)])
    datamodule = ObservationDataModule(
        source, batch_size=1, num_negatives=0, shuffle=False, split="none"
    )
    with pytest.raises(DataError, match="got 5"):
        quiet_trainer(max_epochs=1, limit_val_batches=0).fit(NeuMF(10, 10, **FAST), datamodule)
    assert tape.replays


class GradientWatcher(Callback):
    def on_after_backward(self, trainer, model):
        pass


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"gradient_clip_val": 1}, "gradient clipping"),
        ({"accumulate_grad_batches": 2}, "gradient accumulation"),
        ({"callbacks": [GradientAccumulationScheduler({1: 2})]}, "gradient accumulation"),
        ({"plugins": [MixedPrecision("16-mixed", "cpu")]}, "precision=16-mixed"),
        ({"detect_anomaly": True}, "detect_anomaly"),
        ({"callbacks": [GradientWatcher()]}, "GradientWatcher.on_after_backward"),
    ],
)
def test_what_it_cannot_do_is_refused(flags, message):
    with pytest.raises(DataError, match=f"fast_step does not work with {message}"):
        fit("mf", FAST, **flags)


def test_ddp_is_refused():
    with two_ranks() as ranks, pytest.raises(Exception, match="not work with DDPStrategy"):
        fit("mf", FAST, **ranks)


@pytest.mark.parametrize(
    "method",
    [
        {"training_step": lambda self, batch, batch_idx: self(*batch[:2]).sum() * batch_idx},
        {"configure_optimizers": lambda self: torch.optim.SGD(self.parameters())},
        {"on_before_optimizer_step": lambda self, optimizer: None},
    ],
)
def test_a_subclass_that_changes_the_step_is_refused(method):
    model = type("Own", (MatrixFactorization,), method)(30, 40, fast_step=True)
    with pytest.raises(DataError, match="Set fast_step=False"):
        quiet_trainer(max_epochs=1).fit(model, build("mf")[1])


@pytest.mark.parametrize("option", ["model.fast_step=true", "model.sparse=true"])
def test_the_config_keys(tmp_path, option):
    metrics = run_cli(tmp_path, "trainer.max_epochs=3", option)
    assert metrics["test/ndcg@10"] > metrics["popularity/test/ndcg@10"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TABLE_MODELS)
def test_cuda_replays_and_never_waits(monkeypatch, name):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))

    class Strict(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            torch.cuda.set_sync_debug_mode("error" if trainer.current_epoch == 5 else "default")

        def on_train_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    try:
        model = fit(name, FAST, accelerator="cuda", max_epochs=6, callbacks=[Strict()])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) >= model.global_step - 1 - 2 * captured_step.WARM_UP_STEPS
