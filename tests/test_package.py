import doctest
import importlib
import shutil
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT

FOLDERS = {"datamodules": "freshbatch", "models": "freshbatch/models", "conf": "freshbatch/conf"}


def installed_files():
    return {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}": path
        for folder, package in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".typed")
    }


def test_the_wheel_holds_every_file_under_one_name(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == set(installed_files())


@pytest.mark.parametrize(
    "name",
    [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name, path in sorted(installed_files().items())
        if ">>> " in path.read_text(encoding="utf-8")
    ],
)
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted > 0
    assert result.failed == 0


def test_importing_loads_nothing_heavy_or_optional():
    code = "import sys, freshbatch, freshbatch.models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "freshbatch.bpr" in loaded
    assert not {"numba", "pooch", "torch_geometric", "freshbatch.ops.triton_kernels"} & set(loaded)
