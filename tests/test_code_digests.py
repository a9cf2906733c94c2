"""An edit to the code changes the keys of prepared data and of compiled kernels."""

import runpy
import shutil
from pathlib import Path

import pytest

from freshbatch.io import cache
from freshbatch.ops import jit, numba_kernels
from tests.conftest import ROOT

PACKAGE = ROOT / "datamodules"


@pytest.fixture
def package_copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE, tmp_path / "freshbatch", ignore=ignored)


def value_on_import(package, module, name):
    """What `module` works out for `name` when it is imported from the copy of the package."""
    path = package / Path(module.__file__).resolve().relative_to(PACKAGE)
    return runpy.run_path(path, run_name=module.__name__)[name]


def edit(path):
    with path.open("a") as source:
        source.write("EDITED = True\n")


def test_an_edit_to_any_reader_changes_the_key_of_prepared_data(package_copy):
    keys = [value_on_import(package_copy, cache, "_CODE")]
    assert keys == [cache._CODE]
    readers = [path for path in package_copy.rglob("*.py") if "cli" not in path.parts[-2:]]
    assert package_copy / "fever" / "readers" / "pages.py" in readers
    for reader in readers:
        edit(reader)
        keys.append(value_on_import(package_copy, cache, "_CODE"))
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("changed", ["spec.py", "jit.py", "draw_kernels.py", "pad_kernels.py"])
def test_an_edit_to_a_kernel_or_a_constant_renames_the_compiled_files(package_copy, changed):
    cached_as = numba_kernels.triples._cache._impl.filename_base
    assert value_on_import(package_copy, jit, "_DIGEST") in cached_as
    edit(package_copy / "ops" / changed)
    assert value_on_import(package_copy, jit, "_DIGEST") not in cached_as
