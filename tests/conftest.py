import importlib.util
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

# Triton reads this when a kernel is defined. With a GPU, the same tests run the compiled kernels.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import freshbatch

ROOT = Path(__file__).resolve().parent.parent
if not Path(freshbatch.__file__).resolve().is_relative_to(ROOT):
    pytest.exit(f"freshbatch comes from {freshbatch.__file__}; install this checkout instead.", 2)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # Archives hold the time of their making, and the workers must agree on each test's name.
    return argname if isinstance(val, bytes) and b"\0" in val else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("triton") and importlib.util.find_spec("triton") is None:
        if os.environ.get("CI"):
            pytest.fail("Triton is missing, and CI must not skip its tests")
        pytest.skip("needs Triton")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FRESHBATCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FRESHBATCH_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set FRESHBATCH_TEST_DATA")
    return folder.resolve()
