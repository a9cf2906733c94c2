import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.utils import get_class

from freshbatch.cli.overrides import repair_overrides
from tests.conftest import ROOT
from tests.helpers import run_cli

QUICK = ("trainer.max_epochs=1", "trainer.enable_progress_bar=false", "plots=false")
RECOMMENDERS = [
    "datamodule=bpr",
    "datamodule=observation",
    "datamodule=user_batch",
    "model=lightgcn",
]
ROWS = "user,item\n" + "".join(f"{u},{(u + i) % 9}\n" for u in range(9) for i in range(4))


def config_for(*arguments):
    with initialize_config_module("freshbatch.conf", version_base="1.3"):
        return compose("config", repair_overrides(list(arguments)))


@pytest.mark.parametrize("choice", [*RECOMMENDERS, "datamodule.negatives=hard"])
def test_defaults_clearly_beat_popularity_on_synthetic_data(tmp_path, capsys, choice):
    metrics = run_cli(tmp_path, *choice.split())
    assert metrics["test/ndcg@10"] > 3 * metrics["popularity/test/ndcg@10"]
    output = capsys.readouterr().out
    assert "synthetic" in output
    assert f"{metrics['test/ndcg@10']:.4f}" in output


@pytest.mark.parametrize("model", ["gmf", "mlp", "popularity"])
def test_the_other_models_run(tmp_path, model):
    metrics = run_cli(tmp_path, "datamodule=observation", f"model={model}", *QUICK)
    assert metrics["test/ndcg@10"] > 0.5 * metrics["popularity/test/ndcg@10"]


def test_training_stops_early_and_the_best_checkpoint_is_tested(tmp_path):
    metrics = run_cli(tmp_path, "patience=2", "min_delta=0")
    header, *rows = (line.split(",") for line in (tmp_path / "log/metrics.csv").read_text().split())
    curve = [float(row[at]) for row in rows if row[at := header.index("val/ndcg@10")]][:-1]
    best = tmp_path / "checkpoints/best.ckpt"
    assert torch.load(best)["epoch"] == curve.index(max(curve)) == len(curve) - 3
    assert metrics["val/ndcg@10"] == max(curve)
    assert run_cli(tmp_path / "again", "fit=false", f"ckpt_path={best}") == metrics
    resumed = run_cli(tmp_path / "resumed", f"ckpt_path={best}", "patience=2", "min_delta=0")
    assert resumed == metrics
    with pytest.raises(SystemExit, match=r"its users.weight is \[1000, 64\]"):
        run_cli(tmp_path / "other", f"ckpt_path={best}", "model.dim=8")


def test_both_commands_give_the_same_bits(tmp_path):
    command = Path(sys.executable).with_name("freshbatch")
    for name, program in (("a", [sys.executable, ROOT / "train.py"]), ("b", [command])):
        result = subprocess.run(
            [*program, *QUICK, f"hydra.run.dir={name}"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        assert result.stderr == ""
    assert (tmp_path / "a/metrics.json").read_text() == (tmp_path / "b/metrics.json").read_text()


@pytest.mark.parametrize(
    ("option", "prefixes"),
    [("val_size=0", {"test", "popularity"}), ("test_size=0", {"val"}), ("split=none", set())],
)
def test_runs_without_a_validation_or_test_set(tmp_path, option, prefixes):
    metrics = run_cli(tmp_path, f"datamodule.{option}", *QUICK)
    assert {key.partition("/")[0] for key in metrics} == prefixes
    kept = {path.stem for path in (tmp_path / "checkpoints").iterdir()}
    assert kept == ({"best", "last"} if "val" in prefixes else {"last"})


@pytest.mark.parametrize(
    "name", ["~/a.csv", "données.csv", "day=1/a.csv", "my data (2).csv", "a,b.csv", "2020"]
)
def test_awkward_paths_work_unquoted(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = Path(name).expanduser()
    path.parent.mkdir(exist_ok=True)
    path.write_text(ROWS)
    assert config_for(f"datamodule.source={name}").datamodule.source == name
    assert "test/ndcg@10" in run_cli(tmp_path / "out", f"datamodule.source={name}", *QUICK)


@pytest.mark.parametrize(
    "arguments",
    [
        ["datamodule.source={train:~/é.csv,val:b.csv}"],
        ['datamodule.source={train:"~/é.csv",val:b.csv}'],
        ["datamodule.source=train:~/é.csv", "datamodule.source=val:b.csv"],  # left unquoted
    ],
)
def test_mappings_work_however_they_are_quoted(arguments):
    assert config_for(*arguments).datamodule.source == {"train": "~/é.csv", "val": "b.csv"}


def test_a_sweep_over_awkward_paths_stays_a_sweep():
    assert repair_overrides(["-m", "datamodule.source=é.csv,b.csv"])[1].endswith('="é.csv",b.csv')


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("datamodule.source=val:b.csv", "'datamodule.source={train:a.csv,val:b.csv}'"),
        ("datamodule.source=é.csv", "'é.csv' does not exist"),
        ("datamodule.user_column=n°", """'datamodule.user_column="n°"'"""),
        ("datamodule.batch_size=0", "batch_size must be at least 1"),
        ("+datamodule.batchsize=3", "has no option batchsize"),
        ("model=typo", "There is no model=typo. Pass model= with one of:"),
        ("seed=-1", "seed must be at least 0"),
        ("mode=maximum", "'min', 'max'"),
        ("predictions=top.xlsx", ".csv or .parquet"),
        ("fit=false", "Pass ckpt_path="),
        (f"ckpt_path={__file__}", "is not a checkpoint"),
        ("model=multvae", "datamodule=user_batch"),
        ("model=neumf", "datamodule=observation"),
        ("datamodule=grph", "Did you mean graph? Pass datamodule= with one of: bpr, fever"),
        ("model=null", "Pass model= with one of:"),
        ("model.dimm=3", "Did you mean dim? Choose from: dim, lr"),
        ("sed=3", "Did you mean seed? Choose from: seed, monitor"),
        ("seed=0,1", "Add -m"),
        ("bpr", "Write key=value"),
        ("model.dim=${size}", "'size' not found"),
        ("model._target_=no.Model", "No module named 'no'"),
        ("tensorboard=yes", "true or false"),
        ("+trainer.max_step=3", "Did you mean max_steps? Choose from: accelerator"),
        ("trainer.max_steps=1.5", "a whole number"),
        ("trainer.precision=bf17", "bf16-mixed"),
        ("trainer.strategy=dpp", "ddp_spawn"),
        ("trainer.accelerator=tpu", "Choose from: auto, cpu"),
        ("trainer.accumulate_grad_batches=0", "at least 1"),
        ("trainer.limit_val_batches=1.5", "[0.0, 1.0]"),
        ("trainer.val_check_interval=1000", "number of the training batches"),
        ("model.k=[5]", "Set monitor= to one of: val/recall@5"),
    ],
)
def test_mistakes_end_in_one_line(tmp_path, argument, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(tmp_path, argument, *QUICK)
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert capsys.readouterr().err == ""


def test_a_users_own_datamodule_needs_a_model(tmp_path):
    (tmp_path / "datamodule").mkdir()
    (tmp_path / "datamodule/mine.yaml").write_text("defaults: [bpr]\n")
    arguments = (f"hydra.searchpath=['file://{tmp_path}']", "datamodule=mine", *QUICK)
    with pytest.raises(SystemExit, match=r"datamodule=mine has no default model\. Pass model="):
        run_cli(tmp_path / "out", *arguments)
    assert "test/ndcg@10" in run_cli(tmp_path / "out", *arguments, "model=mf")


@pytest.mark.parametrize("choice", [*RECOMMENDERS, "model=popularity"])
def test_configs_list_every_option_with_the_classes_defaults(choice):
    config = config_for(*choice.split())
    for node in (config.datamodule, config.model):
        parameters = inspect.signature(get_class(node._target_)).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        assert set(node) - {"_target_"} == set(defaults)
        for option in set(defaults) - {"batch_size", "binarize"}:
            assert node[option] == defaults[option], option
