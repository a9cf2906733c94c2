"""Checkpoints that the released version wrote still load, and resume as their runs went on."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from freshbatch import DataError

from . import checkpoints
from .batches import TASKS
from .helpers import STORED, digest, recorded


def load(path):
    return torch.load(path, weights_only=True)


def leaves(tree):
    if not isinstance(tree, dict | list | tuple):
        return [tree]
    return [
        leaf
        for item in (tree.values() if isinstance(tree, dict) else tree)
        for leaf in leaves(item)
    ]


def assert_same_steps(steps, released):
    assert steps["batches"] == released["batches"]
    # The losses follow from the weights, the optimiser, its schedule and torch's generator.
    assert steps["losses"] == pytest.approx(released["losses"], rel=1e-4)


def assert_same_weights(left, right):
    torch.testing.assert_close(dict(left), dict(right), rtol=0, atol=0)


def assert_curves_go_on(old_path, new_path):
    """The state may move to another key, so the old points are looked for among all callbacks."""
    kept = leaves(load(new_path)["callbacks"])
    for name, points in load(old_path)["callbacks"]["Recorder"]["history"].items():
        old = leaves(points)
        assert any(kept[at : at + len(old)] == old for at in range(len(kept))), name


@pytest.mark.parametrize("name", recorded("python-runs"))
def test_a_checkpoint_from_python_resumes_in_mid_epoch(name):
    run, path = checkpoints.PYTHON_RUNS[name], STORED / "python" / f"{name}.ckpt"
    steps = run.fit(run.new_model(), run.datamodule(), path)
    assert_same_steps(steps, recorded("python-runs")[name])


@pytest.mark.parametrize("name", recorded("python-runs"))
def test_a_checkpoint_from_python_rebuilds_its_model_and_its_datamodule(name):
    run, path = checkpoints.PYTHON_RUNS[name], STORED / "python" / f"{name}.ckpt"
    stored, task = load(path), TASKS[run.task]
    model = run.model.load_from_checkpoint(path, map_location="cpu")
    assert_same_weights(model.state_dict(), stored["state_dict"])
    assert stored["hyper_parameters"].items() <= model.hparams.items()
    datamodule = task.datamodule.load_from_checkpoint(path, source=task.source())
    assert datamodule.state_dict()["fingerprint"] == stored["freshbatch_fingerprint"]
    assert stored["datamodule_hyper_parameters"].items() <= datamodule.hparams.items()


@pytest.mark.parametrize("name", recorded("python-runs"))
def test_a_checkpoint_from_python_is_refused_on_another_split(name):
    run, path = checkpoints.PYTHON_RUNS[name], STORED / "python" / f"{name}.ckpt"
    with pytest.raises(DataError):
        run.fit(run.new_model(), run.datamodule(split_seed=1), path)


@pytest.mark.parametrize("name", recorded("command-runs"))
def test_a_checkpoint_from_the_command_line_resumes_with_its_config_and_callbacks(name):
    path = STORED / "command" / f"{name}.ckpt"
    steps = checkpoints.witnessed_command("resumed", f"ckpt_path={shutil.copy(path, '.')}")
    # Early stopping would allow one more epoch than this, had it forgotten its best score.
    assert_same_steps(steps, recorded("command-runs")[name])
    assert_curves_go_on(path, "resumed/checkpoints/last.ckpt")


@pytest.mark.parametrize("name", recorded("command-runs"))
def test_a_checkpoint_from_the_command_line_gives_its_metrics_and_predicts(name):
    path = shutil.copy(STORED / "command" / f"{name}.ckpt", ".")
    output = Path("predictions.jsonl" if name.startswith("fever") else "predictions.csv")
    metrics = checkpoints.command(
        "tested", f"ckpt_path={path}", "fit=false", f"predictions={output}"
    )
    released = recorded("command-runs")[name]["metrics"]
    assert {key: metrics.get(key) for key in released} == pytest.approx(released, abs=1e-4)
    assert len(output.read_text().splitlines()) > 1


def test_a_stalled_run_keeps_its_used_patience_its_curves_and_its_earlier_best():
    shutil.copytree(STORED / "command" / "stalled", "moved")
    steps = checkpoints.witnessed_command("resumed", "ckpt_path=moved/last.ckpt")
    assert_same_steps(steps, recorded("stalled-run")["stalled"])
    assert_curves_go_on("moved/last.ckpt", "resumed/checkpoints/last.ckpt")
    assert load("resumed/checkpoints/last.ckpt")["epoch"] == 4
    assert load("resumed/checkpoints/best.ckpt")["epoch"] == 0


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("fever", "freshbatch.models.retriever.LexicalBaseline"),
        ("fever-clsm", "freshbatch.models.retriever.LexicalBaseline"),
        ("itemset", "freshbatch.models.item_classifier.ItemClassifier"),
    ],
)
def test_the_stored_configs_include_the_targets_in_submodules(name, target):
    assert target in leaves(load(STORED / "command" / f"{name}.ckpt")["freshbatch_run"])


@pytest.mark.parametrize("name", recorded("own-loops"))
def test_a_loop_with_no_trainer_resumes_from_its_saved_states(name):
    saved, datamodule = load(STORED / "loops" / f"{name}.pt"), checkpoints.own_loop_datamodule(name)
    datamodule.load_state_dict(saved["datamodule"])
    loader = datamodule.train_dataloader()
    loader.load_state_dict(saved["loader"])
    assert [digest(batch) for batch in loader] == recorded("own-loops")[name]
    assert {"epoch": 1, "batches": len(loader)}.items() <= loader.state_dict().items()


def test_no_stored_file_holds_an_absolute_path():
    for path in (path for path in STORED.rglob("*") if path.is_file()):
        stored = path.read_text().split("'") if path.suffix == ".sql" else load(path)
        texts = [leaf for leaf in leaves(stored) if isinstance(leaf, str)]
        assert not [text for text in texts if re.match(r"/|[A-Za-z]:\\", text)], path
