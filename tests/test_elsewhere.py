"""The package, installed, in a project with its own models/, datamodules/ and conf/."""

import json
import shutil
import subprocess
import sys
import venv
import zipfile
from unittest import mock

import hydra
import lightning
import pytest
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos import BoringModel

from tests.conftest import ROOT
from tests.contract.cases import CASES, equal, one_pass
from tests.contract.file_sources import WRITERS
from tests.test_package import FOLDERS, installed_files

EXAMPLES = ROOT / "examples"
# One process for all, as each would spend seconds on imports.
RUN_EXAMPLES = """
import runpy, sys
import freshbatch
print(freshbatch.__file__)
for command in sys.argv[1:]:
    sys.argv = command.split()
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives a new environment with the package from a "wheel", an "sdist" or "git"."""
    clone = tmp_path_factory.mktemp("clone")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run("git", *identity, *command, cwd=clone)
    run(sys.executable, "-m", "build", "--sdist", "--wheel", "--no-isolation", cwd=clone)
    sources = {
        "wheel": next(clone.glob("dist/*.whl")),
        "sdist": next(clone.glob("dist/*.tar.gz")),
        "git": f"git+{clone.as_uri()}",
    }
    made = {}

    def environment(kind):
        if kind not in made:
            made[kind] = folder = tmp_path_factory.mktemp(kind)
            venv.create(folder)
            # The dependencies are borrowed. This checkout is not, as its own .pth file is not read.
            borrowed = "\n".join(path for path in sys.path if path.endswith("site-packages"))
            (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)
            flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
            run(folder / "bin/python", "-m", "pip", "install", *flags, sources[kind], cwd=folder)
        return made[kind]

    environment.wheel = sources["wheel"]
    return environment


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "project")


def test_the_wheel_holds_every_file_under_one_name(installed):
    with zipfile.ZipFile(installed.wheel) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == set(installed_files())


@pytest.mark.parametrize(
    ("kind", "name"), [("wheel", "bpr"), ("sdist", "graph"), ("git", "itemset")]
)
def test_the_installed_command_trains(installed, project, kind, name):
    # The torch back end has nothing to compile.
    overrides = [f"datamodule={name}", "datamodule.backend=torch", "trainer.max_epochs=1"]
    run(installed(kind) / "bin/freshbatch", *overrides, "hydra.run.dir=out", cwd=project)
    metrics = json.loads((project / "out/metrics.json").read_text())
    assert any(key.startswith("test/") and value > 0 for key, value in metrics.items())


def test_the_examples_learn(installed, project):
    commands = [path.name for path in sorted(EXAMPLES.glob("with_*.py"))]
    commands[commands.index("with_lightning_cli.py")] += " fit --trainer.max_epochs=2"
    output = run(installed("wheel") / "bin/python", "-c", RUN_EXAMPLES, *commands, cwd=project)
    lines = [line.split() for line in output.splitlines() if line.strip()]
    assert lines[0][0].startswith(str(installed("wheel")))
    assert [float(line[1]) > 0.5 for line in lines if line[0] == "hit@10"] == [True] * 3
    assert [float(line[1]) < 0.4 for line in lines if line[0] == "loss"] == [True] * 2
    assert output.count("Fresh negatives") == 2


def test_types_are_visible_to_mypy(installed, project):
    (project / "typed.py").write_text(
        "import freshbatch\n"
        "dm = freshbatch.BPRDataModule(batch_size='many')\n"
        "reveal_type(dm.num_users)\n"
        "reveal_type(next(iter(dm.train_dataloader())))\n"
    )
    # Reading torch's own types would take a minute.
    skipped = ",".join(f"{name}.*" for name in ("torch", "lightning", "numpy", "scipy", "numba"))
    (project / "mypy.ini").write_text(
        f"[mypy]\n[mypy-{skipped}]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    python = installed("wheel") / "bin/python"
    command = [sys.executable, "-m", "mypy", "--python-executable", python, "typed.py"]
    output = subprocess.run(command, cwd=project, capture_output=True, text=True).stdout
    assert 'Argument "batch_size" to "BPRDataModule" has incompatible type "str"' in output
    assert 'int"' in output.splitlines()[1]
    assert "freshbatch.recsys.batches.BPRBatch" in output


@pytest.mark.parametrize("name", WRITERS)
def test_another_hydra_app_composes_each_datamodule(name):
    with hydra.initialize_config_dir(str(EXAMPLES / "conf"), version_base="1.3"):
        config = hydra.compose("config", [f"datamodule={name}", "datamodule.batch_size=7"])
    datamodule = hydra.utils.instantiate(config.datamodule)
    assert type(datamodule) is CASES[name].module
    assert (datamodule.batch_size, datamodule.seed) == (7, 0)


@pytest.mark.parametrize("name", WRITERS)
def test_lightning_cli_builds_each_datamodule(name):
    case = CASES[name]
    arguments = [f"--data=freshbatch.{case.module.__name__}", "--data.batch_size=7"]
    with mock.patch.object(sys, "argv", ["cli", *arguments, "--data.device=cpu"]):
        cli = LightningCLI(BoringModel, run=False, seed_everything_default=False)
    assert type(cli.datamodule) is case.module
    assert cli.datamodule.batch_size == 7
    assert "batch_size: 7" in cli.parser.dump(cli.config)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_fabric_saves_and_restores_each_loader(case, tmp_path):
    fabric = lightning.Fabric(accelerator="cpu")
    loader, resumed = (case.datamodule(device=fabric.device).train_dataloader() for _ in range(2))
    fabric.to_device(next(iter(loader)))
    fabric.save(tmp_path / "a.ckpt", {"loader": loader})
    fabric.load(tmp_path / "a.ckpt", {"loader": resumed})
    assert equal(one_pass(resumed), one_pass(loader, 0)[1:])
