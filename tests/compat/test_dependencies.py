"""The package declares what it imports, and the tests run on the Lightning that they should."""

import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import lightning
import pytorch_lightning
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.cli.helpers import SMALL, run_process
from tests.compat.helpers import imported_names, source_trees
from tests.conftest import ROOT

# scripts/test-oldest-lightning sets this.
EXPECTED = Version(os.environ.get("FRESHBATCH_TEST_LIGHTNING", lightning.__version__))


def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    declared.add("triton")  # each CUDA build of torch brings the one release that it works with

    imported = {n.split(".")[0] for tree in source_trees().values() for n in imported_names(tree)}
    imported -= {"freshbatch", *sys.stdlib_module_names}
    assert {"omegaconf", "lightning_utilities", "llvmlite"} < imported
    providers = packages_distributions()
    undeclared = {
        name
        for name in imported
        if not declared & set(map(canonicalize_name, providers.get(name, [name])))
    }
    assert undeclared == set()


def test_this_process_and_its_children_import_the_expected_lightning():
    code = "import lightning as a, pytorch_lightning as b; print(a.__version__, b.__version__)"
    in_child = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert in_child == [lightning.__version__, pytorch_lightning.__version__]
    assert Version(lightning.__version__) == EXPECTED


def test_the_command_runs_on_the_expected_lightning(tmp_path):
    result = run_process(tmp_path, *SMALL, "hydra.run.dir=run")
    assert result.returncode == 0, result.stderr
    assert "private name" not in result.stdout + result.stderr
    assert (
        Version(json.loads((tmp_path / "run/versions.json").read_text())["lightning"]) == EXPECTED
    )
