import json
import sys
import warnings
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from omegaconf import OmegaConf

from freshbatch import DataError, DenseGraphDataModule, LinkDataModule
from freshbatch.cli import pairs, pictures, plots, progress, settings
from freshbatch.cli.ranking import Ranking
from freshbatch.cli.trials import Trial
from tests.cli.helpers import DATAMODULES, QUICK, SMALL, read_csv, run_process
from tests.conftest import ROOT
from tests.helpers import run_cli


@pytest.mark.parametrize("name", DATAMODULES)
def test_a_run_warns_of_nothing_and_saves_all(tmp_path, name, capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        metrics = run_cli(tmp_path, f"datamodule={name}", *QUICK[:2], "test=false")
    assert [str(w.message) for w in caught if issubclass(w.category, UserWarning)] == []
    output = capsys.readouterr()
    assert (output.err, "\r" in output.out, output.out.count("Epoch 1/1")) == ("", False, 1)
    config = OmegaConf.to_container(OmegaConf.load(tmp_path / "resolved_config.yaml"))
    assert config["datamodule"]["seed"] == 0
    assert all(key.startswith("val/") for key in metrics)
    monitor = config["monitor"]
    assert float(read_csv(tmp_path / "log/metrics.csv")[0][monitor]) == metrics[monitor]
    assert {"freshbatch", "torch", "python"} < {
        *json.loads((tmp_path / "versions.json").read_text())
    }
    assert {path.stem for path in (tmp_path / "checkpoints").iterdir()} == {"best", "last"}
    for picture in ("curves.png", "data.png"):
        assert imread(tmp_path / picture).std() > 0.05


@pytest.mark.parametrize(
    "flags",
    [
        "fast_dev_run=true",
        "overfit_batches=2",
        "max_steps=3",
        "val_check_interval=0.5",
        "check_val_every_n_epoch=3",
        "limit_train_batches=0 limit_val_batches=1 limit_test_batches=1",
        "precision=bf16-mixed num_sanity_val_steps=1",
        "enable_checkpointing=false logger=false",
    ],
)
def test_trainer_flags_finish_cleanly(tmp_path, flags):
    base = "datamodule=itemset", "plots=false", "trainer.max_epochs=2", "datamodule.batch_size=999"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        metrics = run_cli(tmp_path, *base, *(f"+trainer.{flag}" for flag in flags.split()))
    assert set(metrics) == {"val/accuracy", "test/accuracy"}


def test_the_best_may_lie_within_an_epoch(tmp_path):
    flags = "trainer.val_check_interval=2", "trainer.max_epochs=2", "patience=null"
    metrics = run_cli(tmp_path, "datamodule=itemset", "model.lr=0.5", "plots=false", *flags)
    rows = read_csv(tmp_path / "log/metrics.csv")
    curve = [float(row["val/accuracy"]) for row in rows if row["val/accuracy"]][:-1]
    assert metrics["val/accuracy"] == max(curve) > curve[-1]


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_two_ranks_make_one_run(tmp_path, strategy):
    ddp = "trainer.devices=2", f"+trainer.strategy={strategy}", "trainer.accelerator=cpu"
    uneven = "datamodule.eval_batch_size=29"  # 35 batches
    result = run_process(tmp_path, *ddp, *QUICK, uneven, "predictions=top.csv")
    assert (result.returncode, result.stderr) == (0, "")
    lines = [line for line in result.stdout.splitlines() if line]
    assert len(lines) == len(set(lines))
    assert {path.name for path in tmp_path.iterdir()} == {"outputs", "top.csv"}
    (folder,) = tmp_path.glob("outputs/*/*")
    assert json.loads((folder / "versions.json").read_text())["processes"] == 2
    logged = read_csv(folder / "log/metrics.csv")
    assert {"train/loss", "test/ndcg@10"} < {key for row in logged for key in row if row[key]}
    again = f"ckpt_path={folder}/checkpoints/best.ckpt", "fit=false", "plots=false"
    again += ("strong_baselines=auto",)
    alone = run_cli(tmp_path / "alone", *again, f"predictions={tmp_path}/alone.csv")
    assert alone == json.loads((folder / "metrics.json").read_text())
    assert (tmp_path / "alone.csv").read_bytes() == (tmp_path / "top.csv").read_bytes()
    assert len(read_csv(tmp_path / "top.csv")) == 10 * 1000


def test_a_launcher_with_more_ranks_than_the_trainer_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SystemExit, match=r"Set trainer\.strategy=ddp"):
        run_cli(tmp_path, *SMALL)


def test_tensorboard_logs_beside_the_csv(tmp_path):
    run_cli(tmp_path, *SMALL, "tensorboard=true")
    assert any(
        b"val/accuracy" in path.read_bytes() for path in tmp_path.glob("tensorboard/events*")
    )
    assert read_csv(tmp_path / "log/metrics.csv")


@pytest.mark.parametrize(("option", "extra"), [("plots", "plot"), ("tensorboard", "tensorboard")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, option, extra):
    monkeypatch.setattr(settings, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=rf"pip install 'freshbatch\[{extra}\]'"):
        run_cli(tmp_path, f"{option}=true")


def target_of(group, name):
    node = OmegaConf.load(ROOT / f"conf/{group}/{name}.yaml")
    node = node.get(group, node)
    return node.get("_target_") or target_of(group, node.defaults[0])


@pytest.mark.parametrize("datamodule", DATAMODULES)
def test_each_misfit_lists_exactly_the_models_that_fit(datamodule):
    fitting, messages = set(), set()
    for model in {path.stem for path in (ROOT / "conf/model").glob("*.yaml")} - {*DATAMODULES}:
        chosen = {"model": model, "datamodule": datamodule}
        nodes = {group: {"_target_": target_of(group, name)} for group, name in chosen.items()}
        try:
            pairs.check_pair(OmegaConf.create(nodes | {"fit": True}))
            fitting.add(model)
        except DataError as error:
            messages.add(str(error).partition("one of: ")[2])
    assert [set(message.removesuffix(".").split(", ")) for message in messages] == [fitting]
    assert target_of("model", datamodule) in {target_of("model", model) for model in fitting}


def test_the_bar_redraws_by_the_clock_and_erases_itself(monkeypatch, capsys):
    clock = iter(range(10**6))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock) / 1000)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    trainer = SimpleNamespace(num_training_batches=1000, max_epochs=2, current_epoch=0)
    bar = progress.RunProgressBar("val/loss")
    bar.on_train_start(trainer, None)
    for step in range(1000):
        bar.on_train_batch_end(trainer, None, None, None, step)
    bar.on_train_end(trainer, None)
    _, *frames, blank, end = capsys.readouterr().out.split("\r")
    assert (len(frames), blank.strip(), end) == (4, "", "")
    assert frames[0].startswith("Epoch 1/2 |")


def test_pictures_show_the_datas_own_numbers():
    graphs = [{"x": [[1.0]] * n, "edge_index": [[0], [1]], "y": 0} for n in (2, 6)]
    datamodule = DenseGraphDataModule(graphs, split="none")
    datamodule.setup()
    nodes, _, padding = pictures.panels(datamodule)
    assert (nodes.sizes.tolist(), padding.values["nodes"]) == ([2, 6], pytest.approx(1 / 3))


def test_users_text_is_not_a_formula_in_plots(tmp_path, monkeypatch):
    broken = r"$\nosuch{$"
    (tmp_path / f"{broken}.txt").write_text(f"a\t{broken}\tb\nb\t日本\tc\nc\t日本\ta\n", "utf-8")
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (drawn.append(f), save(f, *a, **k)))
    datamodule = LinkDataModule(tmp_path / f"{broken}.txt", split="none")
    datamodule.setup()
    plots.plot_run(tmp_path, datamodule, {broken: [[1, 0.5]]}, broken, "max")
    trials = [Trial(n, "", {"x": broken * n}, "ok", "", broken, "max", n) for n in (1, 2)]
    plots.plot_sweep(tmp_path, Ranking.of(trials))
    assert {path.name for path in tmp_path.glob("*.png")} == {"curves.png", "data.png", "sweep.png"}
    assert broken in [label.get_text() for label in drawn[1].axes[1].get_yticklabels()]
